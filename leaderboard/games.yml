# Self-play, beside PPO with masked actions.
seeds: 5
runs:
  - {algos: alphazero, envs: [TicTacToe-v0, TicTacMo-v0], seeds: 10}
  - {algos: ppo_mask, envs: [TicTacToe-v0, TicTacMo-v0, Connect3x3-v0, ConnectFour-v0]}
  - {algos: alphazero, envs: [Connect3x3-v0, Pig-v0]}
  - {algos: alphazero, envs: Pig-v0, env_kwargs: {n_players: 3}}
  - {algos: alphazero, envs: ConnectFour-v0, seeds: 3}
  # The defaults, on a part of their two million moves.
  - &untuned
    {algos: alphazero, envs: OpenSpiel-v0, env_kwargs: {game: einstein_wurfelt_nicht}, n_timesteps: 1_000_000, seeds: 3, eval_episodes: 4, final_episodes: 40}
  - {<<: *untuned, env_kwargs: {game: pig}, seeds: 5}
  - {<<: *untuned, env_kwargs: {game: y, board_size: 8}, n_timesteps: 500_000}
  - {<<: *untuned, env_kwargs: {game: pentago}, n_timesteps: 300_000}
  - {<<: *untuned, env_kwargs: {game: clobber}, n_timesteps: 500_000}
  - {<<: *untuned, env_kwargs: {game: quoridor, players: 4, board_size: 5}, n_timesteps: 300_000, final_episodes: 120}
