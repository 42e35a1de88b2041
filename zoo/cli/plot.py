"""Draw the learning curves of finished and unfinished runs, or any other metric that they logged."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sb3_ext.common.storage.files import atomic_write
from zoo.cli.parsing import FILE, WORDS, Parser, check_output_file, user_path
from zoo.errors import InputError, blame_input, printable, suggest

if TYPE_CHECKING:
    from zoo.report.curves import Logs

_FORMATS = (".png", ".svg", ".pdf")


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("folders", nargs="*", type=user_path, metavar="FOLDER", help="runs, or folders of runs (default: logs)")
    add("-o", "--output", **FILE, default="curves.png", help="a .png, .svg or .pdf (default: curves.png)")
    text = "what to draw, such as train/loss (default: score, that of the evaluations during training)"
    add("-y", "--metrics", "--metric", **WORDS, metavar="NAME", help=text)
    add("-x", "--x-axis", choices=["steps", "seconds"], default="steps", help="the horizontal axis (default: steps)")
    add("--algos", **WORDS, metavar="ALGO", help="draw only these algorithms")
    add("--envs", **WORDS, metavar="ENV", help="draw only these environments")
    add("--list", action="store_true", help="print the names of the metrics, and draw nothing")


def run(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() not in _FORMATS:
        raise InputError(f"-o {args.output}: the name must end in .png, .svg or .pdf.")
    check_output_file(args.output, force=True)
    from zoo.report.curves import SCORE, TRAINING_RETURN
    from zoo.report.figure import draw

    runs = _chosen(_read(args.folders or [Path("logs")]), args)
    logged = sorted({name for run in runs for name in run.metrics})
    if not logged:
        raise InputError("These runs have logged nothing yet.")
    if args.list:
        print(*map(printable, logged), sep="\n")
        return
    default = TRAINING_RETURN if SCORE not in logged and TRAINING_RETURN in logged else SCORE
    metrics = [*dict.fromkeys(args.metrics or [default])]
    for name in metrics:
        if name not in logged:
            ending = [other for other in logged if other.endswith(f"/{name}")]
            hint = f" Did you mean {ending[0]}?" if ending else suggest(name, logged)
            raise InputError(printable(f"No run has logged {name}.{hint} `plot --list` names what they have."))
        if lacking := [run.path for run in runs if name not in run.metrics]:
            count = f" and {len(lacking) - 1} more" * (len(lacking) > 1)
            print(printable(f"Not drawn, for lack of {name}: {lacking[0]}{count}."), file=sys.stderr)
    figure = draw(runs, metrics, args.x_axis)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(args.output) as file:
        figure.savefig(file, format=args.output.suffix[1:].lower(), dpi=110)
    print(args.output)


def _read(folders: Sequence[Path]) -> "list[Logs]":
    """Read the runs under the folders, and name those that cannot be read."""
    from zoo.report.collect import find_runs
    from zoo.report.curves import read_logs

    runs = []
    for path in find_runs(folders):
        try:
            with blame_input("Its logs cannot be read"):
                runs.append(read_logs(path))
        except InputError as error:
            print(printable(f"Not drawn: {path}. {error}"), file=sys.stderr)
    return runs


def _chosen(runs: "list[Logs]", args: argparse.Namespace) -> "list[Logs]":
    for key, wanted in (("algo", args.algos), ("env", args.envs)):
        present = sorted({str(run.settings[key]) for run in runs})
        for name in {*(wanted or ())} - {*present}:
            raise InputError(printable(f"--{key}s: there is no run of {name}.{suggest(name, present, list_up_to=9)}"))
        runs = [run for run in runs if not wanted or run.settings[key] in wanted]
    return runs
