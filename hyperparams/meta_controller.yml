CartPole-v1: &flat
  n_timesteps: 2000
  expert: ppo
  batch_size: 128
  learning_rate: lin_3e-3

Acrobot-v1: *flat

MountainCar-v0: *flat

default:
  <<: *flat
  find_subgoals: true

Rooms-v0:
  n_timesteps: 500
  expert: scripted
  n_demos: 30
  controllers: hg_dagger
  batch_size: 64
  learning_rate: lin_1e-2
  policy_kwargs: {net_arch: [], features_extractor_class: sb3_ext.hierarchy.RoomPlanner}
