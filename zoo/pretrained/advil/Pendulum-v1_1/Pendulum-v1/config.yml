format: 1
algo: advil
env: Pendulum-v1
seed: 0
n_timesteps: 2000
expert: sac
clip_actions: false
policy: MlpPolicy
