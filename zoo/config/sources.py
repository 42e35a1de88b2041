"""Gathers a run's settings from a YAML file and the command line, each with the place where it was given."""

from collections.abc import Container, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from zoo.config.values import ClassName, parse_typed
from zoo.config.yaml_file import Located, read_yaml
from zoo.errors import InputError, suggest

# What RL Zoo keeps in a run's args.yml and this zoo in its config.yml.
_RUN_KEYS = ("algo", "env", "seed", "n_timesteps", "gym_packages", "env_kwargs", "trained_agent")


def parse_pairs(pairs: Sequence[str], flag: str) -> Located:
    """``key:value`` words. A key may come again only with the same value."""
    parsed = Located()
    for pair in pairs:
        key, colon, text = (part.strip() for part in pair.partition(":"))
        if not colon or not key.isidentifier() or not text:
            raise InputError(f"{flag}: {pair!r} must be key:value, with no space after the colon, as in gamma:0.98.")
        try:
            value = parse_typed(text)
        except ValueError as error:
            raise InputError(f"{flag}: {key}: {error}.") from None
        if key in parsed and parsed[key] != value:
            raise InputError(f"{flag}: {key} is given twice, as {parsed[key]} and as {value}. Keep one.")
        parsed.put(key, value, flag)
    return parsed


def format_pairs(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}:{value}" for key, value in settings.items())


def read_conf(path: Path) -> Located:
    """A hyperparameter file, or a run's ``config.yml`` with what RL Zoo keeps beside it."""
    if path.suffix == ".py":
        raise InputError(f"{path} is Python, and a configuration never runs code here. Write it as YAML.")
    content = read_yaml(path)
    arguments_file = path.with_name("args.yml")
    if is_one_run(content) and "algo" not in content and path.name == "config.yml" and arguments_file.is_file():
        arguments = read_yaml(arguments_file)
        for key in _RUN_KEYS:
            if arguments.get(key) not in (None, "", -1, []):
                content.put(key, arguments[key], arguments.origins[key])
    return content


def is_one_run(content: Located) -> bool:
    """Whether a file holds settings itself, as a run's ``config.yml`` does, and not an entry for each environment."""
    has_entries = any(
        isinstance(value, Located) and ("-" in str(key) or key == "default") for key, value in content.items()
    )
    return not has_entries and any(not isinstance(value, Located | None) for value in content.values())


def choose_entry(
    content: Located, path: Path, env_ids: Sequence[str], atari: bool, registered: Container[str]
) -> Located:
    """The settings for an environment: those under one of its ids, else ``atari`` if it is one, else ``default``."""
    if is_one_run(content):
        return content.copy()
    for key, entry in content.items():
        if not isinstance(entry, Located | None):
            raise InputError(
                f"{content.origins[key]}: {key} stands outside every entry. Indent it under an environment."
            )
        if (
            env_ids[0] not in content
            and key not in env_ids
            and key not in registered
            and _is_slip(str(key), env_ids[0])
        ):
            raise InputError(f"{content.origins[key]}: there is no environment {key}. Did you mean {env_ids[0]}?")
    for key in [*env_ids, *(["atari"] if atari else []), "default"]:
        if key in content:
            entry = (content[key] or Located()).copy()
            for name, origin in entry.only("algo", "env").origins.items():
                raise InputError(f"{origin}: an entry does not choose the {name}. Remove the line, and pass --{name}.")
            return entry
    listed = suggest(env_ids[0], map(str, content), list_up_to=20)
    raise InputError(f"{path} has no entry for {env_ids[0]}, and no `default` entry.{listed}")


def _is_slip(key: str, env_id: str) -> bool:
    """Whether an unknown id is a misspelling of this one, and not another of its versions."""
    other_version = key.rpartition("-v")[0] == env_id.rpartition("-v")[0] != ""
    return not other_version and SequenceMatcher(None, key.casefold(), env_id.casefold()).ratio() >= 0.9


def as_text(value: Any) -> Any:
    """For an environment's arguments, where a word without quotes is text and never a class."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(as_text(item) for item in value)
    return str(value) if isinstance(value, ClassName) else value
