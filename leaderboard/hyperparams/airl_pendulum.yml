# The best settings that were found, with which AIRL does not learn to hold the pendulum up in this budget.
Pendulum-v1:
  n_timesteps: 300_000
  expert: sac
  n_envs: 8
  n_steps: 32
  batch_size: 128
  gamma: 0.95
  learning_rate: lin_2e-3
  n_disc_updates_per_round: 4
