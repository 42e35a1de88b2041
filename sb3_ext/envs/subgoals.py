"""How a task tells hierarchical learners its subgoals, and what its expert would do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common.compat import first_values, has_attribute
from sb3_ext.demos import Demonstrations, Episode, trees

INTERFACE = "sb3_ext.envs.subgoals.Subgoals"


class Subgoals(ABC):
    """An environment, or a wrapper, has one of these as ``subgoals``, and also has an attribute ``situation``.

    A situation is whatever these methods need to know of one moment. They are asked about past ones too, and a policy
    never sees one. The last ``info`` of an episode that went well has a true ``is_success``.
    Subgoals and actions are numbers from 0.
    """

    names: Sequence[str]

    @abstractmethod
    def is_reached(self, subgoal: int, start: Any, now: Any) -> bool:
        """Whether a subgoal that was taken up in the situation ``start`` is reached ``now``."""

    def is_missed(self, subgoal: int, start: Any, now: Any) -> bool:
        """Whether it is no use going on with it. Otherwise it ends only by success or time."""
        return False

    @abstractmethod
    def expert_subgoal(self, situation: Any) -> int:
        """The subgoal to take up. Each call is one label."""

    def expert_action(self, situation: Any, subgoal: int) -> int:
        """The action that leads toward a subgoal. Each call is one label. Q-learning does without."""
        raise NotImplementedError(f"{type(self).__name__} has no expert_action: see {INTERFACE}.")

    @property
    def knows_actions(self) -> bool:
        return type(self).expert_action is not Subgoals.expert_action


def has_subgoals(env: gym.Env | VecEnv) -> bool:
    return has_attribute(env, "subgoals")


def find_subgoals(env: gym.Env | VecEnv) -> Subgoals:
    """The environment's, or a ``ValueError`` that says what it lacks."""
    found = _read(env, "subgoals")[0] if has_subgoals(env) else None
    if not isinstance(found, Subgoals):
        raise ValueError(
            f"The environment has no subgoals. Give it, or a wrapper, the attributes `subgoals`, an instance of "
            f"{INTERFACE}, and `situation`."
        )
    if isinstance(names := getattr(found, "names", None), str) or not names:
        raise ValueError(f"{type(found).__name__} must list its subgoals in `names`: see {INTERFACE}.")
    return found


def check_situation(env: Any) -> None:
    """Call after a reset, and before ``situations``: a worker process dies if it is asked for what it lacks."""
    if not has_attribute(env, "situation"):
        raise ValueError(f"The environment has subgoals, but its reset sets no attribute `situation`: see {INTERFACE}.")


def situations(env: gym.Env | VecEnv) -> list[Any]:
    """A copy of the present situation of each environment."""
    return deepcopy(_read(env, "situation"))


def _read(env: gym.Env | VecEnv, name: str) -> list[Any]:
    return env.env_method("get_wrapper_attr", name) if isinstance(env, VecEnv) else [env.get_wrapper_attr(name)]


def as_label(value: Any, count: int, what: str, first: int = 0) -> int:
    """``value`` as its place among the ``count`` numbers from ``first``, or a ``ValueError``."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "iuf" or array.item() not in range(first, first + count):
        span = f"from {first} to {first + count - 1}"
        raise ValueError(f"{what} is {value!r}, but it must be a whole number {span}: see {INTERFACE}.")
    return int(array.item()) - first


class ScriptedExpert:
    """The expert of a task with subgoals, for learners that know only actions. It is called as ``DAgger`` calls one.

    It looks at ``env`` itself, so that must be the environment whose observations it is shown.
    """

    def __init__(self, env: gym.Env | VecEnv) -> None:
        self.env, self.subgoals = env, find_subgoals(env)
        if not self.subgoals.knows_actions:
            raise ValueError(f"{type(self.subgoals).__name__} has no expert_action: see {INTERFACE}.")

    def __call__(self, observations: Any = None, state: Any = None, starts: Any = None) -> tuple[np.ndarray, None]:
        check_situation(self.env)
        return np.array([self.action(now, self.subgoal(now)) for now in situations(self.env)]), None

    def subgoal(self, situation: Any) -> int:
        return as_label(self.subgoals.expert_subgoal(situation), len(self.subgoals.names), "The expert's subgoal")

    def action(self, situation: Any, subgoal: int) -> int:
        """As the environment takes it."""
        space, answer = self.env.action_space, self.subgoals.expert_action(situation, subgoal)
        return as_label(answer, spaces.flatdim(space), "The expert's action") + int(first_values(space))


def record_expert(
    env: gym.Env, episodes: int, seed: int = 0, labels: Literal["actions", "subgoals"] = "actions"
) -> Demonstrations:
    """The scripted expert's episodes. Episode i starts from ``seed + i``.

    :param labels: what the demonstrations hold as each step's action
    """
    if labels not in ("actions", "subgoals"):
        raise ValueError(f"labels is {labels!r}, but it must be 'actions' or 'subgoals'.")
    expert = ScriptedExpert(env)
    return Demonstrations.from_episodes(
        (_play(env, expert, seed + episode, labels) for episode in range(episodes)),
        env_id=env.unwrapped.spec.id if env.unwrapped.spec else None,
        observation_space=env.observation_space,
        action_space=env.action_space if labels == "actions" else spaces.Discrete(len(expert.subgoals.names)),
        metadata={"algo": "scripted expert", "seed": seed, "labels": labels},
        source="The scripted expert's episodes",
    )


def _play(env: gym.Env, expert: ScriptedExpert, seed: int, labels: str) -> Episode:
    seen, answers, rewards = [deepcopy(env.reset(seed=seed)[0])], [], []
    check_situation(env)
    task, subgoal, start, terminated, truncated = expert.subgoals, -1, None, False, False
    while not (terminated or truncated):
        (now,) = situations(env)
        if subgoal < 0 or task.is_reached(subgoal, start, now) or task.is_missed(subgoal, start, now):
            subgoal, start = expert.subgoal(now), now
        action = expert.action(now, subgoal)
        observation, reward, terminated, truncated, _ = env.step(action)
        seen.append(deepcopy(observation))
        answers.append(action if labels == "actions" else subgoal)
        rewards.append(float(reward))
    return Episode(trees.stack(seen), np.array(answers), np.array(rewards), bool(terminated))
