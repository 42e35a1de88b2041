"""Checks of arguments, most by the names of the attributes that hold them, and of what environments return."""

from numbers import Integral
from typing import Any

import numpy as np


def at_least(owner: object, low: float, names: str) -> None:
    for name in names.split():
        if not getattr(owner, name) >= low:
            raise ValueError(f"{name} is {getattr(owner, name)}, but it must be at least {low}.")


def above_zero(owner: object, names: str) -> None:
    for name in names.split():
        if not getattr(owner, name) > 0:
            raise ValueError(f"{name} is {getattr(owner, name)}, but it must be above 0.")


def shares(owner: object, names: str) -> None:
    for name in names.split():
        if not 0 <= getattr(owner, name) <= 1:
            raise ValueError(f"{name} is {getattr(owner, name)}, but it must lie between 0 and 1.")


def above_zero_or_none(owner: object, name: str) -> None:
    value = getattr(owner, name)
    if value is not None and not value > 0:
        raise ValueError(f"{name} is {value}, but it must be above 0, or None.")


def one_of(owner: object, **choices: tuple[str | None, ...]) -> None:
    for name, allowed in choices.items():
        if getattr(owner, name) not in allowed:
            raise ValueError(f"{name} is {getattr(owner, name)!r}, but it must be {' or '.join(map(repr, allowed))}.")


def check_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, Integral) or size < 1:
            raise ValueError(f"{name} is {size!r}, but it must be a whole number of at least 1.")


def find_not_finite(what: str, values: Any, env: int | None = None) -> tuple[str, int, str] | None:
    """The first NaN or infinity: ``what`` with any key, the environment's index, and the value with its place.

    ``values`` are those of all the environments, unless ``env`` is given.
    """
    if isinstance(values, dict):
        return next(filter(None, (find_not_finite(f"{what} {key!r}", part, env) for key, part in values.items())), None)
    if (array := np.asarray(values)).dtype.kind != "f" or np.count_nonzero(np.isfinite(array)) == array.size:
        return None
    index = np.argwhere(~np.isfinite(array))[0].tolist()
    value, env = array[tuple(index)], index.pop(0) if env is None else env
    return what, env, f"{value} at index {index}" if index else str(value)
