"""Every difference between the supported pairs: SB3 2.2 with Gymnasium 0.29, and the current releases."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common import utils
from stable_baselines3.common.vec_env import VecEnv

if TYPE_CHECKING or hasattr(utils, "LinearSchedule"):
    # SB3's own class, so that a zip of an SB3 algorithm opens without this project.
    from stable_baselines3.common.utils import LinearSchedule
else:

    @dataclass
    class LinearSchedule:
        """Goes from ``start`` to ``end`` over the first ``end_fraction`` of training, then stays."""

        start: float
        end: float
        end_fraction: float

        def __call__(self, progress_remaining: float) -> float:
            share = min((1 - progress_remaining) / self.end_fraction, 1.0)
            return self.start + share * (self.end - self.start)


def constant_value(schedule: Any) -> float | None:
    """The value of SB3's ``ConstantSchedule``, which 2.2 lacks; None for anything else."""
    is_constant = isinstance(schedule, getattr(utils, "ConstantSchedule", ()))
    return schedule.val if is_constant else None


def discounts_of(samples: Any) -> Any:
    """The n-step discounts of a replay sample, or None. SB3 2.2's samples have no such field."""
    return getattr(samples, "discounts", None)


def ordered_dict_space(items: list[tuple[str, spaces.Space]]) -> spaces.Dict:
    """A ``Dict`` space in the order given. Gymnasium sorts a mapping's keys in some versions, but never a list's."""
    return spaces.Dict(items)


def first_values(space: spaces.Space) -> np.ndarray:
    """The lowest value of a ``Discrete`` or ``MultiDiscrete`` space, and 0 for any other."""
    return np.asarray(getattr(space, "start", 0))


class Offering:
    """An environment is an instance of this object if it, or one inside it, has the attribute ``name``."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __instancecheck__(self, env: Any) -> bool:
        try:
            env.get_wrapper_attr(self.name)
        except AttributeError:
            return False
        return True


def has_attribute(env: gym.Env | VecEnv, name: str) -> bool:
    """SB3 2.2 lacks ``has_attr``, and a worker process dies if it is asked for an attribute that is not there."""
    offering: Any = Offering(name)
    if not isinstance(env, VecEnv):
        return isinstance(env, offering)
    if hasattr(VecEnv, "has_attr"):
        return env.has_attr(name)
    return env.env_is_wrapped(offering, 0)[0] or name in env.env_method("__dir__", indices=0)[0]


def mend_old_gymnasium() -> None:
    """Gymnasium 0.29's Acrobot uses ``np.float_``, which NumPy 2 removed."""
    if gym.__version__.startswith("0."):
        vars(np).setdefault("float_", np.float64)


__all__ = [
    "LinearSchedule",
    "constant_value",
    "discounts_of",
    "first_values",
    "has_attribute",
    "mend_old_gymnasium",
    "ordered_dict_space",
]
