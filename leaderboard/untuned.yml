# Each algorithm's default entry, given only a budget.
conf: default
seeds: 10
runs:
  - {algos: &discrete [qep, dqn, ppo], envs: [CartPole-v1, FrozenLake-v1], n_timesteps: 50_000}
  - {algos: *discrete, envs: CliffWalking-v1, n_timesteps: 50_000, env_kwargs: {max_episode_steps: 200}}
  - {algos: *discrete, envs: Acrobot-v1, n_timesteps: 100_000}
  - {algos: *discrete, envs: [MountainCar-v0, Taxi-v4], n_timesteps: 150_000}
  - {algos: *discrete, envs: LunarLander-v3, n_timesteps: 300_000}
  - &inventory {algos: [qep, ppo], envs: "benchmarks.tasks:Inventory-v0", n_timesteps: 100_000}
  - {<<: *inventory, algos: dqn, params: {env_wrapper: benchmarks.tasks.inventory.JointActions}}
  - &breakout {algos: [qep, dqn], envs: MinAtar/Breakout-v1, n_timesteps: 500_000}
  - &flags {<<: *breakout, algos: ppo, params: {normalize: {norm_obs: false}}}  # as the zoo itself sets it for flags
  - {<<: *breakout, envs: MinAtar/SpaceInvaders-v1, n_timesteps: 300_000}
  - {<<: *flags, envs: MinAtar/SpaceInvaders-v1, n_timesteps: 300_000}
  - {algos: &box [qep, ppo], envs: Pendulum-v1, n_timesteps: 30_000}
  - {algos: *box, envs: InvertedPendulum-v5, n_timesteps: 50_000}
  - {algos: *box, envs: Hopper-v5, n_timesteps: 300_000}
  - {algos: *box, envs: [HalfCheetah-v5, Walker2d-v5], n_timesteps: 100_000}
  - {algos: sac, envs: Pendulum-v1, n_timesteps: 30_000, seeds: 5}
  - {algos: sac, envs: InvertedPendulum-v5, n_timesteps: 50_000, seeds: 3}
  - {algos: sac, envs: Hopper-v5, n_timesteps: 300_000, seeds: 3}
  - {algos: sac, envs: [HalfCheetah-v5, Walker2d-v5], n_timesteps: 100_000, seeds: 3}

  # Tasks in physical units that no default was tuned on.
  - algos: qep
    envs: [ColdStore-v0, Battery-v0, Truck-v0, Generators-v0, Reservoir-v0, Convoy-v0]
    gym_packages: [benchmarks.tasks]
    n_timesteps: 30_000

  # Disguises.
  - algos: qep
    envs: CartPole-v1
    n_timesteps: 50_000
    variants: &disguises
      - {env_wrapper: benchmarks.tasks.disguises.LargeRewards}
      - {env_wrapper: benchmarks.tasks.disguises.SmallRewards}
      - {env_wrapper: benchmarks.tasks.disguises.OtherUnits}
      - {env_wrapper: benchmarks.tasks.disguises.UselessInputs}
  - {algos: qep, envs: Acrobot-v1, variants: *disguises}
  - {algos: qep, envs: Pendulum-v1, n_timesteps: 30_000, variants: *disguises}
  - {algos: qep, envs: Pendulum-v1, n_timesteps: 30_000, params: {env_wrapper: benchmarks.tasks.disguises.OtherBounds}}
