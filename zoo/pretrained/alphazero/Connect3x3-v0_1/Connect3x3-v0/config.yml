format: 1
algo: alphazero
env: Connect3x3-v0
seed: 0
n_timesteps: 3000000
policy: LinePolicy
policy_kwargs:
  line_length: 3
  net_arch:
  - 128
  - 128
n_simulations: 24
n_games: 512
batch_size: 512
gradient_steps: 2
buffer_size: 150000
gamma: 0.95
