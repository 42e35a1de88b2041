"""This project's own format: an ``.npz`` of plain arrays, one of which holds a JSON header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ext.common import nests
from sb3_ext.common.storage.files import atomic_write
from sb3_ext.common.storage.formats import check_format
from sb3_ext.common.storage.serialization import decode, encode

DEMONSTRATIONS_FORMAT = 2
"""Format 2 may lack actions, or have subgoals. Any other file is written as format 1, which earlier releases open."""
HEADER = "sb3_ext_demonstrations"

ARRAY_FIELDS = ("observations", "actions", "lengths", "terminated", "final_observations", "rewards", "subgoals")
_HEADER_FIELDS = ("tells_timeouts", "env_id", "observation_space", "action_space", "metadata")


def write_fields(path: Path, fields: Mapping[str, Any]) -> None:
    """Write the fields of a ``Demonstrations``.

    The header's ``arrays`` has each field's nest, with the name of an entry of the file in place of each array.
    """
    arrays: dict[str, Any] = {}

    def store(field: str) -> nests.Nest:
        def name(array: np.ndarray) -> str:
            entry = field if array is fields[field] else f"{field}.{len(arrays)}"  # a key of the user's may be any text
            arrays[entry] = array
            return entry

        return nests.map_leaves(name, fields[field])

    names = {field: store(field) for field in ARRAY_FIELDS if fields[field] is not None}
    version = 1 if "actions" in names and "subgoals" not in names else DEMONSTRATIONS_FORMAT
    header = {"format": version, "arrays": names} | {field: fields[field] for field in _HEADER_FIELDS}
    if "subgoals" in names:
        header["subgoal_names"] = list(fields["subgoal_names"])
    arrays[HEADER] = np.frombuffer(json.dumps(encode(header)).encode(), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    has_images = any(array.ndim > 2 for array in arrays.values())  # real numbers hardly shrink, and take long to try
    with atomic_write(path) as file:
        (np.savez_compressed if has_images else np.savez)(file, **arrays)


def read_fields(arrays: Mapping[str, np.ndarray], source: str, error: type[Exception]) -> dict[str, Any]:
    """Return the fields that ``write_fields`` wrote, or raise ``error`` if a later release wrote the file."""
    header = json.loads(arrays[HEADER].tobytes())
    check_format(source, header["format"], DEMONSTRATIONS_FORMAT, error)
    header = decode(header)
    stored = nests.map_leaves(arrays.__getitem__, header["arrays"])
    optional = {"actions": None, "subgoal_names": header.get("subgoal_names", ())}
    return optional | stored | {field: header[field] for field in _HEADER_FIELDS}
