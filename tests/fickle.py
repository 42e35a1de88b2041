"""Environments and callbacks that make a run hard to resume or to count. Importing this registers the environments."""

import copy
import datetime
import functools
import sys
import threading

import gymnasium as gym
import networkx as nx
import numpy as np
import pandas as pd
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from tests.toys import Shapes

DICE = np.random.default_rng(0)


class Ageing(Shapes):
    """Pays more the longer it has been played, in training and in evaluation alike."""

    age = 0

    def step(self, action):
        self.age += 1
        self.bonus = self.age / 50
        return super().step(action)


class Market(Ageing):
    """Its rewards depend on a date, a data frame, a graph and a cache, all of which change."""

    def __init__(self, engine=False):
        super().__init__()
        self.today, self.roads = datetime.date(2024, 1, 1), nx.path_graph(2)
        self.stock = pd.DataFrame({"units": [0.0]}, ["tea"])
        self.tax = functools.lru_cache(lambda day: day / 7)
        self.engine = threading.Lock() if engine else None

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.today += datetime.timedelta(days=1)
        self.stock.iat[0, 0] += int(action)
        self.roads.add_edge(0, self.today.day)
        gains = self.stock.iat[0, 0] / 100 + self.roads.degree[0] - self.tax(self.today.weekday())
        return observation, reward + gains, *rest


class Communal(Shapes):
    """Keeps its state in its class and its module."""

    played = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        Communal.played += 1
        return observation, reward + DICE.random() + Communal.played / 100, *rest


class Quitter(Shapes):
    """Ends the process as if all were well: when it is made, at a step, at an episode's seed or when it is closed."""

    def __init__(self, when):
        super().__init__()
        self.when, self.steps = when, 0
        self.quit_if("made")

    def quit_if(self, now):
        if now == self.when:
            sys.exit(0)

    def reset(self, seed=None, options=None):
        self.quit_if(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        self.quit_if(f"step {self.steps}")
        return super().step(action)

    def close(self):
        self.quit_if("closed")


class Chatty(Shapes):
    def step(self, action):
        print("a step", flush=True)
        print("a step", file=sys.stderr)
        return super().step(action)


class At(BaseCallback):
    """Does one thing at step 100."""

    def __init__(self, deed):
        super().__init__()
        self.deed, self.done = deed, False

    def _on_step(self):
        if self.done or self.num_timesteps < 100:
            return True
        self.done = True
        if self.deed == "exit":
            sys.exit()
        elif self.deed == "skip to the end":
            self.model.num_timesteps = 256
        elif self.deed == "step":
            for _ in range(5):
                self.training_env.step(np.zeros(self.training_env.num_envs, int))
        return self.deed != "stop"


class Shrink(BaseCallback):
    """Halves the weights when training ends."""

    def _on_step(self):
        return True

    def _on_training_end(self):
        for weight in self.model.policy.parameters():
            weight.data /= 2


class Curious(BaseCallback):
    """Trains a network of its own, and adds that network's error to the rewards."""

    def _init_callback(self):
        self.network, self.days = th.nn.Linear(1, 1), []
        self.optimizer = th.optim.Adam(self.network.parameters(), 0.1)
        self.schedule = th.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.99)
        self.policy = self.model.policy

    def _on_step(self):
        self.days.append(datetime.date.fromordinal(self.n_calls))
        error = (self.network(th.ones(1)) - self.days[-1].day).square().sum()
        self.optimizer.zero_grad()
        error.backward()
        self.optimizer.step()
        self.schedule.step()
        self.locals["rewards"] += error.item() / 100
        return True


class Rival(BaseCallback):
    """Copies the policy at step 100, as in self-play, and from then on takes the copy's values off the rewards."""

    rival = None

    def _on_step(self):
        if self.num_timesteps == 100:
            self.rival = copy.deepcopy(self.model.policy)
        if self.rival is not None:
            self.locals["rewards"] -= self.rival.predict_values(self.locals["obs_tensor"]).detach().numpy()[:, 0]
        return True


for kind in (Ageing, Market, Communal, Quitter, Chatty):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=50)
