"""The rows of users' own controllers, which stand as baselines in every table of their environment."""

import shlex
from typing import Any

from zoo.report.board import Row
from zoo.report.rows import Runs, first, grouped, scoring_flags
from zoo.scoring.result import Result


def controller_rows(results: Runs, episodes: set[int]) -> list[Row]:
    """Make a row for each controller. A result that is in several folders counts once.

    :param episodes: the numbers of episodes on which the table's trained agents were scored
    """
    return [_row(own, episodes) for own in grouped(results, lambda result: (result.algo, _task(result), result.scores))]


def _task(result: Result) -> dict[str, Any]:
    """Return the settings that may have changed the controller's task."""
    return {key: result.config[key] for key in ("env_wrapper", "eval_max_steps") if result.config.get(key)}


def _row(copies: Runs, episodes: set[int]) -> Row:
    result = first(copies)
    variant = _task(result) | ({"episodes": len(result.scores)} if episodes - {len(result.scores)} else {})
    return Row(
        algo=result.algo,
        variant=variant,
        settings=variant,
        mean=result.mean,
        interval=None,
        iqm=result.mean,
        std=None,
        seeds=[],
        seed_means=[],
        steps=None,
        budget_unit="",
        expert_labels=0,
        train_seconds=None,
        compiled=None,
        capped_episodes=result.evaluation.capped if result.evaluation else 0,
        scored_by=None,
        curves={},
        command=_command(result),
        config=result.config,
        runs=[str(path) for path in copies],
        is_controller=True,
        info=result.info,
        scores=result.scores,
    )


def _command(result: Result) -> str:
    """Return a command that scores the controller again."""
    config, words = result.config, ["sb3-zoo", "evaluate", "--controller", result.algo, "--env", result.env]
    if isinstance(packages := config.get("gym_packages"), list):
        words += ["--gym-packages", *map(str, packages)]
    flags = scoring_flags(result, {*config, "env_kwargs"} - {"env"})
    return shlex.join([*words, *flags, "--episodes", str(len(result.scores))])
