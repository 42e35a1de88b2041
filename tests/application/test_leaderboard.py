import csv
import html
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tests.driver import finish, same, weights
from tests.results import AWKWARD, write, write_controller, write_on_log


def test_rows_are_ranked_by_their_mean_over_seeds(zoo):
    for name, (algo, seed, score) in enumerate([("ppo", 0, 10), ("ppo", 1, 30), ("ppo", 1, 30), ("dqn", 0, 25)]):
        write(name, algo, seed, score)
    (table,) = zoo("leaderboard logs logs/ppo --json").json["tables"]
    rows = [(row["algo"], row["mean"], row["std"], row["seeds"]) for row in table["rows"]]
    assert rows == [("dqn", 25, None, [0]), ("ppo", 20, pytest.approx(200**0.5), [0, 1])]
    assert [row["interval"] for row in table["rows"]] == [None, [9, 31]]  # 20 ± 127, cut to the episodes' range
    assert " ".join(zoo("leaderboard").out.splitlines()[4].split()) == "2 ppo 20.0 9.0 to 31.0 10.0 2 100 2.0 s"
    write("far", "a2c", scores=[-200, 200], score=0)
    interval = zoo("leaderboard --json").json["tables"][0]["rows"][1]["interval"]
    assert interval == pytest.approx([20 - 127.062, 20 + 127.062], abs=1e-3)


def test_leads_that_are_not_significant_are_named(zoo):
    for algo, level in {"a2c": 100, "dqn": 99.5, "ppo": 50, "sac": 49.5}.items():
        for seed in range(3):
            write(seed, algo, seed, level + seed)
    assert [row["too_close_to"] for row in zoo("leaderboard --json").json["tables"][0]["rows"]] == [[], [1], [], [3]]
    assert "a2c has the highest mean, but its lead over dqn is not significant." in zoo("leaderboard").out
    assert "3 seeds are too few to trust an interval" in zoo("leaderboard").out
    assert "Below the first row, too close to call: ppo and sac." in zoo("leaderboard").out
    for seed in range(3):
        write(f"other{seed}", "a2c", seed, 99.8 + seed, config={"gamma": 0.5})
    sentence = "a2c (rank 1) has the highest mean, but its lead over a2c (rank 2) or dqn is not significant."
    assert sentence in zoo("leaderboard").out


def test_a_summary_comes_first_and_a_clear_lead_is_called_so(zoo):
    for env, algo, level in [("A", "qep", 50), ("A", "ppo", 9), ("B", "qep", 9), ("B", "ppo", 9), ("C", "ppo", 0)]:
        for seed in range(5):
            write(f"{env}{seed}", algo, seed, level + seed, env=env)
    lines = zoo("leaderboard").out.splitlines()
    assert lines[1].startswith(
        "Given reward. Of 2 tasks on which algorithms met, 1 has a significant leader: qep on 1 of"
    )
    verdicts = {
        "qep leads, and its lead is significant.",
        "ppo and qep share the highest mean.",
        "ppo is the only entry.",
    }
    assert verdicts <= {*lines}


def test_labels_are_words_unless_those_would_be_the_same(zoo):
    variants = [{"policy_kwargs": {"core_class": "sb3_ext.dnc.LSTM", "history": False}}, {"n_timesteps": 50000}]
    for number, config in enumerate([*variants, {"env_wrapper": "a.Limit"}, {"env_wrapper": "b.Limit"}]):
        write(number, score=-number, config=config)
    shown = zoo("leaderboard").out
    for label in ("(core LSTM, history off)", "(budget 50,000)", "(env_wrapper:a.Limit)", "(env_wrapper:b.Limit)"):
        assert f" ppo {label} " in shown


def test_tuned_rows_show_their_trials_and_are_compared_across_tasks(zoo):
    for env, gamma in [("A", 0.5), ("B", 0.6)]:
        write(f"plain{env}", env=env, score=1, config={"gamma": 0.9})
        write(f"tuned{env}", env=env, score=2, config={"gamma": gamma, "tuning_trials": 12})
    board = zoo("leaderboard --json").json
    assert [(row["variant"], row["tuning_trials"]) for row in board["tables"][0]["rows"]] == [
        ({"tuning_trials": 12}, 12),
        ({}, 0),
    ]
    assert [row["variant"].get("tuning_trials") for row in board["overall"][0]["rows"]] == [12, None]
    shown = " ".join(zoo("leaderboard").out.split())
    assert "1 ppo (tuned in 12 trials) 2.000 1 12 100 2.0 s 2 ppo 1.000 1 0 100 2.0 s" in shown
    assert "The rows had unequal numbers of trials" in shown


@pytest.mark.slow
def test_a_row_that_was_scored_again_has_no_curve_and_a_command_that_repeats_it(zoo):
    run = zoo.train("a2c", "Pendulum-v1", "--env-kwargs max_episode_steps:7").folder
    again = zoo(f"evaluate {run} --env-kwargs g:2.0 --stochastic --episodes 2 --json").json
    assert again["trained_with"] == {"env_kwargs": {"max_episode_steps": 7}, "deterministic": True}
    Path("again").mkdir()
    Path("again/result.json").write_text(json.dumps(again))
    (row,) = zoo("leaderboard again --json").json["tables"][0]["rows"]
    assert row["curves"] == {}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(f"{row['command']} --json", shell=True, env=os.environ | {"PATH": path})
    assert json.loads(printed)["scores"] == again["scores"]


def test_only_agents_that_were_given_the_same_are_ranked_together(zoo):
    for algo in ("ppo", "qep", "bc", "advil", "gail", "dagger", "hg_dagger", "alphazero"):
        write(1, algo)
    write(2, given={"trained_agent": True})
    write(1, "theirs", given={"kind": "an expert"})
    tables = zoo("leaderboard --json").json["tables"]
    assert {table["given"]: sorted(row["algo"] for row in table["rows"]) for table in tables} == {
        "reward": ["ppo", "qep"],
        "reward, from a trained agent": ["ppo"],
        "demonstrations alone": ["advil", "bc"],
        "demonstrations and interaction": ["gail"],
        "an expert": ["dagger", "hg_dagger", "theirs"],
        "self-play": ["alphazero"],
    }


def test_algorithms_are_compared_over_the_tasks_that_they_share(zoo):
    for env, algo, scores in [("A", "ppo", [9, 9]), ("A", "dqn", [0, 4]), ("B", "ppo", [1, 1]), ("B", "dqn", [1, 2])]:
        for seed, score in enumerate(scores):
            write(f"{env}{seed}", algo, seed, score, env=env, config={"gamma": env})
    write("A", "a2c", score=3, env="A")
    write("C", "ppo", env="C")
    board = zoo("leaderboard --json").json
    (overall,) = board["overall"]
    assert [board["tables"][index]["scale"] for index in overall["tables"]] == [[-1, 9], [0, 2]]
    # Scaled, ppo has 1, 1 and 0.5, 0.5, and dqn 0.1, 0.5 and 0.5, 1.
    rows = [(row["algo"], row["iqm"], row["beats_next"]) for row in overall["rows"]]
    assert rows == [("ppo", 0.75, (1 + 0.25) / 2), ("dqn", 0.5, None)]
    assert "The lead of ppo over dqn is not significant." in zoo("leaderboard").out


def test_variants_are_followed_across_tasks_with_their_own_tuning(zoo):
    for env, shipped in {"A": 0.1, "B": 0.2, "C": 0.2}.items():
        write(f"{env}1", "dqn", score=1, env=env, config={"tau": shipped, "gamma": 1})
        write(f"{env}2", "dqn", score=2, env=env, config={"tau": 0.5, "gamma": 1})
        write(f"{env}3", "dqn", score=3, env=env, config={"tau": None, "gamma": 1})
    write("A4", "dqn", score=0, env="A", config={"tau": 0.1, "gamma": 0})
    for env in "ABD":
        write(env, "ppo", score=-1, env=env)
    two, three = zoo("leaderboard --json").json["overall"]
    assert (two["tables"], len(two["rows"]), three["tables"]) == ([0, 1], 4, [0, 1, 2])
    assert [row["variant"] for row in three["rows"]] == [{"tau": None}, {"tau": 0.5}, {}]
    assert three["rows"][2]["iqm"] == pytest.approx((3 / 5 + 3 / 5 + 1 / 3) / 3)


def test_other_demonstrations_under_one_name_are_not_averaged(zoo):
    for score, content in [(9, "good"), (1, "poor")]:
        write(score, "bc", score=score, config={"demos": "d.npz"}, given={"demonstrations_fingerprint": content})
    rows = zoo("leaderboard --json").json["tables"][0]["rows"]
    assert [(row["mean"], row["variant"]["fingerprint"]) for row in rows] == [(9, "good"), (1, "poor")]


@pytest.mark.parametrize("columns", ["80", "30"])
def test_a_narrow_terminal_cuts_no_name_or_number(zoo, monkeypatch, columns):
    write(1, score=-21, steps=12_345_678, config={"env_wrapper": "a.long.name" * 9})
    write(1, "hg_dagger", score=-0.011, given={"kind": "reward"})
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", columns)
    shown = zoo("leaderboard").out
    assert all(text in shown for text in ("hg_dagger", "-0.011", "12,345,678", "2: ppo (wrapper " + "a.long.name" * 9))


def test_curves_are_averaged_only_where_all_their_seeds_were_measured(zoo):
    for seed, points in enumerate([[(50, 1, 0), (100, 3, 4), (150, 5, 9)], [(75, 2, 2), (125, 6, 8)], []]):
        write(seed, seed=seed, curve=[dict(zip(("steps", "seconds", "mean"), point, strict=True)) for point in points])
    scores = {"y": [2, 4.5, 7.25], "low": [2, 4, 6.5], "high": [2, 5, 8], "seeds": 2}
    assert zoo("leaderboard --json").json["tables"][0]["rows"][0]["curves"] == {
        "steps": {"x": [75, 100, 125]} | scores,
        "seconds": {"x": [2, 3.5, 5]} | scores,
    }


@pytest.mark.parametrize("algo", ["qep", "dqn"])
@pytest.mark.wide
def test_a_rows_command_trains_the_run_again(zoo, algo):
    first = zoo.train(algo, flags="-n 64 -params policy_kwargs:dict(net_arch=[4],activation_fn=nn.Tanh)").folder
    command = shlex.split(zoo("leaderboard --json").json["tables"][0]["rows"][0]["command"])
    assert same(weights(zoo(shlex.join(command[1:])).folder), weights(first))
    assert len(zoo("leaderboard --json").json["tables"][0]["rows"]) == 1


def test_rl_zoos_runs_are_ranked_and_marked(zoo):
    write(1, score=15)
    for number in (2, 3, 4):
        run = Path(f"logs/ppo/Toy-v0_{number}")
        (run / "Toy-v0").mkdir(parents=True)
        (run / "Toy-v0.zip").touch()
        (run / "Toy-v0/config.yml").write_text("policy: MlpPolicy\nn_timesteps: 30")
        (run / "Toy-v0/args.yml").write_text(f"algo: ppo\nenv: Toy-v0\nseed: {number}\nenv_kwargs: null")
        (run / "0.monitor.csv").write_text('#{"t_start": 1}\nr,l,t\r\n4,10,1.0\r\n8,20,5.0\r\n9,')
    np.savez("logs/ppo/Toy-v0_2/evaluations.npz", timesteps=[10, 20], results=[[50, 70], [10, 30]])
    Path("logs/ppo/Toy-v0_4/evaluations.npz").write_text("cut off")
    board = zoo("leaderboard --json").json
    rows = board["tables"][0]["rows"]
    assert [(row["mean"], row["steps"], row["scored_by"]) for row in rows] == [
        (20, 20, "RL Zoo's last evaluation in training"),
        (15, 100, None),
        (6, 30, "RL Zoo's last 100 training episodes"),
    ]
    assert rows[0]["curves"]["seconds"]["x"] == [1, 3]
    assert [problem["status"] for problem in board["problems"]] == ["broken"]
    assert "20.000†" in zoo("leaderboard").out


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
    assert r"map [/bold]:smile:\x1b[2J" in zoo("leaderboard").out


def test_markdown_and_csv(zoo):
    write(1, score=-2.5, algo="a", env=AWKWARD, config={"env_wrapper": f"{AWKWARD}\n# b"})
    write(2).write_text("{")
    page = MarkdownIt().enable("table").render(zoo("leaderboard --markdown").out)
    assert f"<h3>{html.escape(AWKWARD)}, given reward</h3>" in page
    assert f">a (wrapper {html.escape(AWKWARD)}\\n# b)</td>" in page
    assert "<li>broken: logs/ppo/Toy-v0_2. " in page
    row, problem = csv.DictReader(zoo("leaderboard --csv").out.splitlines())
    assert (row["env"], row["mean"], row["low"], row["seeds"]) == (f"'{AWKWARD}", "-2.5", "", "1")
    assert (problem["mean"], problem["problem"][:7]) == ("", "broken:")


def test_a_terminal_that_knows_only_ascii(zoo):
    write(1, env_kwargs={"map": "Zoë"})
    outcome = finish(zoo.launch("leaderboard", env=os.environ | {"PYTHONIOENCODING": "ascii"}))
    assert (outcome.status, outcome.out.splitlines()[0]) == (0, r"Toy-v0 (map Zo\xeb), given reward")


def test_a_folder_without_runs(zoo):
    assert zoo("leaderboard absent").is_refusal("absent does not exist")
    assert zoo("leaderboard .").is_refusal("no run", "sweep --algos")


def test_a_controller_is_the_baseline_of_every_table_of_its_environment(zoo):
    for env in ("Toy-v0", "Other-v0"):
        for algo, level in {"ppo": 20, "dqn": 11, "advil": 5}.items():
            for seed in range(3):
                write(f"{env}{seed}", algo, seed, level + seed, env=env)
    before = zoo("leaderboard --json").json
    write_controller("plant:pid", 10)
    write_controller("plant:rule", 50, env_kwargs={"size": 2})
    board = zoo("leaderboard --json").json
    tables = {table["given"]: table["rows"] for table in board["tables"] if table["env"] == "Toy-v0"}
    assert {given: [(row["algo"], row["too_close_to"]) for row in rows] for given, rows in tables.items()} == {
        "reward": [("ppo", []), ("dqn", []), ("plant:pid", [2])],  # dqn's interval is 12 ± 2.48
        "demonstrations alone": [("plant:pid", []), ("advil", [])],
        "controller": [("plant:rule", [])],
    }
    assert board["overall"] == before["overall"] != []
    assert "3 plant:pid 10.0§" in [" ".join(line.split()) for line in zoo("leaderboard").out.splitlines()]
    line = next(
        line for line in csv.DictReader(zoo("leaderboard --csv").out.splitlines()) if line["algo"] == "plant:pid"
    )
    assert (line["is_controller"], line["seeds"], line["steps"], line["worst"]) == ("True", "", "", "")


def test_two_controllers_are_compared_episode_by_episode(zoo):
    for name, scores in {"p:a": [10, 50, 90], "p:b": [9, 49, 89], "p:c": [50, 0, 70]}.items():
        write_controller(name, np.mean(scores), scores=scores)
    assert [row["too_close_to"] for row in zoo("leaderboard --json").json["tables"][0]["rows"]] == [[], [], [1, 2]]


def test_runs_that_were_judged_on_a_log_have_a_table_of_their_own_and_no_winner(zoo):
    for fingerprint in ("aa", "bb"):
        write_on_log(f"{fingerprint}0", "bc", 0, 0.9, fingerprint=fingerprint, is_covered=False)
        write_on_log(f"{fingerprint}0", "advil", 0, 0.5, fingerprint=fingerprint)
        write_on_log(f"{fingerprint}1", "advil", 1, 0.7, fingerprint=fingerprint, estimate=130, interval=[100, 150])
    write("scored", "advil", env="plant (log)")
    write("broken", "advil", metric="agreement")
    board = zoo("leaderboard --json").json
    assert [len(board[key]) for key in ("tables", "logs", "overall", "problems")] == [1, 2, 0, 1]
    assert "--env" not in board["logs"][0]["rows"][0]["command"]
    text = zoo("leaderboard --html board.html").out
    lines = [" ".join(line.split()) for line in text.splitlines()]
    start = lines.index("plant.csv (fingerprint aa), judged on the log without a simulator")
    assert lines[start + 3 : start + 5] == [
        "1 advil 0.600 0.250 120.0 90.0 to 150.0 100.0 yes 2 of 10 2",
        "2 bc 0.900 0.250 110.0! 90.0 to 120.0 100.0 no 2 of 10 1",
    ]
    assert "The policy of bc leaves what the log covers, so the estimate cannot be trusted." in text
    assert "highest mean" not in text
    assert "log_schema" not in text + Path("board.html").read_text() + str(board)
    line = [line for line in csv.DictReader(zoo("leaderboard --csv").out.splitlines()) if line["log"]][1]
    assert [line[key] for key in ("rank", "mean", "estimate", "uncovered")] == ["", "0.9", "110.0", "1"]


def test_a_log_without_rewards_has_no_estimate(zoo):
    write_on_log(0, "advil", 0, 0.5, estimate=None, interval=None, log_return=None, is_covered=False)
    text = zoo("leaderboard --markdown").out
    assert "estimate" not in text
    assert "leaves what the log covers" in text
