# Learning from reward. Five seeds where a run takes under two minutes, and three otherwise.
seeds: 5
runs:
  - {algos: qep, envs: CartPole-v1, seeds: 20}
  - {algos: [dqn, ppo], envs: CartPole-v1, seeds: 10}
  - {algos: [qep, ppo], envs: [Acrobot-v1, MountainCar-v0, LunarLander-v3]}
  - {algos: dqn, envs: Acrobot-v1}
  - {algos: dqn, envs: [MountainCar-v0, LunarLander-v3], seeds: 3}
