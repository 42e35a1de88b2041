format: 1
algo: hg_dagger
env: Rooms-v0
seed: 0
n_timesteps: 60000
max_labels: 7000
warm_episodes: 10
n_envs: 4
train_freq: 64
gradient_steps: 32
meta_gradient_steps: 32
learning_rate: lin_1e-2
policy_kwargs:
  max_subgoal_steps: 10
  net_arch:
    meta: []
    low:
    - 128
  features_extractor_class: sb3_ext.hierarchy.RoomPlanner
  low_features_extractor_class: sb3_ext.hierarchy.LocalView
policy: MlpPolicy
