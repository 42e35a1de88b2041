format: 1
algo: sac
env: Pendulum-v1
seed: 0
n_timesteps: 12000
learning_starts: 1000
buffer_size: 300000
batch_size: 128
learning_rate: 0.002
gamma: 0.98
policy_kwargs:
  net_arch:
  - 64
  - 64
policy: MlpPolicy
