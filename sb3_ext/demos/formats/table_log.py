"""Makes demonstrations of a table's cells, as a columns file says.

The stages are: read each column (``table_values``), order the rows into episodes (``table_episodes``), refuse or drop
the rows that lack a value, complete the columns from the rest, and encode them in the spaces (``table_spaces``).
"""

import re
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from sb3_ext.common import nests
from sb3_ext.demos.categories import MISSING, listed
from sb3_ext.demos.columns import Columns
from sb3_ext.demos.columns_file import all_names, gap_size
from sb3_ext.demos.demonstrations import DemonstrationError, Demonstrations
from sb3_ext.demos.formats import table_spaces
from sb3_ext.demos.formats.table_cells import Cells, as_labels, as_text
from sb3_ext.demos.formats.table_episodes import Order, usual_gap, write_gap
from sb3_ext.demos.formats.table_header import Header
from sb3_ext.demos.formats.table_numbers import are_numbers, without_thousands
from sb3_ext.demos.formats.table_times import DAY
from sb3_ext.demos.formats.table_values import Column, ValueReader
from sb3_ext.demos.tasks import UNMARKED_ENDS, UNMARKED_TIMEOUTS

_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?|average:?", re.IGNORECASE)


class Log:
    """Gathers the cells of a table, as a column's type is known only at its end, and then reads them.

    :param header: the table's header
    :param columns: what the columns file says
    """

    def __init__(self, header: Header, columns: Columns) -> None:
        self.header, self.columns = header, columns
        self.blocks: list[Cells] = []
        self.values: dict[str, Column] = {}  # the observations and the actions, by their names
        self.roles: dict[str, Column] = {}  # the other columns, by their keys in a columns file
        self.kind_of_time = ""

    def add(self, cells: Cells) -> None:
        self.blocks.append(cells.only(self.header.used))
        self.last_row = cells.table[-1:]

    def layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's line, its number of cells, and whether it holds a final observation."""
        return self.cells.lines, self.cells.widths, self.is_final

    def to_demonstrations(self) -> Demonstrations:
        if not self.blocks:
            raise DemonstrationError(f"{self.header.source}: there is no episode; it is empty.")
        self._read(self._without_totals(self._without_units(Cells.join(self.blocks))))
        if len(self.reader.numbers.marks) == 2:
            numeric = self.header.used - {self.header.columns.get(role) for role in ("episode", "subgoal")}
            if self.kind_of_time != "numbers":
                numeric -= {self.header.columns.get(role) for role in ("time", "time_of_day")}
            if plain := without_thousands(self.cells, numeric):
                self._read(plain)
        self.reader.numbers.check_marks()
        # A row that has no action is no step. In a log without actions, that holds for a row that has no reward.
        if self.columns.actions:
            self.no_action = np.logical_and.reduce([self.values[name].is_missing for name in self.columns.actions])
        else:
            reward = self.roles.get("reward")
            self.no_action = np.zeros(len(self.cells), dtype=bool) if reward is None else reward.is_missing
        order = self._order()
        self.is_final = self._find_finals(order)
        is_dropped = self._find_missing()
        return self._build(order, is_dropped)

    def _without_units(self, cells: Cells) -> Cells:
        """Drop a row of units below the names: it has no number, where the next row has several."""
        head = [as_text(cells.table[at][:2]).to_pylist() for at in self.header.used if cells.table[at].type == "string"]
        first, second = ([pair[row] for pair in head] for row in (0, -1))
        above_numbers = list(compress(first, are_numbers(second)))
        if len(above_numbers) < 2 or are_numbers(first).any() or {*above_numbers} <= MISSING:
            return cells
        self.header.warn(cells.lines[0], "the row has no numbers, so it is taken for the columns' units")
        return cells[np.arange(len(cells)) > 0]

    def _without_totals(self, cells: Cells) -> Cells:
        """Drop a spreadsheet's last row of totals, unless its label is a category that other rows have too."""
        texts = (as_text(part)[0].as_py() if part.type == "string" else "" for part in self.last_row.columns)
        at, label = next(((at, text) for at, text in enumerate(texts) if text), (0, ""))
        if len(cells) == 1 or not _TOTAL.fullmatch(label) or label in cells.text(at)[:-1].unique().to_pylist():
            return cells
        self.header.warn(cells.lines[-1], f"the row begins with {label}, so it is not taken for a step")
        return cells[np.arange(len(cells)) < len(cells) - 1]

    def _read(self, cells: Cells) -> None:
        self.cells, self.reader = cells, ValueReader(self.header, self.columns, cells)
        self._read_values()
        self._read_roles()

    def _read_values(self) -> None:
        """Read the observations and the actions, and give each component of a column of lists a name of its own."""
        columns = self.columns
        parts = {name: self.reader.expand(name) for name in (*all_names(columns.observations), *columns.actions)}

        def names(wholes: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(part for whole in wholes for part in parts.get(whole, [whole]))

        def spread(by_name: dict[str, Any]) -> dict[str, Any]:
            return {part: value for name, value in by_name.items() for part in names((name,))}

        observed = columns.observations
        self.columns = columns = replace(
            columns,
            observations={key: names(part) for key, part in observed.items()}
            if isinstance(observed, dict)
            else names(observed),
            actions=names(columns.actions),
            values=spread(columns.values),
            bounds=spread(columns.bounds),
            ranges=spread(columns.ranges),
            integers=names(columns.integers),
            origins=spread(columns.origins),
        )
        for name in (name for name in columns.actions if name in all_names(columns.observations)):
            raise self.header.error(self.header.line, f"{name} is named both as an action and as an observation")
        for name, cells in (pair for part in parts.values() for pair in part.items()):
            is_numbers = name in columns.bounds or name in columns.ranges or name in columns.integers
            self.values[name] = self.reader.value(name, cells, columns.values.get(name), is_numbers)

    def _read_roles(self) -> None:
        columns, reader, positions = self.columns, self.reader, self.header.columns
        if columns.episode is not None:
            self.roles["episode"] = reader.labels(columns.episode)
        if columns.time is not None:
            self.roles["time"], self.kind_of_time = reader.time(columns.time)
        if columns.time_of_day is not None:
            self.roles["time_of_day"], kind = reader.time(columns.time_of_day)
            if (self.kind_of_time, kind) != ("dates", "clock"):
                raise self.header.error(self.header.line, "with time_of_day, it must hold clock times, and time dates")
        for role in (role for role in ("step", "reward") if role in positions):
            self.roles[role] = reader.scalar(getattr(columns, role), self.cells.table[positions[role]])
        never = np.zeros(len(self.cells), dtype=bool)
        self.terminated, self.truncated = (
            reader.numbers.flags(self.cells, positions[role]) if role in positions else never
            for role in ("terminated", "truncated")
        )

    def _order(self) -> Order:
        """Order the rows, and start an episode at each new label, after a gap, and after a row that ends one."""
        header, roles, count = self.header, self.roles, len(self.cells)
        has_place = np.ones(count, dtype=bool)
        for role in roles.keys() - {"reward"}:
            has_place &= ~roles[role].is_missing
        if not has_place.all() and (self.columns.missing != "drop" or not has_place.any()):
            self.is_final = np.zeros(count, dtype=bool)
            self._find_missing()  # raises
        labels, rows = roles.get("episode"), np.flatnonzero(has_place)
        episode = np.zeros(count, np.int32) if labels is None else labels.data
        rows = rows[np.argsort(episode[rows], kind="stable")]
        order = Order(header, self.cells.lines, rows, np.diff(episode[rows], prepend=-1) > 0)
        time = self._time(order)
        if time is not None and (labels is None or "step" not in roles):
            key, has_moved = time, order.sort(roles["time"].name, time, True, labels is not None)
        elif "step" in roles:
            key, has_moved = roles["step"].data, order.sort(roles["step"].name, roles["step"].data, False, bool(labels))
        else:
            key, has_moved = np.arange(count, dtype=np.float64), False
            self._refuse_mingled(order, np.cumsum(has_place, dtype=np.float64))
        if labels is not None and labels.found is not None and (has_moved or self.kind_of_time == "dates"):
            firsts = order.rows[order.starts]
            names = labels.found[episode[firsts]].astype(str)
            by_time = [time[firsts]] if time is not None and self.kind_of_time == "dates" else []
            order.sort_episodes(names, np.char.str_len(names), *by_time)
        starts = order.starts | self._after_gaps(order, time)
        if labels is None and "step" in roles:
            starts |= order.changes(roles["step"].data) <= 0
        if not has_place.all():  # the rows that have no place have left holes
            starts |= (changes := order.changes(key)) > (
                usual_gap(changes) if len(roles.keys() & {"step", "time"}) else 1
            )
        order.starts = starts | self._after_ends(order, starts)
        return order

    def _time(self, order: Order) -> np.ndarray | None:
        if "time" not in self.roles:
            return None
        time = self.roles["time"].data
        if "time_of_day" in self.roles:
            return time + self.roles["time_of_day"].data
        if self.kind_of_time == "clock":
            changes = order.changes(time)
            if 3 * (changes < 0).sum() < (changes > 0).sum():  # the rows are in order, and the clock passes midnight
                time = time.copy()
                time[order.rows] += DAY * np.cumsum(changes < -DAY / 2)
        return time

    def _refuse_mingled(self, order: Order, position: np.ndarray) -> None:
        if (comes_again := order.changes(position) > 1).any():
            row = order.rows[comes_again].min()
            remedy = "If it is another, label it anew. If it goes on, name a column as the `step` or the `time`"
            self.reader.refuse(self.roles["episode"], row, f" again, after another episode. {remedy}")

    def _after_gaps(self, order: Order, time: np.ndarray | None) -> np.ndarray:
        """Return which rows follow a gap that ends an episode. One that the data give completes the columns."""
        header, columns, never = self.header, self.columns, np.zeros(len(order.rows), dtype=bool)
        if time is None:
            return never
        pauses, has_unit = order.changes(time), self.kind_of_time != "numbers"
        if columns.gap is not None:
            if isinstance(columns.gap, str) != has_unit:
                remedy = "a unit, as in `gap: 10 min`" if has_unit else "no unit, but be in those of the column"
                holds = "dates" if has_unit else "plain numbers"
                raise header.error(header.line, f"{columns.time} holds {holds}, so gap must have {remedy}")
            return pauses > gap_size(columns.gap) * (1 + 1e-6)
        if np.isinf(size := usual_gap(pauses)):
            return never
        gap = write_gap(size, has_unit)
        follows = pauses > gap_size(gap) * (1 + 1e-6)
        gaps = f"{columns.time} has {follows.sum():,} gap{'s' * int(follows.sum() > 1)} of more than {gap}"
        if "episode" not in self.roles:
            self.columns = replace(columns, gap=gap)
            if follows.any():
                header.warn(
                    order.line(follows), f"{gaps}, and an episode starts after each. To choose, write `gap: {gap}`"
                )
            return follows
        if follows.any():
            header.warn(
                order.line(follows), f"{gaps} inside episodes. To start a new one after each, write `gap: {gap}`"
            )
        return never

    def _after_ends(self, order: Order, starts: np.ndarray) -> np.ndarray:
        """Return which rows follow a flag that ends an episode. A row of its last observation may come between."""
        ends, no_action = (self.terminated | self.truncated)[order.rows], self.no_action[order.rows]
        if not self.columns.actions:
            no_action = no_action | np.roll(starts, -1)
        is_last_observation = np.roll(ends, 1) & no_action & ~starts
        follows = np.roll(ends | is_last_observation, 1) & ~is_last_observation & ~starts
        if follows.any() and "episode" in self.roles:
            self.header.warn(order.line(follows), "the row before it ended the episode, so a new one starts here")
        return follows

    def _find_finals(self, order: Order) -> np.ndarray:
        """Return which of the table's rows hold a final observation. Every episode must end with one, or none does."""
        is_last, is_final = np.roll(order.starts, -1), np.zeros(len(self.cells), dtype=bool)
        last = order.rows[is_last]
        is_final[last] = self.no_action[last].all() and not (is_last & order.starts).all()
        return is_final

    def _find_missing(self) -> np.ndarray:
        """Return which of the table's rows lack a value, and refuse or report them."""
        of_steps = {*self.columns.actions, self.columns.reward}
        needed = [
            (column, column.is_missing & ~self.is_final if column.name in of_steps else column.is_missing)
            for column in (*self.roles.values(), *self.values.values())
        ]
        lacks = np.logical_or.reduce([is_missing for _, is_missing in needed])
        if not lacks.any():
            return lacks
        row, count = int(lacks.argmax()), int(lacks.sum())
        first = next(column for column, is_missing in needed if is_missing[row])
        counts = listed({f"{column.name}: {mask.sum():,}": 0 for column, mask in needed if mask.any()})
        rows = f"{count:,} of {len(lacks):,} rows"
        if self.columns.missing != "drop":
            remedy = "Fill them in, or add `missing: drop` to the columns file"
            if first.found is not None and not first.says(row).endswith("empty") and first.name in self.values:
                remedy += ". If it is a category, list all of them under `values`"
            self.reader.refuse(first, row, f". {rows} lack{'s' * (count == 1)} a value ({counts}). {remedy}")
        if (lacks | self.is_final).all():
            raise self.header.error(self.header.line, f"every row lacks a value ({counts}), so none is left")
        self.header.warn(
            self.cells.lines[row], f"dropped {rows} that lack a value ({counts}). Episodes end at the holes"
        )
        return lacks

    def _build(self, order: Order, is_dropped: np.ndarray) -> Demonstrations:
        is_kept = ~is_dropped[order.rows]
        rows, starts = order.rows[is_kept], (order.starts | ~np.roll(is_kept, 1))[is_kept]
        is_last, has_finals = np.roll(starts, -1), self.is_final.any()
        # Before a hole, the last row is the final observation, unless nothing follows it anyway.
        needs_final = ~self.terminated[rows] | (not self.columns.actions)
        is_step = ~(self.is_final[rows] | (is_last & has_finals & needs_final))
        firsts = np.flatnonzero(starts)
        lengths = np.add.reduceat(is_step, firsts, dtype=np.int64)
        terminated = np.logical_or.reduceat(self.terminated[rows], firsts)[lengths > 0]
        steps, finals = rows[is_step], rows[is_last][lengths > 0]
        if not len(steps):
            raise self.header.error(self.header.line, "no step is left that has the observation after it")
        observed = np.concatenate([steps, finals]) if has_finals else steps
        columns, observations, actions = table_spaces.encode(self.reader, self.columns, self.values, observed, steps)
        observation_space, action_space = columns.spaces()
        metadata: dict[str, Any] = {"columns": columns.to_dict()}
        if is_dropped.any():
            metadata["dropped_rows"] = int(is_dropped.sum())
        if not self.header.columns.keys() & {"episode", "time", "step", "truncated"}:
            metadata[UNMARKED_TIMEOUTS] = True
        if not (self.header.columns.keys() & {"terminated", "truncated"} or columns.gap or is_dropped.any()):
            metadata[UNMARKED_ENDS] = True
        demos = Demonstrations(
            nests.rows(observations, slice(len(steps))),
            actions,
            lengths[lengths > 0],
            terminated,
            nests.rows(observations, slice(len(steps), None)) if has_finals else None,
            self.roles["reward"].data[steps].astype(np.float32) if "reward" in self.roles else None,
            observation_space=observation_space,
            action_space=action_space,
            metadata=metadata,
            source=self.header.source,
            names=self._names(rows[firsts][lengths > 0]),
        )
        if columns.subgoal is None:
            return demos
        labels = as_labels(self.cells.table[self.header.columns["subgoal"]], self.reader.missing)[steps]
        listed_names = None if columns.subgoal in self.values else columns.values.get(columns.subgoal)
        return demos.with_subgoals(labels, [*map(str, listed_names)] if listed_names else None)

    def _names(self, firsts: np.ndarray) -> np.ndarray | None:
        """Name the episodes that start at these rows by their labels, and the later parts of one by their lines too."""
        if (labels := self.roles.get("episode")) is None or labels.found is None:
            return None
        names = labels.found[labels.data[firsts]]
        is_later = np.diff(labels.data[firsts], prepend=-1) == 0
        names[is_later] += f" from {self.header.row(0)[:-1]}" + self.cells.lines[firsts[is_later]].astype(str).astype(
            object
        )
        return names.astype(str)
