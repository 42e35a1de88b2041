# Tasks with subgoals.
# Each budget of labels is a run of its own, with rounds so sized that it gets about 2,000 to 3,000 updates.
seeds: 10
envs: Rooms-v0
runs:
  - {algos: hg_dagger, eval_freq: 2000}
  - {algos: hg_dagger, eval_freq: 500, variants: [{max_labels: 750, train_freq: 15}, {max_labels: 1000, train_freq: 20}]}
  - {algos: hg_dagger, eval_freq: 1000, variants: [{max_labels: 1250, train_freq: 25}, {max_labels: 1500, train_freq: 30}]}
  - algos: hg_dagger
    eval_freq: 250
    variants:
      - {mode: cloning, max_labels: 1000, train_freq: 4}
      - {mode: cloning, max_labels: 2000, train_freq: 8}
      - {mode: cloning, max_labels: 4000, train_freq: 16}
  - algos: dagger
    eval_freq: 500
    variants:
      - {n_timesteps: 1500, round_steps: 93}
      - {n_timesteps: 3000, round_steps: 187}
      - {n_timesteps: 4500, round_steps: 281}
      - {n_timesteps: 7000, round_steps: 437}
  - {algos: bc, n_demos: [38, 76, 115, 179], eval_freq: 400}  # the same budgets, at 39 steps an episode
  - {algos: meta_controller, eval_freq: 100}
  - algos: hg_dagger
    seeds: 5
    n_timesteps: 150000
    params:
      low_level: q
      max_labels: null
      warm_episodes: 1500
      gamma: 0.8
      exploration_steps: 2500
      meta_gradient_steps: 4
      learning_rate: lin_5e-3
  - {algos: dqn, conf: leaderboard/hyperparams/dqn_rooms.yml, seeds: 5, params: {compiled: false}}
  - &pixels {algos: hg_dagger, envs: RoomsPixels-v0, seeds: 5, params: {compiled: false}}  # no kernel trains a CNN
  - {<<: *pixels, envs: MontezumaRoom-v0}
