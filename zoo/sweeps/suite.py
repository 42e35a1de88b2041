"""Suites, which say what a sweep compares. A suite file and the flags of ``sweep`` have the same keys."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from sb3_ext.common.storage.formats import check_format
from zoo.config.arguments import convert, read_mapping
from zoo.config.env_ids import log_name
from zoo.config.limits import check_between
from zoo.config.options import MAX_EPISODES, MAX_SEED, Options
from zoo.config.sources import format_pairs
from zoo.config.yaml_file import Located, origin_in, read_yaml
from zoo.errors import InputError, located, suggest
from zoo.learning_source import DEMO_SETTINGS
from zoo.registry import find_algorithm

SUITE_FORMAT = 1
DEFAULT_SEEDS = 3
MAX_SEEDS = 10_000

_SETTINGS = ("n_timesteps", "env_kwargs", "gym_packages", "demos", "columns", "expert", "no_actions")
_OF_IMITATORS = (*DEMO_SETTINGS, "columns")
_OPTIONS = {"eval_freq": (-1, math.inf), "eval_episodes": (1, MAX_EPISODES), "final_episodes": (1, MAX_EPISODES)}
_KEYS = (
    "algos",
    "envs",
    "seeds",
    "first_seed",
    "n_demos",
    "params",
    "variants",
    "conf",
    *_SETTINGS,
    *_OPTIONS,
    "info_keywords",
)
_NOT_PARAMS = {key: f"Give it as {key}s." for key in ("algo", "env", "seed")}
_NOT_PARAMS["trained_agent"] = "Only `train -i` starts from an agent."


@dataclass(frozen=True)
class Entry:
    """One configuration, to be run on each of the seeds.

    :param name: its label in progress and errors
    :param overrides: settings that win over those of the hyperparameter file, ``conf``
    """

    name: str
    overrides: Located
    conf: Path | None
    seeds: list[int]
    options: Options


def read_suite(path: Path) -> list[Entry]:
    """Read a suite file. The keys at its top apply to each group under ``runs``, unless the group has its own."""
    shared = read_yaml(path)
    if "format" in shared:
        check_format(str(path), _whole(shared, "format", 1), SUITE_FORMAT, InputError)
    _check_keys(shared, ("format", "runs", *_KEYS))
    groups = _items(shared, "runs", Located, "a list of groups, each begun by a dash") or [Located()]
    entries = []
    for own in groups:
        _check_keys(own, _KEYS)
        group = shared.only(*_KEYS)
        _overlay(group, own, ("params", "env_kwargs"))
        # A key from the top gives way to what the group says in another form.
        for key in _mapping(own, "params").keys() & {*_SETTINGS, "n_demos"} - own.keys() - {"env_kwargs"}:
            group.pop(key, None)
        if isinstance(own.get("seeds"), list) and "first_seed" not in own:
            group.pop("first_seed", None)
        where = next(iter(own.origins.values()), str(path))
        entries += expand(group, where, shares_demos=len(groups) > 1 and not own.only(*_OF_IMITATORS))
    return entries


def expand(group: Located, where: str, shares_demos: bool = False) -> list[Entry]:
    """Make an entry for each algorithm, environment and variant, and for an imitator each number of demonstrations.

    :param where: the origin of the group, for errors
    :param shares_demos: whether its settings for imitators came from the top, and so may be meant for another group
    """
    algos, envs = (_items(group, key, str, "a list of names") for key in ("algos", "envs"))
    if not algos or not (envs or "demos" in group):
        raise InputError(f"{where}: {'envs' if algos else 'algos'} is missing, so there is nothing to run.")
    with located(group.origins["algos"]):
        specs = [find_algorithm(algo) for algo in algos]
    if not envs:
        for spec in filter(lambda spec: not spec.source.is_offline, specs):
            raise InputError(f"{group.origins['algos']}: {spec.name} cannot learn from a log alone. Give it envs.")
        envs = [log_name(str(group["demos"]))]
    variants = _items(group, "variants", Located, "a list of mappings, in which {} changes nothing") or [Located()]
    counts = _items(group, "n_demos", int | float, "a list of whole numbers")
    params = _mapping(group, "params")
    for settings in (params, *variants):
        for key, origin in settings.only(*_NOT_PARAMS).origins.items():
            raise InputError(f"{origin}: {key} is not a hyperparameter. {_NOT_PARAMS[key]}")
    options: dict[str, Any] = {key: _whole(group, key, *_OPTIONS[key]) for key in group.only(*_OPTIONS)}
    options["info_keywords"] = _items(group, "info_keywords", str, "a list of names") or None
    conf = Path(str(group["conf"])).expanduser() if "conf" in group else None
    seeds, entries = _seeds(group), []
    # Beside an imitator, a learner from reward is run once, without the settings that are meant for the imitator.
    has_imitator = shares_demos or any(spec.source.takes_demonstrations for spec in specs)
    for spec, env, variant in product(specs, envs, variants):
        gets_demos = spec.source.takes_demonstrations or not has_imitator
        for count in counts if counts and gets_demos else [None]:
            overrides, own = params.copy(), variant.copy()
            _overlay(overrides, group.only(*(key for key in _SETTINGS if gets_demos or key not in _OF_IMITATORS)))
            if count is not None and "n_demos" not in own:
                own.put("n_demos", count, group.origins["n_demos"])
            _overlay(overrides, own)
            overrides.put("algo", spec.name, group.origins["algos"])
            overrides.put("env", env, group.origins.get("envs") or group.origins["demos"])
            name = " ".join(filter(None, [spec.name, format_pairs(own), "on", env]))
            entries.append(Entry(name, overrides, conf, seeds, Options(**options)))
    return entries


def _overlay(settings: Located, others: Located, added: tuple[str, ...] = ("env_kwargs",)) -> None:
    """Lay ``others`` over ``settings``. The ``added`` mappings are joined, and the rest are replaced."""
    joined = {key: _mapping(settings, key) for key in added if key in settings and key in others}
    settings.absorb(others)
    for key, mapping in joined.items():
        mapping.absorb(_mapping(others, key))
        settings[key] = mapping


def _seeds(group: Located) -> list[int]:
    """Return a group's seeds, which it gives as a count or as a list."""
    if not isinstance(group.get("seeds"), list):
        first = _whole(group, "first_seed", 0, MAX_SEED) if "first_seed" in group else 0
        return [*range(first, first + (_whole(group, "seeds", 1, MAX_SEEDS) if "seeds" in group else DEFAULT_SEEDS))]
    if "first_seed" in group:
        raise InputError(f"{group.origins['first_seed']}: first_seed goes with a number of seeds, not with a list.")
    return _items(group, "seeds", int, "a number of seeds, or a list of them")


def _check_keys(group: Located, allowed: tuple[str, ...]) -> None:
    for key, origin in group.origins.items():
        if key not in allowed:
            hint = suggest(str(key), allowed) or " A hyperparameter goes under params."
            raise InputError(f"{origin}: a suite has no key {key} here.{hint}")
        if group[key] in (None, ""):
            raise InputError(f"{origin}: {key} is empty. Give it a value, or remove it.")


def _items(group: Located, key: str, kind: Any, wanted: str) -> list[Any]:
    """Return a key's list. A single item stands for a list of one, and names may be separated by commas or spaces."""
    if key not in group:
        return []
    items = list(group[key]) if isinstance(group[key], list | tuple) else [group[key]]
    if not items or any(isinstance(item, bool) or not isinstance(item, kind) for item in items):
        raise InputError(f"{group.origins[key]}: {key} is {group[key]!r}, but it must be {wanted}.")
    return " ".join(items).replace(",", " ").split() if kind is str else items


def _mapping(group: Located, key: str) -> Located:
    """Return a copy of a key's mapping in which every item has an origin."""
    given, mapping = read_mapping(group, key), Located()
    for name, value in given.items():
        mapping.put(name, value, origin_in(given, name, group.origins[key]))
    return mapping


def _whole(group: Located, key: str, low: int, high: float = math.inf) -> int:
    value = convert(key, group[key], int, group.origins[key])
    with located(group.origins[key]):
        check_between(low, high, **{key: value})
    return value
