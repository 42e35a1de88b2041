default: &default
  n_timesteps: 200_000
  n_envs: 8
  learning_rate: lin_3e-3

Rooms-v0:
  n_timesteps: 200_000
  max_labels: 7000
  n_envs: 16
  train_freq: 16
  gradient_steps: 8
  meta_gradient_steps: 8
  learning_rate: lin_1e-2
  policy_kwargs:
    max_subgoal_steps: 10
    net_arch: {meta: [], low: [128]}
    features_extractor_class: sb3_ext.hierarchy.RoomPlanner
    low_features_extractor_class: sb3_ext.hierarchy.LocalView
