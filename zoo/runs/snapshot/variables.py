"""State that an environment keeps in the variables of its class or its module, and not in its attributes."""

import random
import sys
from collections import deque
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from sb3_ext.common.names import name_of
from zoo.runs.snapshot.data import LIBRARIES
from zoo.runs.snapshot.recording import capture
from zoo.runs.snapshot.values import fingerprint

_DATA = (int, float, np.number, np.ndarray, list, dict, set, deque, np.random.Generator, np.random.RandomState)
_DATA += (random.Random,)  # type: ignore[assignment]
_MOST_BYTES = 2**20


class Variables:
    """Those of the user's own among ``classes``, and of their modules. Only data that has changed counts as state."""

    def __init__(self, classes: Iterable[type]) -> None:
        own = {base for cls in classes for base in cls.__mro__ if _is_users(base.__module__)}
        self._holders: dict[str, Any] = {name_of(cls): cls for cls in own}
        self._holders |= {cls.__module__: sys.modules[cls.__module__] for cls in own}
        for holder in self._holders.values():
            _at_first(holder)

    def changed(self) -> dict[str, Any]:
        """By the name of the class or module, a space, and the variable's."""
        return {
            f"{label} {name}": value
            for label, holder in self._holders.items()
            for name, value in _data(holder)
            if fingerprint(value, _MOST_BYTES) != _at_first(holder).get(name) and not capture({"": value}).missing
        }

    def assign(self, values: dict[str, Any]) -> None:
        """Set those of ``values`` that are named as by ``changed``."""
        for key, value in values.items():
            label, _, name = key.rpartition(" ")
            if label in self._holders and isinstance(value, _DATA) and not name.startswith("__"):
                setattr(self._holders[label], name, value)


def _is_users(module: str) -> bool:
    package = module.partition(".")[0]
    return module in sys.modules and package not in LIBRARIES and package not in sys.stdlib_module_names


def _data(holder: Any) -> list[tuple[str, Any]]:
    """Without flags, which tend to say what this process has set up."""
    found = vars(holder).items()
    return [
        (name, item)
        for name, item in found
        if isinstance(item, _DATA) and type(item) is not bool and not name.startswith("__")
    ]


@cache
def _at_first(holder: Any) -> dict[str, str | None]:
    return {name: fingerprint(value, _MOST_BYTES) for name, value in _data(holder)}
