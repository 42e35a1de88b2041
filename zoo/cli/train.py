"""Train an agent, score it, and print the score and the run's folder."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.cli import tune
from zoo.cli.parsing import EPISODES, INFO, Parser, boolean, given, seconds, user_path, whole
from zoo.cli.settings import add_run_arguments, read_overrides
from zoo.cli.trackers import TRACKING, add_tracking_arguments, read_tracking
from zoo.config.options import Options, as_flag, pick_fields
from zoo.config.sources import format_pairs
from zoo.config.yaml_file import Located
from zoo.errors import InputError, need
from zoo.runs.folder import RunFolder

if TYPE_CHECKING:
    from zoo.config.run_config import RunConfig

_FREE_ON_RESUME = ("device", "num_threads", "verbose", "progress", "checkpoint_seconds")


def add_arguments(parser: Parser) -> None:
    add_run_arguments(parser, seed_of="the run")
    add = parser.add_argument
    switch: dict[str, Any] = {"action": "store_true", "default": None}
    steps: dict[str, Any] = {"type": whole(-sys.maxsize), "metavar": "N"}
    add("--resume", type=user_path, metavar="RUN", help="continue a stopped run from its checkpoint")
    add("-i", "--trained-agent", topic="settings", metavar="RUN_OR_ZIP", help="start from this agent or imitator")
    text = "whether -i ends the last episode of a HER replay buffer (default: true)"
    add("--truncate-last-trajectory", type=boolean, metavar="BOOL", help=text)
    add("--trial-id", type=whole(0), metavar="N", help="use the settings of this trial of the study in --storage")
    add("-uuid", "--uuid", **switch, help="end the name of the run's folder with a UUID")
    add("--eval-freq", **steps, help="steps between evaluations, or -1 for none (default: up to 10 evaluations)")
    add("--eval-episodes", **EPISODES, help="episodes per evaluation (default: 5; 100 if scored by success; 24 games)")
    add("--final-episodes", **EPISODES, help="the same for the final score (default: 100; 500 by success; 240 games)")
    add("--info-keywords", **INFO)
    add("--save-freq", **steps, help="also save a model every N steps (default: never, or ten times in self-play)")
    add("--save-replay-buffer", **switch, help="save the replay buffer, which -i then loads")
    add("--checkpoint-seconds", type=seconds, metavar="S", help="seconds between checkpoints (default: 30)")
    add("-tb", "--tensorboard-log", metavar="FOLDER", help="write TensorBoard events there as well as in the run")
    add("--log-interval", type=whole(-2), metavar="N", help="passed to learn; -2: no logs (default: the algorithm's)")
    add("-P", "--progress", **switch, help="show a progress bar, even outside a terminal")
    add("--verbose", type=whole(0), metavar="LEVEL", help="0: only the score; 1: progress (default); 2: SB3's tables")
    add("-optimize", "--optimize-hyperparameters", action="store_true", help="search hyperparameters, as `tune` does")
    tune.add_study_arguments(parser)
    add_tracking_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.optimize_hyperparameters:
        return _optimize(args)
    _check_study_flags(args)
    overrides = read_overrides(args)
    options = pick_fields(Options, vars(args) | dict.fromkeys(TRACKING)) | read_tracking(args)
    if options.get("tensorboard_log"):  # a resume may be started from another folder
        options["tensorboard_log"] = str(user_path(options["tensorboard_log"]).resolve())
    if args.resume:
        folder = RunFolder.open(args.resume)
        _refuse_changes(args, overrides, options)
    with redirect_stdout(sys.stderr):  # what environments and callbacks print is progress
        from zoo.runs import training

        if args.resume:
            result = training.resume(folder, options, args.as_typed)
        else:
            config = _configure(args, overrides)
            folder, result = training.start(config, Options(**options), args.log_folder or Path("logs"), args.as_typed)
    print(result.summary())
    print(folder.path)


def _configure(args: argparse.Namespace, overrides: Located) -> "RunConfig":
    """Make a new run's configuration from the command line, the file, and the agent or the trial that it names."""
    from zoo.config.request import configure_run
    from zoo.config.run_config import check_new_run
    from zoo.runs.warm_start import load_trained_agent
    from zoo.sweeps.space import apply_point

    inherited = load_trained_agent(overrides).config.select() if overrides.get("trained_agent") else None
    config = configure_run(overrides, args.conf_file, inherited)
    if args.trial_id is None:
        return config
    need("optuna", "optuna", "Tuning")
    from zoo.sweeps.storage import load_point

    # The trial's settings win over the file's, and the command line's over both.
    drawn = load_point(args.storage, args.study_name, args.trial_id, config.spec.name)
    point = {name: value for name, value in drawn.items() if name.partition(".")[0] not in overrides}
    print(f"From trial {args.trial_id}: {format_pairs(point)}", file=sys.stderr)
    return check_new_run(apply_point(point, config.select(), dict.fromkeys(point, f"trial {args.trial_id}")))


def _optimize(args: argparse.Namespace) -> None:
    """Run ``tune`` for RL Zoo's ``train -optimize``."""
    if args.trial_id is not None:
        raise InputError("--trial-id trains with the settings of one trial. Leave out either it or -optimize.")
    if args.resume or args.trained_agent:
        raise InputError("-optimize takes neither --resume nor -i. The same command again goes on with its study.")
    if unused := pick_fields(Options, vars(args)).keys() - {"device", *tune.OPTIONS}:
        print(f"A search does not use {', '.join(map(as_flag, sorted(unused)))}.", file=sys.stderr)
    tune.run(args)


def _check_study_flags(args: argparse.Namespace) -> None:
    """Refuse the flags of a search, except those that say where the trial of ``--trial-id`` is."""
    if args.trial_id is not None and not args.storage:
        raise InputError("--trial-id needs --storage, the file or URL that holds the study.")
    for key, flag in given(args, "study").origins.items():
        finds_trial = key in ("storage", "study_name")
        if not finds_trial or args.trial_id is None:
            needed = "-optimize or --trial-id" if finds_trial else "-optimize"
            raise InputError(f"{flag} is for a search of hyperparameters. Add {needed}, or leave it out.")


def _refuse_changes(args: argparse.Namespace, overrides: Located, options: dict[str, object]) -> None:
    """Refuse the flags that would make a resumed run differ from an uninterrupted one."""
    fixed = [name for name in options if name not in (*_FREE_ON_RESUME, *TRACKING)]
    flags = [*overrides.origins.values(), *map(as_flag, fixed)]
    others = {"-conf": args.conf_file, "-f": args.log_folder, "--trial-id": args.trial_id}
    flags += [flag for flag, value in others.items() if value is not None]
    if flags:
        raise InputError(
            f"--resume goes on as the run was configured, so it does not take {flags[0]}. "
            f"To train on with other settings, start a new run with -i {args.resume}."
        )
