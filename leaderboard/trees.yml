# QEP with a decision tree as its actor.
algos: qep
conf: default
seeds: 10
params: {policy: TreePolicy}
runs:
  - {envs: CartPole-v1, n_timesteps: 50_000}
  - {envs: Acrobot-v1}
  - {envs: MountainCar-v0, n_timesteps: 150_000}
  - {envs: LunarLander-v3, n_timesteps: 300_000, seeds: 5, params: {policy: TreePolicy, policy_kwargs: {max_leaves: 32}}}
