"""Small environments, wrappers and callbacks. Importing this registers the environments."""

import mmap
import os
import signal
import threading
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnvWrapper

from sb3_ext.demos import Recorder
from sb3_ext.envs.subgoals import Subgoals

OBSERVATIONS = {
    "box": lambda: spaces.Box(-1, 1, (3,)),
    "scalar": lambda: spaces.Box(-1, 1, ()),
    "offset": lambda: spaces.Discrete(3, start=-7),
    "multi": lambda: spaces.MultiDiscrete([2, 3]),
    "grid": lambda: spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 1], [-5, 9]]),
    "binary": lambda: spaces.MultiBinary(3),
    "tuple": lambda: spaces.Tuple([spaces.Discrete(4, start=10), spaces.Box(-1, 1, (2,))]),
    "dict": lambda: spaces.Dict({"a": spaces.Box(-1, 1, (2,)), "b": spaces.Discrete(3)}),
    "nested": lambda: spaces.Dict(
        {
            "keys": spaces.Discrete(2),
            "x.y": spaces.Dict({"pair": OBSERVATIONS["tuple"](), "map": OBSERVATIONS["icon"]()}),
        }
    ),
    "icon": lambda: spaces.Box(0, 255, (5, 5, 3), np.uint8),
    "image": lambda: spaces.Box(0, 255, (36, 36, 1), np.uint8),
    "photo": lambda: spaces.Box(0, 255, (36, 40, 3), np.uint8),
    "cameras": lambda: spaces.Dict(last=OBSERVATIONS["photo"](), first=spaces.Box(0, 255, (1, 36, 36), np.uint8)),
    "grey": lambda: spaces.Box(0, 255, (36, 40), np.uint8),
    "scaled": lambda: spaces.Box(0, 1, (36, 36, 1)),
    "film": lambda: spaces.Box(0, 255, (2, 36, 40, 3), np.uint8),
    "films": lambda: spaces.Dict(film=OBSERVATIONS["film"](), icons=spaces.Box(0, 255, (2, 5, 5, 3), np.uint8)),
    "axes": lambda: spaces.Dict(a=ACTIONS["matrix"](), b=spaces.Tuple([ACTIONS["switches"](), OBSERVATIONS["grid"]()])),
    "text": lambda: spaces.Text(5),
}
ACTIONS = {
    "Discrete": lambda: spaces.Discrete(3),
    "offset": lambda: spaces.Discrete(3, start=-9),
    "Box": lambda: spaces.Box(-1, 1, (2,)),
    "MultiDiscrete": lambda: spaces.MultiDiscrete([2, 3]),
    "MultiBinary": lambda: spaces.MultiBinary(2),
    "Tuple": lambda: spaces.Tuple([spaces.Discrete(2)]),
    "switches": lambda: spaces.MultiBinary((2, 3)),
    "switch_row": lambda: spaces.MultiBinary([3]),
    "dials": lambda: spaces.MultiDiscrete([[2, 3], [4, 2]]),
    "matrix": lambda: spaces.Box(-1, 3, (2, 2)),
    "scalar": lambda: spaces.Box(-1, 1, ()),
}


class Shapes(gym.Env):
    """Random observations of any space. The reward depends on the action, and the episode on the seed."""

    def __init__(self, observations="box", actions="Discrete", length=7, bonus=0.0, label=None):
        self.observation_space, self.action_space = OBSERVATIONS[observations](), ACTIONS[actions]()
        self.length, self.bonus = length, bonus

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype)), action
        self.time += 1
        reward = float(np.sum(action)) * self.np_random.random() + self.bonus
        return self.observation_space.sample(), reward, self.time == self.length, False, {}


class Match(gym.Env):
    """One step, rewarded if the action names the cue."""

    def __init__(self, observations="box", start=0):
        self.kind, self.action_space = observations, spaces.Discrete(3, start=start)
        box = spaces.Box(0, 1, (3,))
        self.observation_space = {
            "box": box,
            "offset": spaces.Discrete(3, start=5),
            "dict": spaces.Dict({"cue": box, "other": spaces.Discrete(2)}),
            "image": OBSERVATIONS["image"](),
        }[observations]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        return self.observe(), {}

    def observe(self):
        hot = np.eye(3, dtype=np.float32)[self.cue]
        if self.kind == "image":
            return np.tile((hot * 255).astype(np.uint8).repeat(12), (36, 1))[..., None]
        return {"box": hot, "offset": self.cue + 5, "dict": {"cue": hot, "other": 0}}[self.kind]

    def step(self, action):
        return self.observe(), float(action - self.action_space.start == self.cue), True, False, {}


class Aim(gym.Env):
    """One step, whose cost is how far two choices are from those that the observation asks for, in its own ``unit``."""

    def __init__(self, actions="Box", unit=1.0):
        self.unit, self.observation_space = unit, spaces.Box(100 * unit, 101 * unit, (2,))
        self.action_space = {
            "Box": spaces.Box(np.float32([0, 500]), np.float32([1, 900])),
            "MultiDiscrete": spaces.MultiDiscrete([3, 3]),
            "MultiBinary": spaces.MultiBinary(2),
        }[actions]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.random(2)
        return np.float32((100 + self.wanted) * self.unit), {}

    def step(self, action):
        space = self.action_space
        if isinstance(space, spaces.Box):
            misses = (action - space.low) / (space.high - space.low) - self.wanted
        else:
            misses = action != np.floor(self.wanted * getattr(space, "nvec", 2))
        return np.float32((100 + self.wanted) * self.unit), -float(np.abs(misses).sum()) * self.unit, True, False, {}


class Counter(gym.Env):
    """A reward of 1 a step, for ever. From its step ``at``, counted over all episodes, it has a ``fault``."""

    def __init__(self, fault=None, at=0, actions=None):
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)
        if actions:
            self.action_space = ACTIONS[actions]()
        self.fault, self.at, self.steps = fault, at, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps >= self.at else None
        if fault == "crash":
            raise ConnectionError("the simulator went away")
        observation = np.array([0.5, np.nan if fault == "observation" else 0.5], np.float32)
        return observation, {"reward": np.inf, "loss": 1e30}.get(fault, 1.0), False, False, {}


class Opaque(Shapes):
    """Holds something from C, as a physics engine does."""

    def __init__(self):
        super().__init__()
        self.engine = threading.Lock()


class Superstitious(Shapes):
    """Draws from NumPy's global generator."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + np.random.random(), *rest


class Restless(Shapes):
    """Changes its argument, spawns generators, and deletes an attribute."""

    def __init__(self, levels):
        super().__init__()
        self.levels, self.first_time = levels, True

    def reset(self, seed=None, options=None):
        started = super().reset(seed=seed)
        self.np_random.spawn(1)[0].shuffle(self.levels)
        self.bonus = self.levels[0] + 9 * hasattr(self, "first_time")
        return started

    def step(self, action):
        vars(self).pop("first_time", None)
        return super().step(action)


class Simulator(Shapes):
    """Only ``limit`` may be open at once, or with ``at_reset``, in use. ``log`` lists the calls on all of them."""

    open: ClassVar[list] = []
    log: ClassVar[list] = []

    def __init__(self, limit=1, at_reset=False, megabytes=0, single=False):
        super().__init__()
        self.limit, self.metadata = limit, {"render_modes": [], "single_instance": single}
        self.log.append("make")
        if not at_reset:
            self._connect()
        self.memory = mmap.mmap(-1, megabytes * 2**20) if megabytes else None  # new pages, and no freed ones
        for _ in range(megabytes):
            self.memory.write(bytes(2**20))

    def _connect(self):
        if self not in self.open:
            if len(self.open) >= self.limit:
                raise ConnectionError("the simulator is in use")
            self.open.append(self)

    def reset(self, seed=None, options=None):
        self._connect()
        return super().reset(seed=seed)

    def close(self):
        self.log.append("close")
        if self in self.open:
            self.open.remove(self)


class Misreporting(Counter):
    """From its step ``at``, gives ``observation`` for the part ``key``, or leaves that out."""

    def __init__(self, at, key, observation=None):
        super().__init__(at=at)
        self.observation_space = spaces.Dict(box=self.observation_space, choice=spaces.Discrete(3))
        self.key, self.observation = key, observation

    def reset(self, seed=None, options=None):
        return {"box": super().reset(seed=seed)[0], "choice": 0}, {}

    def step(self, action):
        box, *rest = super().step(action)
        seen = {"box": box, "choice": 2} | ({self.key: self.observation} if self.steps >= self.at else {})
        return {key: part for key, part in seen.items() if part is not None}, *rest


class Corridor(gym.Env):
    """Ends as it steps off its last cell."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        self.cell += 1
        return self.cell, float(action), self.cell == 4, False, {}


class Judged(Shapes):
    """Scored by success. With the chance ``share``, an episode ends with ``info``; else the time limit ends it."""

    metadata: ClassVar[dict] = {"metric": "success", "render_modes": []}

    def __init__(self, info, length=1, share=1.0):
        super().__init__(length=length)
        self.info, self.share = info, share

    def step(self, action):
        observation, reward, is_last, _, _ = super().step(action)
        ends = is_last and self.np_random.random() < self.share
        return observation, reward, ends, False, dict(self.info) if ends else {}


class Masked(Shapes):
    def action_masks(self):
        return np.arange(3) != self.time % 3

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class EndEarly(gym.Wrapper):
    def __init__(self, env, after):
        super().__init__(env)
        self.after = after

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.time == self.after, truncated, info


class Doubled(VecEnvWrapper):
    def reset(self):
        return 2 * self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return 2 * observations, *rest


class Clockwork(Subgoals):
    """The situation is the step. A subgoal takes three, and the expert's answers alternate."""

    names = ("tick", "tock")

    def is_reached(self, subgoal, start, now):
        return subgoal == 0 and now - start == 3

    def expert_subgoal(self, situation):
        return situation % 2

    def expert_action(self, situation, subgoal):
        return subgoal


class WithSubgoals(gym.Wrapper):
    def __init__(self, env, subgoals=None, success=False):
        super().__init__(env)
        self.subgoals, self.success = subgoals or Clockwork(), success

    def reset(self, **kwargs):
        self.situation = 0
        return self.env.reset(**kwargs)

    def step(self, action):
        self.situation += 1
        *results, info = self.env.step(action)
        return *results, info | {"is_success": self.success}


class Interrupt(BaseCallback):
    """Once, at the step that the file ``interrupt`` names, signals its own process or waits to be signalled."""

    def __init__(self, folder="."):
        super().__init__()
        self.folder = folder

    def _on_step(self):
        order = Path(self.folder, "interrupt")
        if order.exists():
            step, action = order.read_text().split()
            if self.num_timesteps >= int(step):
                order.rename(order.with_name("reached"))
                if action.startswith("SIG"):
                    os.kill(os.getpid(), signal.Signals[action])
                else:
                    time.sleep(float(action))
        return True


class Poison(BaseCallback):
    """From step 70 on, makes the weights NaN, as an update that diverged would."""

    def _on_step(self):
        for weight in self.model.policy.parameters() if self.num_timesteps >= 70 else ():
            weight.data.fill_(np.nan)
        return True


def scripted(env, act=None, episodes=3):
    """Demonstrations of a scripted expert, a function of the observation; by default of random actions."""
    recorder = Recorder(env)
    env.action_space.seed(0)
    for seed in range(episodes):
        observation, done = recorder.reset(seed=seed)[0], False
        while not done:
            observation, _, *ends, _ = recorder.step(act(observation) if act else env.action_space.sample())
            done = any(ends)
    return recorder.demonstrations()


def accuracy(model, env, shift=0):
    """The share of ``Match``'s cues that the model names, or whose ``shift``-th successor it names."""
    hits = []
    for seed in range(20):
        action = model.predict(env.reset(seed=seed)[0], deterministic=True)[0]
        hits.append(action - env.action_space.start == (env.cue + shift) % 3)
    return np.mean(hits)


for toy in (Shapes, Match, Opaque, Superstitious, Restless, Masked, Simulator, Misreporting, Corridor, Judged):
    gym.register(f"{toy.__name__}-v0", toy, max_episode_steps=50)
gym.register("Counter-v0", Counter, max_episode_steps=10)
gym.register("Endless-v0", Counter)
gym.register("toys/Spaced-v0", Shapes, max_episode_steps=50)
gym.register("Aim-v0", Aim, max_episode_steps=1)
