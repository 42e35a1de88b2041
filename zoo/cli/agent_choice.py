"""The flags that choose a trained agent, by its path or as in RL Zoo, and the functions that load it."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.cli.parsing import PAIRS, Parser, user_path, whole
from zoo.cli.settings import add_device_arguments, add_task_arguments, read_overrides
from zoo.config.controller_names import check_name, is_controller
from zoo.config.options import as_flag
from zoo.config.sources import parse_pairs
from zoo.errors import CannotRenderError, InputError, suggest
from zoo.learning_source import OPPONENT_KWARGS
from zoo.registry import find_algorithm
from zoo.runs.folder import RunFolder, folder_name, model_file, run_numbers
from zoo.runs.hub import local_path
from zoo.scoring.sampling import samples_actions

if TYPE_CHECKING:
    from zoo.agents.agent_file import Agent
    from zoo.scoring.episodes import Scorer

_WRAPPING = ("env_wrapper", "vec_env_wrapper", "frame_stack")
_OF_A_RUN = ("exp_id", "load_best", "load_checkpoint", "load_last_checkpoint")


def add_run_choice_arguments(parser: Parser) -> None:
    """Add the flags that say which run is meant, other than ``--algo`` and ``--env``."""
    add = parser.add_argument
    text = "the agent, here or as hf://OWNER/NAME (default: by --algo and --env)"
    add("agent", nargs="?", type=user_path, metavar="RUN_OR_ZIP", help=text)
    add("-f", "--folder", type=user_path, default=Path("logs"), help="the folder of runs (default: logs)")
    add("--exp-id", type=whole(-1), default=0, metavar="N", help="the run's number (default: 0, the latest)")


def add_choice_arguments(parser: Parser) -> None:
    """Add the flags that say which agent to load."""
    add_run_choice_arguments(parser)
    add_task_arguments(parser)
    add = parser.add_argument
    add("-params", "--hyperparams", **PAIRS, help=f"what a plain SB3 zip was trained with: {', '.join(_WRAPPING)}")
    add = partial(add, group=parser.add_mutually_exclusive_group())
    add("--load-best", action="store_true", help="load the best model of the evaluations during training")
    add("--load-checkpoint", type=whole(0), metavar="STEPS", help="load the model that --save-freq saved at that step")
    add("--load-last-checkpoint", action="store_true", help="load the latest checkpoint or saved model")


def add_agent_arguments(parser: Parser) -> None:
    """Add the flags that say which agent to load, and how it acts."""
    add_choice_arguments(parser)
    add_device_arguments(parser)
    add = parser.add_argument
    add("--controller", metavar="MODULE:FUNCTION", help="your own function from an observation to an action, as agent")
    add("--max-steps", dest="eval_max_steps", topic="settings", type=whole(1), metavar="N", help="episodes' step limit")
    add = partial(add, group=parser.add_mutually_exclusive_group(), dest="stochastic", default=None)
    add("--deterministic", action="store_false", help="take the best action")
    add("--stochastic", action="store_true", help="sample the actions, which is the default on Atari and MiniGrid")


def is_deterministic(args: argparse.Namespace, agent: "Agent") -> bool:
    """Tell whether the agent takes its best action: as the flags say, or else as its environment is usually scored."""
    return not (samples_actions(agent.config.settings) if args.stochastic is None else args.stochastic)


def load_chosen(args: argparse.Namespace) -> "Agent":
    """Load the agent that the flags choose, with the settings that they override."""
    for key in parse_pairs(args.hyperparams or [], "-params").keys() - {*_WRAPPING}:
        raise InputError(f"-params: a trained agent takes no {key}.{suggest(key, _WRAPPING, list_up_to=9)}")
    if name := chosen_controller(args):
        return _load_controller(name, args)
    overrides, path = read_overrides(args), _choose(args)

    from zoo.agents.loading import load_agent

    return load_agent(path, overrides, args.device or "auto", args.num_threads or -1)


def chosen_controller(args: argparse.Namespace) -> str | None:
    """Return the name of the controller that the flags choose, or None if they choose a trained agent."""
    if "controller" not in args:  # the command takes none
        return None
    if args.controller is None:
        return check_name(str(args.agent), "RUN_OR_ZIP") if args.agent and is_controller(str(args.agent)) else None
    if args.agent:
        raise InputError(f"--controller is the agent, so {args.agent} cannot be one too. Leave one of them out.")
    return check_name(args.controller, "--controller")


def _load_controller(name: str, args: argparse.Namespace) -> "Agent":
    from zoo.agents.controller import CONTROLLER_SETTINGS, load_controller

    task = read_overrides(args)
    unused = [
        origin if origin != "-params" else key for key, origin in task.origins.items() if key not in CONTROLLER_SETTINGS
    ]
    if unused := unused + [as_flag(key) for key in _OF_A_RUN if getattr(args, key)]:
        raise InputError(f"{unused[0]} is for a trained agent, and {name} is a controller. Leave it out.")
    if "env" not in task:
        raise InputError(
            f"{name} needs an environment to act in. Pass --env, such as --env {name.split(':')[0]}:Id-v0."
        )
    return load_controller(name, task)


def open_agent(args: argparse.Namespace, n_envs: int, render_mode: str | None = None) -> "tuple[Agent, Scorer]":
    """Load the chosen agent, and make the evaluation environments that fit it."""
    agent = load_chosen(args)

    from zoo.agents.space_checks import check_spaces
    from zoo.scoring.matches import make_scorer

    try:
        scorer = make_scorer(agent.config, min(n_envs, agent.config.spec.source.most_eval_envs), render_mode)
    except InputError as error:
        if agent.trained_on in (None, agent.config.env) or isinstance(error, CannotRenderError):
            raise
        raise InputError(f"The agent trained on {agent.trained_on}, not on {agent.config.env}. {error}") from error
    if scorer.metric == "match_score" and read_overrides(args).get("env_kwargs", {}).keys() & OPPONENT_KWARGS:
        raise InputError("--env-kwargs: opponent and seat are for training. Pass --opponent, or to play, --seats.")
    check_spaces(agent, scorer.env)
    return agent, scorer


def chosen_run(args: argparse.Namespace) -> RunFolder:
    """Return the folder of the run that the flags choose."""
    if name := chosen_controller(args):
        raise InputError(f"{name} is a controller, which has no saved models. Name a run.")
    return RunFolder.open(local_path(args.agent or _named_run(args)))


def _choose(args: argparse.Namespace) -> Path:
    """Return the model file that the flags choose."""
    path = local_path(args.agent or _named_run(args))
    if not (args.load_best or args.load_last_checkpoint or args.load_checkpoint is not None):
        return model_file(path)
    if args.exp_id == -1 and not args.agent:
        path = path.parent
    # These files have the same names in every run, so a folder that has one needs no ENV/config.yml.
    folder = RunFolder(path, "") if any(path.glob("*.zip")) else RunFolder.open(path)
    if args.load_best:
        if not folder.best_model.exists():
            raise InputError(f"{path} has no best model: it made no evaluation, or learned offline. Drop --load-best.")
        return folder.best_model
    if args.load_last_checkpoint and folder.checkpoint.exists():
        return folder.checkpoint
    saved = folder.saved_steps()
    if not saved:
        raise InputError(f"{path} has no checkpoint. A finished run keeps those that --save-freq asked for.")
    if not args.load_last_checkpoint and args.load_checkpoint not in saved:
        raise InputError(f"{path} has no model at step {args.load_checkpoint}. It has: {', '.join(map(str, saved))}.")
    return folder.model_at(saved[-1] if args.load_last_checkpoint else args.load_checkpoint)


def _named_run(args: argparse.Namespace) -> Path:
    """Find a run by ``--algo``, ``--env``, ``-f`` and ``--exp-id``, as RL Zoo does."""
    algo, env = find_algorithm(args.algo or "ppo").name, args.env or "CartPole-v1"
    parent = args.folder / algo
    if args.exp_id == -1:  # RL Zoo's form for models that lie in the algorithm's folder itself
        return parent / f"{folder_name(env)}.zip"
    numbers = run_numbers(parent, env)
    if not numbers and args.algo and args.env and not args.exp_id and (shipped := RunFolder.pretrained(algo, env)):
        print(f"{args.folder} has no run of {algo} on {env}, so this is the pretrained one.", file=sys.stderr)
        return shipped.path
    if not numbers:
        raise InputError(
            f"{args.folder} has no run of {algo} on {env}. Name a run's folder, or pass --algo, --env and -f."
        )
    if args.exp_id and args.exp_id not in numbers:
        raise InputError(f"{parent} has no run {args.exp_id} on {env}. It has: {', '.join(map(str, numbers))}.")
    return parent / f"{folder_name(env)}_{args.exp_id or numbers[-1]}"
