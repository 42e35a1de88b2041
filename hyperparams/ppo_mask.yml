default: &default
  n_timesteps: 300_000
  n_envs: 8
  n_steps: 256
  batch_size: 256
  learning_rate: lin_1e-3
  normalize: true

CartPole-v1:
  <<: *default
  n_timesteps: 49_152
  n_steps: 64

Acrobot-v1:
  <<: *default
  n_timesteps: 98_304

MountainCar-v0:
  <<: *default
  n_envs: 16
  n_steps: 32
  n_timesteps: 149_504
  learning_rate: lin_5e-3
  gae_lambda: 0.9
  ent_coef: 0.005

TicTacMo-v0: &game
  n_timesteps: 307_200
  n_envs: 16
  n_steps: 64
  n_epochs: 4
  batch_size: 256
  gamma: 1
  ent_coef: 0.03
  learning_rate: lin_1e-3
  policy_kwargs: {net_arch: [128, 128], activation_fn: nn.ReLU}

Connect3x3-v0: *game
ConnectFour-v0: *game
OpenSpiel-v0: *game

TicTacToe-v0:
  <<: *game
  n_timesteps: 204_800
  env_kwargs: {opponent: perfect}
