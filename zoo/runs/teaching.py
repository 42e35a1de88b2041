"""What an imitation learner is given: demonstrations from a file or from an expert, or an expert to ask."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common.extras import MissingExtraError
from sb3_ext.demos import DemonstrationError, Demonstrations, fit_demonstrations, load_demonstrations
from zoo.agents.agent_file import Agent
from zoo.agents.views import Teacher, as_seen
from zoo.config.options import DEMO_SEED
from zoo.config.run_config import RunConfig
from zoo.errors import InputError
from zoo.runs.experts import Trainer, check_wrappers, find_expert, load_expert
from zoo.runs.folder import RunFolder
from zoo.scoring.recording import describe_task, record

DEFAULT_EPISODES = 10


@dataclass
class Teaching:
    """Empty for an algorithm that learns from reward.

    :param task: the run's environment, with its wrappers, to which the demonstrations are fitted
    :param expert: the agent to ask, and the environment that it trained on
    """

    task: gym.Env
    demos: Demonstrations | None = None
    expert: tuple[Agent, str | None] | None = None

    @classmethod
    def gather(cls, config: RunConfig, task: gym.Env, train: Trainer, resumed: RunFolder | None) -> "Teaching":
        """A ``resumed`` run takes the copies that it kept."""
        teaching, settings, asks = cls(task), config.settings, config.spec.learns_from == "expert"
        if not config.spec.imitates:
            return teaching
        if not settings.get("expert") and (asks or not settings.get("demos")):
            flags = "--expert RUN" if asks else "--demos FILE or --expert RUN"
            raise InputError(f"{config.spec.name} has nothing to learn from. Pass {flags}.")
        count = settings.get("n_demos")
        if resumed and resumed.demonstrations.exists():
            teaching.demos = _read(str(resumed.demonstrations), None, config, task)
        elif settings.get("demos"):
            teaching.demos = _read(str(settings["demos"]), count, config, task)
        if asks or teaching.demos is None:
            kept = resumed.expert if resumed and resumed.expert.exists() else None
            expert = load_expert(kept or find_expert(config, train), config)
            if asks or config.env_wrappers:  # else it can act through its own, while the bare task is recorded
                check_wrappers(expert[0], config)
            if teaching.demos is None and (count or not asks):
                # Learners with one seed get the same episodes, and those with another get others.
                seed = DEMO_SEED + config.seed % 900_000 * 1000
                recorded = record(*expert, count or DEFAULT_EPISODES, seed, wrapped=bool(config.env_wrappers))
                teaching.demos = _fitted(recorded, task)
            teaching.expert = expert if asks else None
        return teaching

    def arguments(self, config: RunConfig, env: VecEnv) -> dict[str, Any]:
        """For the constructor of the model that is to train in ``env``."""
        arguments: dict[str, Any] = {}
        if self.demos is not None:
            arguments["demonstrations"] = as_seen(self.demos, config, self.task)
        if self.expert is not None:
            arguments["expert"] = Teacher(*self.expert, self.task, env)
        return arguments

    def given(self) -> dict[str, Any]:
        """As ``History.given``."""
        if self.demos is None:
            return {}
        returns = self.demos.returns
        return {
            "demonstrations": len(self.demos),
            "demonstrations_return": None if returns is None else float(returns.mean()),
            "demonstrations_fingerprint": self.demos.fingerprint(),
            "expert_labels": self.demos.n_steps,
        }

    def keep(self, folder: RunFolder) -> None:
        """Copy it into the run, so that a resume does not depend on files that may have moved or changed."""
        if self.demos is not None:
            self.demos.save(folder.demonstrations)
        if self.expert is not None:
            self.expert[0].save(folder.expert)


def _read(source: str, count: int | None, config: RunConfig, task: gym.Env) -> Demonstrations:
    try:
        demos = load_demonstrations(source)
    except (DemonstrationError, MissingExtraError) as error:
        is_run = Path(source).is_dir() and RunFolder.find(Path(source))
        raise InputError(f"{source} is a run. Pass it as --expert." if is_run else str(error)) from error
    if count and count > len(demos):
        raise InputError(
            f"{config.settings.origins['n_demos']}: n_demos is {count:,}, but {source} has {demos.summary()}."
        )
    demos = _fitted(demos[:count], task)
    for key, own in describe_task(config).items():
        if (made_with := demos.metadata.get(key, own) or None) != (own or None):
            print(f"{source} was made with the {key} {made_with}, but this run's is {own or None}.", file=sys.stderr)
    return demos


def _fitted(demos: Demonstrations, task: gym.Env) -> Demonstrations:
    try:
        return fit_demonstrations(demos, task.observation_space, task.action_space, task.spec)
    except DemonstrationError as error:
        raise InputError(str(error)) from error
