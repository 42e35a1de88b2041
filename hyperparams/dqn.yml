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
  policy_kwargs: {net_arch: [128, 128]}

CartPole-v1:
  <<: *default
  n_timesteps: 49_920
  n_envs: 16
  train_freq: 16
  gradient_steps: 64
  batch_size: 64
  learning_rate: lin_2e-3
  normalize: {norm_reward: false}

# RL Zoo's values. With smaller networks, or on four environments, they rarely find the goal.
MountainCar-v0:
  <<: *default
  n_timesteps: 120_000
  n_envs: 1
  train_freq: 16
  gradient_steps: 8
  buffer_size: 10_000
  learning_rate: 4e-3
  gamma: 0.98
  target_update_interval: 600
  exploration_fraction: 0.2
  exploration_final_eps: 0.07
  policy_kwargs: {net_arch: [256, 256]}

LunarLander-v3:
  <<: *default
  n_timesteps: 300_000
  n_envs: 16
  train_freq: 2
  gradient_steps: 8
  buffer_size: 50_000
  learning_rate: lin_7e-4
  exploration_fraction: 0.1
  exploration_final_eps: 0.1

atari:
  n_timesteps: 5_000_000
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  buffer_size: 50_000
  learning_starts: 50_000
  target_update_interval: 2000
  exploration_final_eps: 0.01
