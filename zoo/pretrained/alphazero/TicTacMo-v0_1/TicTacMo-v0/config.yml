format: 1
algo: alphazero
env: TicTacMo-v0
seed: 0
n_timesteps: 500000
policy: LinePolicy
policy_kwargs:
  line_length: 3
n_simulations: 16
n_games: 512
batch_size: 512
gradient_steps: 2
buffer_size: 50000
gamma: 0.95
