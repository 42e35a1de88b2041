# Imitating the pretrained experts from their episodes alone. A `bc_coef` of 1e6 drowns the term of AdVIL's critic.
seeds: 10
eval_freq: 400
runs:
  - {algos: [advil, bc], envs: &discrete [Acrobot-v1, MountainCar-v0], n_demos: [1, 10]}
  - {algos: [advil, bc], envs: Pendulum-v1, n_demos: [3, 10]}
  - {algos: [advil, bc], envs: &mujoco [Hopper-v5, Walker2d-v5, HalfCheetah-v5], n_demos: [1, 10], eval_freq: 2000}
  - {algos: advil, envs: *discrete, n_demos: 1, params: &no-game {bc_coef: 1.0e+6}}
  - {algos: advil, envs: Pendulum-v1, n_demos: 3, params: *no-game}
  - {algos: advil, envs: *mujoco, n_demos: 1, eval_freq: 2000, params: *no-game}
  - {algos: meta_controller, envs: [CartPole-v1, Acrobot-v1], n_demos: [1, 3, 10]}
