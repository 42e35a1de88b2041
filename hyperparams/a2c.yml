default: &default
  n_timesteps: 300_000
  n_envs: 16
  n_steps: 8
  learning_rate: lin_2e-3
  gae_lambda: 0.95
  normalize: true

CartPole-v1:
  <<: *default
  n_timesteps: 102_400

Acrobot-v1:
  <<: *default
  n_timesteps: 204_800

MountainCar-v0:
  <<: *default
  n_timesteps: 512_000

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 102_400
  n_envs: 8
  n_steps: 64
  use_sde: true
  gamma: 0.999

atari:
  n_timesteps: 5_000_000
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_envs: 16
  ent_coef: 0.01
