# A flat learner from reward, which does not learn the task. It has the two extractors and the hidden layer of
# hg_dagger.yml, in one network.
Rooms-v0:
  n_timesteps: 150_000
  n_envs: 4
  train_freq: 64
  gradient_steps: 32
  batch_size: 64
  buffer_size: 100_000
  learning_starts: 1000
  learning_rate: lin_3e-3
  gamma: 0.97
  target_update_interval: 256
  exploration_fraction: 0.2
  exploration_final_eps: 0.02
  policy_kwargs:
    net_arch: [128]
    features_extractor_class: sb3_ext.hierarchy.RoomPlanner
    features_extractor_kwargs: {radius: 3}
