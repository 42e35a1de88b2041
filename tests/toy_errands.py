"""A task that a policy without memory cannot solve, and its recordings."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_ext.demos import Recorder


class Fork(gym.Env):
    """Six places in a row. The first shows which of two actions opens the gate at the fourth, and 2 walks on."""

    observation_space, action_space = spaces.MultiDiscrete([7, 3]), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.way = 0, int(self.np_random.integers(2))
        return np.array([0, self.way]), {}

    def step(self, action):
        is_right = action == (self.way if self.place == 3 else 2)
        self.place += 1
        is_home = bool(is_right and self.place == 6)
        return np.array([self.place, 2]), float(is_home), is_home or not is_right, False, {}


def record_fork(n_episodes):
    env, subgoals = Recorder(Fork()), []
    for seed in range(n_episodes):
        way = env.reset(seed=seed)[0][1]
        for action in (2, 2, 2, way, 2, 2):
            env.step(action)
        subgoals += [f"turn {way}"] * 4 + ["go home"] * 2
    return env.demonstrations().with_subgoals(subgoals)


gym.register("Fork-v0", Fork, max_episode_steps=10)
