"""Completes a columns file from a log's values, checks these against the spaces, and encodes them."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces

from sb3_ext.common import nests
from sb3_ext.common.symbols import TEXT_SPACE
from sb3_ext.demos.categories import Value, choices_among, is_truth, listed
from sb3_ext.demos.columns import Columns, Slot, fill_slots
from sb3_ext.demos.columns_file import as_yaml
from sb3_ext.demos.demonstrations import DemonstrationError
from sb3_ext.demos.fitting import SLACK, brief, space_bounds
from sb3_ext.demos.formats.table_values import Column, ValueReader

_LARGEST = float(np.finfo(np.float32).max)


def encode(
    reader: ValueReader, stated: Columns, table: dict[str, Column], observed: np.ndarray, steps: np.ndarray
) -> tuple[Columns, nests.Nest, np.ndarray | None]:
    """Return the completed columns, the observations in the rows ``observed``, and the actions in ``steps``."""
    columns = _complete(reader, stated, table, observed, steps)
    observation_space, action_space = columns.spaces()
    own = replace(columns, given_spaces=(None, None)).spaces()
    pairs = zip((observation_space, action_space), own, strict=True)
    given_observations, given_actions = (None if _are_same(space, other) else space for space, other in pairs)
    columns = replace(columns, given_spaces=(given_observations, given_actions))

    def fill(names: tuple[str, ...], space: spaces.Space, rows: np.ndarray, is_given: bool) -> np.ndarray:
        slots, parts = columns.slots(names, space), []
        lows, highs = (np.broadcast_to(end, space.shape or ()).ravel() for end in space_bounds(space))
        for slot in slots:
            column, low, high = table[slot.name], lows[slot.start], highs[slot.start]
            if slot.values is None:
                parts.append(_numbers(reader, stated, column, rows, space, low, high, is_given))
                continue
            if is_given and space != TEXT_SPACE:
                _check_categories(reader, stated, slot, space, high - low + 1)
            parts.append(reader.indices(column, rows, slot.values))
        return fill_slots(slots, parts, space)

    leaves = columns.leaves(observation_space)
    for key in (key for key in leaves if key is not None and given_observations is None):
        if nests.flat_key((key,)) != key:
            raise DemonstrationError(
                f"torch cannot name a layer {key!r}, so give that key of observations another name."
            )
    # A space that was given is still a guess at the order of categories if the data would give the same one.
    is_given = [space is not None for space in stated.given_spaces]
    parts = (fill(names, leaf, observed, is_given[0]) for names, leaf in leaves.values())
    observations = nests.map_leaves(lambda _: next(parts), observation_space)
    if action_space is None or not columns.actions:
        return columns, observations, None
    stated = replace(stated, given_spaces=columns.given_spaces)
    return columns, observations, fill(columns.actions, action_space, steps, is_given[1])


def _are_same(first: spaces.Space | None, second: spaces.Space | None) -> bool:
    """Compare exactly, which Gymnasium does not do for bounds and for the order of keys."""
    if first is None or first != second:
        return False
    pairs = zip(nests.leaves(first), nests.leaves(second), strict=True)
    return all(
        p == q and a.dtype == b.dtype and np.array_equal(space_bounds(a), space_bounds(b)) for (p, a), (q, b) in pairs
    )


def _complete(
    reader: ValueReader, stated: Columns, table: dict[str, Column], observed: np.ndarray, steps: np.ndarray
) -> Columns:
    header, values, ranges, integers = reader.header, dict(stated.values), dict(stated.ranges), list(stated.integers)
    for name, column in table.items():
        is_action = name in stated.actions
        rows = steps if is_action else observed
        data = column.data[rows]
        is_open = not (name in values or name in ranges or name in stated.bounds)
        is_from_data = is_open and is_action and stated.given_spaces[1] is None
        if column.found is not None and is_open:
            values[name] = reader.values_of(column, rows)
        if is_action:
            held = data if column.found is None else reader.indices(column, rows, values[name])
            if held.min() == held.max():
                always = column.says(rows[0]).replace(f"{name} is ", f"the action {name} is always ", 1)
                problem = f"{always}, so there is nothing to learn from it"
                if is_from_data:
                    raise header.error(header.line, f"{problem}. Leave it out, or give its `values` or its `bounds`")
                header.warn(header.line, problem)
        if column.found is not None:
            continue
        for row in rows[np.abs(data) > _LARGEST]:
            reader.refuse(column, row, ", which float32 cannot hold. Correct it, or list it under `missing_values`")
        if is_from_data and name not in integers:
            if (choices := choices_among(data)) is not None:
                values[name] = tuple(int(choice) for choice in choices)
                continue
            integers += [name] * (not (data % 1).any())
        # As float32 prints them, so that a log gives the same range in either precision.
        ranges.setdefault(name, (float(str(np.float32(data.min()))), float(str(np.float32(data.max())))))
    return replace(stated, values=values, ranges=ranges, integers=tuple(integers))


def _check_categories(reader: ValueReader, stated: Columns, slot: Slot, space: spaces.Space, n_choices: float) -> None:
    """Refuse categories that a given space has no room for, and say where their order in it is a guess."""
    header, name = reader.header, slot.name
    values: tuple[Value, ...] = slot.values or ()
    example = f"`values: {{{as_yaml(name)}: {as_yaml(values) if len(values) <= 12 else '[...]'}}}`"
    is_short = name in stated.actions and not isinstance(space, spaces.Box) and len(values) < n_choices
    if slot.width == 1 and (len(values) > n_choices or is_short):
        has = f"{name} has {len(values)} values ({listed(values)}), but {brief(space)} has {n_choices:g} for it"
        raise header.error(header.line, f"{has}. List the space's values in its order, as in {example}")
    if name not in stated.values and not is_truth(values):
        guess = f"the order of the categories of {name} in the given space is a guess"
        header.warn(header.line, f"{guess}. Confirm or correct it in the columns file: {example}")


def _numbers(
    reader: ValueReader,
    stated: Columns,
    column: Column,
    rows: np.ndarray,
    space: spaces.Space,
    low: float,
    high: float,
    is_given: bool,
) -> np.ndarray:
    """Return a column's numbers in some rows, once they are known to lie between the space's ``low`` and ``high``."""
    name, numbers = column.name, column.data[rows]
    is_action = name in stated.actions

    def refuse_outside(low: float, high: float, slack: float, problem: str) -> None:
        margin = slack * (high - low if np.isfinite(high - low) else 0 if is_action else np.inf) + 1e-6 * np.abs(
            numbers
        )
        if (is_outside := (numbers < low - margin) | (numbers > high + margin)).any():
            reader.refuse(column, rows[is_outside].min(), problem)

    if name in stated.bounds:
        lowest, highest = stated.bounds[name]
        if (is_wrong := (numbers < lowest) | (numbers > highest)).any():
            rounded = np.float32(numbers[is_wrong].clip(-_LARGEST, _LARGEST))
            for row in np.sort(rows[is_wrong][(rounded < np.float32(lowest)) | (rounded > np.float32(highest))]):
                reader.refuse(column, row, f", which is outside its bounds, {lowest:g} to {highest:g}")
    outside = f", which is outside {brief(space)}"
    if np.dtype(space.dtype).kind != "f":
        if (is_wrong := (numbers < low) | (numbers > high) | (numbers % 1 != 0)).any():
            remedy = ". If the numbers stand for its choices, list them in order under `values`"
            reader.refuse(column, rows[is_wrong].min(), outside + remedy * (not isinstance(space, spaces.Box)))
    elif is_action and name in stated.ranges and stated.given_spaces[1] is None:
        # The space is only the range of the log that completed the columns, and a later log may well leave it.
        rounded = numbers.clip(-_LARGEST, _LARGEST).astype(np.float32)
        if (is_outside := (rounded < low) | (rounded > high)).any():
            row, count = rows[is_outside].min(), is_outside.sum()
            beyond = f"{column.says(row)}, beyond the range {low:g} to {high:g} of the first log"
            reader.header.warn(reader.cells.lines[row], f"{beyond}. It is clipped in {count:,} of {len(rows):,} rows")
    elif is_given and np.isfinite([low, high]).any():
        refuse_outside(low, high, SLACK["action" if is_action else "observation"], outside)
    return numbers.clip(low, high) if is_action else numbers
