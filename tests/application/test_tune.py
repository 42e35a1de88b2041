import os
import re
import signal
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import optuna
import pytest
import sb3_contrib
from stable_baselines3.common.callbacks import BaseCallback

from tests.driver import finish, wait_for
from zoo.config.run_config import check_new_run
from zoo.config.sources import parse_pairs
from zoo.config.yaml_file import Located, read_yaml
from zoo.sweeps.confirmation import CONFIRMATION_SEED
from zoo.sweeps.space import SPACES_FILE, read_space
from zoo.sweeps.trials import LatestMedianPruner

TASK = "--algo a2c --env Match-v0 --gym-packages tests.toys --final-episodes 20"
SEARCH = f"{TASK} -conf base.yml --space space.yml --seed 0 --seeds 1 --confirm 1 --confirm-seeds 2"


@pytest.fixture(autouse=True)
def _files(zoo):
    Path("base.yml").write_text("default: {n_timesteps: 400, n_envs: 8, n_steps: 2, gamma: 0, learning_rate: 1e-9}")
    Path("space.yml").write_text("a2c:\n  learning_rate: [1e-9, 0.01]\n  policy_kwargs.net_arch: [[8], [16]]\n")


def trials(path="study.log"):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(path))
    return optuna.load_study(study_name=None, storage=storage).trials


@pytest.mark.wide
@pytest.mark.slow
def test_what_it_writes_trains_to_the_score_that_it_reports(zoo):
    line = f"tune {SEARCH} --n-trials 4 --storage study.log -j 1"
    outcome = zoo(line)
    name, reported = re.match(r"(.*?): ([\d.]+)", outcome.out).groups()
    assert name.startswith("trial")
    assert float(reported) > 0.9
    assert "learning_rate: 0.01" in outcome.folder.read_text()
    assert "tuning_trials: 4" in outcome.folder.read_text()
    seeds = [CONFIRMATION_SEED, CONFIRMATION_SEED + 1]
    again = [zoo(f"train {TASK} -conf {outcome.folder} --seed {seed}").result["mean"] for seed in seeds]
    assert f"{fmean(again):.2f}" == reported
    assert len(zoo("leaderboard --json").json["tables"][0]["rows"]) == 1  # the study's own runs are not on it

    assert zoo(line).out == outcome.out
    assert len(trials()) == 4
    assert zoo(f"train -optimize {SEARCH} --n-trials 5 --n-jobs 1 --storage study.log").status == 0
    assert len(trials()) == 5


@pytest.mark.wide
@pytest.mark.slow
def test_poor_trials_are_pruned_and_failed_ones_counted(zoo):
    Path("space.yml").write_text("a2c:\n  learning_rate: [1e-9, 0.01, 1e38]\n")
    flags = "--n-trials 9 --sampler random --n-startup-trials 1 --seeds 2 --eval-episodes 20 --storage study.log -j 1"
    assert zoo(f"tune {SEARCH} {flags}").status == 0
    outcomes = {(trial.params["learning_rate"], trial.state.name) for trial in trials()}
    assert {("1e-09", "PRUNED"), ("0.01", "COMPLETE"), ("1e+38", "FAIL")} <= outcomes
    assert len(trials()) == 9
    assert not list(Path("logs").rglob(".trial-*"))


@pytest.mark.wide
@pytest.mark.slow
def test_two_processes_share_a_study(zoo):
    line = f"tune {SEARCH} --n-trials 4 -j 1 --storage sqlite:///shared.db --study-name ours"
    assert zoo(f"{line} --n-trials 1").status == 0
    assert [finish(process).status for process in [zoo.launch(line), zoo.launch(line)]] == [0, 0]
    assert len(optuna.load_study(study_name="ours", storage="sqlite:///shared.db").trials) in (4, 5)
    assert zoo(f"{line} -n 800").is_refusal("other settings")


class Collapse(BaseCallback):
    """Ruins the policy in a trial's second seed, if ``vf_coef`` is 0.4."""

    def _on_step(self):
        if self.model.seed == 1001 and self.model.vf_coef == 0.4:
            self.model.policy.action_net.weight.data.zero_()
        return True


@pytest.mark.wide
def test_a_trial_whose_second_seed_collapses_is_pruned(zoo):
    Path("space.yml").write_text("a2c: {vf_coef: [0.4, 0.5]}")
    settings = f"-params learning_rate:0.01 policy_kwargs:dict(net_arch=[16]) callback:{__name__}.Collapse"
    flags = "--seeds 2 --n-evaluations 2 --n-startup-trials 1 --eval-episodes 20 --confirm-seeds 1 --storage study.log"
    assert zoo(f"tune {SEARCH} {settings} {flags} --n-trials 1 -j 1").status == 0
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
    (first,) = trials()
    assert (first.params, first.value) == ({"vf_coef": "0.5"}, 1)
    optuna.load_study(study_name=None, storage=storage).enqueue_trial({"vf_coef": "0.4"})
    assert zoo(f"tune {SEARCH} {settings} {flags} --n-trials 2 -j 1").status == 0
    collapsed = trials()[1]
    assert (collapsed.state.name, collapsed.last_step, collapsed.intermediate_values[2]) == ("PRUNED", 3, 1)


@pytest.mark.parametrize(
    ("values", "pruned"),
    [
        ([0], False),  # too early in the first seed
        ([0, 4], True),
        ([0, 5], False),  # level with the median
        ([9, 9, 9, 9, 4], False),  # too early in the second
        ([9, 9, 9, 9, 9, 4], True),
    ],
)
def test_the_pruner_compares_the_latest_value_with_the_median(values, pruned):
    study = optuna.create_study(direction="maximize", pruner=LatestMedianPruner(n_startup_trials=3, n_evaluations=4))
    trial = study.ask()
    for step, value in enumerate(values, 1):
        trial.report(value, step)
    for level in (1, 5, 20):
        assert not trial.should_prune()
        curve = dict.fromkeys(range(1, 9), level)
        study.add_trial(optuna.trial.create_trial(value=level, intermediate_values=curve))
    assert trial.should_prune() == pruned


@pytest.mark.wide
@pytest.mark.slow
def test_a_killed_trial_has_failed_and_one_that_is_under_way_has_not(zoo):
    line = f"tune {SEARCH} -n 32 -params callback:tests.toys.Interrupt --confirm-seeds 1 --storage study.log -j 1"
    Path("interrupt").write_text("8 200")
    process = zoo.launch(line)
    try:
        wait_for("reached", process)
        assert zoo(f"{line} --n-trials 1").status == 0
        assert [trial.state.name for trial in trials()] == ["RUNNING", "COMPLETE"]
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        finish(process)
    assert zoo(f"{line} --n-trials 1").status == 0
    assert [trial.state.name for trial in trials()] == ["FAIL", "COMPLETE"]
    assert not list(Path("logs").rglob(".trial-*"))


@pytest.mark.wide
def test_rl_zoos_flags_of_a_search_and_training_with_one_of_its_trials(zoo):
    Path("space.yml").write_text("a2c: {learning_rate: {log: [lin_1e-4, lin_1e-2]}, policy_kwargs.net_arch: [[8]]}")
    task = "--algo a2c --env Pendulum-v1 -conf base.yml -n 32 --final-episodes 1 --env-kwargs max_episode_steps:50"
    study = "--storage new/study.log --study-name ours"
    flags = "--max-total-trials 2 --n-trials 9 --no-optim-plots --optimization-log-path kept --n-eval-envs 1"
    own = "--space space.yml --confirm 1 --confirm-seeds 1 --eval-env-kwargs max_episode_steps:2"
    outcome = zoo(f"train -optimize {task} {study} {flags} {own}")
    assert (outcome.status, "does not use" in outcome.err) == (0, False), outcome.err
    assert float(outcome.out.splitlines()[0].split(": ")[1].split()[0]) > -33  # the worst of two steps
    _, trial = trials("new/study.log")
    kept = [np.load(f"kept/trial_1/{seed}/evaluations.npz") for seed in ("", "seed_1001")]
    assert trial.value == pytest.approx(fmean(curve["results"][-1].mean() for curve in kept))
    assert set(kept[0]["ep_lengths"].flat) == {2}
    assert zoo("evaluate kept/trial_1/best_model.zip --episodes 1").status == 0

    config = zoo(f"train {task} {study} --trial-id 1").result["config"]
    assert config["learning_rate"] == f"lin_{float(format(trial.params['learning_rate'], '.3g'))}"
    assert (config["policy_kwargs"], config["n_steps"]) == ({"net_arch": [8]}, 2)
    assert zoo(f"train {task} {study} --trial-id 0 -params learning_rate:0.5").result["config"]["learning_rate"] == 0.5
    assert zoo(f"train {task} {study} --trial-id 2").is_refusal("has 2 trials")
    assert zoo(f"train {task} {study} --trial-id 0 --algo trpo").is_refusal("Pass --algo a2c")
    assert zoo(f"train {task} {study} --trial-id 0 --study-name our").is_refusal("Did you mean ours?")


@pytest.mark.parametrize("algo", read_yaml(SPACES_FILE))
def test_every_search_space_holds_only_what_its_algorithm_takes(algo):
    if algo == "crossq" and not hasattr(sb3_contrib, "CrossQ"):
        pytest.skip("this sb3-contrib has no CrossQ")
    space = read_space(None, algo, Located())
    points = [*space.corners(), space.draw(optuna.create_study().ask())]
    for point in points:
        config = check_new_run(space.apply(point, parse_pairs([f"algo:{algo}", "env:CartPole-v1"], "-params")))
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
        ("qep: {sigma: [0.1, 0]}", "--algo qep", "space.yml:1: sigma is 0"),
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
