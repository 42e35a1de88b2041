"""How a task tells hierarchical learners its subgoals, and what its expert would do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common.compat import has_attribute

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
