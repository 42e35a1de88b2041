default: &default
  n_timesteps: 300_000
  n_envs: 16
  n_steps: 32
  batch_size: 256
  n_epochs: 5
  learning_rate: lin_1e-3
  normalize: true
  policy_kwargs: {lstm_hidden_size: 64, net_arch: [64]}

CartPole-v1:
  <<: *default
  n_timesteps: 61_440

Acrobot-v1:
  <<: *default
  n_timesteps: 102_400

MountainCar-v0:
  <<: *default
  gae_lambda: 0.98

Pendulum-v1:
  <<: *default
  n_timesteps: 153_600
  gamma: 0.92
  learning_rate: lin_2e-3

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 102_400
  n_envs: 8
  n_steps: 128
  use_sde: true
  gamma: 0.999
