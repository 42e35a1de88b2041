"""Compare the runs in some folders."""

import argparse
import json
from pathlib import Path

from zoo.cli.parsing import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="*", type=user_path, metavar="FOLDER", help="searched for runs (default: logs)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")


def run(args: argparse.Namespace) -> None:
    from zoo.report.collect import collect
    from zoo.report.ranking import rank
    from zoo.report.terminal import show

    board = rank(*collect(args.folders or [Path("logs")]))
    if args.json:
        print(json.dumps(board.model_dump(), indent=2))
    else:
        show(board)
