format: 1
algo: alphazero
env: TicTacToe-v0
seed: 0
n_timesteps: 96
n_envs: 1
learning_rate: lin_0.01
policy_kwargs:
  net_arch:
  - 4
n_games: 4
n_simulations: 4
batch_size: 16
gradient_steps: 1
buffer_size: 150
eval_simulations: 4
policy: MlpPolicy
