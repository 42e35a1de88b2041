import json
import os
from pathlib import Path

import pytest

from tests.driver import finish


def write(name, algo="ppo", seed=0, score=1.0, **fields):
    result = {"format": 1, "algo": algo, "env": "Toy-v0", "seed": seed, "steps": 100, "train_seconds": 2.0}
    result |= {"metric": "return", "scores": [score - 1, score + 1], "mean": score} | fields
    folder = Path("logs", algo, f"Toy-v0_{name}")
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(json.dumps(result))
    return folder / "result.json"


def test_rows_are_ranked_by_their_mean_over_seeds(zoo):
    for name, (algo, seed, score) in enumerate([("ppo", 0, 10), ("ppo", 1, 30), ("ppo", 1, 30), ("dqn", 0, 25)]):
        write(name, algo, seed, score)
    (table,) = zoo("leaderboard logs logs/ppo --json").json["tables"]
    rows = [(row["algo"], row["mean"], row["std"], row["seeds"]) for row in table["rows"]]
    assert rows == [("dqn", 25, None, [0]), ("ppo", 20, pytest.approx(200**0.5), [0, 1])]
    assert zoo("leaderboard").out.splitlines()[4].split() == ["ppo", "20.0", "14.1", "10.0", "2", "100", "2.0", "s"]


def test_unlike_runs_are_never_averaged(zoo):
    write(1, score=5, config={"gamma": 0.9, "tau": 1, "seed": 0})
    write(2, score=3, seed=1, config={"gamma": 0.5, "tau": 1, "seed": 1})
    write(3, env_kwargs={"gravity": 1})
    plain, heavy = zoo("leaderboard --json").json["tables"]
    assert [row["variant"] for row in plain["rows"]] == [{"gamma": 0.9}, {"gamma": 0.5}]
    assert heavy["env_kwargs"] == {"gravity": 1}


def test_like_runs_are_averaged_and_a_changed_task_shows(zoo):
    for seed, rate in enumerate(["lin_1e-3", "lin_0.001"]):
        write(seed, seed=seed, config={"learning_rate": rate, "env_wrapper": "my.Limit"})
    (row,) = zoo("leaderboard --json").json["tables"][0]["rows"]
    assert (row["seeds"], row["variant"]) == ([0, 1], {"env_wrapper": "my.Limit"})
    Path("logs").rename("Toy-v0_2026")
    assert len(zoo("leaderboard Toy-v0_2026 --json").json["tables"]) == 1


def test_broken_and_unfinished_runs_are_listed_and_never_count(zoo):
    write(1, score=-200)
    write(2).write_text('{"format": 1, "al')
    write(3).write_text("[]")
    write(4, format=2)
    write(5, mean=1000)
    write(6, mean=float("nan"))
    write(7, scores=[])
    write(8).unlink()
    board = zoo("leaderboard --json").json
    assert [row["seed_means"] for row in board["tables"][0]["rows"]] == [[-200]]
    assert [problem["status"] for problem in board["problems"]] == ["broken"] * 6 + ["unfinished"]
    assert "format 2" in board["problems"][2]["reason"]
    assert "Toy-v0_8: unfinished" in zoo("leaderboard").out


def test_users_text_stays_text(zoo):
    write(1, env_kwargs={"map": "[/bold]:smile:\x1b[2J"})
    assert r"map:[/bold]:smile:\x1b[2J" in zoo("leaderboard").out


def test_a_terminal_that_knows_only_ascii(zoo):
    write(1, env_kwargs={"map": "Zoë"})
    outcome = finish(zoo.launch("leaderboard", env=os.environ | {"PYTHONIOENCODING": "ascii"}))
    assert (outcome.status, outcome.out.splitlines()[0]) == (0, r"Toy-v0 map:Zo\xeb")


def test_a_folder_without_runs(zoo):
    assert zoo("leaderboard absent").is_refusal("absent does not exist")
    assert zoo("leaderboard .").is_refusal("no run")
