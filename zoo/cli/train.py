"""Train an agent, score it, and print the score and the run's folder."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from zoo.cli import tune
from zoo.cli.parsing import seconds, user_path, whole
from zoo.cli.settings import add_setting_arguments, setting_overrides
from zoo.config.options import EVAL_WIDTH, MAX_EPISODES, Options
from zoo.config.yaml_file import Located
from zoo.errors import InputError
from zoo.runs.folder import RunFolder, model_file

_TAKEN_BY_TUNING = {"device", "eval_episodes", "final_episodes"}
_FREE_ON_RESUME = ("device", "num_threads", "verbose", "progress", "checkpoint_seconds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting_arguments(parser)
    add = parser.add_argument
    add("--resume", type=user_path, metavar="RUN", help="go on with a run, to the budget that it was given")
    add("--seed", type=whole(-1, 2**32 - 1), help="default: a random one, which is recorded")
    add("-i", "--trained-agent", metavar="RUN_OR_ZIP", help="start from this agent, which may be an imitator")
    add("--vec-env", choices=["dummy", "subproc"], help="environments in this process (default), or one in each")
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
    add("--n-eval-envs", type=whole(1), metavar="N", help=f"episodes played at once (default and most: {EVAL_WIDTH})")
    add(
        "--save-freq",
        type=whole(-sys.maxsize),
        metavar="N",
        help="also keep a model every N steps (self-play keeps ten unasked)",
    )
    add("--save-replay-buffer", action="store_true", default=None, help="keep the replay buffer, for -i")
    add("--checkpoint-seconds", type=seconds, metavar="S", help="time between checkpoints (default: 30)")
    add("-tb", "--tensorboard-log", metavar="FOLDER", help="a second place for TensorBoard events")
    add("--log-interval", type=whole(-1), metavar="N", help="passed to learn (default: the algorithm's)")
    add("-P", "--progress", action="store_true", default=None, help="a progress bar, even outside a terminal")
    add("--verbose", type=whole(0), metavar="LEVEL", help="0: only the score; 1: progress (default); 2: SB3's tables")
    add("-optimize", "--optimize-hyperparameters", action="store_true", help="search hyperparameters, as `tune` does")
    tune.add_study_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.optimize_hyperparameters:
        if args.resume or args.trained_agent:
            raise InputError("-optimize takes neither --resume nor -i. The same command again goes on with its study.")
        if unused := Options.pick(vars(args)).keys() - _TAKEN_BY_TUNING:
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in sorted(unused))
            print(f"A search does not use {flags}.", file=sys.stderr)
        return tune.run(args)
    if given := [flag for key, flag in args.study_flags.items() if getattr(args, key) is not None]:
        raise InputError(f"{given[0]} is for a search of hyperparameters. Add -optimize, or leave it out.")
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
            folder, result = training.start(config, Options(**options), args.log_folder or Path("logs"), args.as_typed)
    print(result.summary())
    print(folder.path)


def _inherited(overrides: Located) -> Located | None:
    from zoo.runs.warm_start import load_start

    return load_start(overrides)[0].config.settings if overrides.get("trained_agent") else None


def _refuse_changes(args: argparse.Namespace, overrides: Located, options: dict[str, object]) -> None:
    flags = [
        *overrides.origins.values(),
        *(f"--{name.replace('_', '-')}" for name in options if name not in _FREE_ON_RESUME),
    ]
    flags += [flag for flag, value in (("-conf", args.conf_file), ("-f", args.log_folder)) if value]
    if flags:
        raise InputError(
            f"--resume goes on as the run was configured, so it does not take {flags[0]}. "
            f"To train on with other settings, start a new run with -i {args.resume}."
        )
