default: &default
  n_timesteps: 200_000
  n_envs: 4
  train_freq: 4
  gradient_steps: 4
  batch_size: 128
  buffer_size: 100_000
  learning_starts: 1000
  learning_rate: lin_1e-3
  target_update_interval: 256
  exploration_fraction: 0.15
  exploration_final_eps: 0.05
  policy_kwargs: {net_arch: [128, 128], n_quantiles: 16}

CartPole-v1:
  <<: *default
  n_timesteps: 50_000
  learning_rate: lin_2e-3
  target_update_interval: 128

Acrobot-v1:
  <<: *default
  n_timesteps: 100_000

atari:
  n_timesteps: 5_000_000
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  buffer_size: 50_000
  learning_starts: 50_000
  learning_rate: 1e-4
  target_update_interval: 2000
