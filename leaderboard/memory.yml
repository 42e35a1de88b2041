# Tasks that need memory.
seeds: 10
runs:
  # DncPPO's defaults, at the budgets of RecurrentPPO's entries.
  - &recall {algos: dnc_ppo, envs: Recall-v0, n_timesteps: 204_800}
  - &cart {<<: *recall, envs: CartPoleNoVel-v1, n_timesteps: 153_600}
  - &repeat {<<: *recall, envs: popgym-RepeatPreviousEasy-v0, n_timesteps: 102_400}
  - &autoencode {<<: *recall, envs: popgym-AutoencodeEasy-v0, n_timesteps: 197_760}
  - {<<: *recall, envs: Acrobot-v1, n_timesteps: 102_400}
  - {<<: *recall, params: &lstm {policy_kwargs: {core_class: sb3_ext.dnc.LSTM}}}
  - {<<: *cart, params: *lstm}
  - {<<: *repeat, params: *lstm}
  - {<<: *autoencode, params: *lstm}
  - algos: dnc_ppo
    envs: [popgym-ConcentrationEasy-v0, popgym-RepeatPreviousMedium-v0]
    n_timesteps: 299_520
    variants: [{}, *lstm, {policy_kwargs: {history: false}}]
  - &count
    algos: dnc_ppo
    envs: popgym-CountRecallEasy-v0
    params: {n_epochs: 2, gamma: null, ent_coef: null}
    variants: [*lstm]
  - {<<: *count, variants: [{policy_kwargs: null}], seeds: 5}

  # Tasks that were chosen before the defaults, and on which nothing was tuned.
  - &unseen
    algos: ppo
    envs:
      - popgym-CountRecallMedium-v0
      - popgym-MineSweeperMedium-v0
      - popgym-MultiarmedBanditMedium-v0
      - popgym-RepeatFirstMedium-v0
    n_timesteps: 600_000
  - {<<: *unseen, algos: dnc_ppo, seeds: 5}

  # The two tasks that have an entry.
  - {algos: dnc_ppo, envs: MiniGrid-MemoryS11-v0, seeds: 3}
  - {algos: dnc_ppo, envs: popgym-CountRecallEasy-v0, seeds: 5}

  - algos: ppo
    envs: [Recall-v0, CartPoleNoVel-v1, popgym-RepeatPreviousEasy-v0]
    conf: leaderboard/hyperparams/ppo_memory.yml
    params: {compiled: false}
  - {algos: ppo_lstm, envs: [CartPoleNoVel-v1, popgym-RepeatPreviousEasy-v0], seeds: 5}
  - {algos: ppo_lstm, envs: popgym-CountRecallEasy-v0, seeds: 3}
  - algos: ppo_lstm
    envs: [Recall-v0, popgym-AutoencodeEasy-v0, popgym-ConcentrationEasy-v0, popgym-RepeatPreviousMedium-v0]
    conf: leaderboard/hyperparams/ppo_lstm_memory.yml
    seeds: 5
