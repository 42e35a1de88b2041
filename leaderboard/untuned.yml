# QEP's defaults, given only a budget. Acrobot, MountainCar and LunarLander are in control.yml, with the same settings.
algos: qep
conf: benchmarks/qep_defaults.yml
seeds: 5
eval_freq: -1
runs:
  - {envs: Hopper-v5, n_timesteps: 300_000, seeds: 3}
  - {envs: MinAtar/Breakout-v1, n_timesteps: 500_000, seeds: 3}
  - {envs: "benchmarks.tasks:Inventory-v0"}
  - {envs: CartPole-v1, n_timesteps: 50_000, seeds: 10}
  - {envs: [FrozenLake-v1, InvertedPendulum-v5], n_timesteps: 50_000}
  - {envs: CliffWalking-v1, n_timesteps: 50_000, env_kwargs: {max_episode_steps: 200}}
  - {envs: Taxi-v4, n_timesteps: 150_000}
  - {envs: Pendulum-v1, n_timesteps: 30_000}

  # Tasks in physical units that no default was tuned on.
  - envs: [ColdStore-v0, Battery-v0, Truck-v0, Generators-v0, Reservoir-v0, Convoy-v0]
    gym_packages: [benchmarks.tasks]
    n_timesteps: 30_000

  # Disguises.
  - envs: CartPole-v1
    n_timesteps: 50_000
    seeds: 10
    variants: &disguises
      - {env_wrapper: benchmarks.tasks.disguises.LargeRewards}
      - {env_wrapper: benchmarks.tasks.disguises.SmallRewards}
      - {env_wrapper: benchmarks.tasks.disguises.OtherUnits}
      - {env_wrapper: benchmarks.tasks.disguises.UselessInputs}
  - {envs: Acrobot-v1, variants: *disguises}
  - {envs: Pendulum-v1, n_timesteps: 30_000, variants: *disguises}
  - {envs: Pendulum-v1, n_timesteps: 30_000, params: {env_wrapper: benchmarks.tasks.disguises.OtherBounds}}
