"""Tracking with the real clients: Weights & Biases offline, and MLflow on a local store."""

import json
import random
from pathlib import Path

import mlflow
import numpy as np
import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests.driver import finish, same, weights
from tests.stored import stop_halfway
from zoo.runs import tracking
from zoo.runs.resume_callback import ResumeCallback


@pytest.fixture(autouse=True)
def _local_trackers(monkeypatch, tmp_path):
    own = {f"WANDB_{name}_DIR": str(tmp_path / "wandb") for name in ("CACHE", "CONFIG", "DATA")}
    own |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_TRACKING_URI": "sqlite:///store.db"}
    for name, value in own.items():
        monkeypatch.setenv(name, value)


def records(file):
    """Those of an offline run, whose file is a LevelDB log: blocks of 32 KiB, in which a record may be split."""
    content, place, record = file.read_bytes(), 7, b""
    while place + 7 <= len(content):
        size, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        record, place = record + content[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(record)
            record = b""
        place += left if (left := -place % 32768) < 7 else 0


@pytest.mark.slow
@pytest.mark.wide
def test_a_resume_goes_on_in_the_same_tracked_runs(zoo, monkeypatch, tmp_path):
    flags = "--track wandb mlflow --wandb-project-name plant --wandb-group g -tags a b --mlflow-experiment trials"
    line = zoo.tiny("ppo", flags=f"{flags} --eval-freq 32 -n 128", gamma=0.9)
    Path("stopper.py").write_text(
        "import signal\nfrom stable_baselines3.common.callbacks import BaseCallback\n"
        "class Stop(BaseCallback):\n    def _on_step(self):\n"
        "        return self.num_timesteps != 40 or not signal.raise_signal(signal.SIGINT)\n"
    )
    stopped = finish(zoo.launch(f"{line} -params callback:stopper.Stop"))
    assert (stopped.status, "Warning" in stopped.err.replace("WARNING", "")) == (130, False), stopped.err
    client, run = mlflow.MlflowClient(f"sqlite:///{tmp_path}/store.db"), tmp_path / "logs/ppo/CartPole-v1_1"
    experiments = [client.get_experiment_by_name("trials").experiment_id]
    assert [one.info.status for one in client.search_runs(experiments)] == ["KILLED"]

    Path("elsewhere").mkdir()
    Path("stopper.py").rename("elsewhere/stopper.py")
    monkeypatch.chdir("elsewhere")
    result = finish(zoo.launch(f"train --resume {run}")).result
    (tracked,) = client.search_runs(experiments)
    assert (tracked.info.status, tracked.data.params["gamma"], "a" in tracked.data.tags) == ("FINISHED", "0.9", True)
    assert tracked.data.metrics["final/return"] == result["mean"]
    curve = [(point["steps"], point["mean"]) for point in result["curve"]]
    logged = client.get_metric_history(tracked.info.run_id, "eval/mean_reward")
    assert sorted((metric.step, metric.value) for metric in logged) == curve

    files = sorted(run.glob("wandb/offline-run-*/*.wandb"))
    parts = [record for file in files for record in records(file)]
    starts = {(one.run.run_id, one.run.project, one.run.run_group, *one.run.tags) for one in parts if one.run.run_id}
    assert (len(files), [start[1:] for start in starts]) == (2, [("plant", "g", "a", "b")])
    rows = [{item.key or item.nested_key[0]: json.loads(item.value_json) for item in one.history.item} for one in parts]
    assert [(row["global_step"], row["eval/mean_reward"]) for row in rows if "eval/mean_reward" in row] == curve


@pytest.mark.slow
@pytest.mark.wide
def test_a_store_that_cannot_be_opened_fails_no_run(zoo, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store")
    outcome = zoo.train("a2c", flags="--track mlflow")
    assert (outcome.result["steps"], outcome.err.count("tracking with mlflow failed")) == (256, 1)


class Faulty:
    """Fails at each call but the first, and draws from the generators that training uses."""

    def __init__(self, run, identity):
        self.identity = identity or {"id": str(random.random())}

    def log(self, points):
        raise ConnectionError(np.random.random())

    finish = log


def test_a_tracker_that_fails_changes_nothing(zoo, monkeypatch):
    monkeypatch.setitem(tracking._TRACKERS, "wandb", Faulty)
    monkeypatch.setattr(tracking, "_SECONDS", 0)
    plain = zoo.train("dqn")
    with monkeypatch.context() as patch:
        patch.setattr(ResumeCallback, "_on_step", stop_halfway)
        stopped = zoo.train("dqn", flags="--track")
    assert (stopped.status, stopped.err.count("tracking with wandb failed")) == (130, 1)
    assert same(weights(zoo("train --resume logs/dqn/CartPole-v1_2 --track").folder), weights(plain.folder))


def test_a_tracker_that_is_not_installed_is_refused_before_the_run(zoo, monkeypatch):
    monkeypatch.setattr("zoo.cli.trackers.find_spec", lambda name: None)
    assert zoo("train --track mlflow").is_refusal('pip install ".[mlflow]"')
    assert zoo("sweep --algos ppo --envs CartPole-v1 --track").is_refusal('pip install ".[wandb]"')
    assert list(Path().iterdir()) == []
