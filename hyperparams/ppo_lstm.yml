default: &default
  n_timesteps: 300_000
  n_envs: 16
  n_steps: 32
  batch_size: 256
  n_epochs: 5
  learning_rate: lin_1e-3
  normalize: true
  policy_kwargs: {lstm_hidden_size: 64, net_arch: [64]}

CartPole-v1:
  <<: *default
  n_timesteps: 61_440

Acrobot-v1:
  <<: *default
  n_timesteps: 102_400

Pendulum-v1:
  <<: *default
  n_timesteps: 153_600
  n_envs: 4
  n_steps: 512
  batch_size: 128
  n_epochs: 10
  gamma: 0.9
  learning_rate: 1e-3

CartPoleNoVel-v1:
  <<: *default
  n_timesteps: 153_600
  n_epochs: 8
  gamma: 0.98
  gae_lambda: 0.9

# Where an answer is rewarded at once and changes nothing after it, gamma is 0.
popgym-RepeatPreviousEasy-v0: &memory
  <<: *default
  n_timesteps: 102_400
  n_steps: 64
  batch_size: 512
  n_epochs: 4
  learning_rate: lin_6e-3
  gamma: 0
  ent_coef: 0

popgym-CountRecallEasy-v0:
  <<: *memory
  n_timesteps: 612_000
  n_envs: 32
  n_steps: 51
  batch_size: 408
  learning_rate: lin_3e-3
  ent_coef: 0.01
