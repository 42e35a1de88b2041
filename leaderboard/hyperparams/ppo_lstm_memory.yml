# The best settings that were found for tasks which RecurrentPPO does not learn in these budgets.
Recall-v0: &memory
  n_timesteps: 204_800
  n_envs: 64
  n_steps: 16
  batch_size: 512
  n_epochs: 4
  learning_rate: lin_3e-3
  gamma: 0
  ent_coef: 0.01
  normalize: true
  policy_kwargs: {lstm_hidden_size: 64, net_arch: [64]}

popgym-AutoencodeEasy-v0: &long
  <<: *memory
  n_timesteps: 197_760
  n_envs: 16
  n_steps: 103
  batch_size: 824

popgym-RepeatPreviousMedium-v0:
  <<: *long
  n_timesteps: 299_936

popgym-ConcentrationEasy-v0:
  <<: *memory
  n_timesteps: 299_520
  n_envs: 32
  n_steps: 52
  batch_size: 416
  learning_rate: lin_2e-3
  gamma: 0.5
  gae_lambda: 0.8
