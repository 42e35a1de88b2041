default: &default
  n_timesteps: 5000
  expert: ppo

CartPole-v1:
  <<: *default

Acrobot-v1:
  <<: *default

MountainCar-v0:
  <<: *default

MountainCarContinuous-v0:
  <<: *default

Hopper-v5:
  <<: *default

Pendulum-v1:
  <<: *default
  expert: sac
