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
c_scale: 0.2
value_lambda: 0.8
prior_temperature: 1.25
gamma: 0.95
blunder_rate: 0.25
