#!/usr/bin/env bash
# Trains the published runs of the memory tasks into logs/memory, and copies the result files to leaderboard/memory.
# Usage: [JOBS=2] leaderboard/memory.sh
set -euo pipefail
cd "$(dirname "$0")/.."

BASIC="Recall-v0 CartPoleNoVel-v1 popgym-RepeatPreviousEasy-v0"
ALL="$BASIC $(printf 'popgym-%s-v0 ' AutoencodeEasy CountRecallEasy ConcentrationEasy RepeatPreviousMedium)"

# runs NAME TASKS FLAGS...: the flags of each run.
runs() {
  for env in $2; do
    printf -- "-f logs/memory/$1 --env $env ${*:3} --seed %s\n" 0 1 2
  done
}

rm -rf leaderboard/memory
{
  runs dnc "$ALL" --algo dnc_ppo
  runs lstm-core "$ALL" --algo dnc_ppo -params "policy_kwargs:dict(core_class=sb3_ext.dnc.LSTM)"
  runs ppo_lstm "$ALL" --algo ppo_lstm
  runs ppo "$BASIC" --algo ppo
} | xargs -P "${JOBS:-2}" -L 1 python zoo/train.py --verbose 0 --eval-freq -1

for name in dnc lstm-core ppo_lstm ppo; do
  for run in logs/memory/$name/*/*; do
    mkdir -p "leaderboard/memory/$name/${run##*/}"
    cp "$run/result.json" "leaderboard/memory/$name/${run##*/}"
  done
  for run in logs/memory/$name/*/Recall-v0_*; do
    mkdir -p "leaderboard/memory/$name/more-pairs_${run##*_}"
    python zoo/evaluate.py "$run" --json --env-kwargs n_pairs:16 > "leaderboard/memory/$name/more-pairs_${run##*_}/result.json"
  done
done
