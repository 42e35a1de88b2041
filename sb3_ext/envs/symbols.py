"""A wrapper for tasks whose observations have text, such as those of MiniGrid and BabyAI."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_ext.common.symbols import SymbolGrid, encode_text, has_text, is_text, minigrid_space, without_text


class SymbolObservation(gym.ObservationWrapper):
    """Turns a ``Dict`` observation's texts and MiniGrid's grid of symbols into numbers that any SB3 policy reads.

    Each text becomes what ``encode_text`` makes of it. In MiniGrid and BabyAI, an episode's last ``info`` also gets
    ``is_success``, which is true if the episode terminated with a positive reward.

    :param env: an environment whose observation space is a ``Dict`` with text under one of its keys
    :param one_hot: whether MiniGrid's ``image`` becomes a flat one-hot vector. Otherwise it keeps its numbers, in a
        ``MultiDiscrete`` space. An image of pixels stays as it is.
    """

    def __init__(self, env: gym.Env, one_hot: bool = True) -> None:
        super().__init__(env)
        given: Any = env.observation_space
        if not has_text(given):
            raise ValueError(f"SymbolObservation takes a Dict space that has text under a key, not {given}.")
        self._texts = [key for key, part in given.items() if is_text(part)]
        self._is_minigrid = is_minigrid(env)
        parts, grid = dict(without_text(given).items()), _grid_space(env) if self._is_minigrid else None
        self._one_hot_grid = grid if one_hot else None
        if grid is not None:
            parts["image"] = spaces.MultiBinary(spaces.flatdim(grid)) if one_hot else grid
        self.observation_space = spaces.Dict(list(parts.items()))

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        encoded = observation | {key: encode_text(observation[key]) for key in self._texts}
        if self._one_hot_grid is not None:
            encoded["image"] = self._one_hot_grid.one_hot(observation["image"])
        return encoded

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        if self._is_minigrid and (terminated or truncated):
            info = {"is_success": bool(terminated and float(reward) > 0)} | info
        return observation, reward, terminated, truncated, info


def is_minigrid(env: gym.Env) -> bool:
    """Whether an environment is built on MiniGrid, which is not imported to find that out."""
    return any(kind.__name__ == "MiniGridEnv" for kind in type(env.unwrapped).__mro__)


def _grid_space(env: Any) -> SymbolGrid | None:
    """Return the space of the agent's view or of the whole grid, or None if a wrapper has made something else of it."""
    image, bare = env.observation_space.get("image"), env.unwrapped
    if (
        not isinstance(image, spaces.Box)
        or len(image.shape) != 3
        or image.dtype != np.uint8
        or (image.high != 255).any()
    ):
        return None
    width, height, depth = image.shape
    is_view = width == height < 3 * bare.agent_view_size  # a picture gives each cell several pixels
    return (
        minigrid_space(image.shape)
        if depth == 3 and (is_view or (width, height) == (bare.width, bare.height))
        else None
    )
