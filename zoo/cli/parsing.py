"""The argument parser and the types of flags that all commands share."""

import argparse
import math
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from zoo.config.options import MAX_EPISODES, MAX_SEED
from zoo.config.values import parse_scalar
from zoo.config.yaml_file import Located
from zoo.errors import InputError, suggest


class Parser(argparse.ArgumentParser):
    """An argument parser that raises a short ``InputError`` in place of printing the usage, and suggests flags."""

    def __init__(self, **kwargs: Any) -> None:
        self.flags: list[str] = []
        super().__init__(allow_abbrev=False, **kwargs)  # or a sweep would take --seed for --seeds
        self.set_defaults(topics=defaultdict(dict))

    def add_argument(self, *names: str, group: Any = None, topic: str | None = None, **details: Any) -> Any:
        """Add a flag as argparse does.

        :param group: the argument group or mutually exclusive group to which it belongs
        :param topic: a name under which ``given`` collects its value
        """
        action = group.add_argument(*names, **details) if group else super().add_argument(*names, **details)
        self.flags += action.option_strings
        if topic:
            self.get_default("topics")[topic].setdefault(action.dest, names[0])
        return action

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            word = unknown[0].partition("=")[0]
            begun = [flag for flag in self.flags if flag.startswith(word)]  # RL Zoo accepts abbreviated flags
            hint = f" Did you mean {begun[0]}?" if begun else suggest(word, self.flags) if word.startswith("-") else ""
            raise InputError(f"{self.prog} does not take {unknown[0]}.{hint or f' See `{self.prog} --help`.'}")
        return parsed, unknown


def given(args: argparse.Namespace, topic: str) -> Located:
    """Collect the values of a topic's flags that were given, each with its flag as the origin."""
    values = Located()
    for key, flag in args.topics[topic].items():
        if getattr(args, key) is not None:
            values.put(key, getattr(args, key), flag)
    return values


def whole(low: int, high: float = math.inf) -> Callable[[str], int]:
    """Return the type of a flag that takes an integer in this range, which may be written as 1e5 or 100_000."""

    def parse(text: str) -> int:
        value = parse_scalar(text)
        if not (type(value) is int or (isinstance(value, float) and value.is_integer())):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number such as 100000, 100_000 or 1e5")
        if not low <= value <= high:
            allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise argparse.ArgumentTypeError(f"{text} is out of range: it must be {allowed}")
        return int(value)

    return parse


def boolean(text: str) -> bool:
    """Parse true or false. The empty string is false too, as RL Zoo's parser has no other way to say so."""
    value = parse_scalar(text) if text else False
    if value not in (True, False):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return bool(value)


def seconds(text: str) -> float:
    """Parse a duration that is not negative."""
    value = parse_scalar(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(value)


def file_name(text: str) -> str:
    """Refuse an empty name, which usually comes from an unset shell variable and does not mean the default."""
    if not text:
        raise argparse.ArgumentTypeError("it is empty. Name a file, or leave the flag out")
    return text


def user_path(text: str) -> Path:
    """Parse a path, and expand a ``~`` that the shell has left in it."""
    return Path(os.path.expanduser(text))


def check_folder(folder: Path, flag: str) -> None:
    """Refuse an output folder that cannot be made or written, before any work is done."""
    nearest = next(path for path in (folder, *folder.resolve().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{flag}: {nearest} is not a folder that can be written. Choose another place.")


def check_output_file(path: Path, force: bool) -> None:
    """Refuse an ``-o`` that cannot be written, or that would replace a file without ``--force``."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    if path.exists() and not force:
        raise InputError(f"{path} exists. Name another file, or pass --force to replace it.")
    check_folder(path.parent, "-o")


# The details that several flags share, to be unpacked into `add_argument`.
WORDS: dict[str, Any] = {"nargs": "+", "action": "extend"}
PAIRS: dict[str, Any] = WORDS | {"metavar": "KEY:VALUE"}
INFO: dict[str, Any] = WORDS | {
    "metavar": "KEY",
    "help": "also record these numbers from each scored episode's last info",
}
EPISODES: dict[str, Any] = {"type": whole(1, MAX_EPISODES), "metavar": "N"}
FILE: dict[str, Any] = {"type": user_path, "metavar": "FILE"}
SEED: dict[str, Any] = {"type": whole(0, MAX_SEED)}
