default: &default
  n_timesteps: 300_000
  learning_starts: 1000
  buffer_size: 300_000

Pendulum-v1:
  <<: *default
  n_timesteps: 12_000
  batch_size: 128
  learning_rate: 2e-3
  gamma: 0.98
  policy_kwargs: {net_arch: [64, 64]}
