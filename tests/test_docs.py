"""The manual's examples run, and its figures are those of the published result files."""

import re
import runpy
import shutil
import subprocess
import sys
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from leaderboard.publish import SUITES, compare
from leaderboard.tables.__main__ import all_tables
from leaderboard.tables.common import published
from sb3_ext import QEP, AlphaZero
from sb3_ext.demos import load_demonstrations
from sb3_ext.games import Position
from tests.driver import ROOT, finish
from zoo.config.request import configure_run
from zoo.config.sources import parse_pairs
from zoo.config.yaml_file import Located
from zoo.scoring.result import read_result
from zoo.sweeps.jobs import make_jobs
from zoo.sweeps.space import read_space
from zoo.sweeps.suite import read_suite
from zoo.trained import load_run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1]


def run_examples(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    return names


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.usefixtures("zoo")
def test_the_qep_example():
    names = run_examples("docs/qep.md")
    assert isinstance(names["model"], QEP)
    assert names["mean"] > 100  # random actions get 22
    assert names["source"].startswith("def act(observation):")
    for name in ("tree", "own"):
        assert evaluate_policy(names[name], make_vec_env("CartPole-v1", seed=0), 5)[0] > 100


@pytest.mark.wide
@pytest.mark.slow
def test_the_advil_and_adril_examples_and_the_papers_settings(zoo):
    assert zoo(f"record '{ROOT}/zoo/pretrained/sac/Pendulum-v1_1/Pendulum-v1.zip' -o pendulum.npz").status == 0
    names = {}
    exec(block("docs/advil.md", "python"), names)
    assert evaluate_policy(names["model"], make_vec_env("Pendulum-v1", seed=0))[0] > -400  # random actions get -1200
    flags = f"-conf '{ROOT}/benchmarks/advil_paper.yml' --demos pendulum.npz -n 4 --final-episodes 1"
    assert zoo(f"train --algo advil --env Pendulum-v1 {flags}").result["config"]["batch_size"] == 1024
    exec(block("docs/adril.md", "python"), names)
    assert evaluate_policy(names["model"], make_vec_env("Pendulum-v1", seed=0))[0] > -800


@pytest.mark.wide
@pytest.mark.usefixtures("zoo")
def test_the_demonstrations_examples():
    names = run_examples("docs/demonstrations.md")
    for name in ("model", "student"):
        assert evaluate_policy(names[name], make_vec_env("CartPole-v1"), 3)[0] > 400
    Path("log.csv").write_text(block("docs/demonstrations.md", "csv"))
    assert load_demonstrations("log.csv").summary() == "1 episode, 2 steps"


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.usefixtures("zoo")
def test_the_dnc_examples():
    names = run_examples("docs/dnc.md")
    assert names["mean"] > 0.5  # without memory: 0.125
    assert names["outputs"].shape == (20, 4, 8)


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.usefixtures("zoo")
def test_the_example_of_the_fast_algorithms():
    names = run_examples("docs/fast.md")
    assert names["model"].uncompiled_reason is None
    assert names["mean"] > 200  # random actions get 22


@pytest.mark.wide
@pytest.mark.slow
def test_the_example_of_batched_environments():
    names = run_examples("docs/batched-environments.md")
    assert names["mean"] > 100  # random actions get 22
    assert (names["direct"].n_envs, names["normalized"].reset().shape) == (16, (4, 3))


@pytest.mark.slow
def test_the_hierarchy_examples():
    names = run_examples("docs/hierarchy.md")
    assert (names["reward"], names["state"].subgoal.tolist()) == (1, [0])
    assert names["mean"] == 1
    assert 0 < names["model"].n_labels < 200
    assert names["meta"].best_subgoal(names["frames"]).tolist() == [0, 1]


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.usefixtures("zoo")
def test_the_alphazero_examples():
    names = run_examples("docs/alphazero.md")
    assert names["analysis"].values.shape == (3,)
    assert names["tally"].low > 1 / 3  # an equal share
    assert names["earlier"].num_timesteps >= names["number"] + 1000


@pytest.mark.wide
@pytest.mark.slow
def test_the_example_of_ones_own_game(zoo, monkeypatch):
    Path("race.py").write_text(block("docs/games.md", "python"))
    monkeypatch.syspath_prepend(Path.cwd())
    assert import_module("race").best == 1
    assert (
        zoo.train("alphazero", "Game-v0", "--env-kwargs game:race.Race goal:21").result["match"]["opponent"] == "random"
    )


WITHOUT_THE_PROJECT = """
import runpy, sys
sys.modules.update(dict.fromkeys(["sb3_ext", "zoo", "stable_baselines3", "torch"]))  # importing one fails
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def words(text):
    """Without the numbers, which vary with the processor."""
    return set(re.findall(r"[^\W\d]+", text))


def follow(zoo, path):
    """Saves a page's files and runs its commands. Returns what each printed, by its first argument."""
    page = (ROOT / path).read_text(encoding="utf-8")
    for name, code in re.findall(r"as `(\w+\.(?:py|yml))`.*?```(?:python|yaml)\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(code, encoding="utf-8")
    printed = {}
    for line, shown in re.findall(r"```bash\n(.*?)\n```(?:\n\n```text\n(.*?)```)?", page, re.DOTALL):
        program, arguments = line.split(maxsplit=1)
        if program == "sb3-zoo":
            status, out, err = zoo(arguments)
        else:
            done = subprocess.run(
                [sys.executable, "-c", WITHOUT_THE_PROJECT, arguments], capture_output=True, text=True
            )
            status, out, err = done.returncode, done.stdout, done.stderr
        assert status == 0, err
        assert words(shown) <= words(out + err), line
        printed[arguments.split()[0]] = out
    return printed


@pytest.mark.wide
@pytest.mark.slow
def test_the_page_on_logs(zoo):
    assert follow(zoo, "docs/logs.md")["control.py"] == "high off\n"
    plain, better = (read_result(Path(f"logs/advil/tank_{number}/result.json")).log for number in (1, 2))
    assert better.agreement < plain.agreement
    assert better.estimate > max(plain.estimate, better.log_return)

    plant, control = runpy.run_path("make_log.py"), runpy.run_path("control.py")["control"]
    graph, best = (
        np.mean([sum(row["profit"] for row in plant["shift"](act, np.random.default_rng(seed))) for seed in range(50)])
        for act in (control, plant["keep_at"](5))
    )
    assert graph > 0.95 * best > 1.2 * better.log_return


@pytest.mark.wide
@pytest.mark.slow
def test_the_tutorial(zoo):
    printed = follow(zoo, "docs/tutorial.md")
    run = Path("logs/qep/Beacon-v0_1")
    assert read_result(run / "result.json").mean > 5.5  # the best is 6, and random actions get 0.6
    assert re.findall(r"^ *\d +(\w+)", printed["sweep"], re.MULTILINE) == ["qep", "ppo"]
    assert "Beacon-v0" in Path("leaderboard.html").read_text(encoding="utf-8")
    returns = re.findall(r"return of (.*)", printed["walk.py"])
    assert len(returns) == 3
    assert min(map(float, returns)) >= 5

    act, model = runpy.run_path("walk.py")["act"], load_run(run)[0]
    for x, y, beacon in product(range(-3, 4), range(-3, 4), range(4)):
        observation = {"position": np.array([x, y], np.float32), "beacon": beacon}
        assert act(observation) == model.predict(observation, deterministic=True)[0]


@pytest.mark.slow
def test_the_commands_for_ones_own_environment_run(zoo):
    Path("beacon.py").write_text(block("docs/tutorial.md", "python"))
    for line in block("docs/your-own.md", "bash").splitlines():
        short = "-n 200 --final-episodes 2" if "train" in line else ""
        outcome = zoo(f"{line.removeprefix('sb3-zoo ')} {short}")
        assert outcome.status == 0, outcome.err


@pytest.mark.long
def test_the_commands_for_ones_own_environment_reach_the_best_return(zoo):
    Path("beacon.py").write_text(block("docs/tutorial.md", "python"))
    for line in block("docs/your-own.md", "bash").splitlines():
        outcome = finish(zoo.launch(line.removeprefix("sb3-zoo ")))
        assert outcome.status == 0, outcome.err
    assert [read_result(Path(f"logs/{algo}/Beacon-v0_1/result.json")).mean for algo in ("qep", "advil")] == [6, 6]


def test_the_example_of_a_run_in_python(zoo):
    shutil.copytree(ROOT / "zoo/pretrained/ppo/CartPole-v1_1", "logs/ppo/CartPole-v1_1")
    assert run_examples("docs/runs.md")["mean"] == 500


@pytest.mark.wide
@pytest.mark.slow
def test_the_export_example(zoo):
    assert zoo("export --algo dnc_ppo --env Recall-v0 -o policy.onnx").status == 0
    assert run_examples("docs/export.md")["total"] > 0.8  # without memory: 0.125


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.usefixtures("zoo")
def test_the_suite_and_the_search_space():
    suite, space = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(encoding="utf-8"), re.DOTALL)
    Path("suite.yml").write_text(suite)
    Path("space.yml").write_text(space)
    assert len(make_jobs(read_suite(Path("suite.yml")), Path("logs"), "cpu")) == 5 * 2 * (2 + 2 + 4)
    assert next(read_space(Path("space.yml"), "ppo", Located()).corners())["learning_rate"] == "lin_0.0001"


@pytest.mark.usefixtures("zoo")
def test_the_configuration_example():
    Path("h.yml").write_text(block("docs/configuration.md", "yaml"))
    config = configure_run(parse_pairs(["env:Pendulum-v1"], "-params"), Path("h.yml"))
    assert (config.n_timesteps, config.env_kwargs) == (100_000, {"g": 9.81})
    assert config.env_wrappers[0].kwargs == {"min_action": -1, "max_action": 1}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = (page.parent / target).read_text(encoding="utf-8", errors="replace")  # it may be a picture
        headings = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_tables_are_those_of_the_result_files():
    for table in all_tables():
        text = (ROOT / table.page).read_text(encoding="utf-8")
        assert table.put_in(text) == text


@pytest.mark.wide
@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES)
def test_the_result_files_are_those_of_the_suites(suite):
    assert compare(suite) == ([], [])


@pytest.mark.parametrize("n_simulations", [0, 200])
@pytest.mark.parametrize("seat", [0, 1])
def test_no_play_at_all_beats_the_pretrained_tic_tac_toe_agent(seat, n_simulations):
    model = AlphaZero.load(ROOT / "zoo/pretrained/alphazero/TicTacToe-v0_1/TicTacToe-v0.zip")
    player, layer, outcomes = model.as_player(n_simulations), [Position(model.game)], set()
    while layer:
        if layer[0].player == seat:
            layer = list(map(Position.play, layer, player.act(layer, None)))
        else:
            layer = [position.play(action) for position in layer for action in position.legal]
        outcomes |= {position.outcome[seat] for position in layer if position.outcome is not None}
        layer = [position for position in layer if position.outcome is None]
    assert outcomes == {0, 1}


def test_learners_that_are_compared_had_the_same_demonstrations():
    seen = {}
    for result in published("imitation/*"):
        key = (result.env, result.seed, result.given.demonstrations)
        assert seen.setdefault(key, result.given.demonstrations_fingerprint) == result.given.demonstrations_fingerprint
    assert len(seen) > 60
