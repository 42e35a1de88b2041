"""A shop orders two products every week, and each order takes two weeks to come."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LOT_SIZES = np.array([50, 30])
USUAL_DEMAND = np.array([100, 55])
SHELF_SPACE = 1000


class Inventory(gym.Env):
    """An action is 0 to 5 lots of each product. The reward is the week's profit in dollars."""

    def __init__(self) -> None:
        sizes = {"stock": (SHELF_SPACE, 2), "pipeline": (300, 4), "forecast": (300, 2)}
        self.observation_space = spaces.Dict(**{key: spaces.Box(0, most, (n,)) for key, (most, n) in sizes.items()})
        self.action_space = spaces.MultiDiscrete([6, 6])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.week_of_year = int(self.np_random.integers(52))
        self.stock = self.np_random.integers(2 * USUAL_DEMAND, 4 * USUAL_DEMAND)
        self.due_next = self.due_later = np.zeros(2)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        ordered = LOT_SIZES * action
        shelf = (self.stock + self.due_next).clip(max=SHELF_SPACE)
        wanted = self.np_random.normal(self._expected_demand(0), USUAL_DEMAND / 4).clip(min=0).round()
        self.stock, missed = (shelf - wanted).clip(min=0), (wanted - shelf).clip(min=0)
        self.due_next, self.due_later = self.due_later, ordered
        self.week_of_year += 1
        sales, purchases = (wanted - missed) @ [20, 35], ordered @ [12, 22] + (300 if ordered.any() else 0)
        profit = sales - purchases - self.stock @ [1, 1.5] - 3 * missed.sum()
        return self._observation(), float(profit), False, False, {}

    def _expected_demand(self, weeks_ahead: int) -> np.ndarray:
        return USUAL_DEMAND * (1 + 0.4 * np.sin(2 * np.pi * (self.week_of_year + weeks_ahead) / 52))

    def _observation(self) -> dict[str, np.ndarray]:
        return {
            "stock": np.float32(self.stock),
            "pipeline": np.float32([*self.due_next, *self.due_later]),
            "forecast": np.float32(self._expected_demand(2)),
        }

    @staticmethod
    def rule(observation: dict[str, np.ndarray]) -> np.ndarray:
        """Top up what is in stock or on its way to 3.4 weeks of demand."""
        owned = observation["stock"] + observation["pipeline"][:2] + observation["pipeline"][2:]
        return ((3.4 * observation["forecast"] - owned) / LOT_SIZES).round().clip(0, 5).astype(int)


class JointActions(gym.ActionWrapper):
    """Numbers the combinations of ``MultiDiscrete`` actions, for DQN, which takes only ``Discrete`` ones."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        assert isinstance(env.action_space, spaces.MultiDiscrete)
        self.sizes = tuple(env.action_space.nvec)
        self.action_space = spaces.Discrete(np.prod(self.sizes))

    def action(self, action: Any) -> np.ndarray:
        return np.array(np.unravel_index(action, self.sizes))
