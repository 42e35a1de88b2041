# Imitating a file that others recorded. Copy it first from github.com/HumanCompatibleAI/imitation, where it is
# tests/testdata/expert_models/cartpole_0/rollouts/final.npz.
seeds: 5
algos: [advil, bc]
envs: CartPole-v1
demos: logs/imitation/cartpole_rollouts.npz
n_demos: [1, 3]
