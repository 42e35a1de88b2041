# A compromise between CartPole, Acrobot, FrozenLake and a small grid.
default:
  n_timesteps: 300_000
  n_envs: 16
  train_freq: 2
  gradient_steps: 8
  n_steps: 2
  buffer_size: 50_000
  tau: 0.1
  es_interval: 2
  normalize_advantage: false
  policy_kwargs:
    net_arch: {pi: [64]}
    # Without decay the logits grow until no perturbation changes an action.
    actor_optimizer_kwargs: {weight_decay: 0.1}

CartPole-v1:
  n_timesteps: 28_800
  n_envs: 16
  train_freq: 4
  gradient_steps: 4
  batch_size: 192
  n_steps: 5
  # A long horizon and lasting exploration let the critic see the cart drift off the track.
  gamma: 0.997
  exploration_final_eps: 0.35
  tau: 0.2
  learning_rate: lin_6e-3
  actor_learning_rate: lin_5e-2
  es_interval: 2
  population_size: 32
  policy_kwargs:
    net_arch: {pi: []}
    actor_optimizer_kwargs: {weight_decay: 0.1}

Acrobot-v1:
  n_timesteps: 100_000
  n_envs: 16
  train_freq: 2
  gradient_steps: 8
  n_steps: 1
  tau: 0.1
  exploration_final_eps: 0.02
  policy_kwargs:
    net_arch: {pi: [64], qf: [128, 128]}
    actor_optimizer_kwargs: {weight_decay: 0.03}

MountainCar-v0:
  n_timesteps: 149_984
  n_envs: 16
  train_freq: 2
  gradient_steps: 8
  n_steps: 3
  buffer_size: 40_000
  tau: 0.05
  exploration_final_eps: 0.02
  policy_kwargs:
    net_arch: {pi: [64, 64]}
    actor_optimizer_kwargs: {weight_decay: 0.03}

LunarLander-v3:
  n_timesteps: 300_000
  n_envs: 16
  train_freq: 2
  gradient_steps: 8
  n_steps: 3
  buffer_size: 50_000
  learning_rate: lin_1e-3
  exploration_fraction: 0.1
  normalize_advantage: false
  policy_kwargs:
    actor_optimizer_kwargs: {weight_decay: 0.03}

atari:
  n_timesteps: 2_000_000
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_envs: 8
  train_freq: 1
  gradient_steps: 2
  batch_size: 32
  buffer_size: 50_000
  learning_starts: 20_000
  learning_rate: 1.5e-4
  tau: 1.0
  target_update_interval: 500
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
