format: 1
algo: dnc_ppo
env: Recall-v0
seed: 0
n_timesteps: 204800
n_envs: 64
n_steps: 16
batch_size: 512
learning_rate: lin_3e-3
gamma: 0.0
ent_coef: 0.01
policy_kwargs:
  core_kwargs:
    masked_lookup: true
policy: MlpPolicy
