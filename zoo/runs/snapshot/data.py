"""A snapshot, and what recording and restoring agree on."""

import json
import struct
import types
import zipfile
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

MAPPINGS = {cls.__name__: cls for cls in (dict, OrderedDict, defaultdict, Counter)}

Skip = Mapping[type, Collection[str]]
"""For a type, the attributes that stay as they were built."""


@dataclass
class Snapshot:
    """``tree`` is JSON and refers to ``arrays`` by index. ``missing`` names the types that could not be recorded."""

    tree: dict[str, Any] = field(default_factory=dict)
    arrays: list[np.ndarray] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    def write(self, archive: zipfile.ZipFile, name: str) -> None:
        header = {"tree": self.tree, "arrays": len(self.arrays), "missing": self.missing}
        archive.writestr(f"{name}.json", json.dumps(header))
        for index, array in enumerate(self.arrays):
            with archive.open(f"{name}/{index}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)

    @classmethod
    def read(cls, archive: zipfile.ZipFile, name: str) -> "Snapshot":
        header, arrays = json.loads(archive.read(f"{name}.json")), []
        for index in range(header["arrays"]):
            with archive.open(f"{name}/{index}.npy") as file:
                arrays.append(np.lib.format.read_array(file, allow_pickle=False))
        return cls(header["tree"], arrays, header["missing"])


def _slots(cls: type) -> list[str]:
    members = [item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items()]
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def attributes_of(value: Any) -> dict[str, Any]:
    in_slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return in_slots | getattr(value, "__dict__", {})


def skipped_of(value: Any, skip: Skip) -> set[str]:
    return {name for base, names in skip.items() if isinstance(value, base) for name in names}


@cache
def is_pure_python(cls: type) -> bool:
    """Whether its attributes are all of an instance's state. A type from C has its own ``__new__``, or more bytes."""
    pointers = len(_slots(cls)) + (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    size = object.__basicsize__ + pointers * struct.calcsize("P")
    return (cls.__new__ is object.__new__ and cls.__basicsize__ == size) or cls is types.SimpleNamespace


def identity_of(value: Any) -> str:
    return getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or repr(value)
