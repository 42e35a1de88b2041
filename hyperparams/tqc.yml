default: &default
  n_timesteps: 300_000
  learning_starts: 1000
  buffer_size: 300_000

Pendulum-v1: &small
  <<: *default
  n_timesteps: 12_000
  batch_size: 128
  learning_rate: 2e-3
  gamma: 0.98
  policy_kwargs: {net_arch: [64, 64]}

# Noise that is drawn anew at each step never gets the car up the hill.
MountainCarContinuous-v0:
  <<: *small
  n_timesteps: 40_000
  train_freq: 32
  gradient_steps: 16
  learning_rate: 1e-3
  gamma: 0.999
  ent_coef: 0.1
  normalize: {norm_reward: false}
  noise_type: ornstein-uhlenbeck
  noise_std: 0.7
