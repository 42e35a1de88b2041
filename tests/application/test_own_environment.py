"""Environments as newcomers write them, in the folder where they work."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
from stable_baselines3.common.evaluation import evaluate_policy

from tests.driver import finish
from zoo.cli import enjoy
from zoo.scoring.failure import signs_of_failure
from zoo.trained import load_run

SOURCE = """
import gymnasium as gym
import numpy as np

class Walk(gym.Env):
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Dict(at=gym.spaces.Box(0, 9, (1,)), icon=gym.spaces.Box(0, 255, (5, 5, 3), np.uint8))

    def __init__(self, size=1):
        self.seen = {"at": np.zeros(1 // size), "icon": np.full((5, 5, 3), 200, np.uint8)}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen["at"][:] = 0
        return self.seen, {}

    def step(self, action):
        self.seen["at"] += 1
        return self.seen, float(action * self.seen["at"][0]), False, False, {}

gym.register("Stroll-v0", Walk, max_episode_steps=4)
"""


@pytest.fixture(autouse=True)
def _walk(zoo, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("walk.py").write_text(SOURCE)
    yield
    sys.modules.pop("walk", None)
    gym.registry.pop("Stroll-v0", None)


def test_the_last_observation_outlives_a_reset_in_place(zoo):
    run = zoo.train("dqn", "walk:Stroll-v0", "-n 16 --save-replay-buffer").folder
    buffer = pickle.loads((run / "replay_buffer.pkl").read_bytes())
    assert buffer.next_observations["at"][:8, 0, 0].tolist() == [1, 2, 3, 4] * 2


def test_a_run_acts_in_python_as_it_was_scored(zoo):
    outcome = zoo.train("ppo", "walk:Stroll-v0", "-n 64", normalize=True, frame_stack=2)
    assert evaluate_policy(*load_run(outcome.folder, n_envs=2), 2)[0] == outcome.result["mean"]


def test_an_entrys_packages_register_its_environment(zoo):
    Path("h.yml").write_text("Stroll-v0: {gym_packages: [walk], n_timesteps: 8, n_steps: 8}")
    assert zoo("train --algo a2c --env Stroll-v0 -conf h.yml --final-episodes 1").result["env"] == "Stroll-v0"


def test_mistakes_are_named(zoo):
    assert zoo("train --env Stroll-v0").is_refusal("MODULE:Stroll-v0")
    assert zoo("train --env walk.py:Stroll-v0").is_refusal("Leave out the .py")
    assert zoo("train --env walk:Stroll-v0 --env-kwargs size:0").is_refusal("ZeroDivisionError", "walk.py:10")
    assert zoo("sweep --algos ppo --envs walk:Stroll-v0 --seed 7").is_refusal("Did you mean --seeds?")


def test_one_that_cannot_render_is_enjoyed_without_a_window(zoo, monkeypatch):
    monkeypatch.setattr(enjoy, "_has_screen", lambda: True)
    run = zoo.train("ppo", "walk:Stroll-v0", "-n 32").folder
    outcome = zoo(f"enjoy {run} --episodes 1")
    assert (outcome.status, "Only the returns" in outcome.err) == (0, True)
    assert zoo(f"enjoy {run} --video a.gif").is_refusal("takes no render_mode")


@pytest.mark.wide
@pytest.mark.slow
def test_each_warning_is_shown_once_and_plainly(zoo):
    lines = finish(zoo.launch(zoo.tiny("ppo", "walk:Stroll-v0", "-n 32", learning_rate="lin_0.1"))).err.splitlines()
    warnings = [line for line in lines if line.startswith("Warning: ")]
    assert len(set(warnings)) == len(warnings) > 1
    assert any("nothing will be learned" in line for line in warnings)
    assert not any("\x1b" in line or "logger.warn" in line for line in lines)


@pytest.mark.parametrize(("n_players", "mean", "warns"), [(2, 1, 0), (2, 0.5, 1), (3, 0.5, 0), (3, 0.3, 1)])
def test_a_match_score_is_compared_with_an_equal_share_even_if_some_seats_were_not_played(n_players, mean, warns):
    match = SimpleNamespace(opponent="random", seats=[None], opponents=[None] * (n_players - 1))
    assert len(list(signs_of_failure(None, SimpleNamespace(match=match, mean=mean)))) == warns
