# QEP's defaults, with one part changed at a time, on short budgets.
algos: qep
conf: default
seeds: 10
variants:
  - {}
  - {policy_kwargs: {popart: false}}
  - {policy_kwargs: {dueling: false}}
  - {policy_kwargs: {short_horizon: false}}
  - {advantage_learning: 0}
  - {cut_returns: false}
  - {max_action_repeat: 1}
  - {actor_share: 1}
  - {fitness: expected}
  - {es_noise: rank_one, population_size: 8}
runs:
  - {envs: "benchmarks.tasks:Inventory-v0", n_timesteps: 50_000}
  - {envs: CartPole-v1, n_timesteps: 20_000}
  - {envs: CliffWalking-v1, n_timesteps: 20_000, env_kwargs: {max_episode_steps: 200}}
