format: 1
algo: alphazero
env: ConnectFour-v0
seed: 0
n_timesteps: 8000000
policy: LinePolicy
policy_kwargs:
  line_length: 4
  net_arch:
  - 128
  - 128
n_simulations: 24
n_games: 512
batch_size: 512
gradient_steps: 2
buffer_size: 300000
learning_rate: lin_4e-3
