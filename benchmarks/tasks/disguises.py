"""Wrappers that change a task's units, and not its solution. The zoo scores a run by the rewards below them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class LargeRewards(gym.RewardWrapper):
    def reward(self, reward: Any) -> float:
        return 1000 * float(reward)


class SmallRewards(gym.RewardWrapper):
    def reward(self, reward: Any) -> float:
        return 0.001 * float(reward)


class OtherUnits(gym.ObservationWrapper):
    """Each observation has its own scale, from 0.00001 to 10,000, and an offset of up to 300 times that."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        shape = env.observation_space.shape
        self.scale = np.resize([1e4, 1e-5, 30, -0.01, 1e3, 0.2], shape)
        self.offset = self.scale * np.resize([-20, 5, 300, 0, 100, -70], shape)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.float32(observation * self.scale + self.offset)


class UselessInputs(gym.ObservationWrapper):
    """Adds a constant input and one of pure noise."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (env.observation_space.shape[0] + 2,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.float32([*observation, 273.15, self.np_random.normal(0, 50)])


class OtherBounds(gym.ActionWrapper):
    """``Box`` actions run from 100 to 5,000."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = spaces.Box(100, 5000, env.action_space.shape)

    def action(self, action: np.ndarray) -> np.ndarray:
        inner = self.env.action_space
        return inner.low + (action - 100) / 4900 * (inner.high - inner.low)
