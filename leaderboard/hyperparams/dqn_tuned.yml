# Tuned for dqn. trial 1: 235.72, 95% interval 24.54 to 446.90 (fresh seeds: 2)
CartPole-v1:
  n_timesteps: 50000
  n_envs: 4
  train_freq: 4
  gradient_steps: 4
  batch_size: 64
  buffer_size: 100000
  learning_starts: 1000
  learning_rate: lin_0.0026
  target_update_interval: 100
  exploration_fraction: 0.169
  exploration_final_eps: 0.157
  policy_kwargs:
    net_arch:
    - 256
    - 256
  gamma: 0.98
  tuning_trials: 12

# Tuned for dqn. untuned: -78.98, 95% interval -95.31 to -62.66 (fresh seeds: 2)
Acrobot-v1:
  n_timesteps: 100000
  n_envs: 4
  train_freq: 4
  gradient_steps: 4
  batch_size: 128
  buffer_size: 100000
  learning_starts: 1000
  learning_rate: lin_1e-3
  target_update_interval: 256
  exploration_fraction: 0.15
  exploration_final_eps: 0.05
  policy_kwargs:
    net_arch:
    - 128
    - 128
  tuning_trials: 12

# Tuned for dqn. untuned: -200.00, 95% interval -200.00 to -200.00 (fresh seeds: 2)
MountainCar-v0:
  n_timesteps: 150000
  n_envs: 4
  train_freq: 4
  gradient_steps: 4
  batch_size: 128
  buffer_size: 100000
  learning_starts: 1000
  learning_rate: lin_1e-3
  target_update_interval: 256
  exploration_fraction: 0.15
  exploration_final_eps: 0.05
  policy_kwargs:
    net_arch:
    - 128
    - 128
  tuning_trials: 12

# Tuned for dqn. untuned: 227.49, 95% interval -21.26 to 476.23 (fresh seeds: 2)
LunarLander-v3:
  n_timesteps: 300000
  n_envs: 4
  train_freq: 4
  gradient_steps: 4
  batch_size: 128
  buffer_size: 100000
  learning_starts: 1000
  learning_rate: lin_1e-3
  target_update_interval: 256
  exploration_fraction: 0.15
  exploration_final_eps: 0.05
  policy_kwargs:
    net_arch:
    - 128
    - 128
  tuning_trials: 12
