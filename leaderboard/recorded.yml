# Imitating a file, which this command made:
#   sb3-zoo record --algo ppo --env CartPole-v1 --stochastic --episodes 3 -o leaderboard/recorded.npz
seeds: 10
eval_freq: 200
algos: [advil, bc]
envs: CartPole-v1
demos: leaderboard/recorded.npz
n_demos: [1, 3]
