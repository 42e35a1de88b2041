default: &default
  n_timesteps: 100_000
  expert: ppo

CartPole-v1: &small
  <<: *default
  n_timesteps: 16_384

Acrobot-v1: *small

MountainCar-v0: *small

MountainCarContinuous-v0: *small

Pendulum-v1:
  <<: *small
  expert: sac

Hopper-v5:
  <<: *small
  ent_coef: 0.02
  n_steps: 1
  gamma: 0.98
  policy_kwargs: {net_arch: [128, 128]}
