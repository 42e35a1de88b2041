# Imitating the pretrained experts with the environment at hand.
seeds: 10
envs: [CartPole-v1, Acrobot-v1, Pendulum-v1, Hopper-v5]
runs:
  - &robots {algos: adril, envs: [Hopper-v5, Walker2d-v5], n_demos: 1, seeds: 5, eval_freq: 10000, eval_episodes: 3}
  - {<<: *robots, envs: HalfCheetah-v5, seeds: 3}
  - {algos: adril, envs: [Acrobot-v1, MountainCar-v0], n_demos: 1}
  - {<<: *robots, envs: Hopper-v5, n_demos: 3, no_actions: true}
  - {algos: adril, envs: [CartPole-v1, Acrobot-v1, Pendulum-v1], n_demos: 3}
  - {algos: adril, envs: Pendulum-v1, n_demos: 3, params: {reward_type: paper}}
  - {algos: adril, envs: Hopper-v5, n_demos: 3, n_timesteps: 16384, variants: [{}, {reward_type: paper}], eval_episodes: 3}
  - &common {algos: sqil, envs: [CartPole-v1, Acrobot-v1], n_demos: 3, n_timesteps: 16384}
  - {<<: *common, envs: [Pendulum-v1, Hopper-v5], seeds: 5}
  - {<<: *common, algos: gail, envs: [CartPole-v1, Acrobot-v1, Pendulum-v1]}
  - {<<: *common, algos: gail, envs: Hopper-v5, conf: leaderboard/hyperparams/gail_hopper.yml}
  - {<<: *common, algos: airl, envs: [CartPole-v1, Acrobot-v1, Hopper-v5]}
  - {<<: *common, algos: airl, envs: Pendulum-v1, conf: leaderboard/hyperparams/airl_pendulum.yml}
  - {algos: dagger, eval_freq: 1000}
  # These fall short on the common budget, so they also get a longer one.
  - {algos: gail, envs: Pendulum-v1, n_demos: 3, n_timesteps: 40960}
  - {algos: airl, envs: CartPole-v1, n_demos: 3}
