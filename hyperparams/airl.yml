default: &default
  n_timesteps: 300_000
  expert: ppo
  n_envs: 8
  n_steps: 128
  batch_size: 256
  gamma: 0.9
  learning_rate: lin_2e-3

# Its early rewards are negative, so for some 20,000 steps it learns to end the episode.
CartPole-v1:
  <<: *default
  n_timesteps: 60_416

Acrobot-v1:
  <<: *default
  n_timesteps: 16_384
  n_steps: 32
  batch_size: 128
  gamma: 0.95
  n_disc_updates_per_round: 4

MountainCar-v0: &car
  <<: *default
  n_timesteps: 65_536
  normalize: {norm_reward: false}

MountainCarContinuous-v0: *car

Hopper-v5:
  <<: *default
  n_envs: 4
  batch_size: 128
  gamma: 0.95
  learning_rate: lin_1e-3
  disc_learning_rate: 3e-3
  reward_net_arch: [64, 64]
  normalize: {norm_reward: false}
  policy_kwargs: {activation_fn: nn.ReLU}
