"""Chooses what ``VecNormalize`` scales, and reads and sets its statistics as plain arrays that need no pickle."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from zoo.envs.factory import has_real_numbers, vec_wrappers
from zoo.errors import InputError

Statistics = list[dict[str, dict[str, Any]]]
"""For each ``VecNormalize``, the ``mean``, ``var`` and ``count`` of its ``"return"`` and each ``"observation/KEY"``."""


def sparing_flags(normalize: dict[str, Any] | None, space: spaces.Space) -> dict[str, Any] | None:
    """Return ``normalize`` with the arguments that leave a ``Box`` of flags as it is, or None if it needs none.

    Scaled by its deviation, a flag that seldom changes drowns the other inputs. This is written into a new run's
    settings, as stored agents may have been trained on such flags.
    """
    parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    flags = [key for key, part in parts.items() if _holds_flags(part)]
    if normalize is None or not flags or normalize.keys() & {"norm_obs", "norm_obs_keys"}:
        return None
    others = [key for key, part in parts.items() if has_real_numbers(part) and key not in flags]
    return normalize | ({"norm_obs_keys": others} if others else {"norm_obs": False})


def _holds_flags(space: spaces.Space) -> bool:
    return (
        isinstance(space, spaces.Box) and space.dtype.kind in "biu" and space.low.min() >= 0 and space.high.max() <= 1
    )


def normalizers(env: VecEnv) -> list[VecNormalize]:
    """Return the ``VecNormalize`` wrappers of an environment, the outermost first."""
    return [wrapper for wrapper in vec_wrappers(env) if isinstance(wrapper, VecNormalize)]


def read_statistics(layers: list[VecNormalize]) -> Statistics:
    """Return a copy of the wrappers' statistics."""
    return [{name: deepcopy(vars(tracker)) for name, tracker in _trackers(layer).items()} for layer in layers]


def apply_statistics(env: VecEnv, statistics: Statistics, frozen: bool) -> None:
    """Copy statistics into the ``VecNormalize`` wrappers of ``env``. If ``frozen``, they are no longer updated."""
    for layer, saved in zip(normalizers(env), statistics, strict=True):
        trackers = _trackers(layer)
        own = {name: np.shape(tracker.mean) for name, tracker in trackers.items() if name != "return"}
        given = {name: np.shape(moments["mean"]) for name, moments in saved.items() if name != "return"}
        if any(given.get(name) != shape for name, shape in own.items()):
            raise InputError(
                f"The agent's statistics have the shapes {list(given.values())}, but its observations here have "
                f"{list(own.values())}. Use the statistics and the wrappers that it trained with."
            )
        for name, tracker in trackers.items():
            tracker.mean, tracker.var, tracker.count = deepcopy([saved[name][key] for key in ("mean", "var", "count")])
        layer.training = not frozen


def _trackers(layer: VecNormalize) -> dict[str, RunningMeanStd]:
    observations = layer.obs_rms if layer.norm_obs else {}
    by_key = observations if isinstance(observations, dict) else {"": observations}
    return {"return": layer.ret_rms} | {f"observation/{key}": tracker for key, tracker in by_key.items()}
