default: &default
  n_timesteps: 100_000
  learning_starts: 1000
  buffer_size: 100_000
  policy_kwargs: {net_arch: {pi: [256, 256], qf: [256, 256]}}

Pendulum-v1:
  <<: *default
  n_timesteps: 10_000
  batch_size: 128
  gamma: 0.98
  policy_kwargs: {net_arch: {pi: [64, 64], qf: [128, 128]}}
