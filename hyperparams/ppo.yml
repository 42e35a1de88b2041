default: &default
  n_timesteps: 300_000
  n_envs: 8
  n_steps: 256
  batch_size: 256
  learning_rate: lin_1e-3
  normalize: true

CartPole-v1:
  <<: *default
  n_timesteps: 49_152
  n_envs: 16
  n_steps: 32

Acrobot-v1:
  <<: *default
  n_timesteps: 98_304
  n_envs: 16
  n_steps: 128
  learning_rate: lin_2e-3
  gae_lambda: 0.9

MountainCar-v0:
  <<: *default
  n_timesteps: 149_504
  n_envs: 16
  n_steps: 32
  learning_rate: lin_5e-3
  gae_lambda: 0.9
  ent_coef: 0.005

LunarLander-v3:
  <<: *default
  n_timesteps: 299_008
  n_envs: 16
  n_steps: 128
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01

Pendulum-v1:
  <<: *default
  n_timesteps: 102_400
  n_envs: 4
  n_steps: 512
  batch_size: 128
  gamma: 0.9
  learning_rate: 1e-3

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 51_200
  use_sde: true
  gamma: 0.999
  policy_kwargs: {log_std_init: -1.0}

Hopper-v5:
  <<: *default
  n_timesteps: 499_712
  learning_rate: lin_6e-4

atari:
  n_timesteps: 5_000_000
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_envs: 8
  n_steps: 128
  n_epochs: 3
  batch_size: 256
  learning_rate: lin_3e-4
  clip_range: 0.1
  ent_coef: 0.01
