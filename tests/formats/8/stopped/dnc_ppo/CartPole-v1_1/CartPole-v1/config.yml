format: 1
algo: dnc_ppo
env: CartPole-v1
seed: 0
n_timesteps: 96
n_envs: 2
learning_rate: lin_0.01
policy_kwargs:
  net_arch:
  - 4
  embedding_size: 4
  core_kwargs:
    hidden_size: 4
    n_cells: 3
n_steps: 16
batch_size: 16
n_epochs: 2
sequence_length: 6
policy: MlpPolicy
