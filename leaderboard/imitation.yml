# Imitating the pretrained experts.
seeds: 5
envs: [CartPole-v1, Acrobot-v1, Pendulum-v1, Hopper-v5]
runs:
  - {algos: [advil, bc], n_demos: [1, 3, 10]}
  - {algos: meta_controller, envs: [CartPole-v1, Acrobot-v1], n_demos: [1, 3, 10]}
  - {algos: [adril, gail, airl, sqil], n_demos: 3, n_timesteps: 16384}
  - {algos: dagger}
  # These fall short on the common budget, so they also get a longer one.
  - {algos: adril, envs: Pendulum-v1, n_demos: 3, n_timesteps: 49152, params: {n_envs: 8, train_freq: 4, gamma: 0.98}}
  - {algos: gail, envs: Pendulum-v1, n_demos: 3}
  - {algos: airl, envs: CartPole-v1, n_demos: 3}
