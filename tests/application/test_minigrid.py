"""MiniGrid and BabyAI, whose observations are a grid of symbols and a mission in words."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from minigrid import wrappers

from sb3_ext import DncPPO, MetaController
from sb3_ext.demos import Recorder
from sb3_ext.envs import SymbolObservation, encode_text
from tests.installed import ALGORITHMS
from zoo.registry import find_algorithm
from zoo.trained import load_run

TASK, SHORT = "BabyAI-GoToObjS4-v0", {"env_kwargs": {"max_steps": 6}}
ABLE = [
    name
    for name in ALGORITHMS
    if "Discrete" in find_algorithm(name).action_spaces and name not in ("alphazero", "hg_dagger")
]


def test_a_text_keeps_its_words_and_their_order():
    first, swapped, shouted = encode_text(np.array(["red ball, blue key", "blue ball red key", "RED ball blue key!"]))
    assert np.array_equal(first, shouted)
    assert np.array_equal(first[:96], swapped[:96])
    assert np.abs(first - swapped).max() == pytest.approx(0.8 - 0.8**3)
    # Stored models depend on the buckets.
    assert np.flatnonzero(encode_text("key")).tolist() == [1, 12, 26, 97, 108, 122]
    assert not encode_text("").any()


def test_the_grid_is_one_hot():
    raw, _ = gym.make(TASK).reset(seed=0)
    env = SymbolObservation(gym.make(TASK))
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    kinds, colours, states = np.split(observation["image"].reshape(7, 7, 21), [11, 17], axis=2)
    assert np.array_equal(np.dstack([part.argmax(axis=2) for part in (kinds, colours, states)]), raw["image"])
    assert observation["image"].sum() == 147
    assert np.array_equal(observation["mission"], encode_text(raw["mission"]))


@pytest.mark.parametrize(
    ("wrapper", "shape"),
    [
        (wrappers.FullyObsWrapper, (5 * 5 * 21,)),
        (wrappers.RGBImgPartialObsWrapper, (56, 56, 3)),
        (wrappers.OneHotPartialObsWrapper, (7, 7, 20)),
    ],
)
def test_only_symbols_are_taken_for_symbols(wrapper, shape):
    env = SymbolObservation(wrapper(gym.make("MiniGrid-Empty-5x5-v0")))
    assert env.reset(seed=0)[0]["image"].shape == env.observation_space["image"].shape == shape


def test_success_is_reported():
    env = SymbolObservation(gym.make("MiniGrid-Empty-5x5-v0", max_steps=5))
    for actions, success in (((2, 2, 1, 2, 2), True), ((0,) * 5, False)):
        env.reset()
        assert [env.step(action)[4].get("is_success") for action in actions] == [None] * 4 + [success]


class Orders(gym.Env):
    observation_space = spaces.Dict({"order": spaces.Text(20, charset="abcdefghijklmnopqrstuvwxyz ")})
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers(2)
        return {"order": ("tea before milk", "milk before tea")[self.wanted]}, {}

    def step(self, action):
        return {"order": "done"}, float(action == self.wanted), True, False, {}


gym.register("Orders-v0", Orders, max_episode_steps=1)


def test_any_environment_may_have_text(zoo):
    assert zoo.train("ppo", "Orders-v0", "-n 512", learning_rate=0.01).result["mean"] == 1


@pytest.mark.parametrize("algo", [pytest.param(name, marks=[pytest.mark.wide] * (name != "qep")) for name in ABLE])
def test_every_algorithm_takes_the_id(zoo, algo):
    flags = f"--expert {zoo.train('ppo', TASK, **SHORT).folder} --n-demos 4" if find_algorithm(algo).imitates else ""
    outcome = zoo.train(algo, TASK, flags, **SHORT)
    assert outcome.status == 0, outcome.err
    assert zoo(f"evaluate {outcome.folder} --json --episodes 3").json["scores"][:1] == outcome.result["scores"][:1]


@pytest.mark.wide
def test_an_agent_is_recorded_and_exported(zoo):
    folder = zoo.train("ppo", TASK, **SHORT).folder
    assert zoo(f"record {folder} -o demos.npz --episodes 2").status == 0
    assert zoo.train("advil", TASK, "--demos demos.npz", **SHORT).status == 0
    assert zoo(f"export {folder} -o agent.onnx").status == 0


def test_frames_can_be_stacked(zoo):
    folder = zoo.train("a2c", TASK, "-n 16", frame_stack=2, **SHORT).folder
    assert load_run(folder)[0].observation_space["image"].shape == (2 * 7 * 7 * 21,)


def test_python_takes_raw_recordings_and_names_the_wrapper():
    env = Recorder(gym.make(TASK))
    first, _ = SymbolObservation(gym.make(TASK)).reset(seed=0)
    env.reset(seed=0)
    env.step(0)
    model = MetaController("MultiInputPolicy", SymbolObservation(gym.make(TASK)), env.demonstrations())
    assert all(np.array_equal(model.demonstrations.observations[key][0], first[key]) for key in first)
    with pytest.raises(ValueError, match="SymbolObservation"):
        DncPPO("MultiInputPolicy", TASK)


def test_recordings_may_hold_the_mission_as_text(zoo):
    env, rows = Recorder(gym.make(TASK, **SHORT["env_kwargs"])), []
    for episode in range(2):
        observation, _ = env.reset(seed=episode)
        for action in (0, 1):
            view = str(observation["image"].ravel().tolist())
            rows.append(observation | {"image": view, "episode": episode, "action": action})
            observation = env.step(action)[0]
    recorded = env.demonstrations()
    pd.DataFrame(rows).to_csv("log.csv", index=False)
    observed = "{image: [image], direction: [direction], mission: [mission]}"
    Path("log.yml").write_text(f"episode: episode\nactions: [action]\nobservations: {observed}\n")
    assert np.array_equal(recorded.observations["mission"][0], encode_text(rows[0]["mission"]))
    recorded.save("log.npz")
    given = [
        zoo.train("advil", TASK, f"-n 1 --demos {flags}", **SHORT).result["given"]["demonstrations_fingerprint"]
        for flags in ("log.csv --columns log.yml", "log.npz")
    ]
    assert given[0] == given[1]
