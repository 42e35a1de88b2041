default: &default
  n_timesteps: 1_000_000
  n_delta: 8
  n_top: 4
  learning_rate: 0.05
  delta_std: 0.1
  normalize: {norm_reward: false}
  zero_policy: false
  policy_kwargs: {net_arch: [16]}

CartPole-v1: &linear
  <<: *default
  n_timesteps: 100_000
  policy: LinearPolicy
  policy_kwargs: {}
  zero_policy: true

Acrobot-v1:
  <<: *linear
  n_timesteps: 200_000

MountainCar-v0:
  <<: *linear
  n_timesteps: 300_000

Pendulum-v1:
  <<: *default
  n_timesteps: 2_000_000
  n_eval_episodes: 2

MountainCarContinuous-v0:
  <<: *linear
  n_timesteps: 300_000
  delta_std: 0.5
  learning_rate: 0.2
