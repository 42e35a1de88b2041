#!/usr/bin/env bash
# Trains the published runs of the games into logs/games, and copies the result files to leaderboard/games.
# Usage: [JOBS=2] leaderboard/games.sh
set -euo pipefail
cd "$(dirname "$0")/.."

rm -rf leaderboard/games
{
  printf -- "--algo alphazero --env %s\n" ConnectFour-v0 Connect3x3-v0 TicTacMo-v0 TicTacToe-v0 \
    "OpenSpiel-v0 --env-kwargs game:quoridor players:4 board_size:5"
  printf -- "--algo ppo_mask --env %s\n" ConnectFour-v0 Connect3x3-v0 TicTacMo-v0 TicTacToe-v0
} | while read -r flags; do
  printf -- "$flags --seed %s\n" 0 1 2
done | xargs -P "${JOBS:-2}" -L 1 python zoo/train.py -f logs/games --verbose 0

# score NAME RUNS FLAGS...: the runs' further matches.
score() {
  for run in logs/games/alphazero/$2_*; do
    mkdir -p "leaderboard/games/$1/${run##*/}"
    python zoo/evaluate.py "$run" --json "${@:3}" > "leaderboard/games/$1/${run##*/}/result.json"
  done
}

for run in logs/games/*/*; do
  mkdir -p "leaderboard/${run#logs/}"
  cp "$run/result.json" "leaderboard/${run#logs/}"
done
score alphazero-bare '*' --simulations 0
score alphazero-stronger-opponent TicTacMo-v0 --opponent mcts:3000
score alphazero-stronger-opponent ConnectFour-v0 --opponent mcts:20000
score alphazero-no-opening ConnectFour-v0 --opening-moves 0
