"""A snapshot, and what recording and restoring agree on."""

import json
import types
import zipfile
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAPPINGS = {cls.__name__: cls for cls in (dict, OrderedDict, defaultdict, Counter)}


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


def attributes_of(value: Any) -> dict[str, Any]:
    slots = [
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def is_pure_python(cls: Any) -> bool:
    """Whether its attributes are all of an instance's state. A type from C brings its own ``__new__``."""
    return cls.__new__ is object.__new__ or cls is types.SimpleNamespace


def identity_of(value: Any) -> str:
    return getattr(value, "__qualname__", None) or getattr(value, "__name__", None) or repr(value)
