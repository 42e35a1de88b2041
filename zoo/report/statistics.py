"""Statistics of a few seeds, after Agarwal et al., "Deep RL at the Edge of the Statistical Precipice" (2021).

``Strata`` are an array of scores for each task, [..., seeds]. Every task weighs the same, however many seeds it has.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

Strata = Sequence[np.ndarray]

RESAMPLES = 2000
_UPPER = 0.975


class Interval(NamedTuple):
    """Of 95%."""

    low: float
    high: float

    def within(self, least: float, most: float) -> "Interval":
        return Interval(max(self.low, least), min(self.high, most))


def interquartile_mean(strata: Strata) -> np.ndarray:
    """The mean of all runs but the worst and the best quarter, rounded down to whole runs."""
    scores = np.concatenate(strata, axis=-1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / task.shape[-1] / len(strata)) for task in strata])
    cut = len(weights) // 4 / len(weights)
    order = scores.argsort(axis=-1)
    kept = np.diff(weights[order].cumsum(axis=-1).clip(cut, 1 - cut), axis=-1, prepend=cut)
    return (kept * np.take_along_axis(scores, order, axis=-1)).sum(axis=-1) / kept.sum(axis=-1)


def probability_of_improvement(first: Strata, second: Strata) -> np.ndarray:
    """The chance that a run of the first beats one of the second on a random task. A tie counts half."""
    signs = [np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1)) for x, y in zip(first, second, strict=True)]
    return (np.mean(signs, axis=0) + 1) / 2


def performance_profile(strata: Strata, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs that score above each threshold: [..., thresholds]."""
    return np.mean([(task[..., None] > thresholds).mean(axis=-2) for task in strata], axis=0)


def percentile_bounds(statistic: Callable[[Strata], np.ndarray], strata: Strata, resamples: int) -> np.ndarray:
    """The stratified bootstrap, which draws seeds within each task: [2, ...]. The same scores give the same bounds."""
    rng = np.random.default_rng(0)
    drawn = [rng.choice(np.sort(task), (resamples, len(task))) for task in strata]
    return np.quantile(statistic(drawn), [1 - _UPPER, _UPPER], axis=0)


def bootstrap_interval(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> Interval | None:
    """The percentile interval, which is too narrow for few seeds, widened as Student's is over the normal one."""
    seeds = min(map(len, strata))
    if seeds < 2:
        return None
    stretch = stdtrit(_welch(strata)[1], _UPPER) / ndtri(_UPPER) * np.sqrt(seeds / (seeds - 1))
    estimate = statistic(strata)
    return Interval(*(estimate + stretch * (percentile_bounds(statistic, strata, RESAMPLES) - estimate)).tolist())


def mean_interval(scores: Sequence[float]) -> Interval | None:
    """Student's."""
    if len(scores) < 2:
        return None
    mean, margin = float(np.mean(scores)), _margin([np.array(scores)])
    return Interval(mean - margin, mean + margin)


def differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether Welch's test tells the means apart at 5%. One seed cannot be told from anything."""
    if min(len(first), len(second)) < 2:
        return False
    means = np.mean(first), np.mean(second)
    rounding = 1e-9 * max(map(abs, means))
    return bool(abs(means[0] - means[1]) > _margin([np.array(first), np.array(second)]) + rounding)


def _margin(strata: Strata) -> float:
    variance, freedom = _welch(strata)
    return float(stdtrit(freedom, _UPPER) * np.sqrt(variance))


def _welch(strata: Strata) -> tuple[float, float]:
    """The variance of the sum of the strata's means, and its degrees of freedom."""
    variances = np.array([task.var(ddof=1) / len(task) for task in strata])
    freedoms = np.array([len(task) - 1 for task in strata])
    total = variances.sum()
    return total, 1 / ((variances / total) ** 2 / freedoms).sum() if total else freedoms.sum()
