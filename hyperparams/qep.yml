# The defaults are the class's own. Apart from Atari's, an entry differs only in its budget.
default:
  n_timesteps: 100_000
  n_envs: 8

CartPole-v1:
  n_timesteps: 20_000
  n_envs: 8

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
