"""Says which columns of a log are observations and actions, and converts between their raw values and spaces."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from sb3_ext.common import nests
from sb3_ext.common.compat import first_values
from sb3_ext.common.spelling import folded
from sb3_ext.common.storage import serialization
from sb3_ext.common.symbols import TEXT_SPACE, encode_text
from sb3_ext.demos import columns_file
from sb3_ext.demos.categories import Value, index_in, is_truth, listed
from sb3_ext.demos.columns_file import all_names, as_yaml
from sb3_ext.demos.demonstrations import DemonstrationError
from sb3_ext.demos.fitting import brief

COMPONENT = re.compile(r"(.+)\[(\d+)\]")
"""The name of one number in a column of lists, such as ``position[0]``."""

_UNBOUNDED = (-math.inf, math.inf)


class MissingColumnError(DemonstrationError):
    """A source lacks the column ``name``. That is None if it is no table, and so has no columns at all."""

    def __init__(self, message: str, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name


class Slot(NamedTuple):
    """Where a column lies in a flattened value of a space.

    :param name: the column
    :param start: the index of its first number
    :param width: how many numbers it takes. Above 1, they are one-hot over ``values``, and decoded by argmax.
    :param values: the raw values of a column of categories, in order, or None for one of numbers. With a width of 1,
        the space holds a value's index plus ``offset``.
    :param offset: the ``start`` of a discrete space, for a column of categories with a width of 1, and otherwise 0
    :param is_integer: whether the column has whole numbers that the space holds as floats, which decoding rounds
    """

    name: str
    start: int
    width: int
    values: tuple[Value, ...] | None
    offset: int
    is_integer: bool

    def codes(self, space: Space) -> np.ndarray:
        """Encode each of a column's categories.

        :param space: the space that the slot is of
        :return: the numbers that stand for each of ``values`` in it, ``[len(values), width]``
        """
        values = self.values or ()
        if space == TEXT_SPACE and self.width == _size(space):
            return encode_text(np.array(values))
        return np.eye(len(values)) if self.width > 1 else np.arange(len(values))[:, None] + self.offset


@dataclass(frozen=True)
class Columns:
    """What a columns file says about a log. ``read`` makes one, and checks it.

    Reading a log completes the columns with its categories and ranges. They are then in the demonstrations'
    ``metadata["columns"]``, and give any other log the same spaces and the same encoding.

    :param observations: the observation's columns in order, or such a list for each key of a ``Dict``
    :param actions: the action's columns in order, which are none in a log of states alone
    :param episode: the column that labels the episodes, or None
    :param step: the column that numbers the steps of an episode, or None
    :param time: the column of dates or numbers that orders the rows, or None. Its gaps end unlabelled episodes.
    :param reward: the column of each step's reward, or None
    :param terminated: the column that is true where an episode reached a terminal state, or None
    :param truncated: the column that is true where an episode was stopped, or None
    :param subgoal: the column of each step's subgoal, or None. ``values`` may list the subgoals.
    :param time_of_day: the column of clock times, if ``time`` has only the dates; or None
    :param gap: a longer pause ends an episode. It is text such as ``"10 min"``, a number if ``time`` holds numbers, or
        None to find it from the data.
    :param date_order: ``"dmy"``, ``"mdy"`` or ``"ymd"``, for dates that could be read in several ways; or None
    :param missing: ``"refuse"`` a log that lacks a value, or ``"drop"`` such rows
    :param missing_values: further texts or numbers that stand for a missing value
    :param values: for each column of categories, its values in order
    :param bounds: for columns of numbers, the lowest and the highest value that they may have
    :param ranges: for columns of numbers, the lowest and the highest value in the log that completed these columns.
        They are the space of an action that has no ``bounds``.
    :param integers: the columns of numbers that decoding rounds
    :param given_spaces: the observation space and the action space that the log was read into. Each is None if it
        follows from the other fields.
    :param origins: the file and line at which each column was named, for messages
    """

    observations: tuple[str, ...] | dict[str, tuple[str, ...]]
    actions: tuple[str, ...] = ()
    episode: str | None = None
    step: str | None = None
    time: str | None = None
    reward: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    subgoal: str | None = None
    time_of_day: str | None = None
    gap: str | float | None = None
    date_order: str | None = None
    missing: str = "refuse"
    missing_values: tuple[str, ...] = ()
    values: dict[str, tuple[Value, ...]] = field(default_factory=dict)
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    integers: tuple[str, ...] = ()
    given_spaces: tuple[Space | None, Space | None] = (None, None)
    origins: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def read(cls, source: "ColumnsSource") -> "Columns":
        """Read and check a columns file, or raise ``DemonstrationError``.

        :param source: the path of a file of YAML or JSON, a mapping with the same keys, or ``Columns``
        :return: the columns
        """
        if isinstance(source, Columns):
            return source if source.origins else cls.read(source.to_dict())  # the constructor checks nothing
        if isinstance(source, str | PathLike):
            return cls(**columns_file.read_file(Path(source)))
        if isinstance(source, Mapping):
            return cls(**columns_file.read_mapping(source))
        raise DemonstrationError(f"columns is a {type(source).__name__}, but it must be a path or a mapping.")

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are not at their defaults.

        :return: data that JSON can hold, and that ``read`` takes back
        """
        blank = Columns(())
        data = {one.name: getattr(self, one.name) for one in fields(self) if one.compare}
        data = {key: value for key, value in data.items() if value != getattr(blank, key)}
        if "bounds" in data:
            data["bounds"] = {k: [end if math.isfinite(end) else None for end in v] for k, v in self.bounds.items()}
        if "given_spaces" in data:
            data["given_spaces"] = json.dumps(serialization.encode(list(self.given_spaces)))
        return json.loads(json.dumps(data))

    def spaces(self) -> tuple[Space, Any]:
        """Return the spaces of completed columns.

        :return: the observation space, and the action space or None if there are no actions and no space was given
        """
        for name in (*all_names(self.observations), *self.actions):
            if not (name in self.values or name in self.bounds or name in self.ranges):
                remedy = 'Read a log with these columns, and take Columns.read(demos.metadata["columns"])'
                raise DemonstrationError(f"It is not known yet what the column {name} holds. {remedy}.")
        observation_space, action_space = self.given_spaces
        if observation_space is None and isinstance(self.observations, dict):
            observation_space = spaces.Dict({key: self._box(names) for key, names in self.observations.items()})
        elif observation_space is None:
            observation_space = self._box(all_names(self.observations))
        if action_space is not None or not self.actions:
            return observation_space, action_space
        if all(name in self.values for name in self.actions):
            counts = [len(self.values[name]) for name in self.actions]
            return observation_space, MultiDiscrete(counts) if len(counts) > 1 else Discrete(counts[0])
        return observation_space, self._box(self.actions)

    def _box(self, names: Sequence[str]) -> Box:
        ends: list[tuple[float, float]] = []
        for name in names:
            if name in self.actions:
                ends += (
                    [(0, 1)] * len(self.values[name]) if name in self.values else [(self.ranges | self.bounds)[name]]
                )
            else:
                ends += [self.bounds.get(name, _UNBOUNDED)] * self._usual_width(name)
        low, high = np.array(ends, np.float32).T
        return Box(low, high)

    def _usual_width(self, name: str) -> int:
        return 1 if name not in self.values or is_truth(self.values[name]) else len(self.values[name])

    def leaves(self, observation_space: Space) -> dict[str | None, tuple[tuple[str, ...], Space]]:
        """Match the observation's columns with the parts of a space, or raise ``DemonstrationError``.

        :param observation_space: the space. The keys of nested ones are paths such as ``outer/inner``.
        :return: the columns and the space of each key. A space that has no parts has the one key None.
        """
        origin = self._origin(all_names(self.observations))
        if not isinstance(observation_space, spaces.Dict | spaces.Tuple):
            if isinstance(self.observations, dict):
                raise DemonstrationError(
                    f"{origin}: observations is a mapping, but the space is {brief(observation_space)}. "
                    f"Write one list:\n\nobservations: {as_yaml(all_names(self.observations))}"
                )
            return {None: (self.observations, observation_space)}
        parts = {"/".join(map(str, path)): leaf for path, leaf in nests.leaves(observation_space)}
        if not isinstance(self.observations, dict) and (named := _named_after(self.observations, parts)):
            return {key: (named[key], leaf) for key, leaf in parts.items()}
        if not isinstance(self.observations, dict) or self.observations.keys() != parts.keys():
            has = f"has the keys {listed(self.observations)}" if isinstance(self.observations, dict) else "is one list"
            raise DemonstrationError(
                f"{origin}: observations {has}, but the space has the keys {listed(parts)}. Give each its columns. "
                f"Check this guess:\n\nobservations:\n{''.join(self._guess_mapping(parts)).rstrip()}"
            )
        return {key: (self.observations[key], leaf) for key, leaf in parts.items()}

    def _guess_mapping(self, parts: dict[str, Space]) -> Iterator[str]:
        """Yield a line of YAML for each key, with the columns that are named like it, and then with the next others."""
        names = all_names(self.observations)
        owners = {
            name: max((key for key in parts if folded(key) in folded(name)), key=len, default=None) for name in names
        }
        others = [name for name in names if owners[name] is None]
        for key, leaf in parts.items():
            own, size = [name for name in names if owners[name] == key], _size(leaf)
            while others and sum(map(self._usual_width, own)) < size:
                own.append(others.pop(0))
            yield f"  {as_yaml(key)}: {as_yaml(own)}  # {size} number{'s' * (size > 1)}\n"

    def _origin(self, names: Sequence[str]) -> str:
        return next((self.origins[name] for name in names if name in self.origins), "columns")

    def slots(self, names: Sequence[str], space: Space) -> list[Slot]:
        """Lay columns out in a space, or raise ``DemonstrationError`` if they do not fill it.

        Categories are one-hot if the space is that wide, and otherwise their index. In the space that
        ``SymbolObservation`` gives to text, they are encoded as it does.

        :param names: the action's columns, or those of the observation or of one of its keys
        :param space: a ``Box``, ``Discrete``, ``MultiDiscrete`` or ``MultiBinary`` space
        :return: where each column lies in a flattened value of the space
        """
        if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
            raise DemonstrationError(f"{self._origin(names)}: columns cannot fill the space {brief(space)}.")
        layouts = [[1] * len(names)]
        if isinstance(space, Box | MultiBinary):
            layouts += [list(map(self._usual_width, names)), [len(self.values.get(name, [0])) for name in names]]
        size = _size(space)
        if space == TEXT_SPACE and len(names) == 1 and names[0] in self.values:
            layouts.append([size])
        if (widths := next((widths for widths in layouts if sum(widths) == size), None)) is None:
            one_hot = f", or {sum(layouts[-1])} with the categories one-hot" * (layouts[-1] != layouts[0])
            raise DemonstrationError(
                f"{self._origin(names)}: {listed(names)} give{'s' * (len(names) == 1)} {len(names)} "
                f"number{'s' * (len(names) > 1)}{one_hot}, but the space {brief(space)} has {size}. Name a column for "
                f"each{', and list all categories under `values`' * bool(one_hot)}."
            )
        firsts = np.broadcast_to(first_values(space), space.shape or ()).ravel().tolist()
        starts = (np.cumsum(widths) - widths).tolist()
        return [
            Slot(name, start, width, values, firsts[start] if values else 0, name in self.integers)
            for name, start, width, values in zip(names, starts, widths, map(self.values.get, names), strict=True)
        ]

    def encode(self, table: Mapping[str, Any], names: Sequence[str], space: Space) -> np.ndarray:
        """Turn raw columns into values of a space.

        :param table: each column by its name, [N], such as a DataFrame. One row may be given as plain values.
        :param names: the columns to encode, as for ``slots``
        :param space: the space, as for ``slots``
        :return: ``[N, *space.shape]``
        """
        slots = self.slots(names, space)
        return fill_slots(slots, [_numbers(slot, _column(table, slot.name)) for slot in slots], space)

    def decode(self, array: np.ndarray, names: Sequence[str], space: Space) -> dict[str, np.ndarray]:
        """Turn values of a space into raw columns. It is the inverse of ``encode``.

        :param array: ``[N, *space.shape]``
        :param names: the columns to decode, as for ``slots``
        :param space: the space, as for ``slots``
        :return: each column by its name, [N], in raw units or as text
        """
        flat, table = np.reshape(array, (-1, _size(space))), {}
        for slot in self.slots(names, space):
            part = flat[:, slot.start : slot.start + slot.width]
            if slot.values is None:
                is_whole = slot.is_integer or not isinstance(space, Box)  # SB3 gives MultiBinary actions as floats
                table[slot.name] = np.rint(part[:, 0]).astype(np.int64) if is_whole else part[:, 0]
            else:
                index = part.argmax(axis=1) if slot.width > 1 else np.rint(part[:, 0]).astype(np.int64) - slot.offset
                table[slot.name] = np.array(slot.values).take(index, mode="clip")
        return table

    def observe(self, table: Mapping[str, Any]) -> Any:
        """Turn raw rows into observations. The columns must be completed.

        :param table: the observation's columns, as for ``encode``
        :return: a batch of N observations
        """
        space = self.spaces()[0]
        parts = (self.encode(table, names, leaf) for names, leaf in self.leaves(space).values())
        return nests.map_leaves(lambda _: next(parts), space)

    def predict(self, policy: Any, table: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Ask a policy for its deterministic actions in raw rows.

        :param policy: anything with SB3's ``predict`` that learned from a log with these completed columns
        :param table: the observation's columns, as for ``encode``
        :return: each of the action's columns by its name, [N], in raw units or as text. If the log had none, the key
            ``"action"`` has the policy's own actions.
        """
        actions, _ = policy.predict(self.observe(table), deterministic=True)
        return self.decode(actions, self.actions, self.spaces()[1]) if self.actions else {"action": actions}

    def describe(self) -> str:
        """Describe the spaces of completed columns.

        :return: a line for each space, and under it one for each of its columns
        """
        observation_space, action_space = self.spaces()
        parts = {f"observation{f' {key}' * bool(key)}": part for key, part in self.leaves(observation_space).items()}
        if self.actions:
            parts["action"] = self.actions, action_space
        lines = []
        for title, (names, space) in parts.items():
            lines.append(f"{title}: {f'Box of the shape {space.shape}' if isinstance(space, Box) else brief(space)}")
            width = max(map(len, names))
            slots = self.slots(names, space)
            rows = [f"  {listed([slot.name]):{width}}  {self._describe(slot, space)}" for slot in slots]
            lines += rows if len(rows) <= 30 else [*rows[:25], f"  and {len(rows) - 25} more"]
        return "\n".join(lines)

    def _describe(self, slot: Slot, space: Space) -> str:
        if slot.values:
            return f"one of {listed(slot.values)}{' (one-hot)' * (slot.width > 1 and space != TEXT_SPACE)}"
        low, high = (self.ranges | self.bounds)[slot.name]
        seen = " in the log" * (slot.name not in self.bounds)
        is_whole = slot.is_integer or np.dtype(space.dtype).kind != "f"
        return f"a {'whole ' * is_whole}number, from {low:g} to {high:g}{seen}"


ColumnsSource = Columns | str | PathLike[str] | Mapping[str, Any]


def fill_slots(slots: Sequence[Slot], columns: Sequence[np.ndarray], space: Space) -> np.ndarray:
    """Put columns, [N] each, of numbers or of their categories' indices into an array, [N, *space.shape]."""
    count = len(columns[0])
    flat = np.zeros((count, _size(space)), space.dtype)
    for slot, column in zip(slots, columns, strict=True):
        if slot.values is None:
            flat[:, slot.start] = column
        else:
            flat[:, slot.start : slot.start + slot.width] = slot.codes(space).astype(flat.dtype)[column]
    return flat.reshape(count, *(space.shape or ()))


def _named_after(names: Sequence[str], keys: Iterable[str]) -> dict[str, tuple[str, ...]] | None:
    """Group columns such as ``stock_a`` by the key that each begins with, or return None if that leaves any doubt."""
    groups = {
        key: tuple(name for name in names if re.match(rf"{re.escape(folded(key))}(?![^\W\d_])", folded(name)))
        for key in keys
    }
    is_certain = all(groups.values()) and sorted(all_names(groups)) == sorted(names)
    return groups if is_certain else None


def _size(space: Space) -> int:
    return math.prod(space.shape or ())


def _column(table: Mapping[str, Any], name: str) -> np.ndarray:
    """Look a column up as the reader of logs does. A DataFrame's index counts."""
    known = {key: table[key] for key in getattr(table, "column_names", table)}
    index: Any = getattr(table, "index", None)
    if hasattr(index, "names"):
        known = {level: index.get_level_values(level) for level in index.names if level is not None} | known
    known = {folded(str(key)): part for key, part in known.items()} | known
    if (column := known.get(name, known.get(folded(name)))) is not None:
        return np.atleast_1d(np.asarray(column))
    if (part := COMPONENT.fullmatch(name)) and folded(part[1]) in known:
        lists = np.atleast_2d(np.array(np.asarray(known[folded(part[1])]).tolist()))
        return lists.reshape(len(lists), -1)[:, int(part[2])]
    raise DemonstrationError(f"The rows have no column {name}.")


def _numbers(slot: Slot, raw: np.ndarray) -> np.ndarray:
    """Return a raw column as numbers, or as its categories' indices."""
    if slot.values is None:
        try:
            numbers = raw.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise DemonstrationError(f"{slot.name} must hold numbers, but: {error}.") from None
        for row in np.flatnonzero(~np.isfinite(numbers)):
            raise DemonstrationError(f"Row {row}: {slot.name} is {raw[row]}, which is not a finite number.")
        return numbers
    distinct, codes = np.unique(raw.astype(str), return_inverse=True)
    index = index_in(slot.values, distinct.tolist())[codes]
    for row in np.flatnonzero(index < 0):
        raise DemonstrationError(
            f"Row {row}: {slot.name} is {str(raw[row])!r}, which is none of {listed(slot.values)}."
        )
    return index
