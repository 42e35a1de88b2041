"""The flags that configure a new run, which ``train`` and ``tune`` share."""

import argparse

from zoo.cli.parsing import add_device_arguments, add_task_arguments, file_name, task_overrides, user_path, whole
from zoo.config.options import EVAL_WIDTH
from zoo.config.sources import parse_pairs
from zoo.config.yaml_file import Located

_SETTING_FLAGS = {
    "n_timesteps": "-n",
    "seed": "--seed",
    "demos": "--demos",
    "expert": "--expert",
    "n_demos": "--n-demos",
}


def add_setting_arguments(parser: argparse.ArgumentParser) -> None:
    """All that ``setting_overrides`` reads but ``--seed``, and where and how the runs are carried out."""
    add_task_arguments(parser)
    add_device_arguments(parser)
    add = parser.add_argument
    add("-n", "--n-timesteps", type=whole(-1), metavar="N", help="the budget (default: the hyperparameter file's)")
    add("-f", "--log-folder", type=user_path, metavar="FOLDER", help="where runs go (default: logs)")
    add("-conf", "--conf-file", type=user_path, metavar="FILE", help="a hyperparameter file, or a run's config.yml")
    add("-params", "--hyperparams", nargs="+", action="extend", metavar="KEY:VALUE", help="override settings")
    add(
        "--eval-env-kwargs",
        nargs="+",
        action="extend",
        metavar="KEY:VALUE",
        help="arguments of the environment in the evaluations in training, in place of --env-kwargs",
    )
    add("--vec-env", choices=["dummy", "subproc"], help="environments in this process (default), or one in each")
    add("--n-eval-envs", type=whole(1), metavar="N", help=f"the most episodes played at once (default: {EVAL_WIDTH})")
    add("--demos", type=file_name, metavar="FILE", help="demonstrations to imitate: a file, a folder, or a Minari id")
    add("--expert", type=file_name, metavar="RUN_OR_ZIP", help="an agent to imitate, an algorithm, or `scripted`")
    add("--n-demos", type=whole(1), metavar="K", help="episodes to take of --demos, or to record of the expert")


def setting_overrides(args: argparse.Namespace) -> Located:
    """Flags win over ``-params``. As in RL Zoo, -1 means that a flag was not given."""
    overrides = parse_pairs(args.hyperparams or [], "-params")
    env_kwargs = overrides.get("env_kwargs")
    overrides.absorb(task_overrides(args))
    if isinstance(env_kwargs, dict):
        overrides["env_kwargs"] = env_kwargs | overrides["env_kwargs"]
    if args.eval_env_kwargs:
        overrides.put("eval_env_kwargs", parse_pairs(args.eval_env_kwargs, "--eval-env-kwargs"), "--eval-env-kwargs")
    for key, flag in _SETTING_FLAGS.items():
        if getattr(args, key) not in (None, -1):
            overrides.put(key, getattr(args, key), flag)
    return overrides
