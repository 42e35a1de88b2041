"""Reads a score out of a run folder that RL Zoo wrote, from its logs alone."""

import csv
from pathlib import Path
from statistics import fmean

import numpy as np

from zoo.config.sources import as_text, read_conf
from zoo.errors import blame_input
from zoo.runs.folder import RunFolder
from zoo.scoring.result import CurvePoint, Result

_LAST_EPISODES = 100


def read_foreign_run(folder: RunFolder) -> Result | None:
    """None if this zoo wrote it, or if it logged no episode."""
    settings = read_conf(folder.config)
    if "format" in settings:
        return None
    with blame_input("Its logs cannot be read"):
        episodes = sorted(episode for path in folder.path.glob("*.monitor.csv") for episode in _episodes(path))
        ends, returns, lengths = np.array(episodes).reshape(-1, 3).T
        curve, seconds = [], ends[-1] if episodes else None
        if folder.evaluations.exists():
            with folder.evaluations.open("rb") as file, np.lib.npyio.NpzFile(file) as evaluations:
                timesteps, results = evaluations["timesteps"], evaluations["results"]
            scores, steps, scored_by = results[-1], timesteps[-1], "RL Zoo's last evaluation in training"
            times = np.interp(timesteps, [0, *lengths.cumsum()], [0, *ends])
            for step, time, result in zip(timesteps, times, results, strict=True):
                curve.append(CurvePoint(steps=step, seconds=time, mean=result.mean()))
            seconds = times[-1] if episodes else None
        elif episodes:
            scores, steps = returns[-_LAST_EPISODES:], lengths.sum()
            scored_by = f"RL Zoo's last {_LAST_EPISODES} training episodes"
        else:
            return None
        config = as_text(dict(settings))
        return Result(
            algo=config["algo"],
            env=config["env"].rpartition(":")[2],
            env_kwargs=config.get("env_kwargs") or {},
            seed=config.get("seed"),
            steps=int(steps),
            train_seconds=seconds,
            metric="return",
            mean=fmean(scores),
            scores=scores.tolist(),
            scored_by=scored_by,
            curve=curve,
            config=config,
        )


def _episodes(path: Path) -> list[tuple[float, float, float]]:
    """When each ended, its return and its length. A last line that was cut off is left out."""
    lines = path.read_text(encoding="utf-8").split("\n")[1:-1]
    return [(float(row["t"]), float(row["r"]), float(row["l"])) for row in csv.DictReader(lines)]
