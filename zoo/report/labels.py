"""Names for rows and tasks that a person can read. The JSON and the CSV have the settings themselves."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from zoo.config.sources import format_pairs
from zoo.errors import printable
from zoo.report.board import Table

_CLASS = re.compile(r"(?:\w+\.)+([A-Z]\w*)")
_WORDS = {
    "n_timesteps": "budget",
    "n_demos": "demonstrations",
    "demos": "from",
    "env_wrapper": "wrapper",
    "vec_env_wrapper": "wrapper",
    "max_labels": "label budget",
    "episodes": "scored episodes",
    "core_class": "core",
}
_PHRASES = {("simulations", None): "no search", ("no_actions", True): "states alone"}
_GROUPS = ("policy_kwargs", "core_kwargs")  # whose items are clear without them


def row_labels(algos: Sequence[str], variants: Sequence[dict[str, Any]]) -> list[str]:
    """Name each row, as in ``dnc_ppo (core LSTM)``. Rows that would get the same name show their raw settings."""
    plain = [_with(algo, describe(variant)) for algo, variant in zip(algos, variants, strict=True)]
    counts = Counter(plain)
    raw = [_with(algo, format_pairs(variant)) for algo, variant in zip(algos, variants, strict=True)]
    return [label if counts[label] == 1 else other for label, other in zip(plain, raw, strict=True)]


def describe(settings: dict[str, Any]) -> str:
    """Put settings into words."""
    return ", ".join(filter(None, (_setting(key, value) for key, value in settings.items())))


def settings_text(config: dict[str, Any]) -> str:
    """List settings in full, one on each line."""
    return "\n".join(printable(f"{key}: {json.dumps(value, ensure_ascii=False)}") for key, value in config.items())


def task_name(table: Table) -> str:
    name = _with(table.env, describe(table.env_kwargs))
    if table.match:
        name += ", against {opponent}, after {opening_moves} opening moves".format(**table.match)
    return name + ", with sampled actions" * table.sampled


def listed(names: Sequence[str], last: str = "and", most: int = 6) -> str:
    """Join names as a sentence does, and count those beyond ``most``."""
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else names
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def _with(name: str, details: str) -> str:
    return f"{name} ({details})" if details else name


def _setting(key: str, value: Any) -> str:
    name = _WORDS.get(key, key)
    if key == "tuning_trials":
        return f"tuned in {value} trial{'s' * (value > 1)}" if value else "untuned"
    if value is None or isinstance(value, bool):
        return _PHRASES.get((key, value)) or (
            f"default {name}" if value is None else f"{name} {'on' if value else 'off'}"
        )
    return describe(value) if key in _GROUPS and isinstance(value, dict) else f"{name} {_value(value)}"


def _value(value: Any) -> str:
    match value:
        case dict():
            return "{" + ", ".join(f"{_value(key)}: {_value(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return f"[{', '.join(map(_value, value))}]"
        case str():
            return found[1] if (found := _CLASS.fullmatch(value)) else value
        case int() | float() if not isinstance(value, bool) and abs(value) >= 10_000 and value % 1 == 0:
            return f"{value:,.0f}"
    return str(value)
