"""Checks that every entry in ``hyperparams/`` learns, and records the scores in ``entries.csv``.

An entry is trained on seed 0, unless the published results or the pretrained agents have runs of it. Entries that are
recorded as they stand are skipped.
"""

import argparse
import csv
import hashlib
import json
import sys
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from leaderboard.publish import FOLDER, identity
from zoo.config.options import Options
from zoo.config.request import UNTUNED, configure_run
from zoo.config.yaml_file import Located, read_yaml
from zoo.registry import BUILT_IN, find_algorithm
from zoo.runs.folder import PRETRAINED_FOLDER
from zoo.scoring.result import RESULT_FILE, Result, read_result
from zoo.sweeps.jobs import make_jobs
from zoo.sweeps.pool import LocalPool
from zoo.sweeps.suite import Entry
from zoo.sweeps.sweep import run_jobs

RECORD = Path(__file__).resolve().with_suffix(".csv")

# The least score that counts as learning, and after it about what random actions get.
FLOORS = {
    "CartPole-v1": 250,  # 24
    "CartPoleNoVel-v1": 250,  # 24
    "Acrobot-v1": -200,  # -497
    "MountainCar-v0": -160,  # -200
    "MountainCarContinuous-v0": 50,  # -33
    "Pendulum-v1": -500,  # -1,200
    "LunarLander-v3": 100,  # -190
    "Hopper-v5": 500,  # 17
    "Walker2d-v5": 500,  # 2
    "HalfCheetah-v5": 1000,  # -286
    "BreakoutNoFrameskip-v4": 4,  # 1.4
    "Recall-v0": 0.5,  # 0.125
    "popgym-RepeatPreviousEasy-v0": 0.25,  # -0.5
    "popgym-CountRecallEasy-v0": -0.6,  # -0.93
    "MiniGrid-MemoryS11-v0": 0.75,  # 0.25, and a guess at the right place gets 0.5
    "Rooms-v0": 0.5,  # 0
    "RoomsPixels-v0": 0.5,  # 0
    "MontezumaRoom-v0": 100,  # 0
}
MATCH_FLOORS = {"random": 0.75, "mcts": 0.5, "perfect": 0.4}

# A `default` or `atari` entry has no task, so it gets a small one and a part of its budget.
_CART, _PENDULUM = {"env": "CartPole-v1", "n_timesteps": 50_000}, {"env": "Pendulum-v1", "n_timesteps": 15_000}
_BREAKOUT_STEPS = {"dqn": 175_000, "qrdqn": 250_000, "qep": 150_000}
_DEFAULT_TASKS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("sac", "td3", "ddpg", "tqc", "crossq"), _PENDULUM),
    **{algo: {"env": "Hopper-v5"} for algo in ("advil", "bc", "adril")},
    **{algo: {"env": "CartPole-v1"} for algo in ("a2c", "airl", "dagger", "meta_controller")},
    "ars": {"env": "CartPole-v1", "n_timesteps": 300_000},
    "dnc_ppo": {"env": "Recall-v0", "n_timesteps": 204_800},
    "hg_dagger": {"env": "Rooms-v0", "env_kwargs": {"n_rooms": 2}},
    "alphazero": {"env": "OpenSpiel-v0", "env_kwargs": {"game": "pig"}, "n_timesteps": 1_000_000},
}
_GAMES = {"OpenSpiel-v0": "connect_four", "PettingZoo-v0": "tictactoe_v3"}


class Row(NamedTuple):
    """An entry's line of the record. Its ``digest`` changes with its settings."""

    algo: str
    entry: str
    digest: str
    task: str
    steps: int
    seeds: int
    score: float
    floor: float


def digests() -> dict[tuple[str, str], str]:
    """Return a hash of each shipped entry, by its algorithm and its name."""
    return {
        (algo, name): hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()[:8]
        for algo in BUILT_IN
        for name, entry in read_yaml(find_algorithm(algo).hyperparams_file).items()
    }


def read_record() -> dict[tuple[str, str], Row]:
    with RECORD.open(newline="") as file:
        rows = TypeAdapter(list[Row]).validate_python(list(csv.reader(file))[1:])
    return {(row.algo, row.entry): row for row in rows}


def _write(row: Row) -> None:
    shipped, rows = digests(), read_record() | {(row.algo, row.entry): row}
    with RECORD.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Row._fields, *(rows[key] for key in shipped if key in rows)])


def _entry(algo: str, name: str) -> Entry:
    """Return the run that checks an entry."""
    breakout = {"env": "BreakoutNoFrameskip-v4", "n_timesteps": _BREAKOUT_STEPS.get(algo, 300_000)}
    settings = {"algo": algo} | {"default": _DEFAULT_TASKS.get(algo, _CART), "atari": breakout}.get(name, {"env": name})
    if name in _GAMES:
        settings["env_kwargs"] = {"game": _GAMES[name]}
    if algo == "ppo_mask" and name != "TicTacToe-v0" and name.startswith(("Tic", "Connect")):
        settings["eval_opponent"] = "random"  # whom it trains against
    overrides = Located()
    for key, value in settings.items():
        overrides.put(key, value, __file__)
    # A checkpoint with a buffer of Atari's frames takes seconds to write.
    options = Options(eval_freq=-1, final_episodes=20 if name == "atari" else None, checkpoint_seconds=600)
    return Entry(f"{algo}'s {name}", overrides, UNTUNED if name == "default" else None, [0], options)


def _key(settings: dict[str, Any]) -> str:
    return identity(settings | dict.fromkeys(("seed", "compiled", "n_demos")))


@cache
def _known() -> dict[str, dict[int, Result]]:
    """Return the results that the project has already, by settings and seed, with the most demonstrations."""
    known: dict[str, dict[int, Result]] = {}
    paths = sorted([*PRETRAINED_FOLDER.glob(f"*/*/{RESULT_FILE}"), *FOLDER.glob(f"*/*/*/{RESULT_FILE}")])
    results = [read_result(path) for path in paths if "-" not in path.parents[1].name]  # those are further scores
    for result in sorted(results, key=lambda result: result.given.demonstrations or 0):
        known.setdefault(_key(result.config), {})[result.seed] = result
    return known


def _results(entry: Entry, logs: Path) -> list[Result]:
    if known := _known().get(_key(configure_run(entry.overrides, entry.conf).select())):
        return list(known.values())
    (outcome,) = run_jobs(make_jobs([entry], logs, "cpu"), LocalPool(1)).values()
    return [read_result(outcome.folder / RESULT_FILE)] if outcome.folder else []


def _floor(result: Result) -> float:
    return float(MATCH_FLOORS[result.match.opponent.partition(":")[0]] if result.match else FLOORS[result.env])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algos", nargs="*", default=list(BUILT_IN), metavar="ALGO")
    parser.add_argument("--skip", nargs="+", default=[], metavar="ENTRY", help="such as atari, which takes hours")
    parser.add_argument("-f", "--log-folder", type=Path, default=Path("logs/entries"))
    args = parser.parse_args()
    failed = []
    for (algo, name), digest in digests().items():
        row = read_record().get((algo, name))
        if algo not in args.algos or name in args.skip:
            continue
        if not (row and row.digest == digest) and (results := _results(_entry(algo, name), args.log_folder)):
            first, score = results[0], round(fmean(result.mean for result in results), 2)
            _write(row := Row(algo, name, digest, first.env, first.steps, len(results), score, _floor(first)))
        if not row or row.digest != digest or row.score < row.floor:
            failed.append(f"{algo}'s {name}")
    sys.exit(f"These entries do not learn: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
