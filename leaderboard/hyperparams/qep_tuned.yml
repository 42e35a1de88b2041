# Tuned for qep. untuned: 500.00, 95% interval 500.00 to 500.00 (fresh seeds: 2)
CartPole-v1:
  n_timesteps: 50000
  n_envs: 8
  tuning_trials: 12

# Tuned for qep. trial 0: -81.10, 95% interval -105.62 to -56.58 (fresh seeds: 2)
Acrobot-v1:
  n_timesteps: 100000
  n_envs: 8
  learning_rate: lin_0.00206
  actor_learning_rate: lin_0.0114
  gamma: 0.99
  n_steps: 3
  tau: 0.0244
  advantage_learning: 0.5
  exploration_fraction: 0.0591
  tuning_trials: 12

# Tuned for qep. untuned: -97.39, 95% interval -99.36 to -95.43 (fresh seeds: 2)
MountainCar-v0:
  n_timesteps: 150000
  n_envs: 8
  tuning_trials: 12

# Tuned for qep. trial 0: 240.56, 95% interval 195.58 to 285.53 (fresh seeds: 2)
LunarLander-v3:
  n_timesteps: 300000
  n_envs: 8
  learning_rate: lin_0.00206
  actor_learning_rate: lin_0.0114
  gamma: 0.99
  n_steps: 3
  tau: 0.0244
  advantage_learning: 0.5
  exploration_fraction: 0.0591
  tuning_trials: 12
