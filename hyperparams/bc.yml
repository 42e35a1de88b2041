default: &default
  n_timesteps: 8000
  expert: ppo
  batch_size: 128
  learning_rate: lin_3e-3
  policy_kwargs: {activation_fn: nn.ReLU, net_arch: {pi: [512], vf: []}, ortho_init: false}

CartPole-v1: &small
  <<: *default
  n_timesteps: 2000

Acrobot-v1: *small

MountainCar-v0: *small

MountainCarContinuous-v0: *small

Pendulum-v1:
  <<: *small
  expert: sac

Hopper-v5: *default
