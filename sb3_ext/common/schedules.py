"""Schedules: functions of the progress that remains, which falls from 1 to 0."""

from dataclasses import dataclass

import numpy as np
from stable_baselines3.common.type_aliases import Schedule

from sb3_ext.common.compat import LinearSchedule

__all__ = ["LinearSchedule", "TabulatedSchedule", "linear", "value_at"]


def linear(start: float, end: float = 0.0) -> Schedule:
    """From ``start`` to ``end`` over the whole budget. It stays at ``end`` if training overshoots."""
    return LinearSchedule(start, end, 1.0)


def value_at(schedule: float | Schedule, progress_remaining: float) -> float:
    """The present value of a constant or a schedule."""
    return float(schedule(progress_remaining) if callable(schedule) else schedule)


@dataclass
class TabulatedSchedule:
    """Interpolates evenly spaced values. This is how an arbitrary function is saved without pickle."""

    values: np.ndarray

    @classmethod
    def of(cls, schedule: Schedule, points: int = 1001) -> "TabulatedSchedule":
        return cls(np.array([float(schedule(i / (points - 1))) for i in range(points)]))

    def __call__(self, progress_remaining: float) -> float:
        return float(np.interp(progress_remaining, np.linspace(0, 1, len(self.values)), self.values))
