"""How often the leaderboard's 95% intervals hold the true value, on simulated scores."""

import argparse
from functools import partial

import numpy as np

from zoo.report import statistics as st

TASKS = 4
RNG = np.random.default_rng(0)
SHAPES = {
    "normal": lambda size: RNG.normal(0.7, 0.1, size),
    "skewed": lambda size: 1 - RNG.exponential(0.15, size),
    "a fifth of the runs fail": lambda size: RNG.normal(0.9, 0.03, size) - 0.7 * (RNG.random(size) < 0.2),
}


def holds(bounds, truth: float) -> bool:
    return bounds[0] <= truth <= bounds[1]


def chance_interval(first: np.ndarray, second: np.ndarray) -> st.Interval | None:
    return st.bootstrap_interval(
        lambda both: st.probability_of_improvement(both[:TASKS], both[TASKS:]), [*first, *second]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    args = parser.parse_args()
    offsets = np.linspace(-0.1, 0.1, TASKS)[:, None]
    plain = partial(st.percentile_bounds, st.interquartile_mean, resamples=st.RESAMPLES)
    print("scores, seeds: a row's mean, IQM, IQM without widening, chance to beat, equal rows said to differ")
    for name, draw in SHAPES.items():
        mean, iqm = draw(10**6).mean(), st.interquartile_mean(draw((TASKS, 10**5)) + offsets)
        chance = (draw(10**6) + 0.05 > draw(10**6)).mean()
        for seeds in (3, 5, 10):
            outcomes = []
            for _ in range(args.trials):
                first, second = draw((2, TASKS, seeds))
                outcomes.append(
                    [
                        holds(st.mean_interval(first[0]), mean),
                        holds(st.bootstrap_interval(st.interquartile_mean, first + offsets), iqm),
                        holds(plain(first + offsets), iqm),
                        holds(chance_interval(first + 0.05, second), chance),
                        st.differ(first[0], second[0]),
                    ]
                )
            print(f"| {name} | {seeds} | {' | '.join(f'{share:.0%}' for share in np.mean(outcomes, 0))} |", flush=True)


if __name__ == "__main__":
    main()
