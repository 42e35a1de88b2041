"""A buffer of observations with an expert's labels, and its file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer

from sb3_ext.common import nests
from sb3_ext.common.storage.archives import check_archive
from sb3_ext.common.storage.files import atomic_write
from sb3_ext.common.storage.formats import check_format
from sb3_ext.state import stateful

LABELS_FORMAT = 1


@stateful("LabelBuffer", "observations", "labels")
class LabelBuffer(BaseBuffer):
    """A ring buffer of observations, each with ``width`` integer labels.

    Observations keep their space's dtype, and memory is only taken as rows are written.
    """

    def __init__(self, buffer_size: int, observation_space: spaces.Space, width: int, device: Any = "cpu") -> None:
        super().__init__(buffer_size, observation_space, spaces.Discrete(1), device)
        self.observations = nests.map_leaves(lambda s: np.zeros((buffer_size, *s.shape), s.dtype), observation_space)
        self.labels = np.zeros((buffer_size, width), np.int64)

    def add(self, observations: nests.Nest, labels: Any) -> None:
        """Add a batch of B observations and their labels, [B, width]."""
        newest = slice(-self.buffer_size, None)
        places = (self.pos + np.arange(len(labels))[newest]) % self.buffer_size
        nests.map_leaves(lambda store, part: store.__setitem__(places, part[newest]), self.observations, observations)
        self.labels[places] = labels[newest]
        self.full = self.full or self.pos + len(labels) >= self.buffer_size
        self.pos = (self.pos + len(labels)) % self.buffer_size

    def extend(self, observations: nests.Nest, labels: np.ndarray) -> None:
        """Do as ``add``, but if the batch begins with all that the buffer holds, add only the rest."""
        size = self.size()
        own, given = (nests.leaves(nests.rows(side, slice(size))) for side in (self.observations, observations))
        pairs = [(self.labels[:size], labels[:size]), *((a, b) for (_, a), (_, b) in zip(own, given, strict=True))]
        rest = slice(size if all(np.array_equal(*pair) for pair in pairs) else 0, None)
        self.add(nests.rows(observations, rest), labels[rest])

    def draw(self, batch_size: int, rng: np.random.Generator) -> Any:
        """Sample with replacement. Return the observations, then an array [B] for each column of labels."""
        return self._get_samples(rng.integers(self.size(), size=batch_size))

    def _get_samples(self, batch_inds: np.ndarray, env: Any = None) -> Any:
        return nests.rows(self.observations, batch_inds), *self.labels[batch_inds].T


def save_labels(path: str | Path, buffers: Mapping[str, LabelBuffer]) -> None:
    """Write the contents of label buffers without pickle.

    :param path: the ``.npz`` file to write
    :param buffers: the buffers, by the names under which ``read_labels`` finds them
    """
    arrays: dict[str, Any] = {"format": LABELS_FORMAT}
    for name, buffer in buffers.items():
        arrays |= {f"{name}/next": buffer.pos, f"{name}/labels": buffer.labels[: buffer.size()]}
        for path_in_nest, store in nests.leaves(buffer.observations):
            arrays[_key(name, path_in_nest)] = store[: buffer.size()]
    with atomic_write(Path(path)) as file:
        np.savez_compressed(file, **arrays)


def read_labels(
    path: str | Path, buffers: Mapping[str, LabelBuffer], limits: tuple[int, ...]
) -> dict[str, tuple[nests.Nest, np.ndarray]]:
    """Read a file of ``save_labels``, and check that its contents fit the buffers.

    :param path: the ``.npz`` file
    :param buffers: the buffers that the labels are meant for, by name. They are not changed.
    :param limits: the exclusive upper bound of each column of labels
    :return: the observations and the labels, oldest first, for each of the names that the file has
    """
    found = {}
    with np.load(path) as file:
        check_archive(file.zip, str(path))
        if "format" not in file or not any(key.endswith("/next") for key in file):
            raise ValueError(f"{path} was not written by save_labels.")
        check_format(path, file["format"], LABELS_FORMAT)
        for name, buffer in buffers.items():
            if f"{name}/labels" not in file:
                continue
            parts = {}
            for place, store in nests.leaves(buffer.observations):
                part = parts[place] = file.get(_key(name, place))
                if part is None or (part.shape[1:], part.dtype) != (store.shape[1:], store.dtype):
                    raise ValueError(f"{path} holds other observations than {buffer.observation_space}.")
            labels = file[f"{name}/labels"]
            if (labels >= limits[: labels.shape[1]]).any():
                raise ValueError(f"{path} holds labels of more subgoals or actions than this model has.")
            order = np.roll(np.arange(len(labels)), -file[f"{name}/next"])
            observations = parts[()] if () in parts else {key: part for (key,), part in parts.items()}
            found[name] = nests.rows(observations, order), labels[order]
    return found


def _key(buffer_name: str, path: tuple[Any, ...]) -> str:
    return f"{buffer_name}/observations{nests.subscript(path)}"
