"""What the commands' parsers share."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from zoo.config.sources import parse_pairs
from zoo.config.values import parse_scalar
from zoo.config.yaml_file import Located
from zoo.errors import InputError, suggest
from zoo.registry import algorithm_names, find_algorithm


class Parser(argparse.ArgumentParser):
    """Its errors are a line or two, not the whole usage."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)  # or a sweep would take --seed for --seeds

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            word = unknown[0].partition("=")[0]
            flags = self._option_string_actions
            begun = [flag for flag in flags if flag.startswith(word)]  # RL Zoo takes the start of a flag for the flag
            hint = f" Did you mean {begun[0]}?" if begun else suggest(word, flags) if word.startswith("-") else ""
            raise InputError(f"{self.prog} does not take {unknown[0]}.{hint or f' See `{self.prog} --help`.'}")
        return parsed, unknown


class _Refusal(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: str | None = None) -> None:
        raise InputError(f"RL Zoo's {flag} is not offered. {self.const}")


def refuse(parser: argparse.ArgumentParser, *flags: str, instead: str) -> None:
    """Declare flags of RL Zoo that the command lacks. They stay out of ``--help``.

    :param instead: a sentence that names what replaces them, with which the refusal ends
    """
    hidden = argparse.SUPPRESS
    parser.add_argument(*flags, action=_Refusal, nargs="*", const=instead, default=hidden, help=hidden)


def whole(low: int, high: float = math.inf) -> Callable[[str], int]:
    """The type of a flag that takes an integer, which may be written as 1e5 or 100_000."""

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
    """The empty text is false too, as it is the only false that RL Zoo's parser has."""
    value = parse_scalar(text) if text else False
    if value not in (True, False):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return bool(value)


def seconds(text: str) -> float:
    value = parse_scalar(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(value)


def file_name(text: str) -> str:
    if not text:  # as from a variable that is not set; the default is not meant
        raise argparse.ArgumentTypeError("it is empty. Name a file, or leave the flag out")
    return text


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def check_folder(folder: Path, flag: str) -> None:
    """Refuse one that cannot be made or written, before the work that is to go there."""
    nearest = next(path for path in (folder, *folder.resolve().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{flag}: {nearest} is not a folder that can be written. Choose another place.")


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that ``task_overrides`` reads."""
    add = parser.add_argument
    add("--algo", help=f"one of: {', '.join(algorithm_names())}")
    add("--env", help="a Gymnasium id, or package:Id-v0")
    add("--gym-packages", nargs="+", action="extend", metavar="PACKAGE", help="modules that register environments")
    add("--env-kwargs", nargs="+", action="extend", metavar="KEY:VALUE", help="arguments of the environment")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--vecnormalize",
        "--vec-normalize",
        type=file_name,
        metavar="FILE",
        help="the VecNormalize statistics of another program's zip (default: those beside it)",
    )
    add("--no-vecnormalize", action="store_false", dest="vecnormalize", default=None, help="run that zip without any")


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="cpu, cuda, ...; auto, the default, takes a GPU for large networks")
    add("--num-threads", type=whole(-1, 1024), metavar="N", help="torch's threads (default: 1, or all for images)")


def task_overrides(args: argparse.Namespace) -> Located:
    """The settings among those flags."""
    overrides = Located()
    if args.algo is not None:
        overrides.put("algo", find_algorithm(args.algo).name, "--algo")
    if args.env is not None:
        overrides.put("env", args.env, "--env")
    if args.gym_packages:
        overrides.put("gym_packages", args.gym_packages, "--gym-packages")
    if args.env_kwargs:
        overrides.put("env_kwargs", parse_pairs(args.env_kwargs, "--env-kwargs"), "--env-kwargs")
    if args.vecnormalize is not None:
        statistics = args.vecnormalize and str(user_path(args.vecnormalize).absolute())
        overrides.put("vecnormalize", statistics, "--vecnormalize")
    return overrides
