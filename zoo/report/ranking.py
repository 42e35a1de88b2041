"""Groups results into a table for each task, with a row for each algorithm and configuration."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from zoo.learning_source import CONTROLLER
from zoo.registry import BUILT_IN
from zoo.report.board import Leaderboard, Problem, Row, Table
from zoo.report.controllers import controller_rows
from zoo.report.logs import log_tables
from zoo.report.overall import compare_overall
from zoo.report.rows import (
    OF_TRAINING,
    Runs,
    by_seed,
    first,
    grouped,
    mean_curves,
    mean_info,
    row_settings,
    shown_config,
    train_command,
    variants,
)
from zoo.report.statistics import differ, interquartile_mean, mean_interval
from zoo.scoring.result import Result
from zoo.scoring.sampling import samples_actions


def rank(results: Runs, problems: list[Problem]) -> Leaderboard:
    """Build the leaderboard from what ``collect`` found."""
    on_logs = {path: result for path, result in results.items() if result.metric == "agreement"}
    controllers = {path: result for path, result in results.items() if result.is_controller}
    trained = {path: result for path, result in results.items() if path not in on_logs and path not in controllers}
    groups = [(runs, _in_same_env(controllers, first(runs))) for runs in grouped(trained, _task)]
    groups += [({}, own) for own in grouped(controllers, _env) if not _in_same_env(trained, first(own))]
    tables = sorted((_table(*group) for group in groups), key=lambda table: table.env)
    return Leaderboard(tables=tables, overall=compare_overall(tables), problems=problems, logs=log_tables(on_logs))


def _in_same_env(runs: Runs, other: Result) -> Runs:
    return {path: result for path, result in runs.items() if _env(result) == _env(other)}


def _env(result: Result) -> dict[str, Any]:
    """Return what a controller must have in common with some runs to be their baseline."""
    match = result.match.model_dump(include={"opponent", "opening_moves"}) if result.match else {}
    env_kwargs = {key: value for key, value in result.env_kwargs.items() if not (match and key in OF_TRAINING)}
    return {"env": result.env, "env_kwargs": env_kwargs, "metric": result.metric, "match": match}


def _task(result: Result) -> dict[str, Any]:
    """Return what runs must have in common to be ranked in one table."""
    given = result.given.kind or (BUILT_IN[result.algo].source.kind if result.algo in BUILT_IN else "reward")
    given += ", from a trained agent" * result.given.trained_agent
    evaluation, settings = result.evaluation, result.config | {"env": result.env}
    sampled = not evaluation.deterministic if evaluation else samples_actions(settings)
    return _env(result) | {"given": given, "sampled": sampled}


def _table(runs: Runs, controllers: Runs) -> Table:
    rows = []
    for of_algo in grouped(runs, lambda result: (result.algo, result.scored_by)):
        has_kernels = any(result.compiled is not None for result in of_algo.values())
        rows += [_row(own, name, has_kernels) for own, name in variants(of_algo)]
    rows += controller_rows(controllers, {len(result.scores) for result in runs.values()})
    rows.sort(key=lambda row: (-row.mean, row.steps or 0))
    span = _span(runs | controllers)
    for index, row in enumerate(rows):
        row.too_close_to = [rank for rank, other in enumerate(rows[:index], 1) if not _differ(row, other)]
        row.interval = row.interval and row.interval.within(*span)
    task = _task(first(runs)) if runs else _env(first(controllers)) | {"given": CONTROLLER}
    return Table(**task, scale=_scale(runs or controllers), rows=rows)


def _differ(one: Row, other: Row) -> bool:
    """Whether two rows differ significantly: over their seeds, or for two controllers over their common episodes."""
    if one.is_controller and other.is_controller:
        return differ([own - theirs for own, theirs in zip(one.scores, other.scores, strict=False)], [0, 0])
    return differ(_sample(one), _sample(other))


def _sample(row: Row) -> Sequence[float]:
    """A controller's score has no variance over seeds, with which Welch's test is the one-sample t-test."""
    return [row.mean] * 2 if row.is_controller else row.seed_means


def _span(runs: Runs) -> tuple[float, float]:
    """Return the lowest and the highest score that are known to be possible, as no environment states its own."""
    if first(runs).metric != "return":
        return 0, 1
    scores = [score for result in runs.values() for score in (*result.scores, *(point.mean for point in result.curve))]
    return min(scores), max(scores)


def _scale(runs: Runs) -> tuple[float, float]:
    """Return the scores that count as 0 and 1 when tasks are aggregated.

    1 is the best run. 0 is the worst episode or evaluation, not the worst run, so that a small gap between good agents
    stays small.
    """
    return (_span(runs)[0], max(result.mean for result in runs.values())) if first(runs).metric == "return" else (0, 1)


def _row(runs: Runs, variant: dict[str, Any], has_kernels: bool) -> Row:
    seeds = by_seed(runs)
    means = [fmean(result.mean for result in repeats.values()) for repeats in seeds]
    compiled = (first(runs).compiled or False) if has_kernels else None
    is_timed = compiled != "partly"  # or its time is a sum over both paths, in shares that differ from run to run
    seconds = [result.train_seconds for result in runs.values() if is_timed and result.train_seconds is not None]
    path, sample = next(iter(seeds[0].items()))
    return Row(
        algo=sample.algo,
        variant=variant,
        settings=row_settings(sample),
        mean=fmean(means),
        interval=mean_interval(means),
        iqm=float(interquartile_mean([np.array(means)])),
        std=stdev(means) if len(means) > 1 else None,
        seeds=[first(repeats).seed for repeats in seeds],
        seed_means=means,
        steps=fmean(result.steps for result in runs.values()),
        budget_unit=sample.budget_unit,
        expert_labels=fmean(result.given.expert_labels for result in runs.values()),
        train_seconds=fmean(seconds) if seconds else None,
        compiled=compiled,
        capped_episodes=sum(result.evaluation.capped for result in runs.values() if result.evaluation),
        scored_by=sample.scored_by,
        curves=mean_curves([first(repeats) for repeats in seeds], is_timed),
        command=train_command(path, sample),
        config=shown_config(sample),
        runs=[str(path) for path in runs],
        tuning_trials=sample.config.get("tuning_trials") or 0,
        info=mean_info(runs),
    )
