"""Prints the tables of docs/hierarchy-results.md from the result files in leaderboard/hierarchy, and draws the plot."""

import argparse
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from zoo.scoring.result import Result, read_result

FOLDER = Path(__file__).with_name("hierarchy")
BY_LABELS = {"hg_dagger": "hg-DAgger", "cloning": "hierarchical cloning", "dagger": "flat DAgger", "bc": "flat BC"}
OTHERS = {
    ("q", "Rooms-v0"): "hg-DAgger/Q",
    ("dqn", "Rooms-v0"): "DQN",
    ("hg_dagger", "RoomsPixels-v0"): "hg-DAgger",
    ("hg_dagger", "MontezumaRoom-v0"): "hg-DAgger",
}


def budgets(name: str, env: str = "Rooms-v0") -> list[list[Result]]:
    """The seeds' results for each of a learner's budgets, from the smallest."""
    groups: dict[tuple, list[Result]] = defaultdict(list)
    for result in sorted(map(read_result, FOLDER.glob(f"{name}/{env}_*/result.json")), key=lambda result: result.seed):
        groups[tuple(result.config.get(key) for key in ("max_labels", "n_demos", "n_timesteps"))].append(result)
    return sorted(groups.values(), key=labels)


def labels(results: list[Result]) -> float:
    return fmean(result.given.expert_labels for result in results)


def score(results: list[Result]) -> float:
    return fmean(result.mean for result in results)


def labels_for(success: float, name: str) -> str:
    """Interpolated between the two budgets around it."""
    for fewer, more in pairwise(budgets(name)):
        if score(fewer) < success <= score(more):
            share = (success - score(fewer)) / (score(more) - score(fewer))
            return f"{round(labels(fewer) + share * (labels(more) - labels(fewer)), -1):,.0f}"
    return "outside these budgets"


def _cells(results: list[Result]) -> list[str]:
    form = ".1%" if results[0].metric == "success" else ".0f"
    return [
        f"{labels(results):,.0f}",
        format(score(results), form),
        ", ".join(format(one.mean, form) for one in results),
    ]


def lines() -> list[str]:
    """The rows of three tables, with empty lines between them."""
    rows = [[title, *_cells(results)] for name, title in BY_LABELS.items() for results in budgets(name)]
    rows += [[], [labels_for(0.8, name) for name in BY_LABELS], []]
    for (name, env), title in OTHERS.items():
        (results,) = budgets(name, env)
        seconds = max(result.train_seconds for result in results)
        rows.append([env, title, f"{results[0].steps:,}", *_cells(results), f"{seconds:.0f} s"])
    return [f"| {' | '.join(row)} |" if row else "" for row in rows]


def plot(path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    titles = BY_LABELS | {"q": "hg-DAgger/Q (subgoals only)"}
    for (name, title), style in zip(titles.items(), ("o-", "^-", "s--", "D--", "*"), strict=True):
        groups = budgets(name)
        (line,) = axes.plot(list(map(labels, groups)), [100 * score(group) for group in groups], style, label=title)
        seeds = [(result.given.expert_labels, 100 * result.mean) for group in groups for result in group]
        axes.plot(*zip(*seeds, strict=True), ".", color=line.get_color(), alpha=0.35)
    ticks = [1000, 2000, 5000, 10_000, 20_000]
    axes.set(
        xscale="log", ylim=(0, 102), title="Rooms-v0", xlabel="expert labels", ylabel="success on unseen mazes (%)"
    )
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.legend(title="mean; dots are seeds", loc="lower right")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    args = parser.parse_args()
    print("\n".join(lines()))
    if args.plot:
        plot(args.plot)
