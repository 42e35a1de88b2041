# Self-play, beside PPO with masked actions. Five seeds where a run takes under two minutes, and three otherwise.
seeds: 5
runs:
  - {algos: [alphazero, ppo_mask], envs: [TicTacToe-v0, TicTacMo-v0]}
  - {algos: ppo_mask, envs: [Connect3x3-v0, ConnectFour-v0]}
  - {algos: alphazero, envs: [Connect3x3-v0, ConnectFour-v0], seeds: 3}
  - {algos: alphazero, envs: OpenSpiel-v0, env_kwargs: {game: quoridor, players: 4, board_size: 5}, seeds: 3}
