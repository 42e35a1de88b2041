"""The defaults of QEP, DQN, PPO and SAC, and QEP's trees and ablation."""

import json
from statistics import fmean

from benchmarks.tasks import PLANTS
from leaderboard.tables.common import ROOT, Table, listed, means, score, score_form, select, side_by_side
from zoo.scoring.result import Result

PAGE = "docs/qep-results.md"
RULES = ROOT / "leaderboard/untuned/references.json"
FLOORS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -90,
    "MountainCar-v0": -140,
    "LunarLander-v3": 200,
    "FrozenLake-v1": 0.65,
    "CliffWalking-v1": -17,
    "Taxi-v4": 7,
    "Inventory-v0": 45_000,
    "MinAtar/Breakout-v1": 8,
    "Pendulum-v1": -200,
    "InvertedPendulum-v5": 950,
    "Hopper-v5": 1000,
}
LARGER = ("HalfCheetah-v5", "Walker2d-v5", "MinAtar/SpaceInvaders-v1")
DISGUISES = {
    None: "none",
    "LargeRewards": "rewards × 1,000",
    "SmallRewards": "rewards × 0.001",
    "OtherUnits": "a scale and an offset for each observation",
    "UselessInputs": "a constant and a noisy input more",
    "OtherBounds": "actions from 100 to 5,000",
}
DISGUISED = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")
ABLATED = ("Inventory-v0", "CartPole-v1", "CliffWalking-v1")
ABLATIONS: dict[str, dict[str, object]] = {
    "nothing": {},
    "`popart: false`": {"policy_kwargs": {"popart": False}},
    "`dueling: false`": {"policy_kwargs": {"dueling": False}},
    "`short_horizon: false`": {"policy_kwargs": {"short_horizon": False}},
    "`advantage_learning: 0`": {"advantage_learning": 0},
    "`cut_returns: false`": {"cut_returns": False},
    "`max_action_repeat: 1`": {"max_action_repeat": 1},
    "`actor_share: 1`": {"actor_share": 1},
    "`fitness: expected`, and so rank-one noise": {"fitness": "expected"},
    "`es_noise: rank_one`, `population_size: 8`": {"es_noise": "rank_one"},
}


def tables() -> list[Table]:
    suite = [[env, *_cells(_runs(env), floor)] for env, floor in FLOORS.items()]
    disguises = [[name, *(_disguised(env, wrapper) for env in DISGUISED)] for wrapper, name in DISGUISES.items()]
    trees = [
        [env, f"{runs[0].steps:,}", str((runs[0].config["policy_kwargs"] or {}).get("max_leaves", 8)), *_scores(runs)]
        for env in FLOORS
        if (runs := select("trees/qep", env))
    ]
    ablation = [[name, *(_spread(_ablated(env, own)) for env in ABLATED)] for name, own in ABLATIONS.items()]
    return [
        Table("docs/results.md", "task | steps | QEP | DQN | PPO | SAC", [*map(_compared, (*FLOORS, *LARGER))]),
        Table(PAGE, "task | steps | floor | return | by seed", suite),
        Table(PAGE, f"disguise | {' | '.join(DISGUISED)}", disguises),
        Table(
            PAGE, "task | actions | random | rule | QEP's share of the rule's gain | by seed", list(map(_plant, PLANTS))
        ),
        Table(PAGE, "task | steps | leaves | return | by seed", trees),
        Table(PAGE, f"changed | {' | '.join(ABLATED)}", ablation),
    ]


def _runs(env: str, disguise: str | None = None) -> list[Result]:
    wrapper = disguise and f"benchmarks.tasks.disguises.{disguise}"
    return select("untuned/qep", env, env_wrapper=wrapper)


def _compared(env: str) -> list[str]:
    runs = [_runs(env), *(select(f"untuned/{algo}", env) for algo in ("dqn", "ppo", "sac"))]
    return [env, f"{runs[0][0].config['n_timesteps']:,}", *side_by_side(runs)]


def _ablated(env: str, settings: dict[str, object]) -> list[Result]:
    if settings:
        return select("ablation/qep", env, **settings)
    changed = [result for own in ABLATIONS.values() if own for result in _ablated(env, own)]
    return [result for result in select("ablation/qep", env) if result not in changed]


def _scores(results: list[Result]) -> list[str]:
    seeds, form = means(results), score_form(results)
    same = len({format(seed, form) for seed in seeds}) == 1
    return [
        format(score(results), form),
        f"the same on all {len(seeds)}" if same else "; ".join(format(s, form) for s in seeds),
    ]


def _cells(results: list[Result], floor: float) -> list[str]:
    return [f"{results[0].steps:,}", f"{floor:,}", *_scores(results)]


def _spread(results: list[Result]) -> str:
    return f"{score(results):{score_form(results)}} ({min(means(results)):{score_form(results)}})" if results else ""


def _disguised(env: str, disguise: str | None) -> str:
    results = _runs(env, disguise)
    if env == "CartPole-v1" and results:
        return f"{score(results):.1f}, {sum(mean >= FLOORS[env] for mean in means(results))} of {len(results)} at 475"
    return _spread(results)


def _plant(name: str) -> list[str]:
    known = json.loads(RULES.read_text())[f"{name}-v0"]
    shares = [(mean - known["random"]) / (known["rule"] - known["random"]) for mean in means(_runs(f"{name}-v0"))]
    ends = (f"{known[key]:,.0f}" if abs(known[key]) > 100 else f"{known[key]:.3g}" for key in ("random", "rule"))
    return [f"{name}-v0", f"`{known['actions']}`", *ends, f"{fmean(shares):.3f}", listed(shares)]
