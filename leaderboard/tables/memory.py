"""Tasks that need memory."""

import numpy as np

from leaderboard.tables.common import Table, listed, means, score, select
from zoo.report.statistics import mean_interval
from zoo.scoring.result import Result

PAGE = "docs/memory-results.md"
AGENTS = {
    "DncPPO": ("dnc_ppo", None),
    "LSTM core": ("dnc_ppo", "sb3_ext.dnc.LSTM"),
    "RecurrentPPO": ("ppo_lstm", None),
    "PPO": ("ppo", None),
}
POPGYM = ("RepeatPreviousEasy", "AutoencodeEasy", "CountRecallEasy", "ConcentrationEasy", "RepeatPreviousMedium")
TASKS = ("CartPoleNoVel-v1", "Recall-v0", *(f"popgym-{name}-v0" for name in POPGYM))


def tables() -> list[Table]:
    names = " | ".join(AGENTS)
    rows = [[env, f"{_runs(env)[0][0].steps:,}", *map(_seeds, _runs(env))] for env in TASKS]
    pairs = [
        [str(runs[0][0].env_kwargs.get("n_pairs", 8)), *map(_interval, runs)]
        for runs in (_runs("Recall-v0"), _runs("Recall-v0", "-more-pairs"))
    ]
    headlines = [[env, *(f"{score(results):.2f}" for results in _runs(env)[:3])] for env in TASKS[1:-1]]
    return [
        Table(PAGE, f"task | steps | {names}", rows),
        Table(PAGE, f"pairs | {names}", pairs),
        Table("README.md", "task | DncPPO | the same with an LSTM | RecurrentPPO", headlines),
    ]


def _runs(env: str, further: str = "") -> list[list[Result]]:
    """The results of each of the agents."""
    return [
        [result for result in select(f"memory/{algo}{further}", env) if _core(result) == core]
        for algo, core in AGENTS.values()
    ]


def _core(result: Result) -> str | None:
    return (result.config.get("policy_kwargs") or {}).get("core_class")


def _seeds(results: list[Result]) -> str:
    if not results:
        return "not run"
    form = ".0f" if score(results) > 10 else ".2f"
    return f"{score(results):{form}} ({listed(means(results), form)})"


def _interval(results: list[Result]) -> str:
    low, high = mean_interval(np.array(means(results)))
    return f"{score(results):.3f} ± {(high - low) / 2:.3f}"
