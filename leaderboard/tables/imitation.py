"""Offline imitation, scaled from 0 for random actions to 1 for the expert."""

import json
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from leaderboard.references import EXPERTS, REFERENCES
from leaderboard.tables.common import Table, listed, means, ranged, score, select
from zoo.report.statistics import Interval, Strata, bootstrap_interval, mean_interval
from zoo.scoring.result import Result

PAGE = "docs/imitation-results.md"
ENDS = json.loads(REFERENCES.read_text())
TASKS = ("Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "Hopper-v5", "Walker2d-v5", "HalfCheetah-v5")
# The number of demonstrated episodes of each task.
FEW, TEN = dict.fromkeys(TASKS, 1) | {"Pendulum-v1": 3}, dict.fromkeys(TASKS, 10)
ADVIL, NO_GAME, BC = LEARNERS = ("AdVIL", "AdVIL without the game", "BC")
BC_COEF, DROWNING = 5.0, 1e6  # the default, and one beside which the critic's term is nothing


def scaled(results: list[Result]) -> list[float]:
    low, high = ENDS[results[0].env]["random"], ENDS[results[0].env]["expert"]
    return [(mean - low) / (high - low) for mean in means(results)]


def shares(learner: str, counts: dict[str, int]) -> list[list[float]]:
    """By task and seed."""
    folder = "imitation/bc" if learner == BC else "imitation/advil"
    settings = {"bc_coef": {ADVIL: BC_COEF, NO_GAME: DROWNING}.get(learner)}
    return [scaled(select(folder, env, n_demos=count, **settings)) for env, count in counts.items()]


def tables() -> list[Table]:
    ends = [[env, algo, f"{ENDS[env]['random']:.1f}", f"{ENDS[env]['expert']:.1f}"] for env, algo in EXPERTS.items()]
    meta = [
        [env, *(f"{fmean(scaled(select('imitation/meta_controller', env, n_demos=n))):.2f}" for n in (1, 3, 10))]
        for env in ("CartPole-v1", "Acrobot-v1")
    ]
    differences = [
        ["few", *_difference(ADVIL, BC, FEW)],
        ["ten", *_difference(ADVIL, BC, TEN)],
        ["few", *_difference(ADVIL, NO_GAME, FEW)],
    ]
    return [
        Table(PAGE, "environment | expert | random actions' return | expert's return", ends),
        Table(PAGE, f"few episodes | {' | '.join(LEARNERS)}", _ranges(LEARNERS, FEW)),
        Table(PAGE, "ten episodes | AdVIL | BC", _ranges((ADVIL, BC), TEN)),
        Table(PAGE, "episodes | difference | mean | 95% interval over seeds | over tasks", differences),
        Table(PAGE, "episodes | AdVIL | BC | AdVIL by seed | BC by seed", _recorded()),
        Table(PAGE, "environment | 1 episode | 3 | 10", meta),
        Table("README.md", "environment | episodes | AdVIL | `imitation`'s BC", _headlines()),
    ]


def _ranges(learners: tuple[str, ...], counts: dict[str, int]) -> list[list[str]]:
    columns = [shares(learner, counts) for learner in learners]
    rows = [
        [env, *(f"{fmean(seeds):z.2f} ({ranged(seeds)})" for seeds in cells)]
        for env, *cells in zip(TASKS, *columns, strict=True)
    ]
    return [*rows, ["mean", *(f"{fmean(map(fmean, column)):.2f}" for column in columns)]]


def _headlines() -> list[list[str]]:
    columns = [zip(shares(learner, FEW), shares(learner, TEN), strict=True) for learner in (ADVIL, BC)]
    return [
        [env, f"{FEW[env]}, {TEN[env]}", *(listed(map(fmean, cell)) for cell in cells)]
        for env, *cells in zip(TASKS, *columns, strict=True)
    ]


def _mean(strata: Strata) -> np.ndarray:
    return np.mean([task.mean(axis=-1) for task in strata], axis=0)


def _difference(first: str, second: str, counts: dict[str, int]) -> list[str]:
    """Pair the runs by task and seed, as those had the same demonstrations."""
    gaps = list(map(np.subtract, shares(first, counts), shares(second, counts)))
    intervals = bootstrap_interval(_mean, gaps), mean_interval([task.mean() for task in gaps])
    return [f"{first} − {second}", f"{_mean(gaps):+.3f}", *map(_span, intervals)]


def _span(interval: Interval | None) -> str:
    return f"{interval.low:+.3f} to {interval.high:+.3f}" if interval else ""


def _recorded() -> list[list[str]]:
    rows = []
    for count in (1, 3):
        both = [select(f"recorded/{algo}", "CartPole-v1", n_demos=count) for algo in ("advil", "bc")]
        rows.append([str(count), *(f"{score(one):.1f}" for one in both), *(listed(means(one), ".0f") for one in both)])
    return rows


def plot() -> Figure:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    few, ten = figure.subplots(1, 2, sharey=True)
    for learner, style, shift in zip(LEARNERS, ("oC0", "DC2", "sC1"), (-0.2, 0, 0.2), strict=True):
        for axes, counts in [(few, FEW)] if learner == NO_GAME else [(few, FEW), (ten, TEN)]:
            scores, places = shares(learner, counts), np.arange(len(TASKS)) + shift
            axes.plot(places, list(map(fmean, scores)), style, label=learner)
            for place, seeds in zip(places, scores, strict=True):
                axes.plot([place] * len(seeds), seeds, ".", color=style[1:], alpha=0.35)
    for axes, title in ((few, "one episode (Pendulum: three)"), (ten, "ten episodes")):
        axes.axhline(1, color="grey", linewidth=0.6, zorder=0)
        axes.set(title=title, xticks=range(len(TASKS)), xticklabels=[env.partition("-")[0] for env in TASKS])
    few.set_ylabel("score (random 0, expert 1)")
    few.legend(title="mean; dots are seeds", loc="lower left")
    return figure
