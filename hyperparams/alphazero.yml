# The class's own defaults are sized from the game.
default:
  n_timesteps: 2_000_000
  policy: AutoPolicy

# Its rules run in a copy of the environment for each move, which is slow.
PettingZoo-v0:
  n_timesteps: 200_000
  n_games: 64
  gradient_steps: 1

TicTacToe-v0:
  n_timesteps: 300_000
  n_simulations: 16
  c_scale: 0.1
  value_lambda: 0.8
  exploration_eps: 0.2  # so that the bare network has seen every position

Connect3x3-v0: &lines
  n_timesteps: 1_500_000
  policy: LinePolicy
  policy_kwargs: {line_length: 3, net_arch: [128, 128]}
  n_simulations: 24
  n_games: 512
  batch_size: 512
  gradient_steps: 2
  buffer_size: 100_000
  c_scale: 0.2
  value_lambda: 0.8
  prior_temperature: 1.25
  gamma: 0.95
  blunder_rate: 0.25

# Most moves draw against good play. A longer run without a discount learned that, and punished weak play less.
TicTacMo-v0:
  <<: *lines
  n_timesteps: 500_000
  policy_kwargs: {line_length: 3}
  n_simulations: 16
  buffer_size: 50_000

ConnectFour-v0:
  n_timesteps: 8_000_000
  policy: LinePolicy
  policy_kwargs: {line_length: 4, net_arch: [128, 128]}
  n_simulations: 24
  n_games: 512
  batch_size: 512
  gradient_steps: 2
  buffer_size: 300_000
  learning_rate: lin_4e-3
  c_scale: 0.1
  value_lambda: 0.8
  prior_temperature: 1.25
  gamma: 1

Pig-v0:
  n_timesteps: 2_500_000
  policy_kwargs: {net_arch: [64, 64], knots: null}  # its observation is a thermometer code already
  n_simulations: 14
  c_scale: 4
  value_lambda: 0.8
  prior_temperature: 1.25
  exploration_eps: 0.02
  blunder_rate: 0  # a random move throws a turn away, which hardly any opponent does
