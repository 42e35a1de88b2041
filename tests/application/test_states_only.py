"""Runs whose demonstrations have no actions."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from sb3_ext.demos import load_demonstrations
from tests.application.test_resume import INTERRUPT, stopped
from tests.driver import same, weights
from tests.results import write
from tests.toys import Shapes, scripted
from zoo.config.run_config import check
from zoo.config.sources import parse_pairs
from zoo.envs.pipeline import preprocess_demonstrations
from zoo.runs.folder import RunFolder
from zoo.sweeps.suite import read_suite
from zoo.trained import LogAgent

RECORD = "record --algo ppo --env CartPole-v1 --episodes 2 --max-steps 30"
NAMES = ["x", "speed", "angle", "spin"]


def write_log(names=("obs_0", "obs_1", "obs_2", "obs_3"), action=None):
    """Write three episodes in which the pole falls, with no flag that says so."""
    demos = scripted(gym.make("CartPole-v1"), lambda observation: int(observation[2] > 0), episodes=3)
    frame = pd.DataFrame(demos.observations, columns=names).assign(episode=np.repeat(range(3), demos.lengths))
    frame.assign(**{action: demos.actions} if action else {}).to_csv("log.csv", index=False)
    return demos


def test_what_needs_actions_refuses_before_it_starts(zoo):
    assert "2 episodes, 60 steps, no actions, mean return 30.00" in zoo(f"{RECORD} --no-actions -o states.npz").out
    write_log()
    for line in ("--algo advil --env CartPole-v1 --demos states.npz", "--algo advil --demos log.csv"):
        assert zoo(f"train {line}").is_refusal("there are no actions, and advil needs them", "--algo adril")
    assert zoo("evaluate --algo ppo --env CartPole-v1 --demos log.csv").is_refusal("log.csv: there are no actions")
    for algo in ("advil", "hg_dagger", "meta_controller", "ppo"):
        assert zoo(f"train --algo {algo} --no-actions").is_refusal(f"--no-actions: {algo} cannot", "--algo adril")
    assert zoo(f"{RECORD} --no-actions --format minari -o set").is_refusal("must have actions")
    assert not Path("logs").exists()


@pytest.mark.wide
def test_a_file_without_actions_and_the_setting_give_one_run(zoo):
    zoo(f"{RECORD} -o acted.npz")
    zoo(f"{RECORD} --no-actions -o states.npz")
    flags = ("--demos states.npz", "--demos acted.npz --no-actions", "--demos acted.npz")
    states, dropped, acted = (zoo.train("adril", flags=flag) for flag in flags)
    assert "Demonstrations: 2 episodes, 60 steps, no actions" in dropped.err
    assert same(weights(states.folder), weights(dropped.folder))
    assert not same(weights(acted.folder), weights(dropped.folder))
    given = [(run.result["given"]["no_actions"], run.result["given"]["expert_labels"]) for run in (states, acted)]
    assert given == [(True, 0), (False, 60)]
    assert zoo(f"train -i {dropped.folder} -n 64 --final-episodes 1").result["given"]["no_actions"]


@pytest.mark.wide
@pytest.mark.parametrize("flags", ["--demos log.csv", "--expert ppo --n-demos 1 --no-actions"])
def test_a_resume_is_exact(zoo, flags):
    write_log()
    command = zoo.tiny("adril", flags=flags, frame_stack=2, **INTERRUPT)
    whole, folder = zoo(command), stopped(zoo, command)
    kept = load_demonstrations(RunFolder.open(folder).demonstrations)
    assert (kept.actions, kept.terminated.all()) == (None, "log.csv" in flags)
    assert whole.err.count("3 of 3 are taken to have reached a terminal state") == ("log.csv" in flags)
    Path("log.csv").unlink()
    resumed = zoo(f"train --resume {folder}")
    assert same(weights(whole.folder), weights(resumed.folder))
    assert resumed.result["given"] == whole.result["given"]
    assert resumed.result["given"]["no_actions"]


@pytest.mark.wide
def test_an_agent_of_a_log_without_actions_acts_and_is_judged(zoo):
    onnxruntime = pytest.importorskip("onnxruntime")
    demos = write_log(NAMES, "push")
    Path("states.yml").write_text(f"episode: episode\nobservations: {NAMES}\n")
    Path("acted.yml").write_text(f"episode: episode\nobservations: {NAMES}\nactions: push\n")
    run = zoo.train("adril", flags="--demos log.csv --columns states.yml").folder
    rows, agent = dict(zip(NAMES, demos.observations.T.copy(), strict=True)), LogAgent(run)
    actions = agent.model.predict(demos.observations, deterministic=True)[0].tolist()
    assert agent.act(rows)["action"].tolist() == agent.columns.predict(agent.model, rows)["action"].tolist() == actions
    session = onnxruntime.InferenceSession(zoo(f"export {run} -o policy.onnx").folder)
    assert session.run(["action"], rows)[0].tolist() == actions
    assert zoo(f"evaluate {run} --demos log.csv").is_refusal("there are no actions")
    report = zoo(f"evaluate {run} --demos log.csv --columns acted.yml --json").json
    assert report["agreement"] == pytest.approx(np.mean(demos.actions == actions), abs=0.02)


@pytest.mark.parametrize(("kind", "frames"), [("image", 2), ("tuple", 1)])
def test_preprocessing_treats_states_as_it_does_with_actions(kind, frames):
    config = check(parse_pairs(["algo:adril", "env:Shapes-v0", f"frame_stack:{frames}"], "test"))
    task = Shapes(observations=kind)
    demos = scripted(task, lambda _: task.action_space.sample(), episodes=2)
    acted, states = (preprocess_demonstrations(one, config, task) for one in (demos, demos.without_actions()))
    assert states.actions is None
    np.testing.assert_equal(states.transitions(), acted.transitions()._replace(actions=None))


def test_a_suite_takes_the_setting(zoo):
    runs = "[{algos: [adril, ppo], no_actions: true}, {algos: adril, n_demos: 2, variants: [{no_actions: true}, {}]}]"
    Path("suite.yml").write_text(f"envs: CartPole-v1\nruns: {runs}\n")
    from_file = [entry.overrides.get("no_actions") for entry in read_suite(Path("suite.yml"))]
    assert from_file == [True, None, True, None]
    assert zoo("sweep --algos advil --envs CartPole-v1 --no-actions").is_refusal("--no-actions: advil cannot")


def test_the_leaderboard_keeps_runs_without_actions_apart(zoo):
    states = {"given": {"kind": "k", "no_actions": True}}
    for env in ("A-v0", "B-v0"):
        write(f"{env}-rival", "gail", env=env, given={"kind": "k"})
    write("a", "adril", env="A-v0", given={"kind": "k"}, config={"no_actions": False})
    write("b0", "adril", 0, env="B-v0", config={"no_actions": True}, **states)
    write("b1", "adril", 1, env="B-v0", **states)
    assert zoo("leaderboard --json").json["overall"] == []  # no variant of adril has both tasks
    write("b2", "adril", 2, env="B-v0", given={"kind": "k"})
    rows = [row for row in zoo("leaderboard --json").json["tables"][1]["rows"] if row["algo"] == "adril"]
    assert sorted((row["seeds"], row["variant"]) for row in rows) == [([0, 1], {"no_actions": True}), ([2], {})]
    assert "adril (states alone)" in zoo("leaderboard").out.lower()
