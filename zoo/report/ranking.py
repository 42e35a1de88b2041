"""Groups results into tables of like tasks, and rows of like runs."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pydantic import BaseModel

from zoo.config.values import parse_scalar
from zoo.report.collect import Problem
from zoo.scoring.result import Result

LEADERBOARD_FORMAT = 1

_Runs = dict[Path, Result]
_NOT_OF_A_ROW = ("seed", "algo", "env", "env_kwargs", "gym_packages", "eval_opponent", "eval_opening_moves")
# Arguments of a game's environment that only training meets. They belong to a row, and not to its table.
_OF_TRAINING = ("opponent", "seat", "reference")
# These may change the task or give a head start, so a row never hides them.
_ALWAYS_SHOWN = (
    "env_wrapper",
    "vec_env_wrapper",
    "eval_max_steps",
    "trained_agent",
    "demos",
    "expert",
    "n_demos",
    "controllers",
    "max_labels",
    "simulations",
    "opponent",
)


class Row(BaseModel):
    """One algorithm with one configuration. The statistics are over its seeds' mean scores."""

    algo: str
    variant: dict[str, Any]  # the settings that tell it from the algorithm's other rows
    mean: float
    std: float | None
    seeds: list[int | None]
    seed_means: list[float]
    steps: float
    budget_unit: str  # what the steps count
    train_seconds: float | None
    capped_episodes: int
    runs: list[str]


class Table(BaseModel):
    env: str
    env_kwargs: dict[str, Any]
    metric: str
    match: dict[str, Any]  # for a game: the opponent and the opening moves
    rows: list[Row]


class Leaderboard(BaseModel):
    format: int = LEADERBOARD_FORMAT
    tables: list[Table]
    problems: list[Problem]


def rank(results: _Runs, problems: list[Problem]) -> Leaderboard:
    tables = [_table(runs) for runs in _grouped(results, _task)]
    return Leaderboard(tables=sorted(tables, key=lambda table: table.env), problems=problems)


def _task(result: Result) -> dict[str, Any]:
    """What runs must share to be ranked together."""
    match = result.match.model_dump(include={"opponent", "opening_moves"}) if result.match else {}
    env_kwargs = {key: value for key, value in result.env_kwargs.items() if not (match and key in _OF_TRAINING)}
    return {"env": result.env, "env_kwargs": env_kwargs, "metric": result.metric, "match": match}


def _grouped(runs: _Runs, key: Callable[[Result], Any]) -> list[_Runs]:
    groups: dict[str, _Runs] = defaultdict(dict)
    for path, result in runs.items():
        groups[json.dumps(key(result), sort_keys=True)][path] = result
    return list(groups.values())


def _first(runs: _Runs) -> Result:
    return next(iter(runs.values()))


def _settings(result: Result) -> dict[str, Any]:
    """What runs must share to be averaged."""
    settings = result.config | {"trained_agent": result.given.trained_agent or None, "episodes": len(result.scores)}
    settings["n_demos"] = result.given.demonstrations or None  # all of a file's, if no number was asked for
    if result.match:
        settings |= {"eval_simulations": None, "simulations": result.match.simulations or None}
        settings |= {key: result.env_kwargs.get(key) for key in _OF_TRAINING}
    return {key: _canonical(value) for key, value in settings.items() if key not in _NOT_OF_A_ROW and value is not None}


def _canonical(value: Any) -> Any:
    is_schedule = isinstance(value, str) and value.startswith("lin_")
    return f"lin_{parse_scalar(value.removeprefix('lin_'))}" if is_schedule else value


def _table(runs: _Runs) -> Table:
    rows = []
    for of_algo in _grouped(runs, lambda result: result.algo):
        variants = _grouped(of_algo, _settings)
        settings = [_settings(_first(variant)) for variant in variants]
        keys = dict.fromkeys(key for own in settings for key in own)
        differing = [
            key for key in keys if key in _ALWAYS_SHOWN or any(own.get(key) != settings[0].get(key) for own in settings)
        ]
        rows += [
            _row(variant, {key: own[key] for key in differing if key in own})
            for variant, own in zip(variants, settings, strict=True)
        ]
    rows.sort(key=lambda row: (-row.mean, row.steps))
    return Table(**_task(_first(runs)), rows=rows)


def _row(runs: _Runs, variant: dict[str, Any]) -> Row:
    # A seed that was run twice is not more evidence.
    by_seed = sorted(_grouped(runs, lambda result: result.seed), key=lambda repeats: _first(repeats).seed or 0)
    means = [fmean(result.mean for result in repeats.values()) for repeats in by_seed]
    seconds = [result.train_seconds for result in runs.values() if result.train_seconds is not None]
    return Row(
        algo=_first(runs).algo,
        variant=variant,
        mean=fmean(means),
        std=stdev(means) if len(means) > 1 else None,
        seeds=[_first(repeats).seed for repeats in by_seed],
        seed_means=means,
        steps=fmean(result.steps for result in runs.values()),
        budget_unit=_first(runs).budget_unit,
        train_seconds=fmean(seconds) if seconds else None,
        capped_episodes=sum(result.evaluation.capped for result in runs.values() if result.evaluation),
        runs=[str(path) for path in runs],
    )
