# The settings of QEP in the rltorch library. The budget, the number of updates, the discount, the critic's rate and
# the exploration, which it leaves open, suit CartPole.
CartPole-v1:
  n_timesteps: 28_800
  n_envs: 16
  train_freq: 4
  gradient_steps: 4
  gamma: 0.997
  learning_rate: lin_6e-3
  exploration_final_eps: 0.35
  batch_size: 32
  buffer_size: 2000
  tau: 0.1
  n_steps: 1
  max_grad_value: 1.0
  es_interval: 5
  population_size: 500
  sigma: 0.1
  mirrored: false
  es_noise: full
  fitness: sampled
  fitness_shaping: z_score
  normalize_advantage: false
  actor_learning_rate: 0.01
  uniformity_weight: 0.01
  advantage_learning: 0
  actor_share: 1
  max_action_repeat: 1
  policy_kwargs:
    dueling: false
    popart: false
    short_horizon: false
    optimizer_kwargs: {weight_decay: 0}
    net_arch: [125, 125]
    actor_layer_norm: true
    standardize: false
    actor_optimizer_class: torch.optim.SGD
