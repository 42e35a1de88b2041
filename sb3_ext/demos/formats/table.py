"""A CSV table of one step a row: ``episode``, ``obs_*`` and ``action*``, and some optional columns."""

import codecs
from array import array
from pathlib import Path

import numpy as np

from sb3_ext.demos.demonstrations import DemonstrationError, Demonstrations
from sb3_ext.demos.formats.table_cells import Header, Numbers, open_table

_FLAGS = ("terminated", "truncated", "done")


def read_table(path: Path, source: str) -> Demonstrations:
    with path.open("rb") as raw:
        is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    # Names and numbers are ASCII, so a title in another encoding does no harm.
    with path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace", newline="") as file:
        header, rows = open_table(file, source)
        table = _Table(header, source)
        for cells in rows:
            if "".join(cells).strip() and not _is_comment(cells):
                table.add(cells, rows.line_num)
    return table.finish()


def _is_comment(cells: list[str]) -> bool:
    """A full row that begins with #N/A, or with the episode #1, is not."""
    return cells[0].startswith("#") and (not cells[0][1:2].strip("# ") or sum(map(bool, cells)) < 3)


class _Episode:
    __slots__ = ("final", "flags", "index", "last_step", "length")

    def __init__(self, index: int) -> None:
        self.index, self.length, self.last_step = index, 0, -np.inf
        self.flags: dict[str, float] = {}
        self.final: array | None = None


class _Table:
    def __init__(self, header: Header, source: str) -> None:
        self.header, self.source, self.numbers = header, source, Numbers(source)
        self.episodes: dict[str, _Episode] = {}
        self.observations, self.actions, self.rewards = array("d"), array("d"), array("d")
        self.order: array | None = None  # each row's episode, once rows of several have mingled
        self.flags = [flag for flag in _FLAGS if flag in header.singles]
        self.name = ""
        self.widths = (0, 0, 0)  # of the last row but one and of the last, and that one's line

    def add(self, cells: list[str], line: int) -> None:
        header, width = self.header, len(self.header.cells)
        if "".join(cells[width:]).strip():
            raise DemonstrationError(
                f"{self.source}:{line}: the row has {len(cells)} cells, but line {header.line} names {width}. "
                "If its numbers have decimal commas, save it with semicolons between the cells."
            )
        given, cells = len(cells), cells + [""] * (width - len(cells))
        label = cells[header.singles["episode"]].strip()
        if label.casefold() == header.cells[header.singles["episode"]].casefold():  # logs that were joined
            if [cell.strip().casefold() for cell in cells[:width]] != [cell.casefold() for cell in header.cells]:
                raise DemonstrationError(f"{self.source}:{line}: this row of names is not that of line {header.line}.")
            return
        episode = self._episode(label, line)
        if "step" in header.singles:
            self._check_step(episode, cells, line)
        if episode.final is not None:
            raise self._error(line, "the row before it in its episode has no action")
        observation = self._read(cells, header.obs, line)
        if episode.length and not any(cells[index].strip() for index in header.action):
            episode.final = array("d", observation)
            episode.flags = {name: episode.flags[name] or flag for name, flag in self._flags(cells, line).items()}
            return
        if any(episode.flags.values()):
            raise self._error(line, "the row before it in its episode ended the episode")
        self.observations.extend(observation)
        self.actions.extend(self._read(cells, header.action, line))
        if "reward" in header.singles:
            self.rewards.extend(self._read(cells, [header.singles["reward"]], line))
        if self.flags:
            episode.flags = self._flags(cells, line)
        if self.order is not None:
            self.order.append(episode.index)
        episode.length += 1
        self.widths = (self.widths[1], given, line)

    def _episode(self, label: str, line: int) -> _Episode:
        if not label:
            raise DemonstrationError(f"{self.source}:{line}: the row has no episode. Fill it in, or delete the row.")
        if self.name and label.startswith("#") != self.name.startswith("#"):
            raise DemonstrationError(
                f"{self.source}:{line}: episode {label} follows episode {self.name}, so the # may begin a comment or "
                "a label. Delete the rows, or put a space after it."
            )
        name = label if label == self.name else _canonical(label)
        if name != self.name and name in self.episodes and self.order is None:
            if "step" not in self.header.singles:
                raise DemonstrationError(
                    f"{self.source}:{line}: episode {name} comes again after episode {self.name}. If it is another, "
                    "number it anew. If it goes on, add a column step."
                )
            self.order = array("i", (e.index for e in self.episodes.values() for _ in range(e.length)))
        self.name = name
        return self.episodes.get(name) or self.episodes.setdefault(name, _Episode(len(self.episodes)))

    def _check_step(self, episode: _Episode, cells: list[str], line: int) -> None:
        (step,) = self._read(cells, [self.header.singles["step"]], line)
        if not step > episode.last_step:
            raise self._error(
                line, f"its step is {step:g}, after {episode.last_step:g}. Sort the rows, or number the episode anew"
            )
        episode.last_step = step

    def _read(self, cells: list[str], columns: list[int], line: int) -> list[float]:
        try:
            return self.numbers.row([cells[index] for index in columns], line)
        except ValueError as error:
            index = columns[error.args[0]]
            name, cell = self.header.cells[index], cells[index].strip()
            problem = f"{name} is {cell!r}, which is not a number" if cell else f"{name} is empty or cut off"
            raise self._error(line, problem) from None

    def _flags(self, cells: list[str], line: int) -> dict[str, float]:
        return {flag: self._flag(cells, self.header.singles[flag], line) for flag in self.flags}

    def _flag(self, cells: list[str], index: int, line: int) -> float:
        (flag,) = self._read(cells, [index], line) if cells[index].strip() else [0.0]
        if flag not in (0, 1):
            raise self._error(line, f"{self.header.cells[index]} is {flag:g}, but it must be true or false")
        return flag

    def _error(self, line: int, problem: str) -> DemonstrationError:
        step = self.episodes[self.name].length
        return DemonstrationError(f"{self.source}:{line}: episode {self.name}, step {step}: {problem}.")

    def finish(self) -> Demonstrations:
        episodes, singles = list(self.episodes.values()), self.header.singles
        if not episodes:
            raise DemonstrationError(f"{self.source}: there is no episode; it is empty.")
        self.numbers.check_marks()
        if self.widths[1] < min(self.widths[0], len(self.header.cells)) and episodes[-1].final is None:
            self.episodes[self.name].length -= 1
            raise self._error(self.widths[2], "the last row has fewer cells than the others, so it may be cut off")
        finals = [episode.final for episode in episodes if episode.final is not None]
        if 0 < len(finals) < len(episodes):
            name, closed = next((name, e) for name, e in self.episodes.items() if e.final is not None)
            other = next(name for name, e in self.episodes.items() if e.final is None)
            raise DemonstrationError(
                f"{self.source}: episode {name}, step {closed.length} has no action, but episode {other} ends with "
                "one, so one of them is cut off. End every episode with a row of its last observation, or none."
            )
        order = slice(None) if self.order is None else np.argsort(self.order, kind="stable")

        def terminated(flags: dict[str, float]) -> bool:
            return bool(flags.get("terminated", flags.get("done") and not flags.get("truncated")))

        return Demonstrations(
            np.frombuffer(self.observations).reshape(-1, len(self.header.obs))[order],
            np.frombuffer(self.actions).reshape(-1, len(self.header.action))[order],
            np.array([episode.length for episode in episodes]),
            np.array([terminated(episode.flags) for episode in episodes]),
            np.array(finals) if finals else None,
            np.frombuffer(self.rewards)[order] if "reward" in singles else None,
            tells_timeouts="done" not in singles or len(self.flags) > 1,
            source=self.source,
            names=np.array(list(self.episodes)),
        )


def _canonical(label: str) -> str:
    """3, 3.0, 3,0 and 3.0e+00 are one episode. Any other label is text."""
    try:
        number = float(label.replace(",", "."))
    except ValueError:
        return label
    is_whole = number.is_integer() and abs(number) < 1e15 and any(mark in label for mark in ",.")
    return str(int(number)) if is_whole and not label[-4:].startswith((",", ".")) else label
