"""Compares algorithms over all the tasks that they share."""

import json
from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np

from zoo.report import statistics
from zoo.report.board import Band, Overall, Row, Standing, Table
from zoo.report.entrants import find_entrants
from zoo.report.statistics import Interval, Strata

_THRESHOLDS = np.linspace(0, 0.99, 34)  # nothing is above 1
_PROFILE_RESAMPLES = 500


def compare_overall(tables: list[Table]) -> list[Overall]:
    """Rank the entrants over each set of two or more tasks that at least two of them share."""
    rows_of: dict[str, dict[tuple[str, int], dict[int, list[Row]]]]
    rows_of = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for index, table in enumerate(tables):
        for row in table.rows:
            if not (row.scored_by or row.is_controller):
                rows_of[table.given][row.algo, row.tuning_trials][index].append(row)
    comparisons = []
    for given, algorithms in rows_of.items():
        entrants = dict(pair for (algo, _), rows in algorithms.items() for pair in find_entrants(algo, rows).items())
        sets = {frozenset(own) for own in entrants.values()}
        for tasks in sorted(map(sorted, {first & second for first in sets for second in sets})):
            field = {name: own for name, own in entrants.items() if own.keys() >= {*tasks}}
            if len(field) > 1 and len(tasks) > 1:
                scaled = {name: [_scaled(own[task], tables[task]) for task in tasks] for name, own in field.items()}
                comparisons.append(Overall(given=given, tables=tasks, rows=_standings(scaled)))
    return comparisons


def _scaled(row: Row, table: Table) -> np.ndarray:
    """Scale the mean scores of a row's seeds to the range from 0 to 1: [seeds]."""
    scores, (low, high) = np.array(row.seed_means), table.scale
    return (scores - low) / (high - low) if high > low else np.ones_like(scores)


def _standings(field: dict[str, list[np.ndarray]]) -> list[Standing]:
    """Rank the entrants by IQM, and add each one's probability of improvement over the next."""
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
    """The probability of improvement, with both sides' strata in one list so that both are resampled."""
    return statistics.probability_of_improvement(strata[: len(strata) // 2], strata[len(strata) // 2 :])


def _within_unit(interval: Interval | None) -> Interval | None:
    return interval and interval.within(0, 1)
