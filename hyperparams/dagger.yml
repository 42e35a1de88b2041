default: &default
  n_timesteps: 20_000
  expert: ppo
  batch_size: 128
  gradient_steps: 200
  rampdown_rounds: 3
  learning_rate: lin_3e-3
  policy_kwargs: {activation_fn: nn.ReLU, net_arch: {pi: [512], vf: []}}

CartPole-v1: &small
  <<: *default
  n_timesteps: 5000

Acrobot-v1: *small

MountainCar-v0: *small

MountainCarContinuous-v0: *small

Pendulum-v1:
  <<: *small
  expert: sac

Hopper-v5: *small

# The two extractors and the hidden layer of hg_dagger.yml, in one network.
Rooms-v0:
  n_timesteps: 7000
  n_envs: 4
  expert: scripted
  batch_size: 64
  round_steps: 437
  gradient_steps: 200
  rampdown_rounds: 16
  learning_rate: lin_4e-2
  policy_kwargs:
    activation_fn: nn.ReLU
    net_arch: {pi: [128], vf: []}
    ortho_init: false
    features_extractor_class: sb3_ext.hierarchy.RoomPlanner
    features_extractor_kwargs: {radius: 3}
