"""Reads flat arrays with a row for each step, as D4RL lays them out."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ext.common import nests
from sb3_ext.common.extras import require
from sb3_ext.common.storage.archives import check_unpacked_size
from sb3_ext.common.symbols import without_text
from sb3_ext.demos.arrays import chunks
from sb3_ext.demos.categories import listed
from sb3_ext.demos.demonstrations import DemonstrationError, Demonstrations
from sb3_ext.demos.formats.no_actions import check_unread
from sb3_ext.demos.tasks import UNMARKED_ENDS, UNMARKED_TIMEOUTS

# D4RL's name, then those that other libraries give the same array.
_OBSERVATIONS = ("observations", "obs", "states")
_TERMINALS = ("terminals", "terminations", "terminated", "terminateds", "terminal", "is_terminal")
_TIMEOUTS = ("timeouts", "truncations", "truncated", "truncateds", "timeout")
_DONES = ("dones", "done", "episode_terminals", "is_last")  # true at a time-out too
_STARTS = ("episode_starts", "episode_start", "is_first")
_EPISODES = ("episode", "episode_id", "episode_ids", "episode_index")
_REWARDS = ("rewards", "reward")
_SUBGOALS = ("subgoals", "subgoal")
# An array of one of these names must hold flags. One of a rarer name may mean something else.
_STRICT = (*_TERMINALS[:3], *_TIMEOUTS[:3], "dones")
_NEXT_OBSERVATIONS = ("next_observations", "next_obs", "next_states")
_KNOWN = {*_TERMINALS, *_TIMEOUTS, *_DONES, *_STARTS, *_EPISODES, *_REWARDS, *_SUBGOALS, *_NEXT_OBSERVATIONS}


def read_hdf5(path: Path, source: str) -> Demonstrations:
    """Read flat arrays from an HDF5 file."""
    with require("h5py", "minari", "Reading HDF5").File(path, "r") as file:
        if "episode_0" in file:
            raise DemonstrationError(f"{source} is a part of a Minari data set. Name the data set's folder.")
        sizes: list[int] = []
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
        check_unpacked_size(source, sum(sizes), path.stat().st_size)
        return read_flat(file, source)


def read_flat(arrays: Mapping[str, Any], source: str) -> Demonstrations:
    """Read flat arrays by their names.

    An episode ends where a flag or an episode number says so, at the last row, and wherever ``next_observations``
    differs from the next row's observation.
    """
    observations, actions = _first_nest(arrays, _OBSERVATIONS), _read_nest(arrays, "actions")
    if observations is None:
        raise DemonstrationError(f"{source}: it needs the array observations, but it has {listed(arrays) or 'none'}.")
    if actions is None:
        names = dict.fromkeys(key.partition("/")[0] for key in arrays)
        del names[next(name for name in _OBSERVATIONS if name in names)]
        remedy = "Save them as actions, or leave them out to learn from the states alone."
        check_unread(source, "array", (name for name in names if name not in _KNOWN), remedy)
    count = max(len(np.atleast_1d(array)) for _, array in nests.leaves((observations, actions)))
    if count == 0:
        raise DemonstrationError(f"{source}: there is no episode; it is empty.")
    terminals, timeouts = (_flags(arrays, names, count, source) for names in (_TERMINALS, _TIMEOUTS))
    dones, starts = (_flags(arrays, names, count, source) for names in (_DONES, _STARTS))
    episodes = next((np.ravel(arrays[name]) for name in _EPISODES if np.size(arrays.get(name, ())) == count), None)
    changes = None if episodes is None else episodes != np.roll(episodes, -1)
    before_starts = None if starts is None else np.roll(starts, -1)
    marks = [mark for mark in (timeouts, dones, changes, before_starts) if mark is not None]
    never = np.zeros(count, dtype=bool)
    terminated = terminals
    if terminated is None:
        terminated = never if dones is None else dones & ~(never if timeouts is None else timeouts)
    ends = np.logical_or.reduce([terminated, *marks])
    ends[-1] = True
    rewards, following = (_first_nest(arrays, names) for names in (_REWARDS, _NEXT_OBSERVATIONS))
    observations, following = without_text(observations), without_text(following)
    subgoals = _subgoals(arrays, count, source)
    # Many writers leave time-outs out of dones.
    unmarked = {
        UNMARKED_TIMEOUTS: following is None and all(mark is None for mark in (timeouts, starts, changes)),
        UNMARKED_ENDS: all(flags is None for flags in (terminals, timeouts, dones)),
    }

    def build(final: nests.Nest) -> Demonstrations:
        last = np.flatnonzero(ends)
        demos = Demonstrations(
            observations,
            actions,
            np.diff(last, prepend=-1),
            terminated[last],
            final,
            rewards[:, 0] if np.shape(rewards)[1:] == (1,) else rewards,
            tells_timeouts=timeouts is not None or (terminals is None and dones is None),
            metadata={key: True for key, is_so in unmarked.items() if is_so},
            source=source,
        )
        return demos if subgoals is None else demos.with_subgoals(subgoals)

    demos = build(None)
    if following is None:
        return demos
    shapes = [[(path, array.shape) for path, array in nests.leaves(nest)] for nest in (observations, following)]
    if shapes[0] != shapes[1]:
        short = min(len(np.atleast_1d(array)) for _, array in nests.leaves(following))
        raise demos.error(f"{demos.place(short if short < count else 0)} has no next observation of the right shape")
    for (_, own), (_, after) in zip(nests.leaves(observations), nests.leaves(following), strict=True):
        for first, part in chunks(after[:-1]):
            rows = slice(first, first + len(part))
            ends[rows] |= ~np.isclose(part, own[1:][rows], rtol=1e-6).reshape(len(part), -1).all(axis=1)
    return build(nests.rows(following, ends))


def _subgoals(arrays: Mapping[str, Any], count: int, source: str) -> list[Any] | None:
    """Read a label for each step, with None where the array has ended. Vectors are no labels."""
    if (name := next((name for name in _SUBGOALS if name in arrays), None)) is None:
        return None
    try:
        labels = np.asarray(arrays[name])
    except ValueError:  # most learners need no subgoals, so the file is still of use
        warnings.warn(f"{source}: {name} is pickled, so it is not read. Save it as an array of text.", stacklevel=2)
        return None
    if labels.shape[1:] not in ((), (1,)) or not labels.ndim:
        return None
    if len(labels) > count:
        warnings.warn(f"{source}: there are {len(labels):,} {name} for {count:,} steps, so none is read.", stacklevel=2)
        return None
    return labels.ravel().tolist() + [None] * (count - len(labels))


def _read_nest(arrays: Mapping[str, Any], name: str) -> nests.Nest:
    """Read the array ``name``, an HDF5 group of arrays, or the entries ``name/key``. Return None if there is none."""
    if name not in arrays:
        keys = dict.fromkeys(key.split("/")[name.count("/") + 1] for key in arrays if key.startswith(f"{name}/"))
        return {key: _read_nest(arrays, f"{name}/{key}") for key in keys} or None
    value = arrays[name]
    return {key: _read_nest(value, key) for key in value} if isinstance(value, Mapping) else np.asarray(value)


def _first_nest(arrays: Mapping[str, Any], names: tuple[str, ...]) -> nests.Nest:
    return next((nest for name in names if (nest := _read_nest(arrays, name)) is not None), None)


def _flags(arrays: Mapping[str, Any], names: tuple[str, ...], count: int, source: str) -> np.ndarray | None:
    """Read the first usable array of one of these names as booleans, [count]. Return None if there is none."""
    fitting = (name for name in names if name in arrays and (name in _STRICT or _is_flags(arrays[name], count)))
    if (name := next(fitting, None)) is None:
        return None
    flags = np.ravel(arrays[name])
    if len(flags) != count:
        raise DemonstrationError(
            f"{source}: there are {len(flags):,} {name} for {count:,} steps; the data are cut off."
        )
    if (wrong := (flags != 0) & (flags != 1)).any():
        row = int(wrong.argmax())
        raise DemonstrationError(f"{source}: row {row:,} of {name} is {flags[row]}, but it must be true or false.")
    return flags.astype(bool)


def _is_flags(array: Any, count: int) -> bool:
    return np.size(array) == count and bool(np.isin(array, (0, 1)).all())
