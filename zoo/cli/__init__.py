"""The command line. A command imports torch only once its arguments have been read."""

import argparse
import gc
import io
import os
import shlex
import shutil
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import sb3_ext
from zoo.cli import enjoy, evaluate, export, leaderboard, play, plot, push, record, sweep, train, tune
from zoo.cli.parsing import Parser
from zoo.config.trust import guarding_imports, trusting
from zoo.errors import PlainWarnings, RunError, Stopped, ZooError, describe
from zoo.streams import lasting_streams

_MODULES = (train, evaluate, enjoy, play, record, export, sweep, tune, leaderboard, plot, push)
_COMMANDS = {module.__name__.removeprefix("zoo.cli."): module for module in _MODULES}
"""Each has ``add_arguments(parser)`` and ``run(args)``, and its docstring is the command's help."""


def launch(*command: str) -> NoReturn:
    """Run the command line as the whole process, and exit with its status.

    :param command: words to put before the process's arguments, as ``zoo/train.py`` puts ``train``
    """
    # Importing torch makes many lasting objects, and the collector would walk them again and again.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a character that the terminal lacks must not lose the score
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = PlainWarnings()
    status = main([*command, *sys.argv[1:]])
    gc.freeze()  # or it would walk them once more at the exit
    sys.exit(status)


def main(argv: Sequence[str]) -> int:
    """Run a command in this process.

    :param argv: the command's name and its arguments, as in ``["train", "--algo", "qep"]``
    :return: the exit status: 0 for success, 1 for a failure, 2 for bad input, and 128 plus the number of a signal
        that stopped the command
    """
    parser = Parser(prog="sb3-zoo", description="Train, evaluate and compare reinforcement-learning agents.")
    parser.add_argument("--version", action="version", version=sb3_ext.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = str(module.__doc__)
        own = commands.add_parser(name, help=summary, description=summary, prog=_as_typed(name))
        module.add_arguments(own)
        if module not in (leaderboard, plot, push):  # which open no model
            own.add_argument("--trust-pickle", action="store_true", help="open files that can run any code")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for the user's own environments and wrappers; last, so that it shadows nothing
    try:
        args = parser.parse_args(argv)
        args.as_typed = _as_typed(args.command)
        _run(args)
    except (ZooError, Stopped) as error:
        _report(str(error))
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        return 1
    except OSError as error:
        _report(f"{error.filename or 'The command failed'}: {error.strerror or error}.")
        return 1
    return 0


def _run(args: argparse.Namespace) -> None:
    command = _COMMANDS[args.command]
    # Training writes files, so it is worth finishing even when nobody reads its output.
    streams = lasting_streams(needs_reader=command not in (train, sweep, tune))
    with streams, trusting(getattr(args, "trust_pickle", False)), guarding_imports():
        try:
            command.run(args)
        except SystemExit as error:  # of an environment, a wrapper or a callback
            raise RunError(f"The command did not finish: {describe(error)}.") from error
        sys.stdout.flush()


def _report(message: str) -> None:
    with lasting_streams():
        print(message, file=sys.stderr, flush=True)


def _as_typed(command: str) -> str:
    """Return the command line by which this user starts the command, for messages that say what to run next."""
    program = Path(sys.argv[0])
    if program.name != f"{command}.py":
        return f"{program if program.name == 'sb3-zoo' and not shutil.which('sb3-zoo') else 'sb3-zoo'} {command}"
    python = "python" if shutil.which("python") == sys.executable else sys.executable
    return shlex.join([python, str(program)])
