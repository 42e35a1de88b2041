"""Numbers the subgoals that demonstrations name, however they are spelt."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_ext.demos.categories import MISSING, identity, index_in, natural_order, tidy


def number_subgoals(labels: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each label's index among the names, [N], or -1 where it is missing, and the names in their order.

    Spellings that differ only in case or spacing, or as 2 and 2.0 do, are one subgoal.
    """
    distinct: dict[str, int] = {}
    codes = np.fromiter((distinct.setdefault(_text(label), len(distinct)) for label in labels), np.int64)
    spellings = [_spelt(text) for text in distinct]
    by_identity = {identity(text): text for text in spellings if text not in MISSING}
    names = tuple(sorted(by_identity.values(), key=natural_order))
    return index_in(names, spellings)[codes], names


def _text(label: Any) -> str:
    return "" if label is None else label.decode() if isinstance(label, bytes) else str(label)  # HDF5 holds bytes


def _spelt(text: str) -> str:
    value = identity(text)
    return str(int(value)) if isinstance(value, float) and value.is_integer() else tidy(text)


def match_subgoals(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Return the index of each name among the known ones, or -1. Unless those are numbers, a number is an index."""
    found = index_in(known, names)
    if not any(name.isdecimal() for name in known):
        numbers = index_in([*map(str, range(len(known)))], names)
        return np.where(found < 0, numbers, found)
    return found
