# The best settings that were found, with which GAIL does not learn to hop in this budget.
Hopper-v5:
  n_timesteps: 300_000
  expert: ppo
  n_envs: 4
  n_steps: 128
  batch_size: 128
  gamma: 0.95
  learning_rate: lin_1e-3
  disc_learning_rate: 3e-3
  reward_net_arch: [64, 64]
  normalize: {norm_reward: false}
  policy_kwargs: {activation_fn: nn.ReLU}
