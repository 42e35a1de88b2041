"""Sends a run's settings, metrics and score to Weights & Biases or MLflow. A tracker that fails never fails the run."""

import json
import math
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple, Protocol

from stable_baselines3.common.logger import KVWriter

from sb3_ext.common.storage.files import write_text
from zoo.config.defaults import default_arguments
from zoo.envs.seeding import global_states, set_global_states
from zoo.errors import Stopped, describe
from zoo.runs.run import Run
from zoo.scoring.result import Result

_SECONDS = 5.0  # between batches, as a call for each of the logger's dumps would slow a fast run down


class Point(NamedTuple):
    step: int
    time: float
    values: dict[str, float]


class Tracker(Protocol):
    """A tracked run. It is made from the zoo's run and, on a resume, the ``identity`` that it had before."""

    identity: dict[str, str]

    def log(self, points: list[Point]) -> None: ...

    def finish(self, status: str) -> None:
        """End the run as ``FINISHED``, ``KILLED`` or ``FAILED``."""


def _name(run: Run) -> str:
    return f"{run.config.spec.name}/{run.folder.path.resolve().name}"


def _settings(run: Run) -> dict[str, Any]:
    settings = default_arguments(run.config.spec) | dict(run.config.settings)
    return json.loads(json.dumps(settings, default=repr))


class _WeightsAndBiases:
    def __init__(self, run: Run, identity: dict[str, str] | None) -> None:
        import wandb

        options = run.options
        self.identity = identity or {"id": secrets.token_hex(6)}
        self.run = wandb.init(
            id=self.identity["id"],
            resume="allow" if identity else None,
            name=_name(run),
            project=options.wandb_project_name,
            entity=options.wandb_entity,
            group=options.wandb_group,
            tags=options.wandb_tags,
            config=_settings(run),
            dir=str(run.folder.path),
            settings=wandb.Settings(console="off", silent=run.options.verbose == 0),
        )
        # Its own step cannot go back to a checkpoint. RL Zoo's runs have this axis too.
        self.run.define_metric("*", step_metric="global_step")

    def log(self, points: list[Point]) -> None:
        for point in points:
            self.run.log(point.values | {"global_step": point.step})

    def finish(self, status: str) -> None:
        self.run.finish(exit_code={"FINISHED": 0, "KILLED": 255, "FAILED": 1}[status])


class _MLflow:
    def __init__(self, run: Run, identity: dict[str, str] | None) -> None:
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own default waits minutes for a dead server
        import mlflow

        self.entities, options = mlflow.entities, run.options
        uri = (identity or {}).get("store") or mlflow.get_tracking_uri()
        self.client = client = mlflow.MlflowClient(uri)
        if identity:
            self.identity = identity
            client.update_run(identity["id"], "RUNNING")
            return
        known = client.get_experiment_by_name(options.mlflow_experiment)
        experiment = known.experiment_id if known else client.create_experiment(options.mlflow_experiment)
        tags = dict.fromkeys(options.wandb_tags or (), "")
        self.identity = {"id": client.create_run(experiment, tags=tags, run_name=_name(run)).info.run_id}
        # A resume may be started from another folder. A server's address is not kept, as it may hold a password.
        if uri.startswith("sqlite:///"):
            self.identity["store"] = f"sqlite:///{os.path.abspath(uri.removeprefix('sqlite:///'))}"
        params = [self.entities.Param(key, str(value)) for key, value in _settings(run).items()]
        client.log_batch(self.identity["id"], params=params)

    def log(self, points: list[Point]) -> None:
        metrics = [
            self.entities.Metric(re.sub(r"[^\w./ -]", "_", name), value, int(1000 * point.time), point.step)
            for point in points
            for name, value in point.values.items()
        ]
        self.client.log_batch(self.identity["id"], metrics=metrics)

    def finish(self, status: str) -> None:
        self.client.set_terminated(self.identity["id"], status)


_TRACKERS: dict[str, Callable[[Run, dict[str, str] | None], Tracker]] = {"wandb": _WeightsAndBiases, "mlflow": _MLflow}


class Tracking(KVWriter):
    """An output of SB3's logger, which hands its numbers on to the trackers that the run's options name."""

    def __init__(self, run: Run) -> None:
        self.run, self.sent_at = run, time.monotonic()
        self.trackers: dict[str, Tracker] = {}
        self.points: list[Point] = []
        self.failed: set[str] = set()

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        """Warn of a tracker's first failure. Whatever it draws from the global generators is put back."""
        generators = global_states()
        try:
            with self.run.off_the_clock():
                yield
        except Exception as error:
            if name not in self.failed:
                self.run.warn(f"Warning: tracking with {name} failed, and the run goes on: {describe(error)}.")
            self.failed.add(name)
        finally:
            set_global_states(generators)

    def start(self) -> None:
        path = self.run.folder.tracking
        for name in dict.fromkeys(self.run.options.track or ()):
            with self._guarded(name):
                known = json.loads(path.read_bytes()) if path.exists() else {}
                self.trackers[name] = _TRACKERS[name](self.run, known.get(name))
                write_text(path, json.dumps(known | {name: self.trackers[name].identity}))

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        if not self.trackers:
            return
        shown = {key: value for key, value in key_values.items() if "tensorboard" not in key_excluded.get(key, ())}
        numbers = {key: float(value) for key, value in shown.items() if isinstance(value, Real)}
        if finite := {key: value for key, value in numbers.items() if math.isfinite(value)}:
            self.points.append(Point(int(step), time.time(), finite))
            if time.monotonic() > self.sent_at + _SECONDS:
                self._send()

    def add_result(self, result: Result) -> None:
        info = {f"final/info/{name}": value for name, value in result.info.items()}
        self.write(
            {f"final/{result.metric}": result.mean, "final/train_seconds": result.train_seconds} | info,
            {},
            result.steps,
        )

    def _send(self) -> None:
        points, self.points = self.points, []
        for name, tracker in self.trackers.items() if points else ():
            with self._guarded(name):
                tracker.log(points)
        # A server that is slow or down gets a tenth of the time at most.
        self.sent_at = time.monotonic() + 10 * (time.time() - points[-1].time if points else 0)

    def close(self) -> None:
        self._send()

    def finish(self, status: str) -> None:
        self._send()
        for name, tracker in self.trackers.items():
            with self._guarded(name):
                tracker.finish(status)


@contextmanager
def tracked(run: Run) -> Iterator[Tracking]:
    """Track the run for the block, and tell the trackers how it ended."""
    tracking, status = Tracking(run), "FAILED"
    try:
        tracking.start()
        yield tracking
        status = "FINISHED"
    except (Stopped, KeyboardInterrupt):
        status = "KILLED"
        raise
    finally:
        tracking.finish(status)
