# Learning from reward, with the settings that twelve trials of `tune` chose for each algorithm and task.
seeds: 10
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0, LunarLander-v3]
runs:
  - {algos: qep, conf: leaderboard/hyperparams/qep_tuned.yml}
  - {algos: dqn, conf: leaderboard/hyperparams/dqn_tuned.yml}
  - {algos: ppo, conf: leaderboard/hyperparams/ppo_tuned.yml}
