"""Exported graphs in ONNX Runtime, against ``predict`` behind the zoo's own wrappers."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.common.compat import first_values
from sb3_ext.common.nests import flatten
from tests.driver import ROOT
from tests.installed import ALGORITHMS
from zoo.agents.loading import load_agent
from zoo.config.yaml_file import Located
from zoo.envs.factory import make_env
from zoo.envs.normalization import apply_statistics
from zoo.envs.pipeline import ObservationPipeline
from zoo.registry import find_algorithm
from zoo.runs.folder import model_file

onnxruntime.disable_telemetry_events()
STEPS, WIDTH = 25, 3


def agree(zoo, run):
    """Steps three episodes side by side. Returns the names of the graph's inputs."""
    outcome = zoo(f"export '{run}' -o policy.onnx")
    session = onnxruntime.InferenceSession(outcome.folder, providers=["CPUExecutionProvider"])
    assert str(ROOT).encode() not in outcome.folder.read_bytes()
    names = [given.name for given in session.get_inputs()]
    agent = load_agent(model_file(Path(run)), Located())
    tasks = [make_env(agent.config).task for _ in range(WIDTH)]
    view, space = ObservationPipeline(agent.config, tasks[0], WIDTH), tasks[0].action_space
    apply_statistics(view.env, agent.statistics, frozen=True)
    observations, starts = [task.reset(seed=seed)[0] for seed, task in enumerate(tasks)], np.ones(WIDTH, bool)
    kinds = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}
    states = [given for given in session.get_inputs() if given.name.startswith("state/")]
    feed, state = {given.name: np.zeros([WIDTH, *given.shape[1:]], kinds[given.type]) for given in states}, None
    for _ in range(STEPS):
        for name, (key, leaf) in zip(names, flatten(tasks[0].observation_space).items(), strict=False):
            feed[name] = np.array([flatten(observation)[key] for observation in observations], leaf.dtype)
        masks = {}
        if "action_masks" in names:
            masks = {"action_masks": np.array([task.get_wrapper_attr("action_masks")() for task in tasks], bool)}
        actions, *after = session.run(None, feed | masks | ({"episode_start": starts} if states else {}))
        feed |= {given.name: part for given, part in zip(states, after, strict=True)}
        wanted, state = agent.model.predict(view.process(observations, starts), state, starts, True, **masks)
        assert actions.dtype == space.dtype
        np.testing.assert_allclose(actions, wanted.reshape(WIDTH, *space.shape) + first_values(space), atol=1e-4)
        for row, task in enumerate(tasks):
            observations[row], _, *ends, _ = task.step(actions[row, ...] if space.shape else actions[row])
            starts[row] = any(ends)
            observations[row] = task.reset()[0] if starts[row] else observations[row]
    return names


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.long
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_algorithm(zoo, algo):
    spec = find_algorithm(algo)
    env, kwargs = ("TicTacToe-v0", {}) if spec.self_play else ("Shapes-v0", {"actions": spec.action_spaces[0]})
    agree(zoo, zoo.train(algo, env, "-n 64 --eval-freq -1", env_kwargs=kwargs).folder)


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "observations", "actions", "settings"),
    [
        ("ppo_lstm", "box", "matrix", {"normalize": True, "frame_stack": 3, "policy_kwargs": {"n_lstm_layers": 2}}),
        ("qep", "nested", "offset", {"normalize": True}),
        long("qep", "box", "matrix", {}),
        long("advil", "box", "MultiDiscrete", {}),
        long("advil", "nested", "MultiBinary", {}),
        long("qep", "tuple", "MultiDiscrete", {"policy": "TreePolicy"}),
        long("sac", "scalar", "matrix", {"normalize": True, "frame_stack": 2, "use_sde": True}),
        long("ppo", "image", "MultiDiscrete", {"frame_stack": 2}),
        long("ppo", "icon", "MultiBinary", {}),
        long("ppo_lstm", "grid", "Discrete", {}),
        long("ars", "nested", "Box", {}),
        long("ars", "icon", "Box", {}),
        ("dnc_ppo", "tuple", "MultiDiscrete", {"policy_kwargs": {"keep_seen": True}, "learning_rate": 0.05}),
        long("dnc_ppo", "box", "Box", {"policy_kwargs": {"core_class": "sb3_ext.dnc.LSTM"}}),
    ],
)
def test_preprocessing_is_in_the_graph(zoo, algo, observations, actions, settings):
    kwargs = {"observations": observations, "actions": actions}
    agree(zoo, zoo.train(algo, "Shapes-v0", "-n 64 --eval-freq -1", env_kwargs=kwargs, **settings).folder)


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "inputs"),
    [
        ("dnc_ppo/Recall-v0_1", "observation episode_start state/core"),
        long("hg_dagger/Rooms-v0_1", "observation episode_start state/subgoal state/steps"),
        long("alphazero/ConnectFour-v0_1", "observation action_masks"),
    ],
)
def test_trained_agents(zoo, run, inputs):
    assert agree(zoo, ROOT / "zoo/pretrained" / run) == inputs.split()


@pytest.mark.long
def test_masks_and_a_meta_controller_with_its_low_level(zoo):
    assert "action_masks" in agree(zoo, zoo.train("ppo_mask", "Masked-v0", "-n 64").folder)
    Path("policy.onnx").unlink()
    run = zoo("train --algo meta_controller --env Rooms-v0 -n 20 --n-demos 2 --final-episodes 1").folder
    assert "state/subgoal" in agree(zoo, run)


@pytest.mark.wide
def test_what_it_refuses(zoo):
    run = zoo.train(env="Shapes-v0", flags="-n 32", vec_env_wrapper="tests.toys.Doubled").folder
    assert zoo(f"export {run} -o a.onnx").is_refusal("Doubled")
    assert zoo(f"export {run} -o a.onnx --stochastic").is_refusal("does not take --stochastic")
    Path("a.onnx").write_text("mine")
    assert zoo(f"export {run} -o a.onnx").is_refusal("--force")


@pytest.mark.wide
def test_a_plain_zip_is_exported_with_its_statistics_for_any_batch(zoo):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    (model := PPO("MlpPolicy", env, n_steps=32, batch_size=32, seed=0).learn(32)).save("agent")
    assert zoo("export agent --env Pendulum-v1 -o policy.onnx").is_refusal("--vecnormalize")
    env.save("vecnormalize.pkl")
    session = onnxruntime.InferenceSession(zoo("export agent --env Pendulum-v1 -o policy.onnx").folder)
    observations = np.random.default_rng(0).normal(size=(100_001, 3)).astype(np.float32)
    (actions,) = session.run(None, {"observation": observations})
    assert session.get_inputs()[0].shape == ["batch", 3]
    np.testing.assert_allclose(
        actions, model.predict(env.normalize_obs(observations), deterministic=True)[0], atol=1e-6
    )
