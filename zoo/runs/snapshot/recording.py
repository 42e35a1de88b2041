"""From live objects to a snapshot."""

import enum
import logging
import random
import types
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import BaseBuffer

from sb3_ext.common.names import name_of
from sb3_ext.common.serialization import encode
from zoo.runs.snapshot.data import MAPPINGS, Skip, Snapshot, attributes_of, identity_of, is_pure_python, skipped_of

_PLAIN = (type(None), bool, int, float, str)
_CONSTANTS = (type, types.ModuleType, types.BuiltinFunctionType, np.ufunc, np.dtype, th.dtype, th.device, PurePath)
_CONSTANTS += (range, slice, complex, logging.Logger)  # type: ignore[assignment]
_INLINE_BYTES = 4096


def capture(roots: Mapping[str, Any], leave: tuple[type, ...] = (), skip: Skip | None = None) -> Snapshot:
    """Record all that ``roots`` reach. Large arrays are not copied, so write the snapshot before they change.

    :param leave: types whose instances, unless they are roots, stay as they were built
    :param skip: for a type, the attributes that stay as they were built
    """
    recorder = _Recorder(leave, skip or {}, {id(root) for root in roots.values()})
    recorder.snapshot.tree = {name: recorder.record(root) for name, root in roots.items()}
    return recorder.snapshot


def _spawning(generator: np.random.Generator) -> dict[str, Any] | None:
    """What ``spawn`` draws from, which is apart from the generator's state."""
    return getattr(generator.bit_generator.seed_seq, "state", None)


class _Recorder:
    """A node is a plain value, or ``[kind, id, *fields]``."""

    def __init__(self, leave: tuple[type, ...], skip: Skip, roots: set[int]) -> None:
        self.snapshot = Snapshot()
        self.leave, self.skip, self.roots = leave, skip, roots
        self.seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that no other can take its id
        self.views: dict[int, list[np.ndarray]] = defaultdict(list)

    def record(self, value: Any, filled: tuple[int, int] | None = None) -> Any:
        """``filled`` is a buffer's rows in use and its capacity, if ``value`` belongs to one."""
        if type(value) in _PLAIN:
            return value
        if id(value) in self.seen:
            return ["again", self.seen[id(value)][0]]
        if isinstance(value, self.leave) and id(value) not in self.roots:
            return ["leave", None]
        if unshared := self._immutable(value):
            return [unshared[0], None, *unshared[1:]]
        number = len(self.seen)
        self.seen[id(value)] = (number, value)
        try:
            kind, *fields = self._mutable(value, filled)
        except Exception:  # whatever an object is, it must not keep the run from training
            while len(self.seen) > number:
                self.seen.popitem()
            self.snapshot.missing.append(type(value).__name__)
            return ["leave", None]
        return [kind, number, *fields]

    def _all(self, values: Any) -> list[Any]:
        return [value if type(value) in _PLAIN else self.record(value) for value in values]

    def _immutable(self, value: Any) -> list[Any] | None:
        match value:
            case enum.Enum():
                return ["enum", name_of(type(value)), self.record(value.value)]
            case np.generic() if value.dtype.kind in "biufU":
                return ["scalar", value.dtype.str, value.item()]
            case str():
                return ["text", str(value)]
            case bytes():
                return ["bytes", value.hex()]
            case tuple():
                return ["tuple", name_of(type(value)) if hasattr(value, "_fields") else None, self._all(value)]
            case types.MethodType():
                return ["method", value.__name__, self.record(value.__self__)]
        return ["constant", identity_of(value)] if isinstance(value, _CONSTANTS) else None

    def _mutable(self, value: Any, filled: tuple[int, int] | None) -> list[Any]:
        cls: type = type(value)
        if cls in (list, set, frozenset, deque):
            return ["collection", cls.__name__, getattr(value, "maxlen", None), self._all(value)]
        if cls in MAPPINGS.values() or (isinstance(value, dict) and cls.__module__.startswith("zoo.")):
            return ["mapping", cls.__name__, [[self.record(k), self.record(v, filled)] for k, v in value.items()]]
        match value:
            case np.ndarray() if cls is np.ndarray:
                return self._array(value, filled)
            case th.Tensor():
                return ["tensor", self.record(value.detach().cpu().numpy().copy())]
            case np.random.Generator():
                return ["generator", "numpy", encode([value.bit_generator.state, _spawning(value)])]
            case np.random.RandomState():
                return ["generator", "legacy", encode(value.get_state())]
            case random.Random():
                return ["generator", "python", encode(value.getstate())]
            case th.Generator():
                return ["generator", "torch", encode(value.get_state())]
            case types.FunctionType():
                return [
                    "function",
                    identity_of(value),
                    self._all(cell.cell_contents for cell in value.__closure__ or ()),
                ]
            case partial():
                return ["partial", self._all([value.func, value.args, value.keywords])]
        if not is_pure_python(cls):
            raise TypeError(cls)
        skipped = skipped_of(value, self.skip)
        filled = (value.pos + 1, value.buffer_size) if isinstance(value, BaseBuffer) and not value.full else None
        state = {name: self.record(item, filled) for name, item in attributes_of(value).items() if name not in skipped}
        return ["object", name_of(cls), state]

    def _array(self, array: np.ndarray, filled: tuple[int, int] | None) -> list[Any]:
        siblings = self.views[id(array if array.base is None else array.base)]
        if array.flags.writeable and any(np.shares_memory(array, other) for other in siblings):
            self.snapshot.missing.append("arrays that share memory")
        siblings.append(array)
        if filled and array.shape[:1] == filled[1:]:
            return ["rows", self._array_fields(array[: filled[0]])]
        return ["array", self._array_fields(array)]

    def _array_fields(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.hasobject:
            return {"shape": list(array.shape), "items": self._all(array.ravel())}
        # The order in memory is kept, as it chooses the kernels, and so the rounding, of a convolution.
        axes = sorted(range(array.ndim), key=lambda axis: (-array.strides[axis], array.shape[axis] == 1))
        packed = array.transpose(axes)
        if array.nbytes <= _INLINE_BYTES and array.dtype.kind in "biuf":
            return {"axes": axes, "inline": encode(packed)}
        self.snapshot.arrays.append(packed)
        return {"axes": axes, "index": len(self.snapshot.arrays) - 1}
