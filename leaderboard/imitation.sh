#!/usr/bin/env bash
# Trains the published imitation runs into logs/imitation, and copies the result files to leaderboard/imitation.
# Usage: [JOBS=2] [ROLLOUTS=FILE] leaderboard/imitation.sh [ALGO...]
# ROLLOUTS is tests/testdata/expert_models/cartpole_0/rollouts/final.npz of github.com/HumanCompatibleAI/imitation.
set -euo pipefail
cd "$(dirname "$0")/.."

rollouts=logs/imitation/cartpole_rollouts.npz
mkdir -p logs/imitation
[ -z "${ROLLOUTS:-}" ] || cp "$ROLLOUTS" "$rollouts"

runs_of() {
  for env in CartPole-v1 Acrobot-v1 Pendulum-v1 Hopper-v5; do
    case $1 in
      advil | bc) printf -- "--env $env --n-demos %s\n" 1 3 10 ;;
      dagger) echo "--env $env" ;;
      *) echo "--env $env --n-demos 3 -n 16384" ;;
    esac
  done
  case $1 in
    advil | bc) [ ! -f "$rollouts" ] || printf -- "--env CartPole-v1 --demos $rollouts --n-demos %s\n" 1 3 ;;
    # These fall short on the common budget, so they also get a longer one.
    adril) echo "--env Pendulum-v1 --n-demos 3 -n 49152 -params n_envs:8 train_freq:4 gamma:0.98" ;;
    gail) echo "--env Pendulum-v1 --n-demos 3" ;;
    airl) echo "--env CartPole-v1 --n-demos 3" ;;
  esac
}

for algo in ${@:-advil bc adril gail airl sqil dagger}; do
  rm -rf "leaderboard/imitation/$algo"
  runs_of "$algo" | while read -r flags; do
    printf -- "--algo $algo $flags --seed %s\n" 0 1 2 3 4
  done | xargs -P "${JOBS:-2}" -L 1 python zoo/train.py -f logs/imitation --verbose 0 | while read -r line; do
    echo "$line"
    if [ -f "$line/result.json" ]; then
      mkdir -p "leaderboard/${line#logs/}"
      cp "$line/result.json" "leaderboard/${line#logs/}"
    fi
  done
done
