default: &default
  n_timesteps: 200_000
  n_envs: 8
  learning_rate: lin_3e-3

Rooms-v0:
  n_timesteps: 60_000
  max_labels: 7000
  warm_episodes: 10  # a learner that never gets to the goal's room is never told what a goal looks like
  n_envs: 4
  train_freq: 64
  gradient_steps: 32
  meta_gradient_steps: 32
  learning_rate: lin_1e-2
  policy_kwargs:
    max_subgoal_steps: 10
    net_arch: {meta: [], low: [128]}
    features_extractor_class: sb3_ext.hierarchy.RoomPlanner
    low_features_extractor_class: sb3_ext.hierarchy.LocalView

# A narrower network than the paper's, and without dropout, learns these in minutes.
RoomsPixels-v0:
  n_timesteps: 60_000
  warm_episodes: 1500
  n_envs: 8
  train_freq: 32
  gradient_steps: 16
  meta_gradient_steps: 6
  batch_size: 32
  learning_rate: lin_1e-3
  policy_kwargs:
    max_subgoal_steps: 10
    features_extractor_kwargs: {channels: [16, 32, 32], features_dim: 256, dropout: 0}

MontezumaRoom-v0:
  n_timesteps: 80_000
  warm_episodes: 150
  n_envs: 4
  train_freq: 64
  gradient_steps: 16
  meta_gradient_steps: 4
  batch_size: 32
  learning_rate: lin_1e-3
  policy_kwargs:
    max_subgoal_steps: 150
    features_extractor_kwargs: {channels: [16, 32, 32], features_dim: 256, dropout: 0}
