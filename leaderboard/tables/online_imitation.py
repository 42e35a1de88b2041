"""Imitation with an environment, scaled from 0 for random actions to 1 for the expert."""

from statistics import fmean

from matplotlib.figure import Figure

from leaderboard.tables.common import Table, grouped, listed, score, select
from leaderboard.tables.imitation import ENDS, scaled
from zoo.scoring.result import Result

PAGE = "docs/online-imitation-results.md"
# For each row: the environment, the number of episodes, and whether they lack actions.
FEW = [
    ("Hopper-v5", 1, False),
    ("Walker2d-v5", 1, False),
    ("HalfCheetah-v5", 1, False),
    ("Hopper-v5", 3, True),
    ("Pendulum-v1", 3, False),
    ("Acrobot-v1", 1, False),
    ("MountainCar-v0", 1, False),
]
COMPARED = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "Hopper-v5")


def adril(env: str, count: int, no_actions: bool = False, reward_type: str = "discriminator") -> list[Result]:
    results = select("online_imitation/adril", env, n_demos=count, reward_type=reward_type)
    return [result for result in results if result.given.no_actions == no_actions]


def tables() -> list[Table]:
    few, headlines = [], []
    for env, count, no_actions in FEW:
        results = adril(env, count, no_actions)
        ours, given = scaled(results), f"{count}{', states alone' * no_actions}"
        clones = select("imitation/bc", env, n_demos=count)[: len(results)]  # the same seeds have the same episodes
        clone = "" if no_actions else f"{fmean(scaled(clones)):.2f}"
        few.append([env, given, f"{results[0].steps:,}", f"{fmean(ours):.2f}", clone, listed(ours)])
        headlines.append([env, given, f"{fmean(ours):.2f}", clone])
    rewards = [
        [env, *(listed(scaled(adril(env, 3, False, kind))) for kind in ("discriminator", "paper"))]
        for env in ("Pendulum-v1", "Hopper-v5")
    ]
    return [
        Table(PAGE, "environment | episodes | steps | AdRIL | BC | AdRIL by seed", few),
        Table(PAGE, "environment | the discriminator, by seed | the paper's reward, by seed", rewards),
        Table(PAGE, "environment | algorithm | steps | score | by seed", _against_baselines()),
        Table("README.md", "environment | episodes | AdRIL | `imitation`'s BC", headlines),
    ]


def _against_baselines() -> list[list[str]]:
    rows = []
    for env in COMPARED:
        results = [result for result in select("online_imitation/*", env) if result.algo != "adril"] + adril(env, 3)
        for group in sorted(grouped(results, lambda result: (result.algo, result.steps)).values(), key=_rank):
            seeds = scaled(group)
            rows.append([env, group[0].algo, f"{group[0].steps:,}", f"{fmean(seeds):.2f}", listed(seeds)])
    return rows


def _rank(results: list[Result]) -> tuple[bool, float]:
    """Learners that may ask the expert come first, apart from the others."""
    return results[0].given.demonstrations > 0, -score(results)


def plot() -> Figure:
    figure = Figure(figsize=(11, 5.4), layout="constrained")
    panels = figure.subplots(2, 4, sharey=True)
    panels[-1, -1].remove()
    for axes, (env, count, no_actions) in zip(panels.flat, FEW, strict=False):
        low, high = ENDS[env]["random"], ENDS[env]["expert"]
        for result in adril(env, count, no_actions):
            scores = [(point.mean - low) / (high - low) for point in result.curve]
            axes.plot([point.steps / 1000 for point in result.curve], scores, ".-")
        axes.axhline(1, color="grey", linewidth=0.6, zorder=0)
        given = f"{count} episode{'s' * (count > 1)}{' of states' * no_actions}"
        axes.set(title=f"{env}, {given}", xlabel="thousands of steps", xlim=(0, None))
        axes.title.set_fontsize("medium")
    figure.supylabel("score (random 0, expert 1)", fontsize="medium")
    return figure
