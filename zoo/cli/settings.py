"""The flags that give settings of a run or of a trained agent, and the function that collects them."""

import argparse
from functools import partial

from zoo.cli.parsing import PAIRS, WORDS, Parser, file_name, given, user_path, whole
from zoo.config.options import MAX_SEED, N_EVAL_ENVS
from zoo.config.sources import parse_pairs
from zoo.config.yaml_file import Located
from zoo.registry import algorithm_names, find_algorithm
from zoo.runs.folder import model_file

_BATCHED = ("batched", "envpool")


def add_task_arguments(parser: Parser) -> None:
    """Add the flags that name the algorithm and the environment."""
    add = partial(parser.add_argument, topic="settings")
    add("--algo", help=f"the algorithm: {', '.join(algorithm_names())}")
    add("--env", help="a Gymnasium id, or package:Id-v0 to import a package first")
    add("--gym-packages", **WORDS, metavar="PACKAGE", help="modules to import, which register environments")
    add("--env-kwargs", **PAIRS, help="arguments of the environment")
    add = partial(add, group=parser.add_mutually_exclusive_group(), dest="vecnormalize", default=None)
    text = "the VecNormalize statistics of a zip from another program (default: those beside the zip)"
    add("--vecnormalize", "--vec-normalize", type=file_name, metavar="FILE", help=text)
    add("--no-vecnormalize", action="store_false", help="run that zip without normalization")


def add_device_arguments(parser: Parser) -> None:
    """Add the flags that say where torch computes."""
    add = parser.add_argument
    add("--device", help="cpu, cuda, ... (default: auto, which uses a GPU only for large networks)")
    add("--num-threads", type=whole(-1, 1024), metavar="N", help="cores to use (default: 1; all for images or games)")


def add_run_arguments(parser: Parser, seed_of: str) -> None:
    """Add the flags for new runs that ``train`` and ``tune`` share.

    :param seed_of: what ``--seed`` seeds, for its help
    """
    add_task_arguments(parser)
    add = partial(parser.add_argument, topic="settings")
    add("--eval-env-kwargs", **PAIRS, help="replaces --env-kwargs in the evaluations during training")
    add("-n", "--n-timesteps", type=whole(-1), metavar="N", help="steps to train (default: the hyperparameter file's)")
    add("--seed", type=whole(-1, MAX_SEED), help=f"the seed of {seed_of} (default: a random one)")
    add("--demos", type=file_name, metavar="FILE", help="a log or other demonstrations to imitate, or a Minari id")
    add("--columns", type=file_name, metavar="FILE", help="a YAML file that names the columns of the log in --demos")
    text = "an agent to imitate, an algorithm, module:function, or `scripted`"
    add("--expert", type=file_name, metavar="RUN_OR_ZIP", help=text)
    add("--n-demos", type=whole(1), metavar="K", help="episodes to take from --demos, or to record from the expert")
    add("--no-actions", action="store_true", default=None, help="learn from the states of the demonstrations alone")
    add = partial(add, topic=None)  # the rest are not settings themselves
    text = "a hyperparameter file, a run's config.yml, or the word default for the algorithm's untuned settings"
    add("-conf", "--conf-file", type=user_path, metavar="FILE", help=text)
    add("-params", "--hyperparams", **PAIRS, help="settings that override the hyperparameter file's")
    add("-f", "--log-folder", type=user_path, metavar="FOLDER", help="the folder for runs (default: logs)")
    text = "subproc: a process for each environment; batched, envpool: all of them in one call (default: dummy)"
    add("--vec-env", choices=["dummy", "subproc", *_BATCHED], help=text)
    add("--n-eval-envs", type=whole(1), metavar="N", help=f"most environments in evaluation (default: {N_EVAL_ENVS})")
    add_device_arguments(parser)


def read_overrides(args: argparse.Namespace) -> Located:
    """Collect the settings that the command line gives. A setting's own flag wins over ``-params``."""
    overrides, flags = parse_pairs(args.hyperparams or [], "-params"), given(args, "settings")
    for key, value in flags.items():
        flag = flags.origins[key]
        if value == -1 or (key, value) == ("trained_agent", ""):  # RL Zoo's ways of leaving a flag out
            continue
        if key == "algo":
            value = find_algorithm(value).name
        elif key in ("env_kwargs", "eval_env_kwargs"):
            value = parse_pairs(value, flag)
            if key == "env_kwargs" and isinstance(overrides.get(key), dict):
                value = overrides[key] | value
        elif key == "vecnormalize" and value:  # absolute, as a resume may be started from another folder
            value = str(user_path(value).absolute())
        elif key == "trained_agent":
            value = str(model_file(user_path(value)).resolve())
        overrides.put(key, value, flag)
    if kind := vars(args).get("vec_env"):  # a batch is other code than the task's, and so a setting of the run
        overrides.put("vec_env", kind if kind in _BATCHED else None, "--vec-env")
    return overrides
