"""The header and the numbers of a table, as people and spreadsheets write them."""

import csv
import re
import warnings
from dataclasses import dataclass
from itertools import chain
from typing import Any, TextIO

from sb3_ext.demos.demonstrations import DemonstrationError

_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 20  # after one that could be the header
_VECTORS = {
    "obs": re.compile(r"obs(?:ervation)?s?(?:_(.+)|(\d+))?"),
    "action": re.compile(r"actions?(?:_(.+)|(\d+|[a-z]))?"),
}
_SINGLES = {
    "episode": re.compile(r"episodes?(_?(id|index|no|number))?"),
    "step": re.compile(r"(time_?)?step"),
    "reward": re.compile(r"rewards?"),
    "terminated": re.compile(r"terminated|terminals?|terminations?"),
    "truncated": re.compile(r"truncated|time_?outs?|truncations?"),
    "done": re.compile(r"dones?"),
}
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.' ])\d{3}(?:\1\d{3})*(?:(?!\1)[,.]\d+)?")


@dataclass
class Header:
    """``obs`` and ``action`` are the positions of their columns, in order. ``singles`` has those of the others."""

    cells: list[str]
    line: int
    obs: list[int]
    action: list[int]
    singles: dict[str, int]


def _plain(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


def open_table(file: TextIO, source: str) -> tuple[Header, Any]:
    """The row that names observations and actions, and a ``csv.reader`` of the rows after it.

    A title or a row of group names may look like one, so of several before the first numbers the last counts.
    """
    is_empty, found = True, None
    after: list[str] = []
    for line, text in enumerate(file, start=1):
        is_empty = is_empty and not text.strip(f"{_DELIMITERS}\r\n")
        if named := _as_names(text):
            found, after = (line, *named), []
        elif found:
            after.append(text)
            has_episode = any(_SINGLES["episode"].fullmatch(_plain(cell)) for cell in found[2])
            if len(after) > _MOST_TITLE_LINES or (has_episode and re.search(r"\d", text)):
                break
    if found is None:
        raise DemonstrationError(
            f"{source}: there is no episode; it is empty."
            if is_empty
            else f"{source} is in no known format. A table needs a row of names: episode, obs_0, ..., action."
        )
    line, delimiter, cells = found
    header = _header([cell.strip() for cell in cells], list(map(_plain, cells)), line, f"{source}:{line}")
    # Empty lines stand for those that were read, so that the reader's line numbers are the file's.
    return header, csv.reader(chain("\n" * line, after, file), delimiter=delimiter, skipinitialspace=True)


def _as_names(text: str) -> tuple[str, list[str]] | None:
    """The delimiter and the cells of a line that names both observations and actions."""
    for delimiter in _DELIMITERS:
        text = text.lstrip("# ").rstrip() if delimiter == " " else text
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        names = [_plain(cell) for cell in cells]
        has_both = all(any(map(pattern.fullmatch, names)) for pattern in _VECTORS.values())
        # A title may say "observations and actions", but it numbers neither, and names no episode beside them.
        numbered = any(_VECTORS["obs"].fullmatch(name) and re.search(r"[_\d]", name) for name in names)
        if has_both and (numbered or (delimiter != " " and any(map(_SINGLES["episode"].fullmatch, names)))):
            return delimiter, cells
    return None


def _header(cells: list[str], names: list[str], line: int, where: str) -> Header:
    singles = {}
    for role, pattern in _SINGLES.items():
        found = [index for index, name in enumerate(names) if pattern.fullmatch(name)]
        if len(found) > 1:
            raise DemonstrationError(
                f"{where}: both {cells[found[0]]} and {cells[found[1]]} may be the {role}. Keep one."
            )
        if found:
            singles[role] = found[0]
    if "episode" not in singles:
        raise DemonstrationError(f"{where}: there is no column episode. Add one, with the same number if there is one.")
    obs, action = (_in_order(role, cells, names, where) for role in _VECTORS)
    return Header(cells, line, obs, action, singles)


def _in_order(role: str, cells: list[str], names: list[str], where: str) -> list[int]:
    """Numbered columns go by their numbers. For named ones, the file's order is all there is to go by."""
    matches = {index: match for index, name in enumerate(names) if (match := _VECTORS[role].fullmatch(name))}
    suffixes = {index: "".join(match.groups("")) for index, match in matches.items()}
    listed = ", ".join(cells[index] for index in suffixes)
    if len(set(suffixes.values())) < len(suffixes):
        raise DemonstrationError(f"{where}: two of the columns {listed} have the same name. Rename one.")
    numbers = {index: re.match(r"\d+(?=_\D|$)", suffix) for index, suffix in suffixes.items()}
    by_number = {int(number[0]): index for index, number in numbers.items() if number}
    if len(suffixes) == 1:
        return list(suffixes)
    if len(by_number) < len(suffixes):
        warnings.warn(
            f"{where}: the columns {listed} are not numbered, so they are taken in this order. "
            f"If that is not the environment's, name them {role}_0, {role}_1 and so on.",
            stacklevel=2,
        )
        return list(suffixes)
    first = min(*by_number, 1)
    if missing := {*range(first, first + len(by_number))} - by_number.keys():
        raise DemonstrationError(f"{where}: {role}_{min(missing)} is missing among the columns {listed}.")
    return [by_number[number] for number in sorted(by_number)]


class Numbers:
    """Reads the cells of one file, which must all use the same decimal mark."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.marks: dict[str, str] = {}  # where each decimal mark was first seen
        self.comma_is_decimal = False

    def row(self, cells: list[str], line: int) -> list[float]:
        """Raises ``ValueError`` with the position of a cell that is no number."""
        try:
            numbers = list(map(float, cells))
        except ValueError:
            return [self._cell(cell, line, index) for index, cell in enumerate(cells)]
        if "." not in self.marks:
            for cell in cells:
                self._note(cell, line)
        return numbers

    def _cell(self, cell: str, line: int, index: int) -> float:
        text = " ".join(cell.split()).replace("\N{MINUS SIGN}", "-").replace("’", "'").casefold()
        if text in _WORDS:
            return _WORDS[text]
        if not _MAY_BE_THOUSANDS.fullmatch(text) and (grouped := _GROUPED.fullmatch(text)):
            text = text.replace(grouped[1], "")
        try:
            number = float(text.replace(",", "."))
        except ValueError:
            raise ValueError(index) from None
        self._note(text, line)
        return number

    def _note(self, text: str, line: int) -> None:
        for mark in ",.":
            if mark in text:
                self.marks.setdefault(mark, f"{text.strip()} on line {line}")
        if "," in text and not self.comma_is_decimal:
            self.comma_is_decimal = not _MAY_BE_THOUSANDS.fullmatch(text)

    def check_marks(self) -> None:
        """Call once all cells have been read."""
        remedy = "Save it with one decimal mark, and no separator of thousands."
        if len(self.marks) == 2:
            raise DemonstrationError(
                f"{self.source}: it has both {self.marks[',']} and {self.marks['.']}, so one of the marks may "
                f"separate thousands. {remedy}"
            )
        if "," in self.marks and not self.comma_is_decimal:
            raise DemonstrationError(
                f"{self.source}: the comma of {self.marks[',']} may be a decimal mark or separate thousands. "
                "Save it with decimal points, and no separator of thousands."
            )
