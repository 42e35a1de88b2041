#!/usr/bin/env bash
# Trains the published comparison into logs/control, and copies the result files to leaderboard/control.
# Usage: [JOBS=2] leaderboard/control.sh [ALGO...]
set -euo pipefail
cd "$(dirname "$0")/.."

for algo in ${@:-qep dqn ppo}; do
  rm -rf "leaderboard/control/$algo"
  cartpole_seeds=$([ "$algo" = qep ] && echo 20 || echo 10)
  for task in "CartPole-v1:$cartpole_seeds" Acrobot-v1:5 MountainCar-v0:5 LunarLander-v3:3; do
    for seed in $(seq 0 $((${task#*:} - 1))); do
      echo "--algo $algo --env ${task%:*} --seed $seed"
    done
  done | xargs -P "${JOBS:-2}" -L 1 python zoo/train.py -f logs/control --verbose 0 | while read -r line; do
    echo "$line"
    if [ -f "$line/result.json" ]; then
      mkdir -p "leaderboard/${line#logs/}"
      cp "$line/result.json" "leaderboard/${line#logs/}"
    fi
  done
done
