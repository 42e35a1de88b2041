"""Tasks with subgoals, through the command line."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from sb3_ext import HgDAgger, MetaController
from sb3_ext.envs.scripted_expert import record_expert
from tests.driver import same, weights
from tests.toy_errands import record_fork

SMALL = {"env_kwargs": {"n_rooms": 2}}


def test_a_run_counts_its_labels_and_is_scored_by_success(zoo):
    outcome = zoo.train("hg_dagger", "Rooms-v0", "-n 5000 --eval-freq 16", max_labels=60, **SMALL)
    result = outcome.result
    assert result["given"]["expert_labels"] == sum(result["given"]["labels_by_level"].values()) == 60
    assert 0 < result["curve"][0]["expert_labels"] < 60
    assert result["steps"] < 5000
    assert (result["metric"], set(result["scores"]) - {0, 1}) == ("success", set())
    assert "60 expert labels" in outcome.out
    assert len(zoo(f"evaluate {outcome.folder} --json").json["scores"]) == 500


def test_a_video_has_a_caption(zoo):
    heights = []
    for algo in ("ppo", "hg_dagger"):
        assert zoo(f"enjoy {zoo.train(algo, 'Rooms-v0', '-n 16').folder} -n 3 --video {algo}.gif").status == 0
        heights.append(Image.open(f"{algo}.gif").height)
    assert heights[0] < heights[1]


@pytest.mark.parametrize("algo", ["bc", "dagger"])
def test_flat_learners_take_the_scripted_expert(zoo, algo):
    result = zoo.train(algo, "Rooms-v0", "-n 64 --expert scripted --n-demos 2", **SMALL).result
    shown = record_expert(gym.make("Rooms-v0", n_rooms=2), 2, 1_000_001_000).n_steps
    assert result["given"]["expert_labels"] == shown + 64 * (algo == "dagger")


def test_the_meta_controller_drives_a_runs_low_level_and_owes_its_labels(zoo):
    low = zoo.train("hg_dagger", "Rooms-v0", **SMALL)
    demos = record_expert(gym.make("Rooms-v0", n_rooms=2), 2, labels="subgoals")
    demos.save("labels.npz")
    result = zoo.train("meta_controller", "Rooms-v0", "--demos labels.npz", controllers=str(low.folder), **SMALL).result
    assert result["given"]["expert_labels"] == low.result["given"]["expert_labels"] + demos.n_steps
    other = zoo.train("hg_dagger", "Rooms-v0", "--seed 2", **SMALL).folder
    again = zoo(f"train -i logs/meta_controller/Rooms-v0_1 -n 2 --final-episodes 1 -params controllers:{other}").folder
    driven = MetaController.load(again / "Rooms-v0.zip").controllers
    assert same(driven.state_dict(), HgDAgger.load(other / "Rooms-v0.zip").policy.low.state_dict())
    assert zoo.train("bc", "Rooms-v0", "--demos labels.npz", **SMALL).is_refusal("holds subgoals")


def test_a_run_keeps_its_labels_for_the_next(zoo):
    first = zoo.train("hg_dagger", "Rooms-v0", **SMALL)
    second = zoo.train("hg_dagger", "Rooms-v0", f"-i {first.folder}", **SMALL)
    kept = np.load(second.folder / "labels.npz")
    bought = first.result["given"]["expert_labels"] + second.result["given"]["expert_labels"]
    assert len(kept["subgoals/labels"]) + len(kept["actions/labels"]) == bought


@pytest.mark.wide
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("hg_dagger", {"low_level": "q"}),
        ("hg_dagger", {"demos": "maze.npz"}),
        ("meta_controller", {"expert": "scripted"}),
        ("meta_controller", {"demos": "maze.npz"}),
        ("dagger", {"expert": "scripted"}),
    ],
)
def test_a_resume_in_the_maze_is_exact(zoo, algo, settings):
    record_expert(gym.make("Rooms-v0", n_rooms=2), 2).save("maze.npz")
    if algo == "meta_controller" and "expert" in settings:
        settings = settings | {"controllers": str(zoo.train("hg_dagger", "Rooms-v0", **SMALL).folder)}
    command = zoo.tiny(algo, "Rooms-v0", callback="tests.toys.Interrupt", **settings, **SMALL)
    unbroken = zoo(command)
    Path("interrupt").write_text("100 SIGINT")
    assert zoo(command).status == 130
    resumed = zoo(f"train --resume logs/{algo}/Rooms-v0_2")
    assert same(weights(resumed.folder), weights(unbroken.folder))
    assert resumed.result["given"] == unbroken.result["given"]
    assert "saved" not in resumed.err


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--algo hg_dagger --env CartPole-v1", "sb3_ext.envs.subgoals.Subgoals"),
        ("--algo bc --env CartPole-v1 --expert scripted", "sb3_ext.envs.subgoals.Subgoals"),
        ("--algo meta_controller --env CartPole-v1 -params controllers:hg_dagger", "sb3_ext.envs.subgoals.Subgoals"),
        ("--algo hg_dagger --env Rooms-v0 --n-demos 3", "only with --demos"),
        ("--algo ppo --env Rooms-v0 -params controllers:hg_dagger", "takes no controllers"),
        ("--algo hg_dagger --env Rooms-v0 --expert ppo", "learns from subgoals"),
        ("--algo hg_dagger --env Rooms-v0 -params max_labels:0", "max_labels is 0"),
        (
            "--algo hg_dagger --env CartPole-v1 -params normalize:true env_wrapper:tests.toys.WithSubgoals",
            "normalize",
        ),
    ],
)
def test_what_cannot_work_is_refused(zoo, flags, phrase):
    assert zoo(f"train {flags}").is_refusal(phrase)
    assert not Path("logs").exists()


FORK = "tests.toy_errands:Fork-v0"


def write_log(**changes):
    demos = record_fork(8)
    table = {"run": np.repeat(np.arange(8), 6), "place": demos.observations[:, 0], "sign": demos.observations[:, 1]}
    table |= {"move": demos.actions, "aim": np.array(demos.subgoal_names)[demos.subgoals]}
    pd.DataFrame(table | changes).to_csv("log.csv", index=False)
    Path("log.yml").write_text("episode: run\nobservations: [place, sign]\nactions: [move]\nsubgoal: aim\n")
    return "--demos log.csv --columns log.yml"


def test_a_log_with_subgoals_is_all_that_the_meta_controller_needs(zoo):
    outcome = zoo(f"train --algo meta_controller --env {FORK} {write_log()} -n 100 --final-episodes 10")
    assert outcome.result["scores"] == [1] * 10
    assert outcome.result["given"]["expert_labels"] == 8 * (6 + 2)
    assert "Subgoals: go home (33%), turn 0 (" in outcome.out + outcome.err
    assert zoo(f"train -i {outcome.folder} -n 1 --final-episodes 10").result["scores"] == [1] * 10


@pytest.mark.wide
def test_both_levels_are_learned_judged_and_exported_without_an_environment(zoo):
    folder = zoo(f"train --algo meta_controller {write_log()} -n 200").folder
    assert zoo(f"evaluate '{folder}' --demos log.csv --json").json["agreement"] == 1
    assert zoo(f"export '{folder}' -o agent.onnx").status == 0


def test_an_agent_that_is_trained_on_keeps_its_subgoals(zoo):
    first = zoo.train("meta_controller", FORK, f"{write_log()} -n 1").folder
    flags = f"-i {first} -n 1 {write_log(aim=['turn 1'] * 48)}"
    second = zoo.train("meta_controller", FORK, flags).folder
    assert MetaController.load(second / "Fork-v0.zip").subgoal_names == ["go home", "turn 0", "turn 1"]
    write_log(aim=["rest"] * 48)
    assert zoo.train("meta_controller", FORK, flags).is_refusal("episode 0, step 0: the subgoal is 'rest'")
    flat = zoo.train("meta_controller", FORK, f"{write_log(aim='')} -n 1").folder
    assert zoo.train("meta_controller", FORK, f"-i {flat} -n 1 {write_log()}").result["given"]["expert_labels"] == 48


def test_a_task_with_subgoals_needs_them_or_controllers(zoo):
    record_expert(gym.make("Rooms-v0", n_rooms=2), 1).without_subgoals().save("flat.npz")
    assert zoo.train("meta_controller", "Rooms-v0", "--demos flat.npz", **SMALL).is_refusal("needs controllers")
    outcome = zoo.train("meta_controller", "Rooms-v0", "--demos flat.npz -n 1", find_subgoals=True, **SMALL)
    assert "too few to find any" in outcome.out + outcome.err


def test_a_gap_in_the_subgoals_stops_only_those_that_read_them(zoo):
    flags = write_log(aim=["a"] * 14 + [""] + ["b"] * 33)
    assert zoo.train("meta_controller", FORK, flags).is_refusal("episode 2, step 2 has no subgoal")
    assert zoo.train("advil", FORK, flags).status == 0


def test_found_subgoals_are_shown(zoo):
    demos = record_fork(8)
    replace(demos, actions=demos.actions.clip(1), subgoals=None, subgoal_names=()).save("flat.npz")
    outcome = zoo(f"train --algo meta_controller --env {FORK} --demos flat.npz -n 1 --final-episodes 1")
    assert "Found: until action 1 (67%), until the end (33%)." in outcome.out + outcome.err


@pytest.mark.parametrize("algo", ["hg_dagger", "meta_controller"])
def test_recordings_of_the_maze_are_counted(zoo, algo):
    demos = record_expert(gym.make("Rooms-v0", n_rooms=2), 2)
    demos.save("maze.npz")
    settings = {"max_labels": 1} if algo == "hg_dagger" else {"controllers": None}
    given = zoo.train(algo, "Rooms-v0", "--demos maze.npz", **settings, **SMALL).result["given"]
    assert given["expert_labels"] == demos.n_steps + len(demos.option_starts) + (algo == "hg_dagger")
