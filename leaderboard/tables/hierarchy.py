"""Tasks with subgoals."""

from itertools import pairwise
from statistics import fmean

from matplotlib.figure import Figure

from leaderboard.tables.common import Table, grouped, means, ranged, score, select, slowest
from zoo.scoring.result import Result

PAGE = "docs/hierarchy-results.md"
MAZE = "Rooms-v0"
LEARNERS = {
    "hg-DAgger": ("hg_dagger", {"mode": "dagger", "low_level": "imitation"}),
    "hierarchical cloning": ("hg_dagger", {"mode": "cloning"}),
    "flat DAgger": ("dagger", {}),
    "flat BC": ("bc", {}),
    "hg-DAgger/Q": ("hg_dagger", {"low_level": "q"}),
    "DQN": ("dqn", {}),
    "the meta-controller alone": ("meta_controller", {}),
}
BY_LABELS = list(LEARNERS)[:4]


def tables() -> list[Table]:
    by_labels = [[name, *_cells(results)] for name in BY_LABELS for results in budgets(name)]
    others = [(MAZE, name) for name in LEARNERS if name not in BY_LABELS]
    others += [("RoomsPixels-v0", "hg-DAgger"), ("MontezumaRoom-v0", "hg-DAgger")]
    rows = [
        [env, name, f"{results[0].steps:,}", *_cells(results), slowest(results)]
        for env, name in others
        for results in budgets(name, env)
    ]
    return [
        Table(PAGE, "learner | labels | success | range of the seeds", by_labels),
        Table(PAGE, " | ".join(BY_LABELS), [[labels_for(0.8, name) for name in BY_LABELS]]),
        Table(PAGE, "task | learner | steps | labels | score | range of the seeds | training", rows),
    ]


def budgets(name: str, env: str = MAZE) -> list[list[Result]]:
    """The seeds' results for each of a learner's budgets, from the smallest."""
    algo, settings = LEARNERS[name]
    results = select(f"hierarchy/{algo}", env, **settings)
    groups = grouped(results, lambda result: tuple(map(result.config.get, ("max_labels", "n_demos", "n_timesteps"))))
    return sorted(groups.values(), key=labels)


def labels(results: list[Result]) -> float:
    return fmean(result.given.expert_labels for result in results)


def labels_for(success: float, name: str) -> str:
    """Interpolated between the two budgets around it."""
    for fewer, more in pairwise(budgets(name)):
        if score(fewer) < success <= score(more):
            share = (success - score(fewer)) / (score(more) - score(fewer))
            return f"{round(labels(fewer) + share * (labels(more) - labels(fewer)), -1):,.0f}"
    return "outside these budgets"


def _cells(results: list[Result]) -> list[str]:
    form = ".1%" if results[0].metric == "success" else ".0f"
    return [f"{labels(results):,.0f}", format(score(results), form), ranged(means(results), form)]


def plot() -> Figure:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, style in zip([*BY_LABELS, "hg-DAgger/Q"], ("o-", "^-", "s--", "D--", "*"), strict=True):
        groups = budgets(name)
        (line,) = axes.plot(list(map(labels, groups)), [100 * score(group) for group in groups], style, label=name)
        seeds = [(result.given.expert_labels, 100 * result.mean) for group in groups for result in group]
        axes.plot(*zip(*seeds, strict=True), ".", color=line.get_color(), alpha=0.35)
    ticks = [1000, 2000, 5000, 10_000, 20_000]
    axes.set(xscale="log", ylim=(0, 102), title=MAZE, xlabel="expert labels", ylabel="success on unseen mazes (%)")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.legend(title="mean; dots are seeds", loc="lower right")
    return figure
