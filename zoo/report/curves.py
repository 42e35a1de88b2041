"""Reads what runs have logged so far, whether they are finished or not."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from zoo.errors import InputError
from zoo.report.rl_zoo import read_monitors, read_settings
from zoo.runs.folder import RunFolder
from zoo.scoring.result import read_result

SCORE, TRAINING_RETURN = "score", "rollout/ep_rew_mean"
_SCORES = ("eval/mean_reward", "eval/success_rate", "eval/agreement")
_WINDOW = 100  # episodes, as in SB3's own metric


@dataclass
class Logs:
    """One run's metrics, each as steps, seconds and values: [3, points]. Seconds that are not known are NaN."""

    path: Path
    settings: dict[str, Any]
    is_finished: bool
    metrics: dict[str, np.ndarray]


def read_logs(path: Path) -> Logs:
    """Read a run's TensorBoard events. Its result and RL Zoo's files stand in for the metrics that those lack."""
    folder, settings = RunFolder(path, ""), read_settings(path)
    metrics = _from_events(path)
    is_finished = folder.result.exists() or ("format" not in settings and any(path.glob("*.zip")))
    if logged := next((name for name in _SCORES if name in metrics), None):
        metrics[SCORE] = metrics[logged]
    if folder.result.exists():
        result = read_result(folder.result)
        if RunFolder.find(path) is None:
            settings = result.config | {"algo": result.algo, "env": result.env, "env_kwargs": result.env_kwargs}
        if result.curve and not result.trained_with and SCORE not in metrics:
            metrics[SCORE] = np.array([(point.steps, point.seconds, point.mean) for point in result.curve]).T
    if not {"algo", "env"} <= settings.keys():
        raise InputError("It does not say which algorithm and environment it is of.")
    if TRAINING_RETURN not in metrics and (episodes := read_monitors(path)).size:
        ends, returns, lengths = episodes
        recent = np.convolve(returns, np.ones(_WINDOW))[: len(returns)] / np.arange(1, len(returns) + 1).clip(
            max=_WINDOW
        )
        metrics[TRAINING_RETURN] = np.array([lengths.cumsum(), ends, recent])
    if SCORE not in metrics:
        with suppress(FileNotFoundError), np.load(folder.evaluations) as arrays:
            steps, scores = arrays["timesteps"], arrays["results"]
            seconds = np.interp(steps, *metrics[TRAINING_RETURN][:2]) if TRAINING_RETURN in metrics else steps * np.nan
            metrics[SCORE] = np.array([steps, seconds, scores.reshape(len(steps), -1).mean(axis=1)])
    return Logs(path, settings, is_finished, metrics)


def _from_events(path: Path) -> dict[str, np.ndarray]:
    if not any(path.glob("events.out.tfevents.*")):
        return {}
    events = EventAccumulator(str(path), size_guidance={"scalars": 0}).Reload()
    metrics = {}
    for name in events.Tags()["scalars"]:
        # Of the values of one step, the last counts: a resume logs again what came after its checkpoint.
        latest = {event.step: event for event in events.Scalars(name)}
        start = events.FirstEventTimestamp()
        if points := [(step, event.wall_time - start, event.value) for step, event in sorted(latest.items())]:
            metrics[name] = np.array(points).T
    return metrics
