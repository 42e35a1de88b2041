#!/usr/bin/env bash
# Trains the published runs of the tasks with subgoals into logs/hierarchy, and copies the result files to
# leaderboard/hierarchy. With --list it only prints the runs' flags.
# Usage: [JOBS=2] leaderboard/hierarchy.sh [--list]
set -euo pipefail
cd "$(dirname "$0")/.."

# runs NAME ENV FLAGS...: the flags of each seed's run.
runs() {
  printf -- "-f logs/hierarchy/$1 --env $2 --eval-freq -1 --checkpoint-seconds 600 ${*:3} --seed %s\n" 0 1 2
}

# Each budget is a run of its own, with rounds so sized that it gets about 2,000 to 3,000 updates.
all_runs() {
  runs hg_dagger Rooms-v0 --algo hg_dagger
  for labels in 750 1000 1250 1500; do
    runs hg_dagger Rooms-v0 --algo hg_dagger -params max_labels:$labels train_freq:$((labels / 50))
  done
  for labels in 1000 2000 4000; do
    runs cloning Rooms-v0 --algo hg_dagger -params mode:cloning max_labels:$labels train_freq:$((labels / 250))
  done
  for labels in 1500 3000 4500 7000; do
    runs dagger Rooms-v0 --algo dagger -n $labels -params round_steps:$((labels / 16))
    runs bc Rooms-v0 --algo bc --n-demos $((labels / 39))  # an episode has 39 steps on average
  done
  runs q Rooms-v0 --algo hg_dagger -n 150000 -params low_level:q max_labels:null warm_episodes:1500 gamma:0.8 \
    exploration_steps:2500 meta_gradient_steps:4 learning_rate:lin_5e-3
  runs dqn Rooms-v0 --algo dqn
  runs hg_dagger RoomsPixels-v0 --algo hg_dagger
  runs hg_dagger MontezumaRoom-v0 --algo hg_dagger
}

if [ "${1:-}" = --list ]; then
  all_runs
  exit
fi
rm -rf leaderboard/hierarchy
all_runs | xargs -P "${JOBS:-2}" -L 1 python zoo/train.py --verbose 0 --num-threads 1
for run in logs/hierarchy/*/*/*; do
  name=${run#logs/hierarchy/}
  mkdir -p "leaderboard/hierarchy/${name%%/*}/${run##*/}"
  cp "$run/result.json" "leaderboard/hierarchy/${name%%/*}/${run##*/}"
done
