default: &default
  n_timesteps: 300_000
  expert: ppo
  n_envs: 8
  n_steps: 128
  batch_size: 256
  gamma: 0.9
  learning_rate: lin_2e-3

CartPole-v1:
  <<: *default
  n_timesteps: 16_384
  n_steps: 32
  batch_size: 128
  gamma: 0.95
  n_disc_updates_per_round: 4

Acrobot-v1: &normalized
  <<: *default
  n_timesteps: 16_384
  n_steps: 32
  batch_size: 128
  normalize: {norm_reward: false}

MountainCar-v0: &car
  <<: *normalized
  n_timesteps: 65_536

MountainCarContinuous-v0: *car

# A longer run loses what it has learned.
Pendulum-v1:
  <<: *default
  n_timesteps: 100_000
  expert: sac
  n_steps: 64
  batch_size: 128
  n_disc_updates_per_round: 4
  disc_learning_rate: 3e-3
  reward_net_arch: [64, 64]
  policy_kwargs: {activation_fn: nn.ReLU}
