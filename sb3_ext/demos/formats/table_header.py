"""Finds a table's row of names, and says what each column means."""

import csv
import re
import warnings
from dataclasses import dataclass
from typing import TextIO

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


@dataclass
class Header:
    """The row of names. ``line`` counts from 1."""

    names: list[str]
    delimiter: str
    line: int


@dataclass
class Columns:
    """Positions in a row: of the observation's and the action's columns in order, and of the others by their role."""

    obs: list[int]
    action: list[int]
    singles: dict[str, int]


def find_header(file: TextIO, source: str) -> tuple[Header, list[str]]:
    """The row that names observations and actions, and all the lines that were read to find it.

    A title or a row of group names may look like one, so of several before the first numbers the last counts.
    """
    found = doubtful = None
    lines: list[str] = []
    for text in file:
        lines.append(text)
        for delimiter in _DELIMITERS if "obs" in text.casefold() else ():
            row = text.lstrip("# ").rstrip() if delimiter == " " else text
            names = [name.strip() for name in next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))]
            if all(_matching(pattern, names) for pattern in _VECTORS.values()):
                # A title may say "observations and actions", but it numbers neither, and names no episode beside them.
                numbered = any(name.lastindex for name in _matching(_VECTORS["obs"], names).values())
                if numbered or (delimiter != " " and _matching(_SINGLES["episode"], names)):
                    found = Header(names, delimiter, len(lines))
                    break
                doubtful = doubtful if delimiter == " " else Header(names, delimiter, len(lines))
        if found and len(lines) > found.line:
            is_data = re.search(r"\d", text) and _matching(_SINGLES["episode"], found.names)
            if is_data or len(lines) - found.line > _MOST_TITLE_LINES:
                break
    if found := found or doubtful:
        return found, lines
    for text in lines:
        if text.strip(f"{_DELIMITERS}\n"):
            raise DemonstrationError(
                f"{source} is in no known format. A table needs a row of names such as episode, obs_0, obs_1, action, "
                f"but it begins {text.strip()[:60]!r}."
            )
    raise DemonstrationError(f"{source}: there is no episode; it is empty.")


def columns_by_name(header: Header, source: str) -> Columns:
    names, where, singles = header.names, f"{source}:{header.line}", {}
    for role, pattern in _SINGLES.items():
        found = list(_matching(pattern, names))
        if len(found) > 1:
            raise DemonstrationError(
                f"{where}: both {names[found[0]]} and {names[found[1]]} may be the {role}. Keep one."
            )
        if found:
            singles[role] = found[0]
    if "episode" not in singles:
        raise DemonstrationError(f"{where}: there is no column episode. Add one, with the same number if there is one.")
    return Columns(_in_order("obs", names, where), _in_order("action", names, where), singles)


def _matching(pattern: re.Pattern[str], names: list[str]) -> dict[int, re.Match[str]]:
    """By position, whatever their letter case and punctuation."""
    plain = (re.sub(r"[\W_]+", "_", name.casefold()).strip("_") for name in names)
    return {index: match for index, name in enumerate(plain) if (match := pattern.fullmatch(name))}


def _in_order(role: str, names: list[str], where: str) -> list[int]:
    """Numbered columns go by their numbers. For named ones, the file's order is all there is to go by."""
    suffixes = {index: "".join(match.groups("")) for index, match in _matching(_VECTORS[role], names).items()}
    listed = ", ".join(names[index] for index in suffixes)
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
