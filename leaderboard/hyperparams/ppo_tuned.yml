# Tuned for ppo. trial 1: 500.00, 95% interval 500.00 to 500.00 (fresh seeds: 2)
CartPole-v1:
  n_timesteps: 50000
  n_envs: 8
  n_steps: 32
  batch_size: 64
  learning_rate: lin_0.000454
  normalize: true
  gamma: 0.98
  gae_lambda: 0.9
  ent_coef: 0.000114
  n_epochs: 4
  clip_range: 0.1
  tuning_trials: 12

# Tuned for ppo. trial 8: -80.25, 95% interval -82.60 to -77.89 (fresh seeds: 2)
Acrobot-v1:
  n_timesteps: 100000
  n_envs: 8
  n_steps: 32
  batch_size: 256
  learning_rate: lin_0.0013
  normalize: true
  gamma: 0.995
  gae_lambda: 0.8
  ent_coef: 0.00434
  n_epochs: 8
  clip_range: 0.1
  tuning_trials: 12

# Tuned for ppo. trial 6: -107.42, 95% interval -150.11 to -64.73 (fresh seeds: 2)
MountainCar-v0:
  n_timesteps: 150000
  n_envs: 8
  n_steps: 32
  batch_size: 64
  learning_rate: lin_0.000411
  normalize: true
  gamma: 0.995
  gae_lambda: 0.8
  ent_coef: 0.0624
  n_epochs: 16
  clip_range: 0.1
  tuning_trials: 12

# Tuned for ppo. untuned: 193.39, 95% interval -225.39 to 612.18 (fresh seeds: 2)
LunarLander-v3:
  n_timesteps: 300000
  n_envs: 8
  n_steps: 256
  batch_size: 256
  learning_rate: lin_1e-3
  normalize: true
  tuning_trials: 12
