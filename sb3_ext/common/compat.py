"""Every difference between the supported pairs: SB3 2.2 with Gymnasium 0.29, and the current releases."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common import utils
from stable_baselines3.common.base_class import BaseAlgorithm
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

        def __deepcopy__(self, memo: Any) -> "LinearSchedule":
            return replace(self)

        def __reduce__(self) -> Any:  # for the same reason, pickled as the function that SB3 2.2 has in its place
            return utils.get_linear_fn, (self.start, self.end, self.end_fraction)


def constant_value(schedule: Any) -> float | None:
    """The value of SB3's ``ConstantSchedule``, which 2.2 lacks; None for anything else."""
    is_constant = isinstance(schedule, getattr(utils, "ConstantSchedule", ()))
    return schedule.val if is_constant else None


def discounts_of(samples: Any) -> Any:
    """The n-step discounts of a replay sample, or None. SB3 2.2's samples have no such field."""
    return getattr(samples, "discounts", None)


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


class FitsQOptimizer(BaseAlgorithm):
    """Put it first among the bases. SB3 2.2's DQN lists the target network in its optimizer, and later ones do not."""

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        for name, own in self.get_parameters().items():
            if isinstance(load_path_or_dict, dict) and name in load_path_or_dict:
                groups = zip(own.get("param_groups", ()), load_path_or_dict[name].get("param_groups", ()), strict=False)
                for ours, theirs in groups:
                    fewer, more = sorted(len(group["params"]) for group in (ours, theirs))
                    if more == 2 * fewer:
                        theirs["params"] = ours["params"]
        super().set_parameters(load_path_or_dict, exact_match, device)


@contextmanager
def tensors_only() -> Iterator[None]:
    """``torch.load`` unpickles only tensors in the block. Some releases of SB3, such as 2.3.2, ask it for more."""
    with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1", TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="0"):
        yield


@tensors_only()
def load_from_either_pair(cls: type[BaseAlgorithm], path: Any, **kwargs: Any) -> BaseAlgorithm:
    """``cls.load``, which in the current SB3 mends what 2.2 wrote, but not the other way round."""
    if hasattr(utils, "LinearSchedule") or issubclass(cls, FitsQOptimizer):
        return cls.load(path, **kwargs)
    fitting: Any = type(cls.__name__, (FitsQOptimizer, cls), {})
    model = fitting.load(path, **kwargs)
    model.__class__ = cls
    return model


def mend_old_gymnasium() -> None:
    """Gymnasium 0.29's Acrobot uses ``np.float_``, which NumPy 2 removed."""
    if gym.__version__.startswith("0."):
        vars(np).setdefault("float_", np.float64)


__all__ = [
    "FitsQOptimizer",
    "LinearSchedule",
    "constant_value",
    "discounts_of",
    "first_values",
    "has_attribute",
    "load_from_either_pair",
    "mend_old_gymnasium",
    "tensors_only",
]
