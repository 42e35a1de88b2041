"""Trains the runs of a suite that have no published result, and puts their result files in the suite's folder."""

import argparse
import json
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

from zoo.config.defaults import default_arguments, predates_kernels
from zoo.config.request import configure_run
from zoo.registry import find_algorithm
from zoo.scoring.result import RESULT_FILE, read_result
from zoo.sweeps.jobs import make_jobs
from zoo.sweeps.pool import LocalPool
from zoo.sweeps.suite import Entry, read_suite
from zoo.sweeps.sweep import run_jobs

FOLDER = Path(__file__).resolve().parent
SUITES = sorted(path.stem for path in FOLDER.glob("*.yml"))
# Further scores of the same agents: the algorithm (or any), its task (or any), a name, and evaluate's flags.
FURTHER = [
    ("alphazero", None, "bare", "--simulations 0"),
    ("alphazero", "TicTacMo-v0", "stronger-opponent", "--opponent mcts:3000"),
    ("alphazero", "ConnectFour-v0", "stronger-opponent", "--opponent mcts:20000"),
    ("alphazero", "ConnectFour-v0", "no-opening", "--opening-moves 0"),
    ("alphazero", "Connect3x3-v0", "weaker-opponent", "--opponent mcts:20"),
    *(
        ("alphazero", game, "stronger-opponent", "--opponent mcts:1000 --episodes 100")
        for game in ("pentago", "y", "clobber", "einstein_wurfelt_nicht", "pig")
    ),
    (None, "Recall-v0", "more-pairs", "--env-kwargs n_pairs:16"),
]


def identity(settings: dict) -> str:
    """Return a key that settings share with their result, which adds the defaults and the policy's name."""
    return json.dumps(default_arguments(find_algorithm(settings["algo"])) | settings | {"policy": ""}, sort_keys=True)


def stored_settings(path: Path) -> dict:
    """Return a result's settings, with ``compiled: false`` if its algorithm had no kernels when it was trained."""
    settings = read_result(path).config
    return settings | {"compiled": False} if predates_kernels(find_algorithm(settings["algo"]), settings) else settings


def compare(suite: str) -> tuple[list[Entry], list[Path]]:
    """Return the suite's entries with the seeds that have no result, and the results that it does not ask for."""
    paths = [path for path in (FOLDER / suite).glob(f"*/*/{RESULT_FILE}") if "-" not in path.parents[1].name]
    published = {identity(stored_settings(path)): path for path in paths}
    missing = []
    for entry in read_suite(FOLDER / f"{suite}.yml"):
        settings = configure_run(entry.overrides, entry.conf).select()
        if seeds := [seed for seed in entry.seeds if not published.pop(identity(settings | {"seed": seed}), None)]:
            missing.append(Entry(entry.name, entry.overrides, entry.conf, seeds, entry.options))
    return missing, list(published.values())


def publish(run: Path, suite: str) -> None:
    """Copy a run's result into the suite's folder, with the further scores that apply to it."""
    result = read_result(run / RESULT_FILE)
    names = (f"{run.name.rpartition('_')[0]}_{number}" for number in count(1))
    name = next(name for name in names if not (FOLDER / suite / result.algo / name).exists())
    texts = {}
    for algo, task, title, flags in FURTHER:
        if algo in (None, result.algo) and task in (None, result.env_kwargs.get("game", result.env)):
            command = [sys.executable, FOLDER.parent / "zoo/evaluate.py", run, "--json", *flags.split()]
            texts[f"{result.algo}-{title}"] = subprocess.check_output(command)
    texts[result.algo] = (run / RESULT_FILE).read_bytes()  # last, as it marks the run as published
    for folder, text in texts.items():
        (FOLDER / suite / folder / name).mkdir(parents=True, exist_ok=True)
        (FOLDER / suite / folder / name / RESULT_FILE).write_bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("-j", "--jobs", type=int, metavar="N", help="runs at a time")
    args = parser.parse_args()
    failed = 0
    for suite in args.suites:
        missing, unasked = compare(suite)
        for path in unasked:
            print(f"{path} is not of the suite as it is now. Delete it, and its further scores.", file=sys.stderr)
        jobs = make_jobs(missing, Path("logs", suite), "cpu")
        outcomes = run_jobs(jobs, LocalPool(args.jobs), keep=partial(publish, suite=suite))
        failed += sum(not outcome.folder for outcome in outcomes.values())
    sys.exit(f"{failed} runs failed." if failed else 0)


if __name__ == "__main__":
    main()
