"""What users stored with a release opens in every later one. A new format adds a folder, and changes none."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch as th
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_ext import QEP, AlphaZero, DncPPO, MetaController
from sb3_ext.alphazero import Soap
from sb3_ext.common.schedules import linear
from sb3_ext.common.storage.serialization import decode
from sb3_ext.demos import load_demonstrations
from sb3_ext.state import attribute_keys, derived_attributes, state_attributes
from tests.installed import ALGORITHMS
from tests.stored import check_run, stop_halfway
from tests.toy_errands import Fork
from zoo.config.options import DEMO_SEED
from zoo.registry import find_algorithm
from zoo.runs.resume_callback import ResumeCallback
from zoo.runs.snapshot import Snapshot

FORMATS = sorted(Path(__file__).with_name("formats").iterdir())


def runs(kind, algorithms=ALGORITHMS):
    found = [run for folder in FORMATS for algo in algorithms for run in folder.glob(f"{kind}/{algo}/*")]
    assert found
    return pytest.mark.parametrize("run", found, ids=lambda run: f"{run.parents[2].name}-{run.parent.name}")


@runs("finished")
def test_a_model_scores_as_it_did(zoo, run):
    check_run(zoo, run)


@pytest.mark.wide
@runs("finished", ["qep", "advil", "adril"])
def test_a_new_run_starts_from_a_model(zoo, run):
    flags = f"--demos '{run.parents[2]}/demonstrations.npz'" * (run.parent.name != "qep")
    line = f"train --algo {run.parent.name} --env CartPole-v1 -i '{run}' {flags} -n 16 --final-episodes 1"
    assert zoo(line).result["steps"] >= 16


@runs("stopped")
def test_a_checkpoint_goes_on(zoo, run):
    shutil.copytree(run, "run")
    outcome = zoo("train --resume run")
    if stable_baselines3.__version__.startswith("2.2") and outcome.status:  # its objects are built otherwise
        assert outcome.is_refusal("versions that wrote it", "-i")
        shutil.copy(run.parents[2] / "demonstrations.npz", ".")
        outcome = zoo(f"train -i run/checkpoint.zip -conf {next(Path('run').glob('*/config.yml'))} --final-episodes 1")
    else:
        assert "Resuming" in outcome.err
    assert outcome.result["steps"] >= 96


NOT_STATE = {"_strategy", "_q", "_q_target", "_actor", "_online_tensors", "_target_tensors"}
"""Attributes of formats 1 and 2 that the code makes anew."""


def count_restored(node, value, arrays):
    """Assert that a live value has the numbers, arrays and generators of a node in a file, and count those."""
    match node:
        case ["object", _, _, attributes]:
            cls, count = type(value), 0
            for key, part in attributes.items():
                name = key.removeprefix("state:") if ":" in key else attribute_keys(cls).get(key)
                attribute = key if name is None else state_attributes(cls)[name]
                if key not in NOT_STATE and attribute not in derived_attributes(cls) and part != ["leave", None]:
                    count += count_restored(part, getattr(value, attribute), arrays)
            return count
        case ["collection", _, "list" | "deque", _, items]:
            return sum(count_restored(item, own, arrays) for item, own in zip(items, value, strict=True))
        case ["mapping", _, _, pairs]:
            return sum(count_restored(item, value[key], arrays) for key, item in pairs)
        case ["tensor", _, array, *_]:
            return count_restored(array, value.detach().numpy(), arrays)
        case ["array" | "rows", _, {"axes": axes} as packed]:
            rows = decode(packed["inline"]) if "inline" in packed else arrays[packed["index"]]
            np.testing.assert_array_equal((value[: len(rows)] if node[0] == "rows" else value).transpose(axes), rows)
        case ["generator", _, "numpy", state]:
            assert value.bit_generator.state == decode(state)[0]
        case ["generator", _, "torch", state]:
            assert th.equal(value.get_state(), decode(state))
        case list():
            return 0
        case _:
            assert value == node
    return 1


@pytest.mark.wide
@pytest.mark.skipif(stable_baselines3.__version__.startswith("2.2"), reason="its objects are built otherwise")
@pytest.mark.parametrize("moved", [False, True], ids=["in place", "moved"])
@runs("stopped")
def test_a_checkpoint_goes_on_from_its_step_with_all_its_state(zoo, run, moved, monkeypatch):
    with zipfile.ZipFile(run / "checkpoint.zip") as archive:
        steps, learner = json.loads(archive.read("zoo/checkpoint.json"))["steps"], Snapshot.read(archive, "zoo/learner")
    stored = load_from_zip_file(run / "checkpoint.zip", load_data=False, device="cpu")[1]
    checked = []

    def resume_and_check(callback, checkpoint, resume=ResumeCallback._resume):
        built = set(vars(callback.model))
        resume(callback, checkpoint)
        assert set(vars(callback.model)) == built  # no value went to an attribute that the code no longer reads
        assert callback.model.num_timesteps == steps > 0
        for name, state in callback.model.get_parameters().items():
            if "param_groups" in state:
                th.testing.assert_close(state["state"], stored[name]["state"], rtol=0, atol=0)
                checked.extend(state["state"])
        assert count_restored(learner.tree["model"], callback.model, learner.arrays) > 20
        assert count_restored(learner.tree["history"], callback.run.history, learner.arrays) > 0
        assert count_restored(learner.tree["ledger"], callback.run_state["ledger"], learner.arrays) > 0

    monkeypatch.setattr(ResumeCallback, "_resume", resume_and_check)
    if moved:
        cls = find_algorithm(run.parent.name).load_class()
        monkeypatch.setitem(sys.modules, "elsewhere", sys.modules[cls.__module__])
        monkeypatch.setattr(cls, "__module__", "elsewhere")
    shutil.copytree(run, "run")
    assert zoo("train --resume run").result["restarts"] == []
    assert checked


def test_subgoals_and_the_models_that_came_with_them():
    demos = load_demonstrations(FORMATS[6] / "subgoals.npz")
    assert (demos.subgoal_names, demos.subgoals.tolist()) == (("go home", "turn 0", "turn 1"), [2] * 4 + [0] * 2)
    model = MetaController.load(FORMATS[6] / "both_levels.zip", demonstrations=demos)
    assert evaluate_policy(model.learn(1), Monitor(Fork()), 10)[0] == 1
    optimizer = AlphaZero.load(FORMATS[6] / "soap.zip").learn(8).policy.optimizer
    assert (type(optimizer), next(iter(optimizer.state.values()))["step"]) == (Soap, 6)


def test_demonstrations_without_actions():
    demos = load_demonstrations(FORMATS[3] / "states.npz")
    assert demos.summary() == "2 episodes, 60 steps, no actions, mean return 30.00"
    np.testing.assert_equal(demos.observations[0], gym.make(demos.env_id).reset(seed=DEMO_SEED)[0])


@pytest.mark.parametrize("folder", [one for one in FORMATS if (one / "finished").exists()], ids=lambda one: one.name)
def test_demonstrations_and_results(zoo, folder):
    demos = load_demonstrations(folder / "demonstrations.npz")
    assert (demos.summary(), demos.env_id) == ("2 episodes, 60 steps, mean return 30.00", "CartPole-v1")
    board = zoo(f"leaderboard '{folder}/finished' --json").json
    stored = {path.parents[1].name: json.loads(path.read_text())["mean"] for path in folder.rglob("result.json")}
    assert {row["algo"]: row["mean"] for table in board["tables"] for row in table["rows"]} == stored


@pytest.mark.wide
@pytest.mark.slow
def test_sb3s_own_algorithms_load_without_this_project(zoo):
    lines = ["import sys", "sys.modules['sb3_ext'] = sys.modules['zoo'] = sys.modules['tests'] = None"]
    for spec in map(find_algorithm, ALGORITHMS):
        if spec.zip_marks:
            kwargs = {"actions": spec.action_spaces[0], "observations": "tuple"}
            run = zoo.train(
                spec.name, "Shapes-v0", "-n 16", env_kwargs=kwargs, learning_rate="lin_0.01", normalize=True
            )
            package, name = spec.target.replace("sb3_ext.fast", "stable_baselines3").split(":")
            lines += [f"import {package}", f"model = {package}.{name}.load('{run.folder}/Shapes-v0.zip')"]
            lines += ["model.predict(model.observation_space.sample())", "assert model.lr_schedule(0.5) == 0.005"]
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", "\n".join(lines)], check=True)


def test_a_qep_of_format_1_keeps_the_defaults_that_it_had(zoo):
    run = FORMATS[0] / "finished/qep/CartPole-v1_1"
    env = gym.make("CartPole-v1")
    bounds = {"observation_space": env.observation_space}  # which vary with Gymnasium's version
    model = QEP.load(run / "CartPole-v1.zip", env, "cpu", bounds, policy_kwargs={"net_arch": [4]}).learn(64)
    model.save("again")
    again = QEP.load("again")
    assert (again.es_noise, again.actor_share, again.policy.dueling, again.policy.popart) == (
        "rank_one",
        1,
        False,
        None,
    )
    assert zoo(f"train -i '{run}' -n 64 --final-episodes 1").result["config"]["policy_kwargs"]["dueling"] is False
    result = json.loads((run / "result.json").read_text())
    result["config"]["learning_rate"] = repr(linear(0.002))  # as a result describes the default
    Path("result.json").write_text(json.dumps(result))
    assert zoo("train -conf result.json --final-episodes 1").result["config"]["learning_rate"] == "lin_0.002"


@pytest.mark.skipif(stable_baselines3.__version__.startswith("2.2"), reason="its objects are built otherwise")
def test_a_qep_of_format_1_can_be_stopped_again(zoo, monkeypatch):
    shutil.copytree(FORMATS[0] / "stopped/qep/CartPole-v1_1", "run")
    with monkeypatch.context() as patch:
        patch.setattr(ResumeCallback, "_on_step", stop_halfway)
        assert zoo("train --resume run").status == 130
    config = zoo("train --resume run").result["config"]
    assert (config["n_steps"], config["es_noise"], config["advantage_learning"]) == (5, "rank_one", 0)


def test_a_dnc_ppo_of_format_1_keeps_the_defaults_that_it_had(zoo):
    run = FORMATS[0] / "finished/dnc_ppo/CartPole-v1_1"
    env = gym.make("CartPole-v1")
    DncPPO.load(run / "CartPole-v1.zip", env, "cpu", {"observation_space": env.observation_space}).learn(8).save(
        "again"
    )
    model = DncPPO.load("again")
    assert (model.gamma, model.explore_until, model.policy.history) == (0.99, 0, False)
    assert (model.policy.core.layers[0].sizes.n_read_heads, type(model.policy.optimizer).__name__) == (4, "FusedAdam")
    for start, vf_coef in ((f"-i '{run}'", 0.1), (f"-conf '{run}/result.json'", 0.5)):
        config = zoo(f"train {start} -n 8 --final-episodes 2").result["config"]
        assert (config["vf_coef"], config["policy_kwargs"]["core_kwargs"]["masked_lookup"]) == (vf_coef, False)
    with_lstm = DncPPO.former_defaults(1, {"policy_kwargs": {"core_class": "sb3_ext.dnc.LSTM"}})
    assert "core_kwargs" not in with_lstm["policy_kwargs"]


def test_an_alphazero_of_format_1_is_not_sized_from_its_game(zoo):
    run = FORMATS[0] / "finished/alphazero/TicTacToe-v0_1"
    model = AlphaZero.load(run / "TicTacToe-v0.zip", gym.make("TicTacToe-v0"), policy_kwargs={"net_arch": [4]})
    assert (model.learn(8).blunder_rate, model.mlp_defaults) == (0, {})
    for start, rate in ((f"-i '{run}'", None), (f"-conf '{run}/result.json'", 0)):
        config = zoo(f"train {start} -n 8 --final-episodes 2").result["config"]
        assert (config["blunder_rate"], config["policy_kwargs"]) == (
            rate,
            {"net_arch": [4], "knots": None, "optimizer_class": None},
        )
    assert AlphaZero.former_defaults(1, {})["policy_kwargs"] == {
        "net_arch": None,
        "knots": None,
        "optimizer_class": None,
    }
