"""Search an algorithm's hyperparameters on an environment, and write them as YAML for `train -conf`."""

import argparse
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from zoo.cli.parsing import check_folder, user_path, whole
from zoo.cli.settings import add_setting_arguments, setting_overrides
from zoo.config.options import MAX_EPISODES, Options
from zoo.errors import InputError, RunError
from zoo.runs.folder import folder_name

if TYPE_CHECKING:
    from zoo.sweeps.confirmation import Candidate

OPTIONS = ("eval_episodes", "final_episodes", "n_eval_envs", "vec_env")
"""Those of a run that a search passes on."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting_arguments(parser)
    add = parser.add_argument
    add("--seed", type=whole(-1, 2**32 - 1), help="of the sampler (default: a random one)")
    add("--eval-episodes", type=whole(1, MAX_EPISODES), metavar="N", help="in each evaluation that may prune a trial")
    add("--final-episodes", type=whole(1, MAX_EPISODES), metavar="N", help="in each run's score")
    add_study_arguments(parser)


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the search").add_argument
    flags = [
        add("--n-trials", type=whole(1), metavar="N", help="in the whole study (default: 30)"),
        add("--max-total-trials", type=whole(1), metavar="N", help="the same; it wins if both are given"),
        add("--n-jobs", "-j", type=whole(-1), metavar="N", help="runs at a time (default: one for each core)"),
        add("--seeds", type=whole(1, 1000), metavar="K", help="runs in a trial (default: 2)"),
        add("--space", type=user_path, metavar="FILE", help="a search space of your own"),
        add("--sampler", type=_sampler, choices=["tpe", "random"], help="default: tpe"),
        add("--pruner", choices=["median", "halving", "none"], help="default: median"),
        add("--n-startup-trials", type=whole(0), metavar="N", help="random and never pruned (default: 8)"),
        add("--n-evaluations", type=whole(1), metavar="N", help="chances to prune in a run (default: 4)"),
        add("--storage", metavar="FILE_OR_URL", help="where the study is kept (default: under the log folder)"),
        add("--study-name", metavar="NAME", help="default: one made of the settings and the search space"),
        add("--confirm", type=whole(1), metavar="K", help="best trials to train again on fresh seeds (default: 3)"),
        add("--confirm-seeds", type=whole(1, 1000), metavar="K", help="how many of those seeds (default: 5)"),
        add("--output", "-o", type=user_path, metavar="FILE", help="default: logs/ALGO/ENV_tuned.yml"),
        add("--optimization-log-path", type=user_path, metavar="FOLDER", help="keep trials' curves and best models"),
    ]
    add("--no-optim-plots", action="store_true", help="changes nothing, as a search opens no plots")
    parser.set_defaults(study_flags={flag.dest: flag.option_strings[0] for flag in flags})


def _sampler(name: str) -> str:
    if name == "auto":
        raise InputError("RL Zoo's --sampler auto is not offered, as it downloads code to run. Use --sampler tpe.")
    return name


def run(args: argparse.Namespace) -> None:
    overrides, logs = setting_overrides(args), args.log_folder or Path("logs")
    if (args.num_threads or 1) > 1:
        print("A search gives each run one thread. --n-jobs says how many run at a time.", file=sys.stderr)
    with redirect_stdout(sys.stderr):
        from zoo.config.request import Request
        from zoo.config.run_config import check
        from zoo.sweeps.confirmation import check_destination, confirm, write_entry
        from zoo.sweeps.jobs import rehearse, worker_options
        from zoo.sweeps.pool import LocalPool, count_cores
        from zoo.sweeps.space import read_space
        from zoo.sweeps.study import Plan, Study

        given = vars(args) | {"seed": overrides.pop("seed", None), "n_trials": args.max_total_trials or args.n_trials}
        plan = Plan(**{field.name: given[field.name] for field in fields(Plan) if given[field.name] is not None})
        options = Options(**Options.pick({name: given[name] for name in OPTIONS}))
        options = worker_options(options, args.device or "auto")
        config = Request(overrides, args.conf_file).resolve()
        base, space = config.settings.copy(), read_space(args.space, config.spec.name, overrides)
        output = args.output or logs / config.spec.name / f"{folder_name(config.env)}_tuned.yml"
        check_folder(logs, "-f")
        check_folder(output.parent, "-o")
        if plan.optimization_log_path:
            check_folder(plan.optimization_log_path, "--optimization-log-path")
        check_destination(output)
        for corner in space.corners():
            check(space.apply(corner, base))
        rehearse(config, options)
        rehearse(check(space.apply(next(space.corners()), base)), options)  # only building checks a mapping's keys
        del base["seed"]
        study = Study(base, space, plan, options, logs)
        size = args.n_jobs if (args.n_jobs or 0) > 0 else count_cores()
        print(f"The study is {study.name}, in {study.storage if plan.storage is None else 'its --storage'}.")
        study.search(LocalPool(size))
        best = {f"trial {number}": settings for number, settings in study.best(args.confirm or 3).items()}
        if not best:
            raise RunError("No trial was completed. The lines above give the reasons.")
        print("The best trials and the untuned settings are trained again, on fresh seeds.")
        candidates = confirm({"untuned": base} | best, args.confirm_seeds or 5, options, study.folder, LocalPool(size))
    lines = [_line(candidate) for candidate in candidates]
    print("\n".join([*lines, *_verdict(candidates)]))
    write_entry(output, candidates[0].settings, lines[0])
    print(shlex.join(["sb3-zoo", "train", "--algo", config.spec.name, "--env", config.env, "-conf", str(output)]))
    print(output)


def _line(candidate: "Candidate") -> str:
    from zoo.report.statistics import mean_interval

    if not candidate.scores:
        return f"{candidate.name}: failed"
    interval = mean_interval(candidate.scores)
    spread = f", 95% interval {interval.low:.2f} to {interval.high:.2f}" if interval else ""
    return f"{candidate.name}: {fmean(candidate.scores):.2f}{spread} (fresh seeds: {len(candidate.scores)})"


def _verdict(candidates: "list[Candidate]") -> list[str]:
    from zoo.report.statistics import differ

    winner, untuned = candidates[0], next(candidate for candidate in candidates if candidate.name == "untuned")
    if not winner.scores:
        raise RunError("Every candidate failed on a fresh seed. The lines above give the reasons.")
    if winner is untuned:
        return ["No trial beat the untuned settings, so those are written."]
    if untuned.scores and not differ(winner.scores, untuned.scores):
        return [f"These seeds cannot tell {winner.name} from the untuned settings."]
    return []
