format: 1
algo: adril
env: CartPole-v1
seed: 0
n_timesteps: 16384
expert: ppo
policy: MlpPolicy
