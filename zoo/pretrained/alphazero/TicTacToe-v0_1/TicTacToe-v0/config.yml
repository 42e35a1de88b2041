format: 1
algo: alphazero
env: TicTacToe-v0
seed: 0
n_timesteps: 300000
n_simulations: 16
exploration_eps: 0.2
policy_kwargs:
  net_arch:
  - 128
  - 128
policy: MlpPolicy
