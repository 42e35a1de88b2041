"""Learning from reward."""

from statistics import stdev

from matplotlib.figure import Figure

from leaderboard.tables.common import ROOT, Table, listed, means, score, select
from zoo.report.collect import collect
from zoo.report.ranking import rank

ENVS = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
ALGOS = {"qep": "QEP", "dqn": "SB3's DQN", "ppo": "SB3's PPO"}


def tables() -> list[Table]:
    rows = [[env, algo, *_cells(env, algo)] for env in ENVS for algo in ALGOS]
    return [Table("docs/results.md", "environment | algorithm | steps | return | by seed", rows)]


def _cells(env: str, algo: str) -> list[str]:
    results = select(f"control/{algo}", env)
    seeds = means(results)
    by_seed = f"{seeds[0]:.0f} on all {len(seeds)}" if len(set(seeds)) == 1 else listed(seeds, ".0f")
    return [f"{results[0].steps:,}", f"{score(results):.1f} ± {stdev(seeds):.1f}", by_seed]


def plot() -> Figure:
    """The leaderboard's learning curves by steps, over its final scores with their intervals."""
    board = rank(*collect([ROOT / "leaderboard/control"]))
    rows = {(table.env, row.algo): row for table in board.tables for row in table.rows}
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    panels = figure.subplots(2, len(ENVS), height_ratios=(2.6, 1))
    for (curves, finals), env in zip(panels.T, ENVS, strict=True):
        for place, ((algo, name), style) in enumerate(zip(ALGOS.items(), ("-", "--", ":"), strict=True)):
            row, colour = rows[env, algo], f"C{place}"
            curve = row.curves["steps"]
            thousands = [steps / 1000 for steps in curve.x]
            curves.plot(thousands, curve.y, style, color=colour, label=name)
            finals.plot(row.interval, [place] * 2, color=colour)
            finals.plot(row.seed_means, [place] * len(row.seeds), "|", color=colour, alpha=0.5)
            finals.plot(row.mean, place, "o", color=colour)
        curves.set(title=env, xlabel="thousands of steps")
        finals.set(ylim=(len(ALGOS) - 0.4, -0.6), yticks=[], xlabel="final return")
    panels[0, 0].set_ylabel("mean return in training")
    panels[0, -1].legend(loc="lower right")
    panels[1, 0].set_yticks(range(len(ALGOS)), ALGOS.values())
    return figure
