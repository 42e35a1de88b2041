"""Train an agent, score it, and print the score and the run's folder."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.cli import tune
from zoo.cli.parsing import boolean, refuse, seconds, user_path, whole
from zoo.cli.settings import add_setting_arguments, setting_overrides
from zoo.config.options import MAX_EPISODES, Options
from zoo.config.sources import format_pairs
from zoo.config.yaml_file import Located
from zoo.errors import InputError
from zoo.runs.folder import RunFolder, model_file

if TYPE_CHECKING:
    from zoo.config.run_config import RunConfig

_FREE_ON_RESUME = ("device", "num_threads", "verbose", "progress", "checkpoint_seconds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting_arguments(parser)
    add = parser.add_argument
    add("--resume", type=user_path, metavar="RUN", help="go on with a run, to the budget that it was given")
    add("--seed", type=whole(-1, 2**32 - 1), help="default: a random one, which is recorded")
    add("-i", "--trained-agent", metavar="RUN_OR_ZIP", help="start from this agent, which may be an imitator")
    add(
        "--truncate-last-trajectory",
        type=boolean,
        metavar="BOOL",
        help="whether -i ends the last episode of a HER replay buffer (default: true)",
    )
    add("--trial-id", type=whole(0), metavar="N", help="take the settings of this trial of the study in --storage")
    add("-uuid", "--uuid", action="store_true", default=None, help="end the name of the run's folder with a UUID")
    add(
        "--eval-freq",
        type=whole(-sys.maxsize),
        metavar="N",
        help="steps between evaluations; -1: none (default: up to 10 in all)",
    )
    add(
        "--eval-episodes",
        type=whole(1, MAX_EPISODES),
        metavar="N",
        help="episodes in each of those (default: 5; 100 if scored by success; 24 games)",
    )
    add(
        "--final-episodes",
        type=whole(1, MAX_EPISODES),
        metavar="N",
        help="episodes in the final score (default: 100; 500 if scored by success; 240 games)",
    )
    add(
        "--save-freq",
        type=whole(-sys.maxsize),
        metavar="N",
        help="also keep a model every N steps (self-play keeps ten unasked)",
    )
    add("--save-replay-buffer", action="store_true", default=None, help="keep the replay buffer, for -i")
    add("--checkpoint-seconds", type=seconds, metavar="S", help="time between checkpoints (default: 30)")
    add("-tb", "--tensorboard-log", metavar="FOLDER", help="a second place for TensorBoard events")
    add("--log-interval", type=whole(-2), metavar="N", help="passed to learn; -2: no logs (default: the algorithm's)")
    add("-P", "--progress", action="store_true", default=None, help="a progress bar, even outside a terminal")
    add("--verbose", type=whole(0), metavar="LEVEL", help="0: only the score; 1: progress (default); 2: SB3's tables")
    add("-optimize", "--optimize-hyperparameters", action="store_true", help="search hyperparameters, as `tune` does")
    tune.add_study_arguments(parser)
    refuse(
        parser,
        *("--track", "--wandb-project-name", "--wandb-entity", "--wandb-group", "-tags", "--wandb-tags"),
        instead="In place of Weights & Biases, every run writes TensorBoard events: `tensorboard --logdir logs`.",
    )


def run(args: argparse.Namespace) -> None:
    if args.optimize_hyperparameters:
        if args.trial_id is not None:
            raise InputError("--trial-id trains with the settings of one trial. Leave out either it or -optimize.")
        if args.resume or args.trained_agent:
            raise InputError("-optimize takes neither --resume nor -i. The same command again goes on with its study.")
        if unused := Options.pick(vars(args)).keys() - {"device", *tune.OPTIONS}:
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in sorted(unused))
            print(f"A search does not use {flags}.", file=sys.stderr)
        return tune.run(args)
    _check_study_flags(args)
    overrides = setting_overrides(args)
    if args.trained_agent:
        overrides.put("trained_agent", str(model_file(user_path(args.trained_agent)).resolve()), "-i")
    options = Options.pick(vars(args))
    if options.get("tensorboard_log"):  # a resume may be started from another folder
        options["tensorboard_log"] = str(user_path(options["tensorboard_log"]).resolve())
    if args.resume:
        folder = RunFolder.open(args.resume)
        _refuse_changes(args, overrides, options)
    with redirect_stdout(sys.stderr):  # what environments and callbacks print is progress
        from zoo.config.request import Request
        from zoo.runs import training

        if args.resume:
            result = training.resume(folder, options, args.as_typed)
        else:
            config = Request(overrides, args.conf_file, _inherited(overrides)).resolve()
            if args.trial_id is not None:
                config = _with_trial(config, overrides, args)
            folder, result = training.start(config, Options(**options), args.log_folder or Path("logs"), args.as_typed)
    print(result.summary())
    print(folder.path)


def _check_study_flags(args: argparse.Namespace) -> None:
    """Without -optimize, they serve only to say where the trial of --trial-id is."""
    if args.trial_id is not None and not args.storage:
        raise InputError("--trial-id needs --storage, the file or URL that holds the study.")
    for key, flag in args.study_flags.items():
        if getattr(args, key) is None or (key in ("storage", "study_name") and args.trial_id is not None):
            continue
        remedy = "Add -optimize or --trial-id" if key in ("storage", "study_name") else "Add -optimize"
        raise InputError(f"{flag} is for a search of hyperparameters. {remedy}, or leave it out.")


def _with_trial(config: "RunConfig", overrides: Located, args: argparse.Namespace) -> "RunConfig":
    """The trial's settings win over the file's, and the command line's over both."""
    from zoo.config.run_config import check
    from zoo.sweeps.space import apply_point
    from zoo.sweeps.trials import load_point

    drawn = load_point(args.storage, args.study_name, args.trial_id, config.spec.name)
    point = {name: value for name, value in drawn.items() if name.partition(".")[0] not in overrides}
    print(f"From trial {args.trial_id}: {format_pairs(point)}", file=sys.stderr)
    return check(apply_point(point, config.settings, dict.fromkeys(point, f"trial {args.trial_id}")))


def _inherited(overrides: Located) -> Located | None:
    from zoo.runs.warm_start import load_start

    return load_start(overrides)[0].config.settings if overrides.get("trained_agent") else None


def _refuse_changes(args: argparse.Namespace, overrides: Located, options: dict[str, object]) -> None:
    flags = [
        *overrides.origins.values(),
        *(f"--{name.replace('_', '-')}" for name in options if name not in _FREE_ON_RESUME),
    ]
    others = {"-conf": args.conf_file, "-f": args.log_folder, "--trial-id": args.trial_id}
    flags += [flag for flag, value in others.items() if value is not None]
    if flags:
        raise InputError(
            f"--resume goes on as the run was configured, so it does not take {flags[0]}. "
            f"To train on with other settings, start a new run with -i {args.resume}."
        )
