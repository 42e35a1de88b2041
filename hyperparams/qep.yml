# The defaults are the class's own. The entries for MountainCar and LunarLander differ only in their budgets.
default:
  n_timesteps: 100_000
  n_envs: 8

# For a first run in a few seconds. The defaults solve it too, in 50,000 steps with seven times as many updates.
CartPole-v1:
  n_timesteps: 19_200
  n_envs: 8
  train_freq: 8
  gradient_steps: 6
  batch_size: 192
  n_steps: 5
  cut_returns: false
  # A long horizon and lasting exploration let the critic see the cart drift off the track.
  gamma: 0.997
  exploration_final_eps: 0.35
  max_action_repeat: 1
  actor_share: 1.0
  tau: 0.2
  learning_rate: lin_6e-3
  actor_learning_rate: lin_5e-2
  policy_kwargs:
    net_arch: {pi: []}
    short_horizon: false
    actor_optimizer_kwargs: {weight_decay: 0.1}

MountainCar-v0:
  n_timesteps: 150_000
  n_envs: 8

LunarLander-v3:
  n_timesteps: 300_000
  n_envs: 8

atari:
  n_timesteps: 2_000_000
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_envs: 8
  train_freq: 1
  gradient_steps: 2
  batch_size: 32
  buffer_size: 50_000
  learning_starts: 20_000
  learning_rate: 1.5e-4
  tau: 1.0
  target_update_interval: 500
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
