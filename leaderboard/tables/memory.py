"""Tasks that need memory."""

from leaderboard.tables.common import Table, means, ranged, score, select, with_interval
from zoo.scoring.result import Result

PAGE = "docs/memory-results.md"
AGENTS = {
    "DncPPO": ("dnc_ppo", None),
    "LSTM core": ("dnc_ppo", {"core_class": "sb3_ext.dnc.LSTM"}),
    "RecurrentPPO": ("ppo_lstm", {"lstm_hidden_size": 64, "net_arch": [64]}),
    "PPO": ("ppo", None),
}
POPGYM = ("RepeatPreviousEasy", "AutoencodeEasy", "CountRecallEasy", "ConcentrationEasy", "RepeatPreviousMedium")
TASKS = ("CartPoleNoVel-v1", "Recall-v0", *(f"popgym-{name}-v0" for name in POPGYM))
UNSEEN = [f"popgym-{name}Medium-v0" for name in ("RepeatFirst", "MultiarmedBandit", "MineSweeper", "CountRecall")]
ENTRIES = ("MiniGrid-MemoryS11-v0", "popgym-CountRecallEasy-v0")


def tables() -> list[Table]:
    names = " | ".join(AGENTS)
    rows = [[env, f"{_runs(env)[0][0].steps:,}", *map(_seeds, _runs(env))] for env in (*TASKS, "Acrobot-v1")]
    pairs = [
        [str(runs[0][0].env_kwargs.get("n_pairs", 8)), *map(_interval, runs)]
        for runs in (_runs("Recall-v0"), _runs("Recall-v0", "-more-pairs"))
    ]
    unseen = [[env, _interval(_runs(env)[0]), _interval(_runs(env)[3])] for env in UNSEEN]
    ablation = [
        [env, _interval(_runs(env)[0]), _interval(_with("dnc_ppo", env, {"history": False}))] for env in TASKS[-2:]
    ]
    tuned = [[one for one in select("memory/dnc_ppo", env) if one.config["n_epochs"] > 2] for env in ENTRIES]
    entries = [[runs[0].env, f"{runs[0].steps:,}", _seeds(runs)] for runs in tuned]
    headlines = [[env, *(f"{score(results):.2f}" for results in _runs(env)[:3])] for env in TASKS[1:]]
    return [
        Table(PAGE, f"task | steps | {names}", rows),
        Table(PAGE, f"pairs | {names}", pairs),
        Table(PAGE, "task | DncPPO | without its history", ablation),
        Table(PAGE, "task | DncPPO | PPO", unseen),
        Table(PAGE, "task | steps | DncPPO with the entry", entries),
        Table("README.md", "task | DncPPO | the same with an LSTM | RecurrentPPO", headlines),
    ]


def _runs(env: str, further: str = "") -> list[list[Result]]:
    """The results of each of the agents."""
    return [_with(f"{algo}{further}", env, policy_kwargs) for algo, policy_kwargs in AGENTS.values()]


def _with(folder: str, env: str, policy_kwargs: dict | None) -> list[Result]:
    return [one for one in select(f"memory/{folder}", env) if one.config.get("policy_kwargs") == policy_kwargs]


def _seeds(results: list[Result]) -> str:
    if not results:
        return "not run"
    form = ".0f" if abs(score(results)) > 10 else ".2f"
    return f"{score(results):{form}} ({ranged(means(results), form)}, {len(results)} seeds)"


def _interval(results: list[Result]) -> str:
    return with_interval(results, ".3f")
