"""Makes a ``Result`` of scores, with the settings, data and software versions that led to them."""

import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import sb3_ext
from sb3_ext.common.env_checks import SUCCESS_KEY
from zoo.agents.agent_file import Agent
from zoo.config.defaults import default_arguments
from zoo.errors import RunError
from zoo.scoring.episodes import Scores
from zoo.scoring.result import CodePath, CurvePoint, Evaluation, Given, Result
from zoo.scoring.sampling import samples_actions

_PACKAGES = ("stable-baselines3", "sb3-contrib", "gymnasium", "torch", "numpy")


def make_result(agent: Agent, scores: Scores) -> Result:
    """Return the content of ``result.json`` for an agent and its final scores."""
    config, steps = agent.config, int(agent.model.num_timesteps)
    # This is checked only at the end, as an untrained agent may never reach a step that reports it.
    if scores.metric == "success" and not scores.reports_success:
        raise RunError(
            f'{config.env} has the metric "success", but none of {len(scores.returns)} evaluation episodes had '
            f"{SUCCESS_KEY!r} in its last info."
        )
    commit, dirty = git_state()
    evaluation = Evaluation(
        seed=scores.seed,
        deterministic=scores.deterministic,
        max_steps=scores.cap,
        capped=scores.capped,
        lengths=scores.lengths,
    )
    is_usual = scores.log or scores.deterministic != samples_actions(config.settings)
    changed_actions = {} if is_usual else {"deterministic": not scores.deterministic}
    return Result(
        **config.identity(),
        steps=steps,
        budget_unit=config.spec.budget_unit,
        train_seconds=agent.history.train_seconds,
        metric=scores.metric,
        mean=scores.mean,
        scores=scores.returns,
        evaluation=None if scores.log else evaluation,
        match=scores.match,
        log=scores.log,
        info={name: fmean(values) for name, values in scores.info.items()},
        curve=[CurvePoint(**point) for point in agent.history.curve],
        given=given_to(agent),
        restarts=agent.history.restarts,
        paths=[CodePath(**path) for path in agent.history.paths],
        config={**config.settings, **default_arguments(config.spec), **config.settings},
        trained_with=agent.trained_with | changed_actions,
        versions={"python": platform.python_version(), "sb3-ext": sb3_ext.__version__}
        | {package: version(package) for package in _PACKAGES},
        git_commit=commit,
        git_dirty=dirty,
    )


def given_to(agent: Agent) -> Given:
    """Count what the agent has had to learn from so far."""
    counts = agent.config.spec.source.given(agent.model, agent.history.given)
    return Given(**counts, trained_agent=bool(agent.config.trained_agent))


@cache
def git_state() -> tuple[str | None, bool]:
    """Return the commit of the checkout that the zoo runs from, or None, and whether tracked files differ from it."""
    root = Path(__file__).resolve().parents[2]
    if not (root / ".git").exists():
        return None, False
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return None, False
    return lines[0].split()[-1], any(not line.startswith("#") for line in lines)
