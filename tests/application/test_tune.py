import re
import sys
from pathlib import Path
from statistics import fmean

import optuna
import pytest
import sb3_contrib

from tests.driver import finish
from zoo.config.run_config import check
from zoo.config.sources import parse_pairs
from zoo.config.yaml_file import Located
from zoo.registry import BUILT_IN
from zoo.sweeps.confirmation import CONFIRMATION_SEED
from zoo.sweeps.space import read_space

TASK = "--algo a2c --env Match-v0 --gym-packages tests.toys --final-episodes 20"
SEARCH = f"{TASK} -conf base.yml --space space.yml --seed 0 --seeds 1 --confirm 1 --confirm-seeds 2"


@pytest.fixture(autouse=True)
def _files(zoo):
    Path("base.yml").write_text("default: {n_timesteps: 400, n_envs: 8, n_steps: 2, gamma: 0, learning_rate: 1e-9}")
    Path("space.yml").write_text("a2c:\n  learning_rate: [1e-9, 0.01]\n  policy_kwargs.net_arch: [[8], [16]]\n")


def trials(path="study.log"):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(path))
    return optuna.load_study(study_name=None, storage=storage).trials


@pytest.mark.slow
def test_what_it_writes_trains_to_the_score_that_it_reports(zoo):
    line = f"tune {SEARCH} --n-trials 4 --storage study.log -j 1"
    outcome = zoo(line)
    name, reported = re.match(r"(.*?): ([\d.]+)", outcome.out).groups()
    assert name.startswith("trial")
    assert float(reported) > 0.9
    assert "learning_rate: 0.01" in outcome.folder.read_text()
    seeds = [CONFIRMATION_SEED, CONFIRMATION_SEED + 1]
    again = [zoo(f"train {TASK} -conf {outcome.folder} --seed {seed}").result["mean"] for seed in seeds]
    assert f"{fmean(again):.2f}" == reported
    assert len(zoo("leaderboard --json").json["tables"][0]["rows"]) == 1  # the study's own runs are not on it

    assert zoo(line).out == outcome.out
    assert len(trials()) == 4
    assert zoo(f"train -optimize {SEARCH} --n-trials 5 --n-jobs 1 --storage study.log").status == 0
    assert len(trials()) == 5


@pytest.mark.slow
def test_poor_trials_are_pruned_and_failed_ones_counted(zoo):
    Path("space.yml").write_text("a2c:\n  learning_rate: [1e-9, 0.01, 1e38]\n")
    flags = "--n-trials 9 --sampler random --n-startup-trials 1 --seeds 2 --eval-episodes 20 --storage study.log -j 1"
    assert zoo(f"tune {SEARCH} {flags}").status == 0
    outcomes = {(trial.params["learning_rate"], trial.state.name) for trial in trials()}
    assert {("1e-09", "PRUNED"), ("0.01", "COMPLETE"), ("1e+38", "FAIL")} <= outcomes
    assert len(trials()) == 9
    assert not list(Path("logs").rglob(".trial-*"))


@pytest.mark.slow
def test_two_processes_share_a_study(zoo):
    line = f"tune {SEARCH} --n-trials 4 -j 1 --storage sqlite:///shared.db --study-name ours"
    assert zoo(f"{line} --n-trials 1").status == 0
    assert [finish(process).status for process in [zoo.launch(line), zoo.launch(line)]] == [0, 0]
    assert len(optuna.load_study(study_name="ours", storage="sqlite:///shared.db").trials) in (4, 5)
    assert zoo(f"{line} -n 800").is_refusal("other settings")


@pytest.mark.parametrize("algo", BUILT_IN)
def test_every_search_space_holds_only_what_its_algorithm_takes(algo):
    if algo == "crossq" and not hasattr(sb3_contrib, "CrossQ"):
        pytest.skip("this sb3-contrib has no CrossQ")
    space = read_space(None, algo, Located())
    points = [*space.corners(), space.draw(optuna.create_study().ask())]
    for point in points:
        config = check(space.apply(point, parse_pairs([f"algo:{algo}", "env:CartPole-v1"], "-params")))
        assert {name for name in point if "." not in name} <= config.model_kwargs.keys()


def test_params_fix_a_setting_and_a_dotted_name_keeps_its_neighbours():
    base = parse_pairs(["policy_kwargs:dict(ortho_init=False)"], "a file")
    space = read_space(Path("space.yml"), "a2c", parse_pairs(["learning_rate:1"], "-params"))
    assert space.apply(next(space.corners()), base) == {"policy_kwargs": {"ortho_init": False, "net_arch": [8]}}


@pytest.mark.parametrize(
    ("space", "flags", "phrase"),
    [
        ("a2c: {gama: [0.9]}", "", "Did you mean gamma?"),
        ("a2c: {gamma: [0.9, 99]}", "", "gamma is 99"),
        ("a2c: {gamma: {log: [0, 1]}}", "", "0 < LOW < HIGH"),
        ("a2c: {gamma: 0.9}", "", "a list of choices"),
        ("a2c: {policy_kwargs.net_archh: [[8]]}", "", "Did you mean net_arch?"),
        ("a2c: {gamma: [0.9]}", "-o base.yml/tuned.yml", "not a folder"),
        ("a2c: {seed: [1, 2]}", "", "not for tuning"),
        ("ppo: {gamma: [0.9]}", "", "no search space for a2c"),
        ("a2c: {gamma: [0.9]}", "-params gamma:0.5", "nothing to tune"),
        ("a2c: {gamma: [0.9]}", "-o base.yml", "tuning did not write it"),
        ("a2c: {gamma: [0.9]}", "--storage base.yml", "no journal"),
    ],
)
def test_mistakes(zoo, space, flags, phrase):
    Path("space.yml").write_text(space)
    assert zoo(f"tune {SEARCH} {flags}").is_refusal(phrase)


def test_without_optuna(zoo, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert zoo(f"tune {SEARCH}").is_refusal('pip install ".[optuna]"')
