"""Reads demonstrations from a table with a row for each step: a CSV file, Parquet or a data frame.

A text file's header is found first (``table_header``). The rest is then read in blocks, and each passes two stages:

1. ``table_cells`` splits the text into cells.
2. ``table_rows`` drops the rows that are not steps, and looks for signs of damage.

Parquet and data frames have cells already (``table_frames``). With a columns file, ``table_log`` makes demonstrations
of the cells. With the standard names, this module does: it has ``table_numbers`` turn each block into numbers, so that
the text is never in memory whole, and groups the rows into episodes.
"""

from pathlib import Path

import numpy as np

from sb3_ext.common.storage.text import open_text
from sb3_ext.demos.arrays import Growing
from sb3_ext.demos.columns import Columns
from sb3_ext.demos.demonstrations import DemonstrationError, Demonstrations
from sb3_ext.demos.formats.table_cells import CellReader, Cells, as_labels
from sb3_ext.demos.formats.table_episodes import episode_labels
from sb3_ext.demos.formats.table_frames import Frame
from sb3_ext.demos.formats.table_guesses import starter
from sb3_ext.demos.formats.table_header import Header, find_header, find_named_header, has_standard_names
from sb3_ext.demos.formats.table_log import Log
from sb3_ext.demos.formats.table_numbers import NumberReader
from sb3_ext.demos.formats.table_rows import RowFilter
from sb3_ext.demos.tasks import UNMARKED_ENDS

_FLAGS = ("terminated", "truncated", "done")


def read_table(path: Path, source: str, columns: Columns | None) -> Demonstrations:
    """Read a text file, or raise a ``DemonstrationError`` that names ``source`` and the line at fault."""
    with open_text(path) as file:
        header, lines = find_header(file, source) if columns is None else find_named_header(file, source, columns)
        reader = CellReader(header, "".join(lines[header.line :]), file)
        rows = RowFilter(header, "".join(lines[header.line :][:1]))
        table = _Table(header) if columns is None else Log(header, columns)
        for cells in reader:
            if steps := rows.steps(cells):
                table.add(steps)
    demos = table.to_demonstrations()
    rows.check_widths(*table.layout(), reader.tail)
    rows.check_text(lines[: header.line], reader.tail)
    return demos


def read_frame(frame: Frame, source: str, columns: Columns | None) -> Demonstrations:
    """Read Parquet or a data frame, or raise a ``DemonstrationError`` that names ``source`` and the row at fault."""
    if columns is None and not has_standard_names(frame.names):
        raise DemonstrationError(starter(source, frame.names, frame.sample()))
    header = Header(source, -1, "", frame.names, columns)
    table = _Table(header) if columns is None else Log(header, columns)
    if cells := frame.cells(header):
        table.add(cells)
    return table.to_demonstrations()


class _Table:
    """The table's columns as arrays, in the file's order.

    A row without an action holds its episode's final observation, which goes to ``final``. The other rows fill
    ``obs``, ``action`` and ``reward``. All other arrays have an entry for every row. In a table without actions, the
    reward takes the action's place as the sign of a step.
    """

    def __init__(self, header: Header) -> None:
        self.header, self.numbers = header, NumberReader(header, self._error)
        self.sign = "action" if header.action else "reward"
        self.episodes: dict[str, int] = {}  # the index of each label
        self.arrays: dict[str, Growing] = {}
        self.subgoals: list[np.ndarray] = []  # of the steps in each block

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name].array()

    def _extend(self, **parts: np.ndarray) -> None:
        for name, part in parts.items():
            self.arrays.setdefault(name, Growing(part)).add(part)

    def add(self, cells: Cells) -> None:
        header, columns, numbers = self.header, self.header.columns, self.numbers
        labels, codes = episode_labels(cells.table[columns["episode"]], [""])
        for line in cells.lines[codes < 0]:
            raise header.error(line, "the row has no episode. Fill it in, or delete the row")
        indices = [self.episodes.setdefault(label, len(self.episodes)) for label in labels.to_pylist()]
        episode = np.array(indices, np.int32)[codes]
        of_steps = header.action or [columns[role] for role in columns.keys() & {"reward"}]
        is_final = cells.are_empty(of_steps) & bool(of_steps)
        self._extend(line=cells.lines, width=cells.widths.astype(np.int32), episode=episode, is_final=is_final)
        if steps := cells[~is_final]:
            self._extend(obs=numbers.vectors(steps, header.obs))
            if header.action:
                self._extend(action=numbers.vectors(steps, header.action))
            if "reward" in columns:
                self._extend(reward=numbers.scalars(steps, columns["reward"]))
            if "subgoal" in columns:
                self.subgoals.append(as_labels(steps.table[columns["subgoal"]]))
        if is_final.any():
            self._extend(final=numbers.vectors(cells[is_final], header.obs))
        if "step" in columns:
            self._extend(step=numbers.scalars(cells, columns["step"]))
        self._extend(**{flag: numbers.flags(cells, columns[flag]) for flag in _FLAGS if flag in columns})

    def layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's line, its number of cells, and whether it holds a final observation."""
        return self["line"], self["width"], self["is_final"]

    def to_demonstrations(self) -> Demonstrations:
        if not self.episodes:
            raise DemonstrationError(f"{self.header.source}: there is no episode; it is empty.")
        self._check_labels()
        self._check_episodes()
        self.numbers.check_marks()
        episode, is_final, count = self["episode"], self["is_final"], len(self.episodes)
        ended = {flag: np.isin(range(count), episode[self[flag]]) for flag in _FLAGS if flag in self.arrays}
        never = np.zeros(count, dtype=bool)
        steps, finals = _sorting(episode[~is_final]), _sorting(episode[is_final])
        demos = Demonstrations(
            self["obs"][steps],
            self["action"][steps] if "action" in self.arrays else None,
            np.bincount(episode[~is_final]),
            ended.get("terminated", ended.get("done", never) & ~ended.get("truncated", never)),
            self["final"][finals] if "final" in self.arrays else None,
            self["reward"][steps] if "reward" in self.arrays else None,
            tells_timeouts=list(ended) != ["done"],
            metadata={} if ended else {UNMARKED_ENDS: True},
            source=self.header.source,
            names=np.array(list(self.episodes)),
        )
        return demos.with_subgoals(np.concatenate(self.subgoals)[steps]) if self.subgoals else demos

    def _check_labels(self) -> None:
        """Refuse labels that leave it in doubt to which episode a row belongs."""
        names, episode, lines = list(self.episodes), self["episode"], self["line"]
        for index, name in enumerate(names):
            if name.startswith("#") != names[0].startswith("#"):
                line = lines[np.argmax(episode == index)]
                doubt = f"episode {name} follows episode {names[index - 1]}, so the # may begin a comment or a label"
                raise self.header.error(line, f"{doubt}. Delete the rows, or put a space after it")
        if "step" not in self.arrays and (goes_back := np.diff(episode) < 0).any():
            row = goes_back.argmax() + 1
            doubt = f"episode {names[episode[row]]} comes again after episode {names[episode[row - 1]]}"
            remedy = "If it is another, number it anew. If it goes on, add a column step"
            raise self.header.error(lines[row], f"{doubt}. {remedy}")

    def _check_episodes(self) -> None:
        """Refuse an episode whose steps are out of order, or that goes on after its end."""
        order = _sorting(self["episode"])
        episode, lines, is_final = self["episode"][order], self["line"][order], self["is_final"][order]
        is_first = np.diff(episode, prepend=-1) > 0

        def refuse(is_wrong: np.ndarray, problem: str) -> None:
            if is_wrong.any():
                raise self._error(lines[is_wrong].min(), problem)

        if "step" in self.arrays:
            step = self["step"][order]
            if (is_wrong := ~(step > np.roll(step, 1)) & ~is_first).any():
                row, remedy = is_wrong.argmax(), "Sort the rows, or number the episode anew"
                raise self._error(lines[row], f"its step is {step[row]:g}, after {step[row - 1]:g}. {remedy}")
        refuse(is_final & is_first, f"the {self.sign} is empty or cut off")
        refuse(np.roll(is_final, 1) & ~is_first, f"the row before it in its episode has no {self.sign}")
        may_follow = is_first | (is_final if self.header.action else np.roll(is_first, -1))
        for has_ended in (self[flag][order] for flag in _FLAGS if flag in self.arrays):
            refuse(np.roll(has_ended, 1) & ~may_follow, "the row before it in its episode ended the episode")
        if without_final := np.delete(np.array(list(self.episodes)), episode[is_final]).tolist():
            doubt = f"it has no {self.sign}, but episode {without_final[0]} ends with one, so one is cut off"
            refuse(is_final, f"{doubt}. End every episode with a row of its last observation, or none")

    def _error(self, line: int, problem: str) -> DemonstrationError:
        """Return the error for a row that has been added, with its episode and step."""
        *earlier, own = self["episode"][self["line"] <= line].tolist()
        return self.header.error(line, f"episode {list(self.episodes)[own]}, step {earlier.count(own)}: {problem}")


def _sorting(episode: np.ndarray) -> np.ndarray | slice:
    """Return an index that sorts rows by episode. If they are sorted, it is a slice, which copies nothing."""
    return slice(None) if (np.diff(episode) >= 0).all() else np.argsort(episode, kind="stable")
