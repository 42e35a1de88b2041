"""Numbers for observations that are symbols: short texts, and grids with a few kinds of thing in each cell."""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_ext.common import nests

_BUCKETS, _BUCKETS_A_WORD, _FADING = 96, 3, 0.8

TEXT_SPACE = spaces.Box(0, np.repeat([1, 1 / (1 - _FADING)], _BUCKETS).astype(np.float32))
"""The space of ``encode_text``'s results. Its unusual bounds tell it from any other, also in a file."""


class SymbolGrid(spaces.MultiDiscrete):
    """A ``MultiDiscrete`` space of many cells. The zoo encodes it one-hot at once, where SB3 would go cell by cell."""

    def one_hot(self, cells: np.ndarray) -> np.ndarray:
        """Do what ``spaces.flatten`` does, in ``int8``. A symbol that the space lacks raises ``ValueError``."""
        counts, symbols = self.nvec.ravel().astype(np.int64), np.ravel(cells)
        if (symbols >= counts).any():
            raise ValueError(f"A grid has the symbol {symbols[symbols >= counts][0]}, which its space lacks.")
        ends = counts.cumsum()
        flags = np.zeros(ends[-1], np.int8)
        flags[ends - counts + symbols] = 1
        return flags


def minigrid_space(shape: tuple[int, ...]) -> SymbolGrid:
    """Return the space of MiniGrid's grids, ``[width, height, 3]``: each cell's object, colour and state."""
    return SymbolGrid(np.broadcast_to((11, 6, 4), shape), "uint8")


def encode_text(text: Any) -> np.ndarray:
    """Turn short texts into numbers, without a vocabulary. Letter case and punctuation do not count.

    Each word is hashed to three buckets. The first half of the result marks the buckets of all words. The second adds
    them up with weights that fade toward the start of the text, which keeps their order (Zhang et al., 2015).

    :param text: a text, or an array of texts
    :return: 192 numbers for each text, along a new last axis
    """
    if isinstance(text, str):
        return _encode(text).copy()
    distinct, codes = np.unique(np.ravel(text).astype(str), return_inverse=True)
    return np.array([*map(_encode, distinct.tolist())], np.float32)[codes].reshape(*np.shape(text), 2 * _BUCKETS)


@lru_cache(maxsize=4096)
def _encode(text: str) -> np.ndarray:
    present, ordered = code = np.zeros((2, _BUCKETS), np.float32)
    for word in re.findall(r"\w+", text.casefold()):
        buckets = np.frombuffer(sha256(word.encode()).digest(), "<u2")[:_BUCKETS_A_WORD] % _BUCKETS
        ordered *= _FADING
        present[buckets], ordered[buckets] = 1, ordered[buckets] + 1
    return code.ravel()


def is_text(leaf: Any) -> bool:
    """Whether a space or an array holds text, as Gymnasium's ``Text`` and MiniGrid's ``MissionSpace`` do."""
    if isinstance(leaf, np.ndarray) and leaf.dtype == object:  # as pandas holds text
        return all(isinstance(item, str) for item in leaf.flat)
    return leaf.dtype is not None and leaf.dtype.kind == "U"


def has_text(space: Any) -> bool:
    """Whether a space is a ``Dict`` that has text under one of its keys."""
    return isinstance(space, spaces.Dict) and any(map(is_text, space.values()))


def without_text(nest: nests.Nest) -> nests.Nest:
    """Encode the texts in a dictionary of arrays, or do the same to a ``Dict`` space. All else stays as it is."""
    if has_text(nest):
        return spaces.Dict([(key, TEXT_SPACE if is_text(part) else part) for key, part in nest.items()])
    if isinstance(nest, dict):
        return {key: encode_text(x) if isinstance(x, np.ndarray) and is_text(x) else x for key, x in nest.items()}
    return nest
