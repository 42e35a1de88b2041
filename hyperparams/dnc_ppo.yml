default: &default
  n_timesteps: 307_200
  n_envs: 16
  n_steps: 32
  sequence_length: 32
  batch_size: 256
  learning_rate: lin_2e-3
  gamma: 0.99
  gae_lambda: 0.9

CartPole-v1:
  <<: *default
  n_timesteps: 61_440
  gamma: 0.98

Acrobot-v1: &sparse
  <<: *default
  n_timesteps: 102_400
  learning_rate: lin_1e-3
  normalize_advantage: false  # until the first success they are noise, which normalizing would magnify

MountainCar-v0:
  <<: *sparse
  n_timesteps: 153_600

Pendulum-v1:
  <<: *default
  n_timesteps: 153_600
  n_steps: 128
  sequence_length: 16
  n_epochs: 8
  gamma: 0.9

MountainCarContinuous-v0:
  <<: *sparse
  n_timesteps: 61_440
  gamma: 0.999
  ent_coef: 0.02

# With a shorter horizon the agent does not see the cart drift off the track, and unlearns keeping it there.
CartPoleNoVel-v1:
  <<: *default
  n_timesteps: 153_600
  n_steps: 128
  gae_lambda: 0.95

# Where an answer is rewarded at once and changes nothing after it, gamma is 0. What must be remembered is learned from
# the gradient through time, so a sequence is as long as an episode, or longer.
Recall-v0:
  n_timesteps: 204_800
  n_envs: 64
  n_steps: 16
  batch_size: 512
  learning_rate: lin_3e-3
  gamma: 0
  ent_coef: 0.01
  policy_kwargs:
    core_kwargs: {masked_lookup: true}

popgym-RepeatPreviousEasy-v0: &repeat
  n_timesteps: 102_400
  n_envs: 16
  n_steps: 64
  sequence_length: 64
  batch_size: 512
  learning_rate: lin_6e-3
  gamma: 0

popgym-RepeatPreviousMedium-v0:
  <<: *repeat
  n_timesteps: 299_936
  n_steps: 103
  sequence_length: 103
  batch_size: 824
  learning_rate: lin_3e-3
  ent_coef: 0.01
  policy_kwargs:
    core_kwargs: {n_cells: 56, n_read_heads: 2, sharpen_links: true}

popgym-AutoencodeEasy-v0:
  <<: *repeat
  n_timesteps: 197_760
  n_steps: 103
  sequence_length: 103
  batch_size: 824
  learning_rate: lin_3e-3
  ent_coef: 0.01
  policy_kwargs:
    core_kwargs: {n_cells: 56, n_read_heads: 2, sharpen_links: true}

popgym-CountRecallEasy-v0:
  n_timesteps: 612_000
  n_envs: 32
  n_steps: 51
  sequence_length: 51
  batch_size: 408
  learning_rate: lin_3e-3
  gamma: 0
  ent_coef: lin_0.1  # or the rare high counts are never tried
  policy_kwargs:
    core_kwargs: {forget_bias: 3}

popgym-ConcentrationEasy-v0:
  n_timesteps: 299_520
  n_envs: 32
  n_steps: 52
  sequence_length: 52
  batch_size: 416
  learning_rate: lin_2e-3
  gamma: 0.5
  gae_lambda: 0.8
  ent_coef: 0.01
