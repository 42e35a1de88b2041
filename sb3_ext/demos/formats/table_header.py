"""Finds a table's row of names, and says what each column means."""

import re
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import TextIO

from sb3_ext.common.spelling import folded, suggest
from sb3_ext.demos.categories import listed
from sb3_ext.demos.columns import COMPONENT, Columns, MissingColumnError
from sb3_ext.demos.columns_file import ROLES, all_names
from sb3_ext.demos.demonstrations import DemonstrationError
from sb3_ext.demos.formats.no_actions import check_unread
from sb3_ext.demos.formats.table_guesses import (
    DELIMITERS,
    SAMPLE_ROWS,
    guess_header,
    is_row_of_values,
    split_row,
    starter,
)

_MAX_TITLE_LINES = 20  # that are searched for a better header, after a line that could be one
_MAX_HEAD_LINES = 5000  # that are searched for any header
_VECTORS = {
    "obs": re.compile(r"obs(?:ervation)?s?(?:_(.+)|(\d+))?"),
    "action": re.compile(r"actions?(?:_(.+)|(\d+|[a-z]))?"),
}
_SCALARS = {
    "episode": re.compile(r"episodes?(_?(id|index|no|number))?"),
    "step": re.compile(r"(time_?)?step"),
    "reward": re.compile(r"rewards?"),
    "terminated": re.compile(r"terminated|terminals?|terminations?"),
    "truncated": re.compile(r"truncated|time_?outs?|truncations?"),
    "done": re.compile(r"dones?"),
    "subgoal": re.compile(r"sub_?goal"),
}


class Header:
    """A table's row of names, and what its columns mean. It also writes the messages that name a line of the table.

    ``obs`` and ``action`` are the positions of those vectors' columns, in order; ``action`` may be empty.
    ``columns`` has the position of each other column by its role, which is a key of ``_SCALARS`` or of a columns file.

    :param source: the file, as messages name it
    :param line: the header's line, counted from 1. A data frame's is -1, as its rows count from 0.
    :param delimiter: the character between the cells, which is empty for a data frame
    :param names: the names of all columns
    :param wanted: what a columns file says, or None to go by the standard names
    """

    def __init__(self, source: str, line: int, delimiter: str, names: list[str], wanted: Columns | None = None) -> None:
        self.source, self.line, self.delimiter, self.names, self.wanted = source, line, delimiter, names, wanted
        self.columns: dict[str, int] = {}
        self.positions = _Positions(names)
        if wanted is not None:
            self.columns = {role: self.find(name) for role in ROLES if (name := getattr(wanted, role)) is not None}
            self.obs, self.action = (list(map(self.find, part)) for part in _vectors(wanted))
            for name, position in zip(wanted.actions, self.action, strict=True):
                if position in self.obs and self.positions.of(name):
                    raise self.error(line, f"{names[position]} is named both as an action and as an observation")
            if (reward := self.columns.get("reward")) in self.obs:
                remedy = "It follows the action, so the agent will not know it in time"
                self.warn(line, f"the reward {names[reward]} is named as an observation too. {remedy}")
            return
        for role, pattern in _SCALARS.items():
            for index in _matching(pattern, names):
                if (first := self.columns.setdefault(role, index)) != index:
                    raise self.error(line, f"both {names[first]} and {names[index]} may be the {role}. Keep one")
        self.obs, self.action = self._vector_columns("obs"), self._vector_columns("action")
        if not self.action:
            used = self.used
            unread = (name for position, name in enumerate(names) if position not in used)
            remedy = "Name them action or action_0, action_1 and so on, or say what to read in a columns file."
            check_unread(self._place(line), "column", unread, remedy)

    @property
    def used(self) -> set[int]:
        """The positions of the columns that are read."""
        return {*self.obs, *self.action, *self.columns.values()}

    def find(self, name: str) -> int:
        """Return the position of a column that the columns file names, or of the one that it is a component of."""
        found = self.positions.holding(name)
        if len(found) > 1:
            raise self.error(self.line, f"{len(found)} columns are named {name}. Rename all but one")
        if not found:
            origin = self.wanted.origins.get(name, "columns") if self.wanted else ""
            raise MissingColumnError(
                f"{origin}: {self.source} has no column {listed([name])}.{suggest(name, self.names)} "
                f"Its columns are {listed(filter(None, self.names), 60)}.",
                name,
            )
        return found[0]

    def _vector_columns(self, role: str) -> list[int]:
        """Order numbered columns by their numbers. For named ones, the file's order is all there is to go by."""
        suffixes = {index: "".join(match.groups("")) for index, match in _matching(_VECTORS[role], self.names).items()}
        if len(suffixes) <= 1:
            return list(suffixes)
        listed = ", ".join(self.names[index] for index in suffixes)
        if len(set(suffixes.values())) < len(suffixes):
            raise self.error(self.line, f"two of the columns {listed} have the same name. Rename one")
        numbers = {index: re.match(r"\d+(?=_\D|$)", suffix) for index, suffix in suffixes.items()}
        by_number = {int(number[0]): index for index, number in numbers.items() if number}
        if len(by_number) < len(suffixes):
            remedy = f"If that is not the environment's, name them {role}_0, {role}_1 and so on"
            self.warn(self.line, f"the columns {listed} are not numbered, so they are taken in this order. {remedy}")
            return list(suffixes)
        first = min(*by_number, 1)
        if missing := {*range(first, first + len(by_number))} - by_number.keys():
            raise self.error(self.line, f"{role}_{min(missing)} is missing among the columns {listed}")
        return [by_number[number] for number in sorted(by_number)]

    def row(self, line: int) -> str:
        """Name a row within a message."""
        return f"{'line' if self.delimiter else 'row'} {line}"

    def _place(self, line: int) -> str:
        return f"{self.source}:{line}" if self.delimiter else self.source + f": row {line}" * int(line >= 0)

    def error(self, line: int, problem: str) -> DemonstrationError:
        return DemonstrationError(f"{self._place(line)}: {problem}.")

    def warn(self, line: int, problem: str) -> None:
        warnings.warn(f"{self._place(line)}: {problem}.", stacklevel=2)


class _Positions:
    """Finds columns by their names, and failing that whatever their case and spacing."""

    def __init__(self, names: Iterable[str]) -> None:
        self.exact: dict[str, list[int]] = {}
        self.alike: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self.exact.setdefault(name, []).append(position)
            self.alike.setdefault(folded(name), []).append(position)

    def of(self, name: str) -> list[int]:
        return self.exact.get(name) or self.alike.get(folded(name), [])

    def holding(self, name: str) -> list[int]:
        part = COMPONENT.fullmatch(name)
        return self.of(name) or (self.of(part[1]) if part else [])


def _vectors(wanted: Columns) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return all_names(wanted.observations), wanted.actions


def has_standard_names(names: list[str]) -> bool:
    """Return whether a table with these columns can be read without a columns file."""
    return all(_matching(pattern, names) for pattern in (_VECTORS["obs"], _SCALARS["episode"]))


def find_named_header(file: TextIO, source: str, wanted: Columns) -> tuple[Header, list[str]]:
    """Return the row that has the most of a columns file's names, and all the lines that were read to find it."""
    observations, actions = _vectors(wanted)
    names = {*observations, *actions, *(getattr(wanted, role) for role in ROLES)} - {None}
    lines: list[str] = []
    best, found = (0, False), None
    for text in islice(file, _MAX_HEAD_LINES):
        lines.append(text)
        # A table of one column has no delimiter, and its commas are decimal marks.
        for delimiter in [delimiter for delimiter in DELIMITERS if delimiter in text] + [";"] * (len(names) == 1):
            positions = _Positions(cells := split_row(text, delimiter))
            # A title may have the names too, with spaces between them.
            score = sum(bool(positions.holding(name)) for name in names), delimiter != " "
            if score[0] and score > best:
                best, found = score, (len(lines), delimiter, cells)
        if found and best[1] and (best[0] == len(names) or len(lines) > found[0] + _MAX_TITLE_LINES):
            break
    lines += islice(file, SAMPLE_ROWS)
    if best[0] < len(names) and (guess := guess_header(lines)) and (not best[1] or not found):
        found = guess
    if found:
        return Header(source, *found, wanted), lines
    raise _no_table(source, lines, f"A log needs a row that names its columns, such as {listed(observations, 4)}")


def find_header(file: TextIO, source: str) -> tuple[Header, list[str]]:
    """Return the row that names observations and actions, and all the lines that were read to find it.

    A title or a row of group names may look like a header, so of several before the first numbers the last counts.
    One that names no actions counts only if no other follows it closely.
    """
    found = of_states = doubtful = None  # each a line, a delimiter and names
    has_data = False  # whether a row of numbers has followed `of_states`
    lines: list[str] = []
    for text in file:
        lines.append(text)
        for delimiter in DELIMITERS if "obs" in text.casefold() else ():
            names = split_row(text, delimiter)
            # A title may say "observations and actions", but it numbers neither, and names no episode beside them.
            numbered = any(name.lastindex for name in _matching(_VECTORS["obs"], names).values())
            if all(_matching(pattern, names) for pattern in _VECTORS.values()):
                if numbered or (delimiter != " " and _matching(_SCALARS["episode"], names)):
                    found = len(lines), delimiter, names
                    break
                doubtful = doubtful if delimiter == " " else (len(lines), delimiter, names)
            elif has_standard_names(names) and (numbered or delimiter != " ") and not has_data:
                of_states = len(lines), delimiter, names
                break
        has_data = has_data or bool(of_states and is_row_of_values(split_row(text, of_states[1])))
        if found:
            line, _, names = found
            is_data = len(lines) > line and re.search(r"\d", text) and _matching(_SCALARS["episode"], names)
            if is_data or len(lines) > line + _MAX_TITLE_LINES:
                break
        elif len(lines) > (of_states[0] + _MAX_TITLE_LINES if of_states else _MAX_HEAD_LINES):
            break
    if (found := found or of_states or doubtful) and has_standard_names(found[2]):
        return Header(source, *found), lines
    lines += islice(file, SAMPLE_ROWS)
    if guess := found or guess_header(lines):
        line, delimiter, names = guess
        rows = [split_row(text, delimiter) for text in lines[line : line + SAMPLE_ROWS]]
        lack = f"{source}:{line}: there is no column episode. Add one, or give a columns file. " if found else ""
        raise DemonstrationError(lack + starter(source, names, rows))
    raise _no_table(source, lines, "A table needs a row of names such as episode, obs_0, obs_1, action")


def _no_table(source: str, lines: list[str], needed: str) -> DemonstrationError:
    if text := next((text for text in lines if text.strip(f"{DELIMITERS}\n")), ""):
        return DemonstrationError(f"{source} is in no known format. {needed}, but it begins {text.strip()[:60]!r}.")
    return DemonstrationError(f"{source}: there is no episode; it is empty.")


def _matching(pattern: re.Pattern[str], names: list[str]) -> dict[int, re.Match[str]]:
    """Return the matches among the names by position, ignoring letter case and punctuation."""
    plain = (re.sub(r"[\W_]+", "_", name.casefold()).strip("_") for name in names)
    return {index: match for index, name in enumerate(plain) if (match := pattern.fullmatch(name))}
