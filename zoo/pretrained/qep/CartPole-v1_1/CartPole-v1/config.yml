format: 1
algo: qep
env: CartPole-v1
seed: 0
n_timesteps: 19200
n_envs: 8
train_freq: 8
gradient_steps: 6
batch_size: 192
n_steps: 5
cut_returns: false
gamma: 0.997
exploration_final_eps: 0.35
max_action_repeat: 1
actor_share: 1.0
tau: 0.2
learning_rate: lin_6e-3
actor_learning_rate: lin_5e-2
policy_kwargs:
  net_arch:
    pi: []
  short_horizon: false
  actor_optimizer_kwargs:
    weight_decay: 0.1
policy: MlpPolicy
