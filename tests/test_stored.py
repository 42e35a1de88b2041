"""What users stored with a release opens in every later one. A new format adds a folder, and changes none."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import stable_baselines3

from sb3_ext.demos import load_demonstrations
from tests.installed import ALGORITHMS
from tests.stored import check_run
from zoo.registry import find_algorithm

FORMATS = sorted(Path(__file__).with_name("formats").iterdir())


def runs(kind):
    found = [run for folder in FORMATS for algo in ALGORITHMS for run in folder.glob(f"{kind}/{algo}/*")]
    assert found
    return pytest.mark.parametrize("run", found, ids=lambda run: f"{run.parents[2].name}-{run.parent.name}")


@runs("finished")
def test_a_model_scores_as_it_did(zoo, run):
    check_run(zoo, run)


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


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_demonstrations_and_results(zoo, folder):
    demos = load_demonstrations(folder / "demonstrations.npz")
    assert (demos.summary(), demos.env_id) == ("2 episodes, 60 steps, mean return 30.00", "CartPole-v1")
    board = zoo(f"leaderboard '{folder}/finished' --json").json
    stored = {path.parents[1].name: json.loads(path.read_text())["mean"] for path in folder.rglob("result.json")}
    assert {row["algo"]: row["mean"] for table in board["tables"] for row in table["rows"]} == stored


@pytest.mark.slow
def test_sb3s_own_algorithms_load_without_this_project(zoo):
    lines = ["import sys", "sys.modules['sb3_ext'] = sys.modules['zoo'] = sys.modules['tests'] = None"]
    for spec in map(find_algorithm, ALGORITHMS):
        if spec.zip_marks:
            kwargs = {"actions": spec.action_spaces[0], "observations": "tuple"}
            run = zoo.train(
                spec.name, "Shapes-v0", "-n 16", env_kwargs=kwargs, learning_rate="lin_0.01", normalize=True
            )
            package, name = spec.target.split(":")
            lines += [f"import {package}", f"model = {package}.{name}.load('{run.folder}/Shapes-v0.zip')"]
            lines += ["model.predict(model.observation_space.sample())", "assert model.lr_schedule(0.5) == 0.005"]
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", "\n".join(lines)], check=True)
