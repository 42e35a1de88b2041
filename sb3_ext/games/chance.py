"""The probabilities that ``Game.chance`` gives, checked."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

CHANCE = -1
"""The ``player`` of a position in which chance moves."""

TOLERANCE = 1e-6  # what rounding to float32 may leave


def distribution(given: Any) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return the probabilities as a read-only array, and the possible outcomes. ``ValueError`` says what is wrong."""
    try:
        probabilities = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        probabilities = np.empty(())
    if probabilities.ndim != 1:
        raise ValueError(f"chance must give None or a list with the probability of each outcome, not {given!r}")
    return _checked(probabilities.tobytes())


def outcome_at(probabilities: np.ndarray, possible: Sequence[int], number: float) -> int:
    """Return the outcome that a random number from 0 to 1 stands for."""
    return min(int(probabilities.cumsum().searchsorted(number, "right")), possible[-1])  # the sum may round below 1


@lru_cache(maxsize=256)
def _checked(data: bytes) -> tuple[np.ndarray, tuple[int, ...]]:
    """A game has few distributions, so each is checked once, and all its positions share one copy."""
    probabilities = np.frombuffer(data)
    if not (probabilities >= 0).all():
        outcome = int(np.argmin(probabilities >= 0))
        raise ValueError(
            f"chance's probabilities must not be negative or NaN, but outcome {outcome} has {probabilities[outcome]:g}"
        )
    if not abs((total := probabilities.sum()) - 1) <= TOLERANCE:
        raise ValueError(f"chance's probabilities must sum to 1, but they sum to {total:.8g}")
    probabilities = probabilities / total
    probabilities.flags.writeable = False
    return probabilities, tuple(np.flatnonzero(probabilities).tolist())
