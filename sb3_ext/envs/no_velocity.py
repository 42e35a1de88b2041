"""CartPole for an agent that must work out the velocities from what it remembers."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

_POSITIONS = np.array([True, False, True, False])


class CartPoleNoVelEnv(CartPoleEnv):
    """Both velocities read 0. They keep their places, as in RL Zoo's task of this name, so that its agents fit."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return observation * _POSITIONS, info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        return observation * _POSITIONS, reward, terminated, truncated, info
