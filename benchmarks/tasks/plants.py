"""Six small tasks in physical units, each with a good rule. They are held out: no default was tuned on them."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Plant(gym.Env):
    """The observation is the whole state."""

    def __init__(self, low: list[float], high: list[float], action_space: spaces.Space) -> None:
        self.observation_space = spaces.Box(np.float32(low), np.float32(high))
        self.action_space = action_space

    def first_state(self) -> list[float]:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.move_to(self.first_state(), 0)[0], {}

    def move_to(self, state: list[float], reward: float, terminated: bool = False) -> Step:
        observation = np.clip(np.float32(state), self.observation_space.low, self.observation_space.high)
        self.state = observation.tolist()
        return observation, float(reward), bool(terminated), False, {}


class ColdStore(Plant):
    """Hold a store at 276 K with a compressor at 0, 4 or 8 kW. A step is five minutes, and costs are in dollars."""

    def __init__(self) -> None:
        super().__init__([250, 280], [310, 305], spaces.Discrete(3))

    def first_state(self) -> list[float]:
        return [self.np_random.uniform(273, 283), self.np_random.uniform(285, 300)]

    def step(self, action: Any) -> Step:
        inside, outside = self.state
        inside += 0.02 * (outside - inside) - 0.45 * action + self.np_random.normal(0, 0.05)
        cost = 0.004 * action + 0.01 * (inside - 276) ** 2
        return self.move_to([inside, outside + self.np_random.normal(0, 0.2)], -cost)

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        inside, outside = observation
        return int(np.clip(round((inside + 0.02 * (outside - inside) - 276) / 0.45), 0, 2))


class Battery(Plant):
    """Sell, hold or buy 2 MWh an hour at a price that reverts to 60 dollars. An empty battery cannot sell."""

    def __init__(self) -> None:
        super().__init__([0, 0], [8, 200], spaces.Discrete(3))

    def first_state(self) -> list[float]:
        return [0, self.np_random.normal(60, 20)]

    def action_masks(self) -> np.ndarray:
        return np.array([self.state[0] > 0, True, self.state[0] < 8])

    def step(self, action: Any) -> Step:
        charge, price = self.state
        bought = 2 * (action - 1) * self.action_masks()[action]
        next_price = price + 0.3 * (60 - price) + self.np_random.normal(0, 14)
        return self.move_to([charge + bought, next_price], -bought * price - 2 * abs(bought))

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        charge, price = observation
        worth = 68 - 2 * charge
        return 2 if price < worth - 5 and charge < 8 else 0 if price > worth + 5 and charge > 0 else 1


class Truck(Plant):
    """Keep a truck, or replace it for 45,000 dollars. Repairs grow with its miles, and it may break down."""

    def __init__(self) -> None:
        super().__init__([0, 5_000], [2_000_000, 25_000], spaces.Discrete(2))

    def first_state(self) -> list[float]:
        return [self.np_random.uniform(0, 200_000), self.np_random.uniform(5_000, 25_000)]

    def step(self, action: Any) -> Step:
        miles, route = self.state
        miles = 0 if action else miles
        breaks_down = self.np_random.random() < miles / 2_000_000
        cost = 45_000 * action + 0.03 * miles * route / 15_000 + 20_000 * breaks_down
        return self.move_to([miles + route, self.np_random.uniform(5_000, 25_000)], -cost)

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        return int(observation[0] * (0.01 + 0.03 * observation[1] / 15_000) > 7_000)


class Generators(Plant):
    """Switch on generators of 20, 40 and 80 MW to cover a load. Unserved load costs five times as much as fuel."""

    SIZES: ClassVar[np.ndarray] = np.array([20, 40, 80])

    def __init__(self) -> None:
        super().__init__([10], [140], spaces.MultiBinary(3))

    def first_state(self) -> list[float]:
        return [self.np_random.uniform(10, 140)]

    def step(self, action: Any) -> Step:
        load, supply = self.state[0], self.SIZES @ action
        next_load = load + 0.05 * (75 - load) + self.np_random.normal(0, 10)
        return self.move_to([next_load], -50 * supply - 250 * max(load - supply, 0))

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        units = int(np.ceil((observation[0] - 4) / 20))
        return np.array([units >> bit & 1 for bit in range(3)], np.int8)


class Reservoir(Plant):
    """Hold a level of 1,200 mm with a pump of up to 0.004 m³/s, against a draw that drifts."""

    def __init__(self) -> None:
        super().__init__([0, 0.0005], [3000, 0.003], spaces.Box(0, 0.004, (1,)))

    def first_state(self) -> list[float]:
        return [self.np_random.uniform(800, 1600), self.np_random.uniform(0.0005, 0.003)]

    def step(self, action: Any) -> Step:
        level, draw = self.state
        level += 20_000 * (float(action[0]) - draw) + self.np_random.normal(0, 2)
        return self.move_to([level, draw + self.np_random.normal(0, 0.0001)], -abs(level - 1200) * 1e-6)

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        level, draw = observation
        return np.float32([draw + (1200 - level) / 20_000]).clip(0, 0.004)


class Convoy(Plant):
    """Follow a car at 30 m, with an acceleration from −4 to 2 m/s². Hitting it or losing it ends the episode."""

    def __init__(self) -> None:
        super().__init__([0, 0, 15], [100, 50, 35], spaces.Box(-4, 2, (1,)))

    def first_state(self) -> list[float]:
        leader = self.np_random.uniform(20, 30)
        return [self.np_random.uniform(20, 50), leader + self.np_random.uniform(-3, 3), leader]

    def step(self, action: Any) -> Step:
        gap, speed, leader = self.state
        speed += 0.25 * float(action[0])
        gap += 0.25 * (leader - speed)
        reward = 1 / (1 + ((gap - 30) / 5) ** 2) - 0.01 * float(action[0]) ** 2
        return self.move_to([gap, speed, leader + self.np_random.normal(0, 0.15)], reward, not 0 < gap < 100)

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        gap, speed, leader = observation
        return np.float32([0.6 * (gap - 30) + 1.5 * (leader - speed)]).clip(-4, 2)
