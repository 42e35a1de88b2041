format: 1
algo: alphazero
env: Connect3x3-v0
seed: 0
n_timesteps: 1500000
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
buffer_size: 100000
c_scale: 0.2
value_lambda: 0.8
prior_temperature: 1.25
gamma: 0.95
blunder_rate: 0.25
