"""A batch of observations: an array, or dictionaries and tuples of arrays, with the rows along the first axis."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Tree = Any


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """``function`` of each array, and of its counterparts in the ``others``."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, part, *(other[key] for other in others)) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaves(tree: Tree, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each array, after its place written as an index, such as ``['arm'][0]``."""
    if isinstance(tree, dict | tuple):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(part, f"{path}[{key!r}]")
    else:
        yield path, tree


def rows(tree: Tree, index: Any) -> Tree:
    return map_leaves(lambda array: array[index], tree)


def stack(items: Sequence[Tree]) -> Tree:
    return map_leaves(lambda *parts: np.array(parts), *items)


def concatenate(batches: Sequence[Tree]) -> Tree:
    return map_leaves(lambda *parts: np.concatenate(parts), *batches)


def chunks(array: np.ndarray, size: int = 2**16) -> Iterator[tuple[int, np.ndarray]]:
    """Views of about ``size`` numbers, each after its first row, so that work on them needs little memory."""
    step = max(size // max(array[:1].size, 1), 1)
    for first in range(0, len(array), step):
        yield first, array[first : first + step]


class Growing:
    """An array that rows are added to. Unlike a list of parts that is joined, it is never held twice."""

    def __init__(self, like: np.ndarray) -> None:
        self.dtype, self.shape, self.data = like.dtype, like.shape[1:], bytearray()

    def add(self, part: np.ndarray) -> None:
        if (wider := np.promote_types(self.dtype, part.dtype)) != self.dtype:
            self.dtype, self.data = wider, bytearray(self.array().astype(wider).tobytes())
        self.data += np.ascontiguousarray(part, self.dtype).data.cast("B")

    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(-1, *self.shape)
