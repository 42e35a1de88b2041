"""The data that an imitation learner is given: demonstrations, an expert to query, or controllers to drive."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.demos import Demonstrations
from sb3_ext.demos.categories import listed
from sb3_ext.demos.tasks import infer_terminations
from sb3_ext.envs.scripted_expert import ScriptedExpert, record_expert
from sb3_ext.envs.subgoals import find_subgoals, has_subgoals
from sb3_ext.hierarchy.discovery import MIN_EPISODES
from sb3_ext.ope import hold_out
from zoo.agents.agent_file import Agent, open_zip, read_trained_episodes
from zoo.agents.expert import AgentExpert
from zoo.config.env_ids import is_log
from zoo.config.log_schema import LogSchema
from zoo.config.run_config import SCRIPTED, RunConfig
from zoo.envs.pipeline import preprocess_demonstrations
from zoo.errors import InputError, PlainWarnings, blame_input
from zoo.learning_source import FromSubgoalLabels
from zoo.runs.demonstrations import fit_to, read_demonstrations, read_log, require_actions
from zoo.runs.experts import ExpertTrainer, check_wrappers, find_expert, load_expert
from zoo.runs.folder import RunFolder
from zoo.scoring.logs import in_several_episodes
from zoo.scoring.provenance import given_to
from zoo.scoring.recording import record_agent
from zoo.scoring.seen_episodes import hash_trained

_DEFAULT_DEMO_EPISODES = 10


class TrainingData:
    """Loads the data that the run's learning source names. For an algorithm that learns from reward, that is nothing.

    :param config: the run's configuration. The attribute of that name also has the ``log_schema`` of a columns file.
    :param task: the run's environment with the user's wrappers, which the demonstrations must fit
    :param train_expert: trains an expert that is named by its algorithm, if the cache has none
    :param resumed: the folder of a run that is being resumed, whose own copies of the data are read
    :param log: the file of ``demos``, if it has been read already for its spaces
    :param starting_model: loads the model of ``trained_agent``
    """

    def __init__(
        self,
        config: RunConfig,
        task: gym.Env,
        train_expert: ExpertTrainer,
        resumed: RunFolder | None,
        log: Demonstrations | None,
        starting_model: Callable[[], Any],
    ) -> None:
        self.config, self.task, self._train_expert, self._resumed = config, task, train_expert, resumed
        self.demos = log
        self.expert: Agent | None = None  # the one that the model queries, unless that is the task's scripted expert
        self.controllers: Agent | None = None
        # What the demonstrations hold for each step. With controllers, the learner's actions are subgoals.
        self._labels: Any = "actions"
        self._label_space = task.action_space

        wanted = config.spec.source.data_arguments(config.settings)
        self.has_expert = "expert" in wanted
        if "controllers" in wanted and config.controllers:
            self._load_controllers()
        if "demonstrations" in wanted:
            self._load_demonstrations_and_expert()
        if "controllers" in wanted and self.demos is not None:
            self._settle_subgoals(self.demos, starting_model)
        self.training_demos, self.trained_episodes = self.demos, self._earlier_hashes()
        if self.demos is not None and self.demos.actions is not None and config.demos:
            self._hold_out(self.demos)

    def _load_controllers(self) -> None:
        """Load the agent whose low level pursues the learner's subgoals."""
        config = self.config
        with blame_input(f"{config.spec.name} cannot drive controllers in {config.env}"):
            self._labels, self._label_space = "subgoals", spaces.Discrete(len(find_subgoals(self.task).names))
        self.controllers = self._load_agent("controllers")
        if not isinstance((spec := self.controllers.config.spec).source, FromSubgoalLabels):
            raise InputError(
                f"{config.origin('controllers')}: an agent of {spec.name} pursues no subgoals, "
                "so it cannot be the controllers."
            )
        check_wrappers(self.controllers, config)

    def _settle_subgoals(self, demos: Demonstrations, starting_model: Callable[[], Any]) -> None:
        """Give the demonstrations the subgoals of the agent that the run starts from, whose outputs stand for those."""
        config = self.config
        has_no_low_level = not (self.controllers or demos.subgoal_names or config.model_kwargs.get("find_subgoals"))
        if has_subgoals(self.task) and has_no_low_level:
            raise InputError(
                f"{config.env} has subgoals, so {config.spec.name} needs controllers that pursue them, or "
                "demonstrations that name them. Pass -params controllers:RUN, or add a column subgoal."
            )
        if config.trained_agent and not self._resumed and hasattr(model := starting_model(), "in_own_subgoals"):
            with blame_input(f"The demonstrations do not fit the agent in {config.trained_agent}"):
                if demos.subgoals is not None or not model.find_subgoals:  # else they are found again, as then
                    self.demos = model.in_own_subgoals(demos)

    def _load_demonstrations_and_expert(self) -> None:
        """Read the demonstrations, or else record them. A model that queries its expert needs none."""
        config = self.config
        if self._resumed and self._resumed.demonstrations.exists():
            self.demos = self._check(read_demonstrations(str(self._resumed.demonstrations), self.task))
        elif config.demos:
            with plain_warnings():  # what the reader warns of belongs to the run's output
                self.demos = self._read(config.demos)
        if self.has_expert:
            self.expert = self._load_expert(n_episodes=config.n_demos if self.demos is None else None)
        elif self.demos is None:
            self._load_expert(n_episodes=config.n_demos or _DEFAULT_DEMO_EPISODES)

    def _load_expert(self, n_episodes: int | None) -> Agent | None:
        """Record ``n_episodes`` of the expert as ``demos``, and return it, or None if it is the task's scripted one."""
        config = self.config
        if config.expert == SCRIPTED:
            with blame_input(f"{config.origin('expert')}: the scripted expert of {config.env} cannot be used"):
                ScriptedExpert(self.task)  # raises if the task has none
                if n_episodes:
                    self.demos = self._fit(record_expert(self.task, n_episodes, config.demo_seed, self._labels))
            return None
        if self.controllers:
            raise InputError(f"{config.spec.name} needs subgoals as labels. Pass --demos FILE or --expert {SCRIPTED}.")
        expert = self._load_agent("expert")
        if self.has_expert or config.env_wrappers:  # else it can act through its own while the bare task is recorded
            check_wrappers(expert, config)
        if n_episodes:
            demos = record_agent(expert, n_episodes, config.demo_seed, wrapped=bool(config.env_wrappers))
            self.demos = self._fit(demos)
        return expert

    def _hold_out(self, log: Demonstrations) -> None:
        """Keep the episodes that are for judging from the model, and note which ones it is given."""
        is_given = np.ones(len(log), dtype=bool)
        if self.config.holdout:
            is_given = ~hold_out(log, self.config.holdout)
            self.training_demos = log.select(is_given)
        self.trained_episodes = hash_trained(log, is_given, self.trained_episodes)

    def _earlier_hashes(self) -> frozenset[str]:
        """Return the ``trained_episodes`` of the checkpoint, or else of the agent that the run starts from."""
        for path in (self._resumed.checkpoint if self._resumed else None, self.config.trained_agent):
            if path and Path(path).exists():
                with open_zip(Path(path)) as archive:
                    return read_trained_episodes(archive)
        return frozenset()

    def describe(self, model: Any) -> list[str]:
        """Return lines that tell the user what the model learns from."""
        if self.demos is None or self.training_demos is None:
            return []
        lines = [f"Demonstrations: {self.demos.summary()}"]
        if held_out := len(self.demos) - len(self.training_demos):
            lines.append(
                f"{held_out:,} of the episodes {'is' if held_out == 1 else 'are'} held out to judge the agent."
            )
        if getattr(model, "learns_low_level", False):
            found = "Subgoals" if self.demos.subgoals is not None else "The demonstrations name no subgoals. Found"
            lines.append(f"{found}: {describe_subgoals(model.demonstrations)}.")
        elif getattr(model, "find_subgoals", False) and not self.controllers:
            none = "none was found" if len(self.training_demos) >= MIN_EPISODES else "are too few to find any in"
            lines.append(f"The demonstrations name no subgoals, and {none}, so their actions are cloned.")
        if schema := self.config.schema:
            lines.append(schema.describe())
        return lines

    def model_kwargs(self, env: VecEnv) -> dict[str, Any]:
        """Return the data as arguments for the constructor of a model that trains in ``env``."""
        kwargs: dict[str, Any] = {}
        if (demos := self.training_demos) is not None:
            of_actions = self.controllers is None or demos.subgoals is not None
            kwargs["demonstrations"] = preprocess_demonstrations(demos, self.config, self.task, of_actions)
        if self.has_expert:
            kwargs["expert"] = AgentExpert(self.expert, self.task, env) if self.expert else ScriptedExpert(env)
        if self.controllers:
            kwargs["controllers"] = self.controllers.model
        return kwargs

    def counts(self, model: Any) -> dict[str, Any]:
        """Count the data, as fields of ``given`` in ``result.json``."""
        if (demos := self.training_demos) is None:
            return {}
        returns = demos.returns
        given: dict[str, Any] = {
            "demonstrations": len(demos),
            "demonstrations_return": None if returns is None else float(returns.mean()),
            "demonstrations_fingerprint": demos.fingerprint(),
            "expert_labels": demos.n_steps,
        }
        if demos.actions is None:
            given |= {"no_actions": True, "expert_labels": 0}
        if getattr(model, "learns_low_level", False):
            given["expert_labels"] += len(demos.option_starts)
        if isinstance(self.config.spec.source, FromSubgoalLabels):
            given["labels_by_level"] = {"subgoals": len(demos.option_starts), "actions": demos.n_steps}
        if self.controllers:  # the labels and steps that trained them count towards this run too
            theirs = given_to(self.controllers)
            levels = theirs.labels_by_level | {"subgoals": theirs.labels_by_level["subgoals"] + demos.n_steps}
            given |= {"expert_labels": sum(levels.values()), "labels_by_level": levels}
            given["environment_steps"] = theirs.environment_steps
        return given

    def save(self, folder: RunFolder) -> None:
        """Copy the data into the run's folder, so that a resume does not depend on files that may move or change."""
        if self.demos is not None:
            self.demos.save(folder.demonstrations)
        if agent := self.expert or self.controllers:
            agent.save(folder.expert)

    def _load_agent(self, setting: str) -> Agent:
        if self._resumed and self._resumed.expert.exists():
            return load_expert(self._resumed.expert, self.config)
        return load_expert(find_expert(self.config, setting, self._train_expert), self.config)

    def _read(self, source: str) -> Demonstrations:
        """Read the first ``n_demos`` episodes of the file, and note its columns in the configuration."""
        config, demos = self.config, self.demos
        if demos is None:
            demos = read_log(source, self.task, config.columns, config.schema, self._label_space)
            if (config.columns or config.schema) and "columns" in demos.metadata:
                is_from_data = config.schema is not None and config.schema.is_from_data
                self.config = config.replace(log_schema=LogSchema.of(demos, is_from_data).to_json())
        if config.n_demos and config.n_demos > len(demos):
            problem = f"n_demos is {config.n_demos:,}, but {source} has {demos.summary()}"
            raise InputError(f"{config.origin('n_demos')}: {problem}.")
        if getattr(config.spec.load_class(), "infers_terminations", False):  # from all episodes, and the task's spec
            demos = infer_terminations(demos, self.task.spec)
        demos = self._check(demos[: config.n_demos])
        return demos if config.holdout is None else in_several_episodes(demos)

    def _check(self, demos: Demonstrations) -> Demonstrations:
        """Compare what a file says of itself with the run, and fit it to the task."""
        config, source = self.config, demos.source
        if (held := demos.metadata.get("labels", self._labels)) != self._labels and demos.subgoals is None:
            remedy = " Pass -params controllers:RUN to pursue them." * (
                config.spec.names_subgoals and not self.controllers
            )
            raise InputError(
                f"{source} holds {held}, but {config.spec.name} learns {self._labels} in {config.env}.{remedy}"
            )
        own = config.describe_task()["env_wrapper"]
        if (made_with := demos.metadata.get("env_wrapper", own)) != own and not is_log(config.env):
            print(f"{source} was made with the env_wrapper {made_with}, but this run's is {own}.", file=sys.stderr)
        return self._fit(demos)

    def _fit(self, demos: Demonstrations) -> Demonstrations:
        """Fit the demonstrations to the task, and to what the algorithm and the run take of them."""
        config = self.config
        if config.no_actions:
            demos = demos.without_actions()
        if config.spec.needs_actions:
            require_actions(demos, config.spec.name)
        return fit_to(self.task, demos, self._label_space if demos.subgoals is None else None)


def describe_subgoals(demos: Demonstrations) -> str:
    """List the subgoals, each with its share of the steps."""
    assert demos.subgoals is not None
    shares = np.bincount(demos.subgoals, minlength=len(demos.subgoal_names)) / demos.n_steps
    return listed(f"{name} ({share:.0%})" for name, share in zip(demos.subgoal_names, shares, strict=True))


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show the block's warnings as the command line does, also in a process that it did not start, such as Ray's."""
    with warnings.catch_warnings():
        if not isinstance(warnings.showwarning, PlainWarnings):
            warnings.showwarning = PlainWarnings()
        yield
