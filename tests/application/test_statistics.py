import numpy as np
import pytest
from rliable import library, metrics
from scipy import stats

from zoo.report.statistics import (
    bootstrap_interval,
    differ,
    interquartile_mean,
    mean_interval,
    percentile_bounds,
    performance_profile,
    probability_of_improvement,
)


def matrix(seeds, tasks, seed=0):
    """rliable's form, [seeds, tasks], with ties."""
    return np.random.default_rng(seed).gamma(2, 1 + np.arange(tasks), (seeds, tasks)).round(1)


def test_numbers_worked_by_hand():
    assert interquartile_mean([np.array([100.0, 1, 2, 3, -50])]) == pytest.approx(2)
    # The lone run of the second task weighs a half: from 1/4 to 3/4 lie 1/12 of a 2, 1/6 of a 3 and 1/4 of the 10.
    assert interquartile_mean([np.array([1.0, 2, 3]), np.array([10.0])]) == pytest.approx(19 / 3)
    assert probability_of_improvement([np.array([1, 3])], [np.array([1, 2])]) == 2.5 / 4
    assert performance_profile([np.array([0, 1]), np.array([2])], np.array([0, 1, 2])).tolist() == [0.75, 0.5, 0]
    assert mean_interval([1, 2, 3]) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-4)


@pytest.mark.parametrize(("seeds", "tasks"), [(3, 1), (3, 3), (5, 2), (10, 7)])
def test_the_estimates_are_rliables(seeds, tasks):
    first, second, thresholds = matrix(seeds, tasks), matrix(seeds + 1, tasks, 1), np.arange(0, 9, 0.5)
    assert interquartile_mean(first.T) == pytest.approx(metrics.aggregate_iqm(first))
    assert probability_of_improvement(first.T, second.T) == pytest.approx(
        metrics.probability_of_improvement(first, second)
    )
    assert performance_profile(first.T, thresholds) == pytest.approx(library.score_distributions(first, thresholds))


def test_the_stratified_bootstrap_is_rliables():
    scores = matrix(5, 4)
    np.random.seed(0)
    _, theirs = library.get_interval_estimates({"": scores}, lambda x: np.array([metrics.aggregate_iqm(x)]), reps=3000)
    low, high = theirs[""].ravel()
    assert percentile_bounds(interquartile_mean, scores.T, 20_000) == pytest.approx([low, high], abs=(high - low) / 20)


def test_the_widened_interval_covers_where_the_plain_one_does_not():
    plain = widened = 0
    for scores in np.random.default_rng(0).normal(size=(200, 2, 3)):
        plain += np.prod(percentile_bounds(interquartile_mean, scores, 500)) < 0
        widened += np.prod(bootstrap_interval(interquartile_mean, scores)) < 0
    assert plain < 180 < widened < 199


def test_two_rows_differ_by_welchs_test():
    rng = np.random.default_rng(0)
    pairs = [(rng.normal(2, 1, 3), rng.normal(0, 2, 6)) for _ in range(100)]
    verdicts = [differ(*pair) for pair in pairs]
    assert verdicts == [stats.ttest_ind(*pair, equal_var=False).pvalue < 0.05 for pair in pairs]
    assert 10 < sum(verdicts) < 90


def test_one_seed_and_equal_seeds():
    assert mean_interval([3]) is bootstrap_interval(interquartile_mean, [np.ones(1), np.ones(5)]) is None
    assert not differ([1000], [1, 2, 3])
    assert not differ([0.3] * 3, [0.1 + 0.2] * 3)
    assert differ([500] * 3, [499] * 3)
    assert bootstrap_interval(interquartile_mean, [np.ones(3)]) == pytest.approx((1, 1))
