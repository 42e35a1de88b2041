"""Reads a columns file, or a mapping like it, into the fields of ``Columns``, and writes such files' names."""

import json
import math
import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from sb3_ext.common.spelling import folded, suggest
from sb3_ext.common.storage.serialization import decode
from sb3_ext.common.storage.text import open_text
from sb3_ext.demos.categories import Value, identity, listed, tidy
from sb3_ext.demos.demonstrations import DemonstrationError

ROLES = ("episode", "step", "time", "time_of_day", "reward", "terminated", "truncated", "subgoal")
"""The keys that name one column."""

SECONDS = {"days": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3}
_UNITS = {"weeks?|w": 604800.0, "days?|d": 86400.0, "hours?|hrs?|h": 3600.0, "minutes?|mins?|m": 60.0}
_UNITS |= {"seconds?|secs?|s": 1.0, "milliseconds?|ms": 1e-3}
_NUMBER = r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?"
_MAX_ENTRIES = 200_000  # aliases can make a small file stand for billions


class _Plain(str):
    """A scalar that a file has without quotes. It is a name, a number or a truth value, as its key requires."""


class _Entry(NamedTuple):
    """A scalar, or a list or a dict of entries, with the place where it was given."""

    value: Any
    origin: str

    @classmethod
    def of(cls, value: Any, origin: str) -> Self:
        if isinstance(value, Mapping):
            return cls({str(key): cls.of(part, origin) for key, part in value.items()}, origin)
        if isinstance(value, Collection) and not isinstance(value, str | bytes):
            if isinstance(value, set | frozenset):
                raise DemonstrationError(f"{origin}: a set has no order. Give a list.")
            return cls([cls.of(part, origin) for part in value], origin)
        return cls(value.item() if isinstance(value, np.generic) else value, origin)

    def error(self, problem: str) -> DemonstrationError:
        return DemonstrationError(f"{self.origin}: {problem}{'' if problem.endswith('?') else '.'}")

    @property
    def is_empty(self) -> bool:
        return self.value is None or (isinstance(self.value, _Plain) and self.value in ("", "~", "null"))

    def items(self) -> list["_Entry"]:
        """Return a list's items. One item may stand for its list, and a file may leave out the brackets."""
        if isinstance(self.value, _Plain):
            return [_Entry(_Plain(part.strip()), self.origin) for part in self.value.split(",") if part.strip()]
        return self.value if isinstance(self.value, list) else [self]

    def by_name(self, key: str, example: str) -> dict[str, "_Entry"]:
        if not isinstance(self.value, dict):
            raise self.error(f"{key} must be a mapping from columns to lists, such as `{key}: {{{example}}}`")
        return self.value

    def scalar(self, key: str) -> Value:
        if not isinstance(self.value, str | int | float):
            raise self.error(f"{key} has {'nothing' if self.value is None else 'a list or a mapping'} for a value")
        return self.value


def read_file(path: Path) -> dict[str, Any]:
    """Return the fields that a file of YAML or JSON gives."""
    from sb3_ext.common.storage.yaml_text import MAX_CHARACTERS, compose_yaml  # ruamel is slow to import

    try:
        with open_text(path.expanduser()) as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise DemonstrationError(f"The columns file {path} cannot be read: {error.strerror}.") from error
    text = re.sub(r"(?m)^(```\w*|[ \t]*//.*)$", "", text)  # the fence of a pasted block, and comments in JSON
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs
        text = text.replace("\t", " ")
    count = 0

    def build(node: Any) -> _Entry:
        nonlocal count
        if (count := count + 1) > _MAX_ENTRIES:
            raise RecursionError
        origin = f"{path}:{node.start_mark.line + 1}"
        if node.id == "scalar":
            return _Entry(_scalar(node), origin)
        if node.id == "sequence":
            return _Entry([build(item) for item in node.value], origin)
        pairs: dict[str, _Entry] = {}
        for key_node, value_node in node.value:
            key = build(key_node)
            if (name := str(key.scalar("a key"))) in pairs:
                raise key.error(f"{name} is given twice, first at {pairs[name].origin}. Keep one")
            pairs[name] = _Entry(build(value_node).value, key.origin)
        return _Entry(pairs, origin)

    try:
        root = compose_yaml(text, str(path), DemonstrationError)
        return _fields(_Entry(None, str(path)) if root is None else _Entry(build(root).value, str(path)))
    except RecursionError:
        raise DemonstrationError(f"{path} is nested too deep, or an alias contains itself.") from None


def _scalar(node: Any) -> str:
    if node.style:  # JSON writes some letters as pairs of escapes
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if curly := re.fullmatch("[“„‘](.*)[”“’]", node.value):  # a word processor's quotes
        return curly[1]
    return _Plain(node.value)


def read_mapping(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that a mapping gives."""
    return _fields(_Entry.of(mapping, "columns"))


def _fields(root: _Entry) -> dict[str, Any]:
    if not isinstance(root.value, dict):
        raise root.error("it holds no `key: value` pairs, such as `observations: [level, draw]` and `actions: [flow]`")
    fields: dict[str, Any] = {}
    origins: dict[str, str] = {}  # of each column's name
    readers = {
        "observations": lambda key, entry: _observations(entry, origins),
        "actions": lambda key, entry: _names(key, entry, origins),
        **dict.fromkeys(ROLES, lambda key, entry: _name(key, entry, origins)),
        "gap": _gap,
        "date_order": lambda key, entry: _option(key, entry, "dmy", "mdy", "ymd"),
        "missing": lambda key, entry: _option(key, entry, "refuse", "drop"),
        "missing_values": lambda key, entry: tuple(str(item.scalar(key)) for item in entry.items()),
        "values": lambda key, entry: _each(_values, entry.by_name(key, "mode: [off, eco, full]")),
        "bounds": lambda key, entry: _each(_bounds, entry.by_name(key, "flow: [0, 10]")),
        "ranges": lambda key, entry: _each(_bounds, entry.by_name(key, "flow: [0, 10]")),
        "integers": lambda key, entry: _names(key, entry, {}),
        "given_spaces": _spaces,
    }
    entries: dict[str, _Entry] = {}
    for typed, entry in root.value.items():
        if (key := folded(typed)) not in readers:
            hint = suggest(typed, readers) or suggest(typed, [key for key in readers if key.startswith(typed[:3])])
            hint = hint or (" Did you mean observations?" if key in ("obs", "state", "states", "inputs") else "")
            raise entry.error(f"there is no key {listed([typed])}.{hint or ' The keys are ' + listed(readers, 99)}")
        if key in entries:
            raise entry.error(f"{key} is given twice, first at {entries[key].origin}. Keep one")
        entries[key] = entry
        if not entry.is_empty:
            fields[key] = readers[key](key, entry)
    if not fields.get("observations"):
        problem = "no column is named for the observations. Write `observations: [NAME, NAME]`"
        raise entries.get("observations", root).error(problem)
    if "actions" in entries and "actions" not in fields:
        problem = "no column is named for the actions. Write `actions: [NAME, NAME]`, or `actions: []` if it has none"
        raise entries["actions"].error(problem)
    fields.setdefault("actions", ())
    _check_together(fields, entries)
    return fields | {"origins": origins}


def _check_together(fields: dict[str, Any], entries: dict[str, _Entry]) -> None:
    """Refuse keys that contradict each other, and spell the names under ``values`` and the like as the lists do."""
    observed, actions = all_names(fields["observations"]), fields["actions"]
    for name in actions:
        if name in observed:
            problem = f"{name} is both an action and an observation, so the agent would only copy it"
            raise entries["actions"].error(f"{problem}. If it is the action before, give that a column of its own")
    named = (*filter(None, [fields.get("subgoal")]), *observed, *actions)
    used = {folded(name): name for name in named} | {name: name for name in named}

    def spelt(key: str, name: str) -> str:
        whole = re.sub(r"\[\d+\]$", "", name)  # of a column of lists
        if known := used.get(name, used.get(folded(name), name if whole in used else "")):
            return known
        entry = entries[key].value[name] if key != "integers" else entries[key]
        raise entry.error(
            f"{key} has {name}, which is no observation or action.{suggest(name, used.values())}".rstrip(".")
        )

    for key in {"values", "bounds", "ranges"} & fields.keys():
        fields[key] = {spelt(key, name): part for name, part in fields[key].items()}
    fields["integers"] = tuple(spelt("integers", name) for name in fields.get("integers", ()))
    for name in fields.get("values", {}).keys() & fields.get("bounds", {}).keys():
        raise entries["bounds"].error(f"{name} has both values and bounds. Keep one")
    for name, bounds in fields.get("bounds", {}).items():
        if name in actions and not np.isfinite(bounds).all():
            raise entries["bounds"].error(f"{name} is an action, so both its bounds must be finite")
    for key in ("gap", "date_order", "time_of_day"):
        if key in fields and "time" not in fields:
            raise entries[key].error(f"{key} needs the column that holds the time. Add `time: NAME`")


def all_names(observations: Any) -> tuple[str, ...]:
    """Return the columns of a list or a mapping of observations, each once."""
    lists = observations.values() if isinstance(observations, dict) else [observations]
    return tuple(dict.fromkeys(name for names in lists for name in names))


def _each(read: Any, entries: dict[str, _Entry]) -> dict[str, Any]:
    return {name: read(name, entry) for name, entry in entries.items()}


def _name(key: str, entry: _Entry, origins: dict[str, str]) -> str:
    if isinstance(entry.value, list) and len(entry.value) == 1:
        entry = entry.value[0]
    if isinstance(entry.value, list):
        remedy = ". Give the date as time, and the clock as time_of_day" if key == "time" else ""
        raise entry.error(f"{key} has a list where the name of one column belongs{remedy}")
    if isinstance(entry.value, dict):
        raise entry.error(f"{key} has a mapping where the name of a column belongs. Put quotes around a name with `: `")
    if isinstance(entry.value, bool) or entry.value is None:
        raise entry.error(f"{key} has {entry.value} where the name of a column belongs. Put quotes around the name")
    origins.setdefault(name := str(entry.value), entry.origin)
    return name


def _names(key: str, entry: _Entry, origins: dict[str, str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for item in entry.items():
        if (name := _name(key, item, origins)) in names:
            raise item.error(f"{key} has {name} twice. Keep one")
        names[name] = None
    return tuple(names)


def _observations(entry: _Entry, origins: dict[str, str]) -> Any:
    if not isinstance(entry.value, dict):
        return _names("observations", entry, origins)
    parts = {key: _names(f"observations: {key}", part, origins) for key, part in entry.value.items()}
    for key in (key for key, names in parts.items() if not names):
        raise entry.value[key].error(f"no column is named for the observation's key {key}")
    return parts


def _option(key: str, entry: _Entry, *options: str) -> str:
    if (word := str(entry.scalar(key)).casefold()) not in options:
        raise entry.error(f"{key} is {listed([entry.value])}, but it must be {' or '.join(options)}")
    return word


def _values(name: str, entry: _Entry) -> tuple[Value, ...]:
    """Read categories. They are numbers or truth values only if all are, so that `no` and `010` stay text."""
    values = [item.scalar(f"values: {name}") for item in entry.items()]
    if all(isinstance(value, _Plain) and re.fullmatch(_NUMBER, value) for value in values):
        values = [float(value) for value in values]
    elif all(isinstance(value, _Plain) and value.casefold() in ("true", "false") for value in values):
        values = [str(value).casefold() == "true" for value in values]
    elif any(isinstance(value, str) for value in values):
        values = [tidy(str(value)) for value in values]
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    if not values or len(set(values)) < len(values) or any(identity(v) != identity(v) for v in values):
        raise entry.error(f"the values of {name} must be a list that has each of them once")
    return tuple(values)


def _bounds(name: str, entry: _Entry) -> tuple[float, float]:
    ends: list[Any] = (
        [entry.value.get(end) for end in ("low", "high")] if isinstance(entry.value, dict) else entry.items()
    )
    wrong = entry.error(f"the bounds of {name} must be two numbers, the lower first, such as `{name}: [0, 2.5]`")
    if len(ends) != 2 or None in ends:
        raise wrong
    try:
        low, high = (
            default if end.is_empty else float(str(end.value).replace(".inf", "inf").replace("\N{MINUS SIGN}", "-"))
            for end, default in zip(ends, (-math.inf, math.inf), strict=True)
        )
    except ValueError:
        raise wrong from None
    if not low <= high:
        raise wrong
    return low, high


def _gap(key: str, entry: _Entry) -> str | float:
    """Read a duration as text with its unit, or a plain number for a time column of plain numbers."""
    text = f"{entry.value.total_seconds()} s" if isinstance(entry.value, timedelta) else str(entry.scalar(key))
    try:
        if (size := gap_size(text)) > 0:
            return size if re.fullmatch(r"[\d.,+e]+", text) else text
    except ValueError:
        pass
    raise entry.error(f"gap is {listed([text])}, but it must be a duration such as 90 s, 10 min, 2 h or 3 days")


def gap_size(gap: str | float) -> float:
    """Return a duration in seconds, or a plain number as it is."""
    text = str(gap).casefold().replace(",", ".")
    for units, seconds in _UNITS.items():
        if match := re.fullmatch(rf"([\d.+e-]+)\s*(?:{units})", text):
            return float(match[1]) * seconds
    if not math.isfinite(size := float(text)):
        raise ValueError(gap)
    return size


def _spaces(key: str, entry: _Entry) -> tuple[spaces.Space | None, ...]:
    """Read the spaces that ``Columns.to_dict`` wrote as one text, which no YAML writer can change."""
    try:
        observation_space, action_space = given = tuple(decode(json.loads(entry.value)))
        if all(isinstance(space, spaces.Space | None) for space in given):
            return observation_space, action_space
    except (ValueError, TypeError, LookupError):
        pass
    raise entry.error(f"{key} is not as it was written. Delete it")


def as_yaml(names: str | Collection[Any]) -> str:
    """Write a name, or a list of them, so that this and any other reader of YAML takes it back unchanged."""
    if not isinstance(names, str):
        return f"[{', '.join(as_yaml(name) if isinstance(name, str) else json.dumps(name) for name in names)}]"
    is_word = re.fullmatch(r"[^\W\d][\w ./()%°-]*(?<! )", names)
    is_special = names.casefold() in ("null", "true", "false", "yes", "no", "on", "off", "y", "n")
    return names if is_word and not is_special else json.dumps(names, ensure_ascii=not names.isprintable())
