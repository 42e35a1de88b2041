"""Train an agent, score it, and print the score and the run's folder."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from zoo.cli.parsing import add_task_arguments, seconds, task_overrides, user_path, whole
from zoo.config.options import EVAL_WIDTH, MAX_EPISODES, Options
from zoo.config.sources import parse_pairs
from zoo.config.yaml_file import Located
from zoo.errors import InputError
from zoo.runs.folder import RunFolder, model_file

_SETTING_FLAGS = {
    "n_timesteps": "-n",
    "seed": "--seed",
    "demos": "--demos",
    "expert": "--expert",
    "n_demos": "--n-demos",
}
_FREE_ON_RESUME = ("device", "num_threads", "verbose", "progress", "checkpoint_seconds")
_TUNING = ("-optimize", "--optimize-hyperparameters", "--n-trials", "--n-jobs", "--sampler", "--pruner", "--storage")


class _NoTuning(argparse.Action):
    def __call__(self, parser: object, namespace: object, values: object, option_string: str | None = None) -> None:
        raise InputError(f"{option_string}: this zoo does not search hyperparameters. Set them with -params or -conf.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_task_arguments(parser)
    add = parser.add_argument
    add("--resume", type=user_path, metavar="RUN", help="go on with a run, to the budget that it was given")
    add("-n", "--n-timesteps", type=whole(-1), metavar="N", help="the budget (default: the hyperparameter file's)")
    add("--seed", type=whole(-1, 2**32 - 1), help="default: a random one, which is recorded")
    add("-f", "--log-folder", type=user_path, metavar="FOLDER", help="where runs go (default: logs)")
    add("-conf", "--conf-file", type=user_path, metavar="FILE", help="a hyperparameter file, or a run's config.yml")
    add("-params", "--hyperparams", nargs="+", action="extend", metavar="KEY:VALUE", help="override settings")
    add("-i", "--trained-agent", metavar="RUN_OR_ZIP", help="start from this agent, which may be an imitator")
    add("--demos", metavar="FILE", help="demonstrations to imitate: a file, a folder, or a Minari id")
    add("--expert", metavar="RUN_OR_ZIP", help="an agent to imitate, an algorithm that trains one, or `scripted`")
    add("--n-demos", type=whole(1), metavar="K", help="episodes to take of --demos, or to record of the expert")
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
        help="episodes in each of those (default: 5, or 24 games)",
    )
    add(
        "--final-episodes",
        type=whole(1, MAX_EPISODES),
        metavar="N",
        help="episodes in the final score (default: 100, or 240 games)",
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
    add(*_TUNING, "--study-name", nargs="?", action=_NoTuning, dest="tuning", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> None:
    overrides = _overrides(args)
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


def _overrides(args: argparse.Namespace) -> Located:
    """Flags win over ``-params``. As in RL Zoo, -1 and an empty text mean that a flag was not given."""
    overrides = parse_pairs(args.hyperparams or [], "-params")
    env_kwargs = overrides.get("env_kwargs")
    overrides.absorb(task_overrides(args))
    if isinstance(env_kwargs, dict):
        overrides["env_kwargs"] = env_kwargs | overrides["env_kwargs"]
    for key, flag in _SETTING_FLAGS.items():
        if getattr(args, key) not in (None, -1):
            overrides.put(key, getattr(args, key), flag)
    if "" in (args.demos, args.expert):  # as from a variable that is not set; the default expert is not meant
        raise InputError(
            f"{'--demos' if args.demos == '' else '--expert'} is empty. Name a file, or leave the flag out."
        )
    if args.trained_agent:
        overrides.put("trained_agent", str(model_file(user_path(args.trained_agent)).resolve()), "-i")
    return overrides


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
