"""Reads a score out of a run folder that RL Zoo wrote, from its logs alone."""

import csv
import re
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from zoo.config.env_ids import without_package
from zoo.config.sources import as_text, read_conf
from zoo.config.values import parse_expression
from zoo.config.yaml_file import read_yaml
from zoo.errors import blame_input
from zoo.runs.folder import RunFolder, final_models
from zoo.scoring.result import CurvePoint, Given, Result

RUN_NAME = re.compile(r"(.+-v\d+)_\d+(_[-0-9a-f]{36})?")
"""``ENV_N``, and the id that ``--uuid`` adds."""
_LAST_EPISODES = 100


def find_foreign_config(path: Path) -> Path | None:
    """Return the ``config.yml`` of a run folder, if it has one."""
    return folder.config if (folder := RunFolder.find(path)) else None


def read_foreign_run(path: Path) -> Result | None:
    """Build a result from RL Zoo's last evaluation, or else from its last training episodes.

    People publish runs without their large files, so a run whose logs reach its budget needs no model.

    :return: None if this zoo wrote the run, if it logged no episode, or if it has not finished
    """
    config = read_settings(path)
    if "format" in config or not {"algo", "env"} <= config.keys():
        return None
    with blame_input("Its logs cannot be read"):
        ends, returns, lengths = read_monitors(path)
        has_episodes = len(ends) > 0
        curve, seconds = [], ends[-1] if has_episodes else None
        env_kwargs = config.get("env_kwargs")
        if (evaluations := RunFolder(path, "").evaluations).exists():
            with evaluations.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                timesteps, results = arrays["timesteps"], arrays["results"]
            # Early releases of SB3 kept an axis for the environment.
            scores, steps, scored_by = results[-1].ravel(), timesteps[-1], "RL Zoo's last evaluation in training"
            times = np.interp(timesteps, [0, *lengths.cumsum()], [0, *ends])
            for step, time, result in zip(timesteps, times, results, strict=True):
                curve.append(CurvePoint(steps=step, seconds=time, mean=result.mean()))
            seconds, next_due = times[-1] if has_episodes else None, steps + timesteps[0]
            env_kwargs = config.get("eval_env_kwargs") or env_kwargs
        elif has_episodes:
            scores, steps = returns[-_LAST_EPISODES:], lengths.sum()
            scored_by = f"RL Zoo's last {_LAST_EPISODES} training episodes"
            next_due = steps + lengths.max() * config.get("n_envs", 1)
        else:
            return None
        if not (final_models(path) or next_due > float(config.get("n_timesteps", "inf"))):
            return None
        return Result(
            algo=config["algo"],
            env=without_package(config["env"]),
            env_kwargs=(parse_expression(env_kwargs) if isinstance(env_kwargs, str) else env_kwargs) or {},
            seed=config.get("seed"),
            steps=int(steps),
            train_seconds=seconds,
            metric="return",
            mean=fmean(scores),
            scores=scores.tolist(),
            scored_by=scored_by,
            curve=curve,
            given=Given(trained_agent=bool(config.get("trained_agent"))),
            config=config,
        )


def read_settings(path: Path) -> dict[str, Any]:
    """Read the run's settings. The algorithm and the environment default to those in its path, ``ALGO/ENV_N``."""
    place = path.resolve()
    named = RUN_NAME.fullmatch(place.name)
    settings: dict[str, Any] = {"algo": place.parent.name, "env": named[1]} if named else {}
    if config := find_foreign_config(path):
        settings |= read_conf(config)
        if "format" not in settings and (arguments := config.with_name("args.yml")).is_file():
            settings |= {key: value for key, value in read_yaml(arguments).only("eval_env_kwargs").items() if value}
    return as_text(settings)


def read_monitors(path: Path) -> np.ndarray:
    """Return the end times, returns and lengths of a run's training episodes, in order: [3, episodes]."""
    episodes = sorted(episode for file in path.glob("*.monitor.csv") for episode in _episodes(file))
    return np.array(episodes).reshape(-1, 3).T


def _episodes(path: Path) -> list[tuple[float, float, float]]:
    """Read each episode's end time, return and length from a Monitor file, ignoring a last line that is cut off."""
    lines = path.read_text(encoding="utf-8").split("\n")[1:-1]
    return [(float(row["t"]), float(row["r"]), float(row["l"])) for row in csv.DictReader(lines)]
