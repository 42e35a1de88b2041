"""From a snapshot into newly built objects."""

import copy
import enum
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch as th

from sb3_ext.common.names import RENAMED_CLASSES, is_named, name_of, renamed_attributes
from sb3_ext.common.serialization import decode, numpy_generator
from zoo.runs.snapshot.data import MAPPINGS, Skip, Snapshot, attributes_of, identity_of, is_pure_python, skipped_of

_ABSENT: Any = object()
_LIBRARIES = {
    "cloudpickle",
    "gymnasium",
    "imitation",
    "numba",
    "numpy",
    "sb3_contrib",
    "sb3_ext",
    "stable_baselines3",
    "torch",
    "zoo",
}


class MismatchError(Exception):
    """The new objects are not built as the recorded ones were."""


def restore(
    snapshot: Snapshot, roots: Mapping[str, Any], prune: bool = False, skip: Skip | None = None
) -> dict[str, Any]:
    """Put the state into ``roots`` and return their values. If it raises ``MismatchError``, nothing has changed.

    :param prune: also delete the attributes that the recorded objects did not have
    :param skip: as ``capture`` was given it
    """
    restorer = _Restorer(snapshot.arrays, prune, skip or {})
    values = {name: restorer.build(node, roots.get(name, _ABSENT)) for name, node in snapshot.tree.items()}
    for name, root in roots.items():
        _check_filled(name, root, values.get(name, _ABSENT))
    for change in restorer.changes:
        change()
    return values


def _check_filled(name: str, root: Any, value: Any) -> None:
    """The caller goes on with its own objects, so state that was built beside them would be lost."""
    if value is _ABSENT:
        raise MismatchError(f"it has no state for {name}")
    if isinstance(root, list) and isinstance(value, list) and len(root) == len(value):
        for own, built in zip(root, value, strict=True):
            _check_filled(name, own, built)
    elif value is not root:
        raise MismatchError(f"it holds a {name_of(type(value))} for {name}, which is now a {name_of(type(root))}")


class _Restorer:
    """Each ``_kind`` method gets the newly built counterpart, ``new``, and reuses it where it can."""

    def __init__(self, arrays: list[np.ndarray], prune: bool, skip: Skip) -> None:
        self.prune = prune
        self.skip = skip
        self.arrays = arrays
        self.built: dict[int, Any] = {}
        self.reused: set[int] = set()
        self.changes: list[Callable[[], Any]] = []

    def build(self, node: Any, new: Any = _ABSENT) -> Any:
        if not isinstance(node, list):
            return node
        kind, number, *fields = node
        if kind == "again":
            return self.built[number]
        value = getattr(self, f"_{kind}")(number, new, *fields)
        if number is not None:
            self.built[number] = value
        return value

    def _all(self, nodes: list[Any], new: Any) -> list[Any]:
        counterparts = dict(enumerate(new)) if isinstance(new, list | tuple | deque) else {}
        return [self._present(node, counterparts.get(index, _ABSENT)) for index, node in enumerate(nodes)]

    def _present(self, node: Any, new: Any) -> Any:
        if (value := self.build(node, new)) is _ABSENT:
            raise MismatchError("an item that was not recorded is not there")
        return value

    def _reuse(self, new: Any) -> bool:
        """An object that has two names now, where there were two objects, can stand for one of them only."""
        free = id(new) not in self.reused
        self.reused.add(id(new))
        return free

    @staticmethod
    def _loaded_class(name: str, base: type) -> Any:
        """Only a class that is already imported, and runs no code when an instance is made bare or dropped."""
        module, _, path = RENAMED_CLASSES.get(name, name).partition(":")
        found: Any = sys.modules.get(module)
        for part in path.split("."):
            found = getattr(found, part, None)
        standard = module.partition(".")[0] in sys.stdlib_module_names and found is not types.SimpleNamespace
        if not isinstance(found, type) or not issubclass(found, base) or standard or hasattr(found, "__del__"):
            raise MismatchError(f"{name} cannot be rebuilt")
        return found

    def _leave(self, number: int, new: Any) -> Any:
        return new

    def _constant(self, number: int, new: Any, identity: str) -> Any:
        former = [old.partition(":")[2] for old in RENAMED_CLASSES if isinstance(new, type) and is_named(new, old)]
        if identity not in (identity_of(new), *former):
            raise MismatchError(f"{identity} is not where it was")
        return new

    def _enum(self, number: int, new: Any, name: str, node: Any) -> Any:
        cls = type(new) if _is_a(new, name) else self._loaded_class(name, enum.Enum)
        return cls(self.build(node))

    def _scalar(self, number: int, new: Any, dtype: str, value: Any) -> Any:
        return np.dtype(dtype).type(value)

    def _text(self, number: int, new: Any, text: str) -> Any:
        return new if isinstance(new, str) and new == text else text

    def _bytes(self, number: int, new: Any, digits: str) -> bytes:
        return bytes.fromhex(digits)

    def _tuple(self, number: int, new: Any, name: str | None, nodes: list[Any]) -> Any:
        cls = tuple if name is None else type(new) if _is_a(new, name) else self._loaded_class(name, tuple)
        return tuple.__new__(cls, self._all(nodes, new))

    def _method(self, number: int, new: Any, name: str, owner: Any) -> Any:
        method = getattr(self.build(owner, getattr(new, "__self__", _ABSENT)), name, None)
        if not isinstance(method, types.MethodType):
            return self._constant(number, new, name)
        return _expected(method, new)

    def _function(self, number: int, new: Any, identity: str, nodes: list[Any]) -> Any:
        self.built[number] = self._constant(number, new, identity)
        cells = new.__closure__ or ()
        for cell, value in zip(cells, self._all(nodes, [cell.cell_contents for cell in cells]), strict=False):
            self.changes.append(partial(setattr, cell, "cell_contents", value))
        return new

    def _partial(self, number: int, new: Any, nodes: list[Any]) -> Any:
        function, args, keywords = self._all(
            nodes, [new.func, new.args, new.keywords] if isinstance(new, partial) else []
        )
        return partial(_expected(function, getattr(new, "func", None)), *args, **keywords)

    def _collection(self, number: int, new: Any, kind: str, maxlen: int | None, nodes: list[Any]) -> Any:
        if kind in ("set", "frozenset"):
            return (set if kind == "set" else frozenset)(self._all(nodes, new))
        items = self.built[number] = [] if kind == "list" else deque(maxlen=maxlen)
        items.extend(self._all(nodes, new))
        return items

    def _mapping(self, number: int, new: Any, kind: str, pairs: list[Any]) -> Any:
        if type(new).__name__ == kind:
            mapping = copy.copy(new)  # keeps a defaultdict's factory
            mapping.clear()
        elif kind in MAPPINGS and kind != "defaultdict":
            mapping = MAPPINGS[kind]()
        else:
            raise MismatchError(f"a {kind} cannot be rebuilt")
        self.built[number] = mapping
        for key_node, node in pairs:
            key = self.build(key_node)
            mapping[key] = self._present(node, new.get(key, _ABSENT) if isinstance(new, dict) else _ABSENT)
        return mapping

    def _array(self, number: int, new: Any, fields: dict[str, Any]) -> np.ndarray:
        if "items" in fields:
            items = self._all(fields["items"], None)
            return np.fromiter(items, dtype=object, count=len(items)).reshape(fields["shape"])
        packed = decode(fields["inline"]) if "inline" in fields else self.arrays[fields["index"]]
        return packed.transpose(np.argsort(fields["axes"]).tolist())

    def _rows(self, number: int, new: Any, fields: dict[str, Any]) -> np.ndarray:
        rows = self._array(number, new, fields)
        if not isinstance(new, np.ndarray) or new[: len(rows)].shape != rows.shape:
            raise MismatchError("the replay buffer has another shape")
        self.changes.append(partial(np.copyto, new[: len(rows)], rows))
        return new

    def _tensor(self, number: int, new: Any, node: Any) -> th.Tensor:
        tensor = th.from_numpy(self.build(node))
        if not isinstance(new, th.Tensor):
            return tensor
        if new.shape != tensor.shape or new.dtype != tensor.dtype or not self._reuse(new):
            return tensor.to(new.device)
        self.changes.append(partial(new.data.copy_, tensor))  # an optimizer may hold it
        return new

    def _generator(self, number: int, new: Any, kind: str, encoded: Any) -> Any:
        state = decode(encoded)
        if kind == "numpy":
            return numpy_generator(state[0], state[1] and np.random.SeedSequence(**state[1]))
        generator: Any = {"legacy": np.random.RandomState, "python": random.Random, "torch": th.Generator}[kind]()
        (generator.setstate if kind == "python" else generator.set_state)(state)
        return generator

    def _object(self, number: int, new: Any, name: str, state: dict[str, Any]) -> Any:
        counterparts = attributes_of(new) if _is_a(new, name) else None
        if counterparts is None or not self._reuse(new):
            cls: Any = type(new) if counterparts is not None else self._loaded_class(name, object)
            if not is_pure_python(cls):
                raise MismatchError(f"{name} cannot be rebuilt")
            new = cls.__new__(cls)
        self.built[number] = new
        renamed, skipped = renamed_attributes(type(new), name), skipped_of(new, self.skip)
        state = {now: node for old, node in state.items() if (now := renamed.get(old, old)) and now not in skipped}
        if self.prune:
            deleted = attributes_of(new).keys() - state.keys()
            self.changes += [partial(object.__delattr__, new, attribute) for attribute in deleted]
        elif counterparts is not None:
            # Either alone is usual: an attribute that is set on first use, or one that a later version adds.
            strays, unfilled = state.keys() - counterparts.keys(), counterparts.keys() - state.keys() - skipped
            if strays and unfilled:
                raise MismatchError(
                    f"{name} had {min(strays)}, and now has {min(unfilled)}, for which there is no state"
                )
        for attribute, node in state.items():
            if (value := self.build(node, (counterparts or {}).get(attribute, _ABSENT))) is not _ABSENT:
                self.changes.append(partial(_set_bare, new, attribute, value))
        return new


def _is_a(new: Any, name: str) -> bool:
    return new is not _ABSENT and is_named(type(new), name)


def _expected(function: Any, new: Any) -> Any:
    """A file may choose among the user's own methods, but not among a library's, some of which load pickles."""
    code = getattr(function, "__func__", function)
    package = (getattr(code, "__module__", None) or "builtins").partition(".")[0]
    if code is not getattr(new, "__func__", new) and (package in _LIBRARIES or package in sys.stdlib_module_names):
        raise MismatchError(f"{identity_of(function)} is not where it was")
    return function


def _set_bare(owner: Any, name: str, value: Any) -> None:
    """Past any property or ``__setattr__``, whose effects are part of the state already."""
    if isinstance(getattr(type(owner), name, None), types.MemberDescriptorType):
        object.__setattr__(owner, name, value)
    else:
        vars(owner)[name] = value
