"""Gathers runs into rows, each of one algorithm with one configuration, and makes what every kind of row has."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from zoo.config.env_ids import is_log
from zoo.config.options import FINAL_SEED
from zoo.config.values import parse_scalar
from zoo.learning_source import OPPONENT_KWARGS
from zoo.report.board import Band
from zoo.report.rl_zoo import find_foreign_config
from zoo.scoring.result import RESULT_FILE, Result

T = TypeVar("T")
Runs = dict[Path, Result]
NOT_OF_A_ROW = (
    *("seed", "algo", "env", "env_kwargs", "gym_packages"),
    *("eval_opponent", "eval_opening_moves", "log_schema"),
)
# Arguments of a game's environment that affect only training, so they tell rows apart and not tables.
OF_TRAINING = (*OPPONENT_KWARGS, "reference")
# These may change the task or give a head start, so a row never hides them.
_ALWAYS_SHOWN = (
    *("env_wrapper", "vec_env_wrapper", "eval_max_steps", "eval_env_kwargs", "simulations", "opponent"),
    *("demos", "expert", "n_demos", "no_actions", "controllers", "max_labels", "tuning_trials"),
)
_FLAGS = {
    "eval_max_steps": "--max-steps",
    "eval_opponent": "--opponent",
    "eval_opening_moves": "--opening-moves",
    "eval_simulations": "--simulations",
}


def grouped(runs: dict[Path, T], key: Callable[[T], Any]) -> list[dict[Path, T]]:
    """Split runs into groups whose ``key`` gives the same JSON."""
    groups: dict[str, dict[Path, T]] = defaultdict(dict)
    for path, result in runs.items():
        groups[json.dumps(key(result), sort_keys=True, default=str)][path] = result
    return list(groups.values())


def first(runs: dict[Path, T]) -> T:
    return next(iter(runs.values()))


def row_settings(result: Result) -> dict[str, Any]:
    """Return the settings that runs must have in common to be averaged in one row."""
    settings = result.config | {"trained_agent": None, "episodes": len(result.scores)}
    settings["n_demos"] = result.given.demonstrations or None  # all of a file's, if no number was asked for
    settings["no_actions"] = result.given.no_actions or None  # a file may lack them without the setting
    settings["compiled"] = result.compiled or False  # the path that it took, and not the one that it asked for
    settings["tuning_trials"] = settings.get("tuning_trials") or None
    if result.metric == "agreement":  # its table is that of one log's content, whatever the files were called
        settings |= {"demos": None, "columns": None, "n_demos": None, "episodes": None}
    if result.match:
        settings |= {"eval_simulations": None, "simulations": result.match.simulations or None}
        settings |= {key: result.env_kwargs.get(key) for key in OF_TRAINING}
    return {key: _canonical(value) for key, value in settings.items() if key not in NOT_OF_A_ROW and value is not None}


def _demonstrations(result: Result) -> str | None:
    """Return the fingerprint of the run's demonstrations, as two different files may have had one name.

    Demonstrations that were recorded from an expert differ by seed, so they give None.
    """
    return (
        result.given.demonstrations_fingerprint if "demos" in row_settings(result) and result.config["demos"] else None
    )


def _canonical(value: Any) -> Any:
    """Spell a linear schedule in one way, so that ``lin_1e-3`` equals ``lin_0.001``."""
    is_schedule = isinstance(value, str) and value.startswith("lin_")
    return f"lin_{parse_scalar(value.removeprefix('lin_'))}" if is_schedule else value


def variants(runs: Runs) -> Iterator[tuple[Runs, dict[str, Any]]]:
    """Split one algorithm's runs into rows, and yield each with the settings that label it."""
    for group, name in by_settings(runs, row_settings):
        versions = grouped(group, _demonstrations)
        for own in versions:
            yield own, name | ({"fingerprint": _demonstrations(first(own))} if len(versions) > 1 else {})


def by_settings(
    runs: dict[Path, T], settings: Callable[[T], dict[str, Any]]
) -> Iterator[tuple[dict[Path, T], dict[str, Any]]]:
    """Split one algorithm's runs by their settings, and yield each group with those that label it.

    A tuned group is labelled by its number of trials, and not by all that the search changed.
    """
    known = {path: settings(run) for path, run in runs.items()}
    for equally_tuned in grouped(known, lambda own: own.get("tuning_trials") or 0):
        groups = grouped(equally_tuned, lambda own: own)
        for group, name in zip(groups, telling_apart(list(map(first, groups))), strict=True):
            yield {path: runs[path] for path in group}, name


def by_seed(runs: Runs) -> list[Runs]:
    """Split a row's runs by seed, in ascending order. Repeats of a seed are not independent samples."""
    return sorted(grouped(runs, lambda result: result.seed), key=lambda repeats: first(repeats).seed or 0)


def telling_apart(settings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Choose the settings that label each of an algorithm's rows: those that differ from the majority's."""
    names: list[dict[str, Any]] = [{} for _ in settings]
    for key in dict.fromkeys(key for own in settings for key in own):
        texts = [json.dumps(own.get(key), sort_keys=True) for own in settings]
        usual, count = Counter(texts).most_common(1)[0]
        has_usual = count > len(texts) / 2 and key not in _ALWAYS_SHOWN
        for name, own, text in zip(names, settings, texts, strict=True):
            if text != usual if has_usual else key in own:
                name[key] = own.get(key)
    return names


def shown_config(result: Result) -> dict[str, Any]:
    """Return a run's settings without what the zoo has noted about its log."""
    return {key: value for key, value in result.config.items() if key != "log_schema"}


def mean_curves(results: list[Result], is_timed: bool = True) -> dict[str, Band]:
    """Average the learning curves of the seeds that have one. One that was scored under other settings has none.

    :return: the curve by ``"steps"`` and, if the runs' times compare, by ``"seconds"``. There each point stands at the
        mean time that the seeds took to reach its step.
    """
    own = [result.curve for result in results if result.curve and not result.trained_with]
    curves = [np.array([(point.steps, point.mean, point.seconds) for point in curve]).T for curve in own]
    if not (band := mean_band([curve[:2] for curve in curves])):
        return {}
    if not is_timed:
        return {"steps": band}
    times = np.mean([np.interp(band.x, steps, seconds) for steps, _, seconds in curves], axis=0)
    return {"steps": band, "seconds": band.model_copy(update={"x": times.tolist()})}


def mean_band(curves: list[np.ndarray]) -> Band | None:
    """Average curves, each [2, points], over the range in which all were measured. The band spans them."""
    if not curves:
        return None
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    inside = max((x[(start < x) & (x < end)] for x, _ in curves), key=len)
    grid = np.unique([start, *inside, end])
    if end < start or all(len(x) == 1 for x, _ in curves):
        return None
    scores = np.array([np.interp(grid, *curve) for curve in curves])
    y, low, high = (part.tolist() for part in (scores.mean(0), scores.min(0), scores.max(0)))
    return Band(x=grid.tolist(), y=y, low=low, high=high, seeds=len(curves))


def mean_info(runs: Runs) -> dict[str, float]:
    """Average over the seeds each ``info`` value that all the runs recorded."""
    seeds = [first(repeats).info for repeats in by_seed(runs)]
    return {name: fmean(own[name] for own in seeds) for name in seeds[0] if all(name in own for own in seeds)}


def train_command(path: Path, result: Result) -> str:
    """Return a command that trains the run again, and that scores it again if its result is of other settings."""
    conf = find_foreign_config(path) if result.scored_by else path / RESULT_FILE
    seed = [] if result.seed is None else ["--seed", str(result.seed)]
    env = result.trained_with.get("env", result.env)
    task = ["--algo", result.algo] + ["--env", env] * (not is_log(env))
    train = ["sb3-zoo", "train", *task, *seed, *(["-conf", str(conf)] if conf else [])]
    episodes = str(len(result.scores))
    first_seed = result.evaluation.seed if result.evaluation else FINAL_SEED
    if not result.trained_with and first_seed == FINAL_SEED:
        return shlex.join(train + ["--final-episodes", episodes] * (not (result.scored_by or result.log)))
    flags = [*scoring_flags(result, result.trained_with), "--episodes", episodes]
    flags += ["--seed", str(first_seed)] * (first_seed != FINAL_SEED)
    return f'sb3-zoo evaluate "$({shlex.join(train)} | tail -n 1)" {shlex.join(flags)}'


def scoring_flags(result: Result, names: Container[str]) -> list[str]:
    """Return the flags with which ``evaluate`` gets the result's values of those settings."""
    words = ["--env", result.env] * ("env" in names)
    if "env_kwargs" in names and result.env_kwargs:
        words += ["--env-kwargs", *(f"{key}:{value!r}" for key, value in result.env_kwargs.items())]
    if "deterministic" in names and result.evaluation:
        words.append("--deterministic" if result.evaluation.deterministic else "--stochastic")
    if "env_wrapper" in names and result.config.get("env_wrapper"):
        words += ["-params", f"env_wrapper:{result.config['env_wrapper']!r}"]
    for key, flag in _FLAGS.items():
        words += [flag, str(result.config[key])] if key in names and result.config.get(key) is not None else []
    return words
