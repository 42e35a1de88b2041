default: &default
  n_timesteps: 300_000
  n_envs: 8
  n_steps: 256
  batch_size: 256
  normalize: true

CartPole-v1:
  <<: *default
  n_timesteps: 61_440

Acrobot-v1:
  <<: *default
  n_timesteps: 102_400

MountainCar-v0:
  <<: *default
  target_kl: 0.02

Pendulum-v1:
  <<: *default
  n_timesteps: 122_880
  gamma: 0.92
  target_kl: 0.02

MountainCarContinuous-v0:
  <<: *default
  n_timesteps: 61_440
  use_sde: true
  gamma: 0.999
  policy_kwargs: {log_std_init: -1.0}
