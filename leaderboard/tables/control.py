"""Learning from reward, with equal tuning."""

from matplotlib.figure import Figure

from leaderboard.tables.common import ROOT, Table, select, side_by_side
from zoo.report.collect import collect
from zoo.report.ranking import rank

ENVS = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
ALGOS = {"qep": "QEP", "dqn": "DQN", "ppo": "PPO"}


def tables() -> list[Table]:
    return [Table("docs/results.md", f"task | steps | trials | {' | '.join(ALGOS.values())}", [*map(_row, ENVS)])]


def _row(env: str) -> list[str]:
    runs = [select(f"control/{algo}", env) for algo in ALGOS]
    # The algorithms must have had the same of both.
    [(steps, trials)] = {(one.config["n_timesteps"], one.config["tuning_trials"]) for own in runs for one in own}
    return [env, f"{steps:,}", str(trials), *side_by_side(runs)]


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
