# Every task has the class's defaults. Entries only name the expert and the budget.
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

Walker2d-v5:
  <<: *default
  expert: sac

HalfCheetah-v5:
  n_timesteps: 300_000
  expert: sac
