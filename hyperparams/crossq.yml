default: &default
  n_timesteps: 100_000
  learning_starts: 1000
  buffer_size: 100_000
  policy_kwargs: {net_arch: {pi: [256, 256], qf: [256, 256]}}

Pendulum-v1: &small
  <<: *default
  n_timesteps: 10_000
  batch_size: 128
  gamma: 0.98
  policy_kwargs: {net_arch: {pi: [64, 64], qf: [128, 128]}}

# Noise that is drawn anew at each step never gets the car up the hill.
MountainCarContinuous-v0:
  <<: *small
  n_timesteps: 40_000
  train_freq: 4
  gamma: 0.995
  ent_coef: 0.01
  noise_type: ornstein-uhlenbeck
  noise_std: 0.7
