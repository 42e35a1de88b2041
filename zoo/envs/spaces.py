"""Adapts an environment's observation and action spaces to what an algorithm supports.

A *plain* space is one that SB3 handles correctly: it has at least one axis, discrete values start at 0, and a ``Dict``
has one level.
"""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_ext.common.compat import first_values, has_attribute
from sb3_ext.common.env_checks import checked_observation
from sb3_ext.common.nests import flat_key, follow, is_nested, leaves
from sb3_ext.common.symbols import SymbolGrid
from zoo.config.env_ids import is_log
from zoo.config.run_config import RunConfig
from zoo.envs.controlled import Controlled
from zoo.envs.log_spaces import InLogSpaces
from zoo.errors import InputError
from zoo.registry import AlgoSpec, ControllerSpec, all_algorithms

_SMALLEST_IMAGE = 36  # for SB3's NatureCNN
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def observation_kind(space: spaces.Space) -> str:
    """Return ``"vector"``, ``"image"`` or ``"dict"``, the key of ``AlgoSpec.policies`` for this space."""
    if isinstance(space, spaces.Dict):
        return "dict"
    return "image" if is_image_space(space) and not _is_small_image(space) else "vector"


def adapt(env: gym.Env, config: RunConfig) -> gym.Env:
    """Add wrappers wherever the algorithm would mishandle a space, and refuse actions that it does not support.

    An image that is too small for SB3's CNN becomes a vector, unless the user gave a features extractor.
    """
    spec = config.spec
    if (schema := config.schema) and schema.is_from_data and not is_log(config.env):
        env = InLogSpaces(env, schema, config.env)
    _check_actions(env.action_space, spec, config.env)
    if isinstance(spec, ControllerSpec):
        env = Controlled(env, spec.name)
    if (actions := _plain_actions(env.action_space, spec)) is not env.action_space:
        env = _PlainActions(env, actions)
    parts = observation_parts(env.observation_space, config)
    if is_nested(env.observation_space) or any(part.plain is not part.given for part in parts):
        env = _PlainObservations(env, parts)
    if observation_kind(env.observation_space) not in spec.policies:
        env = FlattenObservation(env)
    if spec.action_masks and not spec.optional_masks and not has_attribute(env, "action_masks"):
        env = _EveryActionAllowed(env)
    return env


def _kinds(space: spaces.Space) -> set[str]:
    return {cls.__name__ for cls in type(space).__mro__}


def _check_actions(space: spaces.Space, spec: AlgoSpec, env_id: str) -> None:
    kinds = _kinds(space)
    if kinds.isdisjoint(spec.action_spaces):
        others = [other for other in all_algorithms() if other.offline or not (other.self_play or is_log(env_id))]
        able = [other.name for other in others if kinds & {*other.action_spaces}]
        remedy = f"These can: {', '.join(able)}." if able else "No algorithm can: convert them with an env_wrapper."
        raise InputError(
            f"{spec.name} takes {' or '.join(spec.action_spaces)} actions, so it cannot act in {env_id}, "
            f"whose actions are {space}. {remedy}"
        )


def _is_small_image(space: Any) -> bool:
    return is_image_space(space) and sorted(space.shape)[1] < _SMALLEST_IMAGE


def _has_large_frames(space: spaces.Space) -> bool:
    shape = space.shape if isinstance(space, spaces.Box) else ()
    return len(shape) >= 2 and sorted(shape)[-2] >= _SMALLEST_IMAGE


def _holds_frames(space: Any) -> bool:
    """Whether a space holds pixels that SB3 does not treat as an image: a stack, or grey without a channel axis."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or space.low.any() or (space.high != 255).any():
        return False
    return len(space.shape) == 4 or (len(space.shape) == 2 and _has_large_frames(space))


def has_frames(space: spaces.Space) -> bool:
    """Whether the setting ``frames_as_channels`` would change a leaf of this space."""
    return any(_holds_frames(leaf) for _, leaf in leaves(space))


def unknown_images(space: spaces.Space) -> list[spaces.Space]:
    """Return the leaves that are shaped like images but do not hold bytes, and so get no CNN."""
    shaped = [leaf for _, leaf in leaves(space) if _has_large_frames(leaf) and len(leaf.shape) > 2]
    return [leaf for leaf in shaped if not (is_image_space(leaf) or _holds_frames(leaf))]


def _plain_actions(space: spaces.Space, spec: AlgoSpec) -> spaces.Space:
    """Return the plain form of an action space, flattened unless the algorithm takes several axes."""
    if _kinds(space).isdisjoint(spec.shaped_actions):
        if isinstance(space, spaces.MultiBinary) and not isinstance(space.n, int):
            return spaces.MultiBinary(spaces.flatdim(space))
        if isinstance(space, spaces.Box) and len(space.shape) > 1:
            return spaces.flatten_space(space)
    return _plain(space)


def _plain(space: spaces.Space) -> spaces.Space:
    """Return the plain form of a leaf space, which is the same object if nothing changes."""
    if isinstance(space, spaces.Box) and not space.shape:
        return spaces.Box(space.low[None], space.high[None], dtype=space.low.dtype.type)
    if isinstance(space, spaces.Discrete) and space.start != 0:
        return spaces.Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete) and (first_values(space).any() or space.nvec.ndim != 1):
        return spaces.MultiDiscrete(space.nvec.ravel())
    return space


class Part(NamedTuple):
    """One leaf of an observation, and how it is converted for the model.

    :param path: the keys and indices that lead to it; empty if the observation is not nested
    :param given: its space in the environment
    :param plain: its space in the model, which is the same object if it needs no conversion
    """

    path: tuple[Any, ...]
    given: spaces.Space
    plain: spaces.Space

    @property
    def key(self) -> str:
        """Its key in the flat ``Dict`` that the model sees."""
        return flat_key(self.path)

    @property
    def is_scaled(self) -> bool:
        """Whether it is an image that becomes a vector of values from 0 to 1."""
        return self.given.dtype == np.uint8 and self.plain.dtype == np.float32

    @property
    def is_one_hot(self) -> bool:
        """Whether it is discrete, and becomes a one-hot vector."""
        discrete = spaces.Discrete | spaces.MultiDiscrete
        return isinstance(self.given, discrete) and not isinstance(self.plain, discrete)

    @property
    def image_axes(self) -> tuple[int, ...] | None:
        """The transposition that puts its channels first, or None if it is not transposed."""
        is_transposed = self.plain is not self.given and len(self.plain.shape or ()) == 3
        return _channels_first_axes(self.given) if is_transposed else None

    def take(self, observation: Any) -> Any:
        """Pick this leaf out of a whole observation, and convert it to ``plain``."""
        observation = follow(observation, self.path)
        if self.plain is self.given:
            return observation
        if np.size(observation) != math.prod(self.given.shape or ()):
            checked_observation(observation, self.given, "the observation" + f" {self.key!r}" * bool(self.path))
        observation = np.reshape(observation, self.given.shape or ())
        if isinstance(self.given, SymbolGrid):
            return self.given.one_hot(observation)
        if self.is_one_hot:
            return np.asarray(spaces.flatten(self.given, observation), np.int8)
        if self.is_scaled:
            return np.ravel(observation).astype(np.float32) / 255
        if axes := self.image_axes:
            return observation.transpose(axes).reshape(self.plain.shape)
        return np.reshape(observation - first_values(self.given), self.plain.shape or ())


def observation_parts(space: spaces.Space, config: RunConfig) -> list[Part]:
    """Decide how each leaf of an observation space is converted."""
    parts = [_part(path, leaf, config) for path, leaf in leaves(space)]
    if config.frame_stack > 1 and any(isinstance(part.given, SymbolGrid) for part in parts):  # SB3 stacks only a Box
        parts = [
            part
            if isinstance(part.given, spaces.Box | spaces.MultiBinary)
            else part._replace(plain=spaces.Box(0, 1, (spaces.flatdim(part.given),), np.int8))
            for part in parts
        ]
    images: list[Any] = [part.plain for part in parts if is_image_space(part.plain)]
    if len(images) < 2 or not any(map(is_image_space_channels_first, images)):
        return parts
    # SB3 transposes all the images of an observation or none.
    return [part._replace(plain=_channels_first(part.plain)) if is_image_space(part.plain) else part for part in parts]


def _channels_first_axes(space: Any) -> tuple[int, ...]:
    """Return the order of axes that puts the channels of an image, or of a stack of them, before its rows."""
    if len(space.shape) == 2:
        return 0, 1
    is_stack = len(space.shape) == 4
    is_first = np.argmin(space.shape[-3:]) == 0  # as SB3 tells
    return (0,) * is_stack + tuple(axis + is_stack for axis in ((0, 1, 2) if is_first else (2, 0, 1)))


def _channels_first(space: Any) -> spaces.Box:
    """Return the image space with all frames' channels on the first axis; the same object if it already is."""
    *channels, height, width = (space.shape[axis] for axis in _channels_first_axes(space))
    shape = math.prod(channels), height, width
    return space if shape == space.shape else spaces.Box(0, 255, shape, np.uint8)


def _part(path: tuple[Any, ...], space: spaces.Space, config: RunConfig) -> Part:
    if not isinstance(space, _LEAVES):
        raise InputError(
            f"{config.env} has {type(space).__name__} observations, which no algorithm takes. "
            "Turn them into numbers with an env_wrapper."
        )
    if isinstance(space, SymbolGrid) or (isinstance(space, spaces.MultiDiscrete) and not config.spec.multi_discrete):
        return Part(path, space, spaces.MultiBinary(spaces.flatdim(space)))
    is_frames = config.frames_as_channels and _holds_frames(space)
    is_too_small = not _has_large_frames(space) if is_frames else path and _is_small_image(space)
    if is_too_small and "features_extractor_class" not in config.policy_kwargs:
        return Part(path, space, spaces.Box(0, 1, (spaces.flatdim(space),)))
    return Part(path, space, _channels_first(space) if is_frames else _plain(space))


class _PlainObservations(gym.ObservationWrapper):
    """Converts each leaf to its plain form, and a tuple or a nested observation to one flat ``Dict``."""

    def __init__(self, env: gym.Env, parts: list[Part]) -> None:
        super().__init__(env)
        self.parts = {part.key: part for part in parts}
        if len(self.parts) < len(parts):
            raise InputError(f"Two keys of {env.observation_space} differ only by '.', '/' or '_'. Rename one.")
        self.whole = None if parts[0].path else parts[0]
        nested = spaces.Dict({key: part.plain for key, part in self.parts.items()})
        self.observation_space = self.whole.plain if self.whole else nested

    def observation(self, observation: Any) -> Any:
        if self.whole:
            return self.whole.take(observation)
        return {key: part.take(observation) for key, part in self.parts.items()}


class _PlainActions(gym.ActionWrapper):
    """Converts the model's plain actions back to the environment's shape, start values and dtype."""

    def __init__(self, env: gym.Env, plain: spaces.Space) -> None:
        super().__init__(env)
        self.action_space = plain

    def action(self, action: Any) -> Any:
        space = self.env.action_space
        shifted = (np.reshape(action, space.shape or ()) + first_values(space)).astype(space.dtype)
        return np.asarray(shifted) if isinstance(space, spaces.Box) else shifted


class _EveryActionAllowed(gym.Wrapper):
    """Gives an environment without action masks one that allows everything."""

    def action_masks(self) -> np.ndarray:
        return np.ones(count_options(self.action_space), dtype=bool)


def count_options(space: spaces.Space) -> int:
    """Return the length of an action mask for this space."""
    return spaces.flatdim(space) * (2 if isinstance(space, spaces.MultiBinary) else 1)
