default: &default
  n_timesteps: 307_200
  n_envs: 16

# Counting needs a controller that keeps its state, where recall by content needs one that forgets.
popgym-CountRecallEasy-v0:
  <<: *default
  n_timesteps: 612_000
  n_epochs: 4
  gamma: 0
  ent_coef: lin_0.1
  policy_kwargs:
    core_kwargs: {forget_bias: 3}

# The cue lies behind the agent. It must go on looking around long after a guess has earned it half of the reward.
MiniGrid-MemoryS11-v0:
  n_timesteps: 1_500_000
  n_envs: 32
  n_epochs: 3
  learning_rate: lin_2e-3
  ent_coef: 0.03
  vf_coef: 0.5
  policy_kwargs:
    window: 0
    outcome_size: 0
    core_kwargs: {n_cells: 16}
