"""Compares algorithms over all the tasks that they share."""

import json
from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np

from zoo.report import statistics
from zoo.report.board import Band, Overall, Row, Standing, Table
from zoo.report.statistics import Interval, Strata

_THRESHOLDS = np.linspace(0, 0.99, 34)  # nothing is above 1
_PROFILE_RESAMPLES = 500


def compare_overall(tables: list[Table]) -> list[Overall]:
    """A comparison for each set of two or more tasks that is some entrant's whole, among all who have it."""
    entrants: dict[str, dict[str, dict[int, np.ndarray]]] = defaultdict(lambda: defaultdict(dict))
    for index, table in enumerate(tables):
        low, high = table.scale
        for name, row in _entrants(table):
            scores = np.array(row.seed_means)
            entrants[table.given][name][index] = (scores - low) / (high - low) if high > low else np.ones_like(scores)
    comparisons = []
    for given, scores_of in entrants.items():
        for tasks in dict.fromkeys(tuple(own) for own in scores_of.values() if len(own) > 1):
            field = {name: [own[task] for task in tasks] for name, own in scores_of.items() if own.keys() >= {*tasks}}
            if len(field) > 1:
                comparisons.append(Overall(given=given, tables=list(tasks), rows=_standings(field)))
    return comparisons


def _entrants(table: Table) -> list[tuple[str, Row]]:
    """Each task has its own tuning, so an algorithm is known by its name, and by what its rows there differ in."""
    rows_of: dict[str, list[Row]] = defaultdict(list)
    for row in table.rows:
        if not row.scored_by:
            rows_of[row.algo].append(row)
    entrants = []
    for algo, rows in rows_of.items():
        shared = {key for key, value in rows[0].variant.items() if all(row.variant.get(key) == value for row in rows)}
        for row in rows:
            variant = {key: value for key, value in row.variant.items() if key not in shared}
            entrants.append((json.dumps([algo, variant], sort_keys=True), row))
    return entrants


def _standings(field: dict[str, list[np.ndarray]]) -> list[Standing]:
    ranked = [(_standing(name, strata), strata) for name, strata in field.items()]
    ranked.sort(key=lambda pair: -pair[0].iqm)
    for (standing, better), (_, worse) in pairwise(ranked):
        standing.beats_next = float(statistics.probability_of_improvement(better, worse))
        standing.beats_next_interval = _within_unit(statistics.bootstrap_interval(_first_half_wins, better + worse))
    return [standing for standing, _ in ranked]


def _standing(name: str, strata: Strata) -> Standing:
    algo, variant = json.loads(name)
    profile = partial(statistics.performance_profile, thresholds=_THRESHOLDS)
    interval = _within_unit(statistics.bootstrap_interval(statistics.interquartile_mean, strata))
    low, high = statistics.percentile_bounds(profile, strata, _PROFILE_RESAMPLES) if interval else [profile(strata)] * 2
    return Standing(
        algo=algo,
        variant=variant,
        iqm=float(statistics.interquartile_mean(strata)),
        interval=interval,
        profile=Band(x=_THRESHOLDS.tolist(), y=profile(strata).tolist(), low=low.tolist(), high=high.tolist()),
    )


def _first_half_wins(strata: Strata) -> np.ndarray:
    return statistics.probability_of_improvement(strata[: len(strata) // 2], strata[len(strata) // 2 :])


def _within_unit(interval: Interval | None) -> Interval | None:
    return interval and interval.within(0, 1)
