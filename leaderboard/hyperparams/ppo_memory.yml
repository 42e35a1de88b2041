# Controls without memory, which show what these tasks give for free.
CartPoleNoVel-v1: &memoryless
  n_timesteps: 102_400
  n_envs: 16
  n_steps: 64
  batch_size: 512
  n_epochs: 4
  learning_rate: lin_3e-3
  normalize: true

Recall-v0:
  <<: *memoryless
  gamma: 0

popgym-RepeatPreviousEasy-v0:
  <<: *memoryless
  gamma: 0
