"""What an imitation learner is given: demonstrations, an expert to ask, or controllers to drive."""

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common.extras import MissingExtraError
from sb3_ext.demos import DemonstrationError, Demonstrations, fit_demonstrations, load_demonstrations
from sb3_ext.demos.tasks import split_at_time_limit
from sb3_ext.envs.scripted_expert import ScriptedExpert, record_expert
from sb3_ext.envs.subgoals import find_subgoals, has_subgoals
from zoo.agents.agent_file import Agent
from zoo.agents.views import Teacher, as_seen
from zoo.config.options import DEMO_SEED
from zoo.config.run_config import SCRIPTED, RunConfig
from zoo.config.trust import trusts_pickle
from zoo.errors import InputError, PlainWarnings, blame_input
from zoo.runs.experts import Trainer, check_wrappers, find_expert, load_expert
from zoo.runs.folder import RunFolder
from zoo.scoring.provenance import given_to
from zoo.scoring.recording import describe_task, record

DEFAULT_EPISODES = 10


@dataclass
class Teaching:
    """Empty for an algorithm that learns from reward.

    :param task: the run's environment, with its wrappers, to which the demonstrations are fitted
    :param labels: the space of the demonstrations' actions, which may be the task's subgoals
    :param expert: the agent to ask, and the environment that it trained on
    :param asks_script: whether the task's own expert is asked in its place
    :param controllers: the agent whose low level pursues the learner's subgoals
    """

    task: gym.Env
    labels: spaces.Space
    demos: Demonstrations | None = None
    expert: tuple[Agent, str | None] | None = None
    asks_script: bool = False
    controllers: Agent | None = None

    @classmethod
    def gather(cls, config: RunConfig, task: gym.Env, train: Trainer, resumed: RunFolder | None) -> "Teaching":
        """A ``resumed`` run takes the copies that it kept."""
        teaching, settings, asks = cls(task, task.action_space), config.settings, config.spec.learns_from == "expert"
        if not config.spec.imitates:
            return teaching
        if not settings.get("expert") and (asks or not settings.get("demos")):
            flags = "--expert RUN" if asks else "--demos FILE or --expert RUN"
            raise InputError(f"{config.spec.name} has nothing to learn from. Pass {flags}.")
        kept = resumed.expert if resumed and resumed.expert.exists() else None
        if config.spec.names_subgoals and (has_subgoals(task) or settings.get("controllers")):
            teaching._take_controllers(config, train, kept)
        count = settings.get("n_demos")
        if resumed and resumed.demonstrations.exists():
            teaching.demos = teaching._read(str(resumed.demonstrations), None, config)
        elif settings.get("demos"):
            with warnings.catch_warnings():
                if not isinstance(warnings.showwarning, PlainWarnings):  # they belong to the run's output
                    warnings.showwarning = PlainWarnings()
                teaching.demos = teaching._read(str(settings["demos"]), count, config)
        episodes = 0 if teaching.demos is not None else count or (0 if asks else DEFAULT_EPISODES)
        # Learners with one seed get the same episodes, and those with another get others.
        seed = DEMO_SEED + config.seed % 900_000 * 1000
        if (asks or episodes) and settings["expert"] == SCRIPTED:
            with blame_input(f"{settings.origins['expert']}: the scripted expert of {config.env} cannot be used"):
                ScriptedExpert(task)
                if episodes:
                    labels: Any = "subgoals" if teaching.controllers else "actions"
                    teaching.demos = teaching._fitted(record_expert(task, episodes, seed, labels))
            teaching.asks_script = asks
        elif asks or episodes:
            if teaching.controllers:
                raise InputError(
                    f"{config.spec.name} needs subgoals as labels. Pass --demos FILE or --expert {SCRIPTED}."
                )
            expert = load_expert(kept or find_expert(config, train), config)
            if asks or config.env_wrappers:  # else it can act through its own, while the bare task is recorded
                check_wrappers(expert[0], config)
            if episodes:
                teaching.demos = teaching._fitted(record(*expert, episodes, seed, wrapped=bool(config.env_wrappers)))
            teaching.expert = expert if asks else None
        return teaching

    def _take_controllers(self, config: RunConfig, train: Trainer, kept: Path | None) -> None:
        with blame_input(f"{config.spec.name} cannot drive controllers in {config.env}"):
            self.labels = spaces.Discrete(len(find_subgoals(self.task).names))
        if not config.settings.get("controllers"):
            raise InputError(
                f"{config.env} has subgoals, so {config.spec.name} needs controllers that pursue them. "
                "Pass -params controllers:RUN, or the name of an algorithm that trains them."
            )
        self.controllers, _ = load_expert(kept or find_expert(config, train, "controllers"), config)
        if self.controllers.config.spec.learns_from != "subgoals":
            origin, name = config.settings.origins["controllers"], self.controllers.config.spec.name
            raise InputError(f"{origin}: an agent of {name} pursues no subgoals, so it cannot be the controllers.")
        check_wrappers(self.controllers, config)

    def arguments(self, config: RunConfig, env: VecEnv) -> dict[str, Any]:
        """For the constructor of the model that is to train in ``env``."""
        arguments: dict[str, Any] = {}
        if self.demos is not None:
            arguments["demonstrations"] = as_seen(self.demos, config, self.task, self.controllers is None)
        if self.expert is not None:
            arguments["expert"] = Teacher(*self.expert, self.task, env)
        if self.asks_script:
            arguments["expert"] = ScriptedExpert(env)
        if self.controllers is not None:
            arguments["controllers"] = self.controllers.model
        return arguments

    def given(self) -> dict[str, Any]:
        """As ``History.given``."""
        if self.demos is None:
            return {}
        returns = self.demos.returns
        given: dict[str, Any] = {
            "demonstrations": len(self.demos),
            "demonstrations_return": None if returns is None else float(returns.mean()),
            "demonstrations_fingerprint": self.demos.fingerprint(),
            "expert_labels": self.demos.n_steps,
        }
        if self.controllers is not None:  # they could not have been trained without theirs
            theirs = given_to(self.controllers)
            levels = theirs.labels_by_level | {"subgoals": theirs.labels_by_level["subgoals"] + self.demos.n_steps}
            given |= {"expert_labels": sum(levels.values()), "labels_by_level": levels}
            given["environment_steps"] = theirs.environment_steps
        return given

    def keep(self, folder: RunFolder) -> None:
        """Copy it into the run, so that a resume does not depend on files that may have moved or changed."""
        if self.demos is not None:
            self.demos.save(folder.demonstrations)
        if agent := self.expert[0] if self.expert else self.controllers:
            agent.save(folder.expert)

    def _read(self, source: str, count: int | None, config: RunConfig) -> Demonstrations:
        try:
            demos = load_demonstrations(source, trusts_pickle())
        except (DemonstrationError, MissingExtraError) as error:
            is_run = Path(source).is_dir() and RunFolder.find(Path(source))
            raise InputError(f"{source} is a run. Pass it as --expert." if is_run else str(error)) from error
        demos = split_at_time_limit(demos, self.task.spec)  # before episodes are counted
        if count and count > len(demos):
            raise InputError(
                f"{config.settings.origins['n_demos']}: n_demos is {count:,}, but {source} has {demos.summary()}."
            )
        wanted = "subgoals" if self.controllers else "actions"
        if (held := demos.metadata.get("labels", wanted)) != wanted:
            raise InputError(f"{source} holds {held}, but {config.spec.name} learns {wanted} in {config.env}.")
        own = describe_task(config)["env_wrapper"]
        if (made_with := demos.metadata.get("env_wrapper", own)) != own:
            print(f"{source} was made with the env_wrapper {made_with}, but this run's is {own}.", file=sys.stderr)
        return self._fitted(demos[:count])

    def _fitted(self, demos: Demonstrations) -> Demonstrations:
        try:
            return fit_demonstrations(demos, self.task.observation_space, self.labels, self.task.spec)
        except DemonstrationError as error:
            raise InputError(str(error)) from error
