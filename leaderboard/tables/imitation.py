"""Imitation, scaled from 0 for random actions to 1 for the expert."""

import json
from statistics import fmean

from matplotlib.figure import Figure

from leaderboard.references import EXPERTS, REFERENCES
from leaderboard.tables.common import Table, grouped, listed, means, score, select
from zoo.scoring.result import Result

PAGE = "docs/imitation-results.md"
OFFLINE, COUNTS = {"advil": "AdVIL", "bc": "BC"}, (1, 3, 10)
ENDS = json.loads(REFERENCES.read_text())


def scaled(results: list[Result]) -> list[float]:
    low, high = ENDS[results[0].env]["random"], ENDS[results[0].env]["expert"]
    return [(mean - low) / (high - low) for mean in means(results)]


def by_count(algo: str, env: str) -> list[list[float]]:
    return [scaled(select(f"imitation/{algo}", env, n_demos=count)) for count in COUNTS]


def tables() -> list[Table]:
    ends = [[env, algo, f"{ENDS[env]['random']:.1f}", f"{ENDS[env]['expert']:.1f}"] for env, algo in EXPERTS.items()]
    headlines = [[env, *(listed(map(fmean, by_count(algo, env))) for algo in OFFLINE)] for env in EXPERTS]
    meta = [[env, *(f"{fmean(seeds):.2f}" for seeds in by_count("meta_controller", env))] for env in list(EXPERTS)[:2]]
    return [
        Table(PAGE, "environment | expert | random actions' return | expert's return", ends),
        Table(PAGE, "environment | episodes | AdVIL | BC | difference | AdVIL by seed | BC by seed", _offline()),
        Table(PAGE, "episodes | AdVIL | BC | AdVIL by seed | BC by seed", _recorded()),
        Table(PAGE, "environment | 1 episode | 3 | 10", meta),
        Table(PAGE, "environment | algorithm | steps | score | by seed", _online()),
        Table("README.md", "environment | AdVIL | `imitation`'s BC", headlines),
    ]


def _offline() -> list[list[str]]:
    rows = []
    for env in EXPERTS:
        for count, *seeds in zip(COUNTS, *(by_count(algo, env) for algo in OFFLINE), strict=True):
            ours, theirs = map(fmean, seeds)
            rows.append([env, str(count), f"{ours:.2f}", f"{theirs:.2f}", f"{ours - theirs:+.2f}", *map(listed, seeds)])
    return rows


def _recorded() -> list[list[str]]:
    rows = []
    for count in (1, 3):
        both = [select(f"recorded/{algo}", "CartPole-v1", n_demos=count) for algo in OFFLINE]
        rows.append([str(count), *(f"{score(one):.1f}" for one in both), *(listed(means(one), ".0f") for one in both)])
    return rows


def _online() -> list[list[str]]:
    rows = []
    for env in EXPERTS:
        results = (result for result in select("imitation/*", env) if result.given.environment_steps)
        for group in sorted(grouped(results, lambda result: (result.algo, result.steps)).values(), key=_rank):
            seeds = scaled(group)
            rows.append([env, group[0].algo, f"{group[0].steps:,}", f"{fmean(seeds):.2f}", listed(seeds)])
    return rows


def _rank(results: list[Result]) -> tuple[bool, float]:
    """Learners that may ask the expert come first, apart from the others."""
    return results[0].given.demonstrations > 0, -score(results)


def plot() -> Figure:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = figure.subplots(1, len(EXPERTS), sharey=True)
    for axes, env in zip(panels, EXPERTS, strict=True):
        for (algo, name), style, shift in zip(OFFLINE.items(), ("o-", "s--"), (-0.05, 0.05), strict=True):
            scores = by_count(algo, env)
            places = [index + shift for index in range(len(COUNTS))]
            (line,) = axes.plot(places, list(map(fmean, scores)), style, label=name)
            axes.plot(places, scores, ".", color=line.get_color(), alpha=0.35)
        axes.axhline(1, color="grey", linewidth=0.6, zorder=0)
        axes.set(title=env, xlabel="demonstrations (episodes)", xticks=range(len(COUNTS)), xticklabels=COUNTS)
    panels[0].set_ylabel("score (random 0, expert 1)")
    panels[0].legend(title="mean; dots are seeds", loc="lower right")
    return figure
