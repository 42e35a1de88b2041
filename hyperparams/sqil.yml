default: &default
  n_timesteps: 100_000
  expert: ppo

CartPole-v1: &small
  <<: *default
  n_timesteps: 16_384

MountainCar-v0:
  <<: *small
  normalize: {norm_reward: false}

MountainCarContinuous-v0: &continuous
  <<: *small
  tau: 0.02
  ent_coef: 0.03
  learning_rate: lin_2e-3
  normalize: {norm_reward: false}
  policy_kwargs: {net_arch: [64, 64]}

Pendulum-v1:
  <<: *continuous
  expert: sac

Hopper-v5:
  <<: *continuous
  ent_coef: 0.005
  learning_rate: lin_1e-3
  policy_kwargs: {net_arch: [128, 128]}
