"""The tables of runs that were judged on a log. Their figures are no scores, so they meet no environment's."""

import re
from collections.abc import Iterable
from statistics import fmean
from typing import Any, cast

from zoo.config.sources import format_pairs
from zoo.report.board import LogRow, LogTable
from zoo.report.rows import Runs, by_seed, first, grouped, mean_curves, shown_config, train_command, variants
from zoo.report.statistics import Interval
from zoo.scoring.result import LogEvaluation, Result


def log_tables(results: Runs) -> list[LogTable]:
    """Make a table for each log, which is known by its content."""
    return sorted(map(_table, grouped(results, lambda result: _log(result).fingerprint)), key=lambda table: table.log)


def _log(result: Result) -> LogEvaluation:
    return cast(LogEvaluation, result.log)  # `collect` has refused a result without one


def _table(runs: Runs) -> LogTable:
    rows = [_row(*variant) for of_algo in grouped(runs, lambda result: result.algo) for variant in variants(of_algo)]
    rows.sort(key=lambda row: (row.algo, format_pairs(row.variant)))
    result = first(runs)
    name = re.split(r"[/\\]", str(result.config.get("demos") or result.env).rstrip("/\\"))[-1]
    return LogTable(log=name, fingerprint=_log(result).fingerprint, episodes=_log(result).episodes, rows=rows)


def _row(runs: Runs, variant: dict[str, Any]) -> LogRow:
    seeds = by_seed(runs)
    results = [first(repeats) for repeats in seeds]
    logs = [_log(result) for result in results]
    bounds = [bound for log in logs for bound in log.interval or ()]
    path, sample = next(iter(seeds[0].items()))
    return LogRow(
        algo=sample.algo,
        variant=variant,
        agreement=fmean(log.agreement for log in logs),
        baseline=fmean(log.baseline for log in logs),
        estimate=_mean(log.estimate for log in logs),
        interval=Interval(min(bounds), max(bounds)) if bounds else None,
        log_return=_mean(log.log_return for log in logs),
        uncovered=sum(not log.is_covered for log in logs),
        held_out=logs[0].held_out,
        seeds=[result.seed for result in results],
        steps=fmean(result.steps for result in results),
        budget_unit=sample.budget_unit,
        train_seconds=_mean(result.train_seconds for result in results),
        curves=mean_curves(results),
        command=train_command(path, sample),
        config=shown_config(sample),
        runs=[str(path) for path in runs],
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
