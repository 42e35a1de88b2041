"""What a run learns from: reward, demonstrations, an expert, subgoal labels or self-play.

Each is a subclass of ``LearningSource``, and ``AlgoSpec.source`` picks one. Wherever they differ, the zoo has that
object do the work: check the settings, name the data, supply the player, count what was used, and save and load it.
The scorer is the task's and not the source's, so that AlphaZero and PPO are ranked by the same match.

Settings are checked before torch is imported, so this module imports neither torch nor an algorithm.
"""

import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from sb3_ext.common.storage.files import atomic_write
from zoo.errors import InputError, blame_input

AN_EXPERT = "an expert"
CONTROLLER = "controller"
"""The ``given.kind`` of a user's own controller, and the folder that holds such results among the runs."""
LABELS_FILE = "labels.npz"
REPLAY_BUFFER_FILE = "replay_buffer.pkl"

DEMO_SETTINGS = ("demos", "expert", "n_demos", "no_actions")
"""The settings that say where demonstrations come from, and how much of them a run gets."""

OPPONENT_KWARGS = ("opponent", "seat")
"""The arguments of a game's environment that matter only to an agent that steps it."""


@dataclass(frozen=True)
class LearningSource:
    """The base of the sources, whose methods suit an algorithm that needs nothing but its environment.

    :param algo: the algorithm's name, for messages
    :param is_offline: whether the algorithm learns without stepping the environment
    :param takes_controllers: whether the algorithm chooses subgoals, which given controllers then pursue
    """

    algo: str
    is_offline: bool = False
    takes_controllers: bool = False

    name: ClassVar[str]
    """The value of ``AlgoSpec.learns_from`` that picks the class."""
    takes_demonstrations: ClassVar[bool] = False
    most_eval_envs: ClassVar[int] = sys.maxsize
    """The most episodes that its agents can play side by side."""
    takes_all_cores: ClassVar[bool] = False
    """Whether training gains from several threads even with a small network."""

    @property
    def kind(self) -> str:
        """The group of the leaderboard in which runs are ranked, as ``given.kind`` in ``result.json`` names it."""
        return self.name

    @property
    def collects_rollouts(self) -> bool:
        """Whether ``n_timesteps`` counts steps of the training environments."""
        return not self.is_offline

    @property
    def settings(self) -> tuple[str, ...]:
        """The settings for training data that the algorithm takes."""
        return DEMO_SETTINGS * self.takes_demonstrations + ("controllers",) * self.takes_controllers

    def check_settings(self, settings: Mapping[str, Any], origins: Mapping[str, str]) -> None:
        """Raise ``InputError`` for settings that cannot be used with this source. ``origins`` say where each is set."""

    def check_env_kwargs(self, env_kwargs: Mapping[str, Any], origin: str) -> None:
        """Raise ``InputError`` for arguments of the environment that a new run would ignore."""

    def check_env(self, env: Any, env_id: str) -> None:
        """Raise ``InputError`` if the algorithm cannot learn in this environment."""

    def replaced_settings(self, overrides: Mapping[str, Any]) -> tuple[str, ...]:
        """The settings of a YAML file that no longer apply when the command line gives other training data."""
        if overrides.get("demos"):
            return ("n_demos", "expert")
        return ("demos",) if overrides.get("expert") else ()

    def check_student(self, teacher: str, has_fitting_policy: bool) -> None:
        """Raise ``InputError`` unless a run can start by distilling an agent of the algorithm ``teacher``."""
        if not (has_fitting_policy and self.collects_rollouts) or self.kind == AN_EXPERT:
            raise InputError(
                f"{self.algo} cannot start from an agent of {teacher}. "
                f"Pass --algo {teacher}, or fine-tune with an algorithm like ppo, sac, dqn or qep."
            )

    def data_arguments(self, settings: Mapping[str, Any]) -> tuple[str, ...]:
        """Name the constructor's arguments that ``TrainingData`` must load, or refuse settings that give no data."""
        return ()

    def simulations(self, asked: int | None, default: int, origin: str) -> int:
        """Return the search simulations for each move of a match, if the user has ``asked`` for these at ``origin``."""
        if asked:
            raise InputError(f"{origin}: {self.algo} does not search, so its simulations must be 0.")
        return 0

    def search_player(self, model: Any, simulations: int, deterministic: bool) -> Any:
        """Return the ``Player`` that plays the model's matches by search, or None if its policy plays them alone."""
        return None

    def given(self, model: Any, before: dict[str, Any]) -> dict[str, Any]:
        """Count what the model has had to learn from so far, as the fields of ``given`` in ``result.json``.

        :param before: the same counts before the first training step
        """
        steps = before.get("environment_steps", 0) + int(model.num_timesteps) * self.collects_rollouts
        kind = AN_EXPERT if before.get("labels_by_level") else self.kind  # its controllers queried one
        return before | {"kind": kind, "environment_steps": steps}

    def default_save_freq(self, default_eval_freq: int) -> int:
        """Return the steps between the saved models of a run without ``--save-freq``, or 0 if it saves none."""
        return 0

    def save_agent(self, agent: Any, path: Path, with_buffer: bool) -> None:
        """Write an ``Agent``'s zip. ``with_buffer`` is ``--save-replay-buffer``."""
        agent.save(path)

    def save_best_agent(self, agent: Any, path: Path) -> None:
        """Write ``best_model.zip``, unless learning is offline. A model that is chosen by its return would not be."""
        if not self.is_offline:
            agent.save(path)

    def save_experience(self, model: Any, folder: Path, with_buffer: bool) -> None:
        """Write what a later run can go on from, besides the model, into the folder of a run that has ended."""
        if with_buffer and (buffer := getattr(model, "replay_buffer", None)) is not None:
            with atomic_write(folder / REPLAY_BUFFER_FILE) as file:
                pickle.dump(buffer, file, protocol=pickle.HIGHEST_PROTOCOL)

    def load_experience(self, model: Any, previous: Any, folder: Path, load_buffer: Callable[[Path], None]) -> None:
        """Give a new model the experience that an earlier run saved in ``folder``.

        :param previous: that run's model, or None if it had another environment
        :param load_buffer: checks a pickled replay buffer, and loads it into the model
        """
        if hasattr(model, "load_replay_buffer") and (folder / REPLAY_BUFFER_FILE).exists():
            load_buffer(folder / REPLAY_BUFFER_FILE)


class FromReward(LearningSource):
    """The environment's reward."""

    name = "reward"


class FromDemonstrations(LearningSource):
    """Demonstrations, which are read from a file or recorded from an expert before training."""

    name = "demonstrations"
    takes_demonstrations = True

    @property
    def kind(self) -> str:
        return "demonstrations alone" if self.is_offline else "demonstrations and interaction"

    def check_settings(self, settings: Mapping[str, Any], origins: Mapping[str, str]) -> None:
        if settings.get("demos") and settings.get("expert"):
            raise InputError(f"{origins['expert']}: {self.algo} takes demos or an expert to record them, not both.")

    def data_arguments(self, settings: Mapping[str, Any]) -> tuple[str, ...]:
        if not (settings.get("demos") or settings.get("expert")):
            raise InputError(f"{self.algo} has nothing to learn from. Pass --demos FILE or --expert RUN.")
        return ("demonstrations",) + ("controllers",) * self.takes_controllers


class FromExpert(LearningSource):
    """An expert that labels each state that the learner visits, as in DAgger. Demonstrations are optional."""

    name = "expert"
    kind = AN_EXPERT
    takes_demonstrations = True

    def replaced_settings(self, overrides: Mapping[str, Any]) -> tuple[str, ...]:
        return ("n_demos",) if overrides.get("demos") else ()

    def data_arguments(self, settings: Mapping[str, Any]) -> tuple[str, ...]:
        if not settings.get("expert"):
            raise InputError(f"{self.algo} has nothing to learn from. Pass --expert RUN.")
        return ("demonstrations", "expert") + ("controllers",) * self.takes_controllers

    def given(self, model: Any, before: dict[str, Any]) -> dict[str, Any]:
        labels = before.get("expert_labels", 0) + int(model.num_timesteps)
        return super().given(model, before) | {"expert_labels": labels}


class FromSubgoalLabels(LearningSource):
    """Labels for subgoals and actions, which the model itself requests from the environment's scripted expert.

    It may start from demonstrations that have both.
    """

    name = "subgoals"
    kind = AN_EXPERT
    settings = ("demos", "n_demos")

    def check_settings(self, settings: Mapping[str, Any], origins: Mapping[str, str]) -> None:
        if settings.get("n_demos") and not settings.get("demos"):
            raise InputError(f"{origins['n_demos']}: {self.algo} takes n_demos only with --demos. See warm_episodes.")

    def data_arguments(self, settings: Mapping[str, Any]) -> tuple[str, ...]:
        return ("demonstrations",) if settings.get("demos") else ()

    def given(self, model: Any, before: dict[str, Any]) -> dict[str, Any]:
        shown = before.get("labels_by_level", {})
        labels = {level: count + shown.get(level, 0) for level, count in model.expert_labels.items()}
        return super().given(model, before) | {"labels_by_level": labels, "expert_labels": sum(labels.values())}

    def save_experience(self, model: Any, folder: Path, with_buffer: bool) -> None:
        model.save_labels(folder / LABELS_FILE)  # they cost an expert's time
        super().save_experience(model, folder, with_buffer)

    def load_experience(self, model: Any, previous: Any, folder: Path, load_buffer: Callable[[Path], None]) -> None:
        if (labels := folder / LABELS_FILE).exists():
            with blame_input(f"{labels} cannot be loaded", "Move it away to start without labels."):
                model.load_labels(labels)
            print(f"The labels start as {labels}.", file=sys.stderr)
        super().load_experience(model, previous, folder, load_buffer)


class FromSelfPlay(LearningSource):
    """Games that the model plays against itself. It takes the rules from the environment, and never steps it."""

    name = "self-play"
    collects_rollouts = False
    takes_all_cores = True

    def check_settings(self, settings: Mapping[str, Any], origins: Mapping[str, str]) -> None:
        for key in ("env_wrapper", "vec_env_wrapper", "normalize", "frame_stack", "n_envs"):
            if settings.get(key) and not (key in ("frame_stack", "n_envs") and settings[key] == 1):
                remedy = "Set n_games in its place" if key == "n_envs" else "Remove it"
                raise InputError(
                    f"{origins[key]}: {self.algo} plays the game itself and steps no environment, so it takes no "
                    f"{key}. {remedy}."
                )

    def check_env_kwargs(self, env_kwargs: Mapping[str, Any], origin: str) -> None:
        for key in env_kwargs.keys() & OPPONENT_KWARGS:
            raise InputError(
                f"{origin}: {self.algo} plays all seats itself, so it takes no {key}. "
                "The setting eval_opponent says whom it is scored against."
            )

    def check_env(self, env: Any, env_id: str) -> None:
        from gymnasium import registry

        from sb3_ext.envs.game_env import GameEnv

        if not isinstance(env.unwrapped, GameEnv):
            games = [name for name, spec in registry.items() if str(spec.entry_point).startswith(GameEnv.__module__)]
            raise InputError(f"{self.algo} needs a game, and {env_id} is not one. These are: {', '.join(games)}.")

    def simulations(self, asked: int | None, default: int, origin: str) -> int:
        return default if asked is None else asked

    def search_player(self, model: Any, simulations: int, deterministic: bool) -> Any:
        return model.as_player(simulations, deterministic)

    def default_save_freq(self, default_eval_freq: int) -> int:
        return default_eval_freq  # no score shows its progress, so its models are kept to be rated

    def save_agent(self, agent: Any, path: Path, with_buffer: bool) -> None:
        agent.save(path, ["replay_buffer"] if with_buffer else None)

    def save_experience(self, model: Any, folder: Path, with_buffer: bool) -> None:
        """Write nothing, as the replay buffer goes into the agent's zip."""

    def load_experience(self, model: Any, previous: Any, folder: Path, load_buffer: Callable[[Path], None]) -> None:
        if previous is not None:
            model.replay_buffer = previous.replay_buffer


class Handwritten(LearningSource):
    """Nothing: the agent is a user's own controller, which is never trained."""

    name = CONTROLLER
    collects_rollouts = False
    most_eval_envs = 1  # a function may keep its memory in global variables


SOURCES = {source.name: source for source in LearningSource.__subclasses__()}
"""The classes by the value of ``AlgoSpec.learns_from``."""
