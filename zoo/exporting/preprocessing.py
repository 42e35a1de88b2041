"""Torch versions of the wrappers that the zoo puts between an environment and a model. B is the batch size."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecCheckNan, VecFrameStack, VecMonitor, VecNormalize, VecTransposeImage
from torch import Tensor
from torch.nn import functional as F

from sb3_ext.common.compat import first_values
from sb3_ext.common.nests import flatten
from sb3_ext.common.symbols import SymbolGrid
from zoo.envs.spaces import Part
from zoo.errors import InputError

Parts = dict[str, Tensor]
"""An observation's leaves by their flat keys. An observation that is not a ``Dict`` has the single key ``WHOLE``."""
WHOLE = next(iter(flatten(None)))


def take(part: Part, given: Tensor) -> Tensor:
    """Convert a batch of one leaf of the observation, as ``Part.take`` converts a single one."""
    if part.plain is part.given:
        return given
    if part.is_one_hot:
        return as_vector(given, part.given)
    if part.is_scaled:
        return given.flatten(1).float() / 255
    if axes := part.image_axes:
        return given.permute(0, *(axis + 1 for axis in axes)).reshape(-1, *(part.plain.shape or ()))
    return (given - th.as_tensor(first_values(part.given))).reshape(-1, *(part.plain.shape or ()))


def as_vector(given: Tensor, space: Any) -> Tensor:
    """Flatten a batch of one leaf to [B, flatdim], as ``spaces.flatten`` does. Discrete values become one-hot."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return given.reshape(given.shape[0], -1).float()
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    values = (given - th.as_tensor(first_values(space))).reshape(-1, len(counts)).long()
    if isinstance(space, SymbolGrid):  # a node for each of its many cells would take long to export
        cells, symbols = np.repeat(np.arange(len(counts)), counts), np.concatenate([*map(np.arange, counts)])
        return (values.index_select(1, th.as_tensor(cells)) == th.as_tensor(symbols)).float()
    return th.cat([F.one_hot(values[:, i], count) for i, count in enumerate(counts.tolist())], dim=1).float()


def stacks_of(wrapper: Any) -> dict[str, Any]:
    """Return SB3's ``StackedObservations`` for each key that the wrapper stacks, if it is a ``VecFrameStack``."""
    if not isinstance(wrapper, VecFrameStack):
        return {}
    return getattr(wrapper.stacked_obs, "sub_stacked_observations", {WHOLE: wrapper.stacked_obs})


def apply_wrapper(wrapper: Any, parts: Parts, frames: list[Tensor]) -> Parts:
    """Apply a ``VecEnvWrapper`` to a batch of observations. ``frames`` are its previous stacks, if it has any."""
    given = flatten(wrapper.venv.observation_space)
    if type(wrapper) is VecNormalize:
        trackers = flatten(wrapper.obs_rms) if wrapper.norm_obs else {}
        return parts | {key: _normalized(parts[key], tracker, wrapper) for key, tracker in trackers.items()}
    if type(wrapper) is VecFrameStack:
        stacks = zip(stacks_of(wrapper).items(), frames, strict=True)
        return {key: _stacked(old, parts[key], stack.stack_dimension) for (key, stack), old in stacks}
    if type(wrapper) is VecTransposeImage:
        images = [key for key, space in given.items() if is_image_space(space) and not wrapper.skip]
        return parts | {key: parts[key].permute(0, 3, 1, 2) for key in images}
    if type(wrapper) in (VecMonitor, VecCheckNan):
        return parts
    raise InputError(f"The agent's vec_env_wrapper {type(wrapper).__name__} is Python, which a graph cannot hold.")


def _normalized(x: Tensor, tracker: Any, wrapper: VecNormalize) -> Tensor:
    mean, deviation = (th.as_tensor(a).float() for a in (tracker.mean, np.sqrt(tracker.var + wrapper.epsilon)))
    return ((x.float() - mean) / deviation).clamp(-wrapper.clip_obs, wrapper.clip_obs)


def _stacked(old: Tensor, new: Tensor, axis: int) -> Tensor:
    """Drop the oldest frame of a stack along ``axis``, and append the new one."""
    width = new.shape[axis]
    return th.cat([old.narrow(axis, width, old.shape[axis] - width), new.to(old.dtype)], dim=axis)
