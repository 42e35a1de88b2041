"""The flags of run tracking, which ``train`` and ``sweep`` share."""

import argparse
import warnings
from importlib.util import find_spec
from typing import Any

from sb3_ext.common.extras import install_hint
from zoo.cli.parsing import WORDS, Parser
from zoo.config.options import as_flag
from zoo.errors import InputError

TRACKING = ("track", "wandb_project_name", "wandb_entity", "wandb_group", "wandb_tags", "mlflow_experiment")


def add_tracking_arguments(parser: Parser) -> None:
    add = parser.add_argument
    text = "log to Weights & Biases, or to the trackers that follow: wandb, mlflow"
    add("--track", nargs="*", choices=["wandb", "mlflow"], metavar="TRACKER", help=text)
    add("--wandb-project-name", metavar="NAME", help="the project at Weights & Biases (default: sb3)")
    add("--wandb-entity", metavar="NAME", help="the team or the user who owns that project")
    add("--wandb-group", metavar="NAME", help="the group of the run there")
    add("-tags", "--wandb-tags", "--tags", **WORDS, metavar="TAG", help="tags of the run, for either tracker")
    add("--mlflow-experiment", metavar="NAME", help="the experiment at $MLFLOW_TRACKING_URI (default: sb3)")


def read_tracking(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options that these flags give. A tracker that is not installed is refused before the run begins."""
    options = {name: getattr(args, name) for name in TRACKING if getattr(args, name) is not None}
    if args.track is None:
        for name in options:  # RL Zoo ignores them without --track
            warnings.warn(f"{as_flag(name)} has no effect without --track.", stacklevel=1)
        return {}
    options["track"] = args.track or ["wandb"]
    for name in options["track"]:
        if not find_spec(name):
            raise InputError(f"--track needs {name}, which is not installed: {install_hint(name)}")
    return options
