"""Search an algorithm's hyperparameters on an environment, and write them as YAML for `train -conf`."""

import argparse
import shlex
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from zoo.cli.parsing import EPISODES, FILE, Parser, check_folder, user_path, whole
from zoo.cli.settings import add_run_arguments, read_overrides
from zoo.config.options import Options, pick_fields
from zoo.errors import InputError, RunError, need
from zoo.runs.folder import folder_name

if TYPE_CHECKING:
    from zoo.sweeps.confirmation import Candidate

OPTIONS = ("eval_episodes", "final_episodes", "n_eval_envs", "vec_env")
"""The options that a search passes on to its runs."""


def add_arguments(parser: Parser) -> None:
    add_run_arguments(parser, seed_of="the sampler")
    parser.add_argument("--eval-episodes", **EPISODES, help="episodes in each evaluation that may prune a trial")
    parser.add_argument("--final-episodes", **EPISODES, help="episodes in the final score of each run")
    add_study_arguments(parser)


def add_study_arguments(parser: Parser) -> None:
    """Add the flags of the search itself, which ``train -optimize`` takes too."""
    add = partial(parser.add_argument, group=parser.add_argument_group("the search"), topic="study")
    add("--n-trials", type=whole(1), metavar="N", help="trials in the whole study (default: 30)")
    add("--max-total-trials", type=whole(1), metavar="N", help="the same as --n-trials, which it overrides")
    add("--n-jobs", "-j", type=whole(-1), metavar="N", help="runs at a time (default: one for each core)")
    add("--seeds", type=whole(1, 1000), metavar="K", help="runs in a trial, each with its own seed (default: 2)")
    add("--space", **FILE, help="a search space of your own")
    add("--sampler", type=_sampler, choices=["tpe", "random"], help="how trials are chosen (default: tpe)")
    add("--pruner", choices=["median", "halving", "none"], help="how bad trials are ended early (default: median)")
    add("--n-startup-trials", type=whole(0), metavar="N", help="first trials, random and never pruned (default: 8)")
    add("--n-evaluations", type=whole(1), metavar="N", help="evaluations in a run, for the pruner (default: 4)")
    add("--storage", metavar="FILE_OR_URL", help="where the study is stored (default: under the log folder)")
    add("--study-name", metavar="NAME", help="its name (default: made from the settings and the search space)")
    add("--confirm", type=whole(1), metavar="K", help="best trials to train again on fresh seeds (default: 3)")
    add("--confirm-seeds", type=whole(1, 1000), metavar="K", help="the number of those fresh seeds (default: 5)")
    add("--output", "-o", **FILE, help="the hyperparameter file to write (default: logs/ALGO/ENV_tuned.yml)")
    add("--optimization-log-path", type=user_path, metavar="FOLDER", help="save trials' curves and best models there")
    add("--no-optim-plots", action="store_true", topic=None, help="has no effect, as a search opens no plots")


def _sampler(name: str) -> str:
    if name == "auto":
        raise InputError("RL Zoo's --sampler auto is not offered, as it downloads code to run. Use --sampler tpe.")
    return name


def run(args: argparse.Namespace) -> None:
    overrides, logs = read_overrides(args), args.log_folder or Path("logs")
    if (args.num_threads or 1) > 1:
        print("A search gives each run one thread. --n-jobs says how many run at a time.", file=sys.stderr)
    need("optuna", "optuna", "Tuning")
    with redirect_stdout(sys.stderr):
        from zoo.config.request import configure_run
        from zoo.config.run_config import check_new_run
        from zoo.sweeps.confirmation import check_destination, confirm, write_entry
        from zoo.sweeps.jobs import dry_run, worker_options
        from zoo.sweeps.space import read_space
        from zoo.sweeps.study import Study, StudyOptions

        flags = vars(args) | {"seed": overrides.pop("seed", None), "n_trials": args.max_total_trials or args.n_trials}
        plan = StudyOptions(**pick_fields(StudyOptions, flags))
        options = Options(**pick_fields(Options, {name: flags[name] for name in OPTIONS}))
        options = worker_options(options, args.device or "auto")
        config = configure_run(overrides, args.conf_file)
        base, space = config.select(), read_space(args.space, config.spec.name, overrides)
        output = args.output or logs / config.spec.name / f"{folder_name(config.env)}_tuned.yml"
        check_folder(logs, "-f")
        check_folder(output.parent, "-o")
        if plan.optimization_log_path:
            check_folder(plan.optimization_log_path, "--optimization-log-path")
        check_destination(output)
        corners = [check_new_run(space.apply(corner, base)) for corner in space.corners()]
        dry_run(config, options)
        dry_run(corners[0], options)  # only building a model checks the keys of policy_kwargs
        del base["seed"]
        study = Study(base, space, plan, options, logs)
        print(f"The study is {study.name}, in {study.storage if plan.storage is None else 'its --storage'}.")
        study.search()
        best = {f"trial {number}": settings for number, settings in study.best(args.confirm or 3).items()}
        if not best:
            raise RunError("No trial was completed. The lines above give the reasons.")
        print("The best trials and the untuned settings are trained again, on fresh seeds.")
        candidates = confirm({"untuned": base} | best, args.confirm_seeds or 5, options, study.folder, plan.n_jobs)
    lines = [_line(candidate) for candidate in candidates]
    print("\n".join([*lines, *_verdict(candidates)]))
    winner = candidates[0].settings
    winner.put("tuning_trials", config.tuning_trials + study.count_ended(), "the study")
    write_entry(output, winner, lines[0])
    print(shlex.join(["sb3-zoo", "train", "--algo", config.spec.name, "--env", config.env, "-conf", str(output)]))
    print(output)


def _line(candidate: "Candidate") -> str:
    """Summarize a candidate by its mean score and the 95% t-interval of that mean."""
    from zoo.report.statistics import mean_interval

    if not candidate.scores:
        return f"{candidate.name}: failed"
    interval = mean_interval(candidate.scores)
    spread = f", 95% interval {interval.low:.2f} to {interval.high:.2f}" if interval else ""
    return f"{candidate.name}: {fmean(candidate.scores):.2f}{spread} (fresh seeds: {len(candidate.scores)})"


def _verdict(candidates: "list[Candidate]") -> list[str]:
    """Return a caveat if tuning did not clearly beat the untuned settings."""
    from zoo.report.statistics import differ

    winner, untuned = candidates[0], next(candidate for candidate in candidates if candidate.name == "untuned")
    if not winner.scores:
        raise RunError("Every candidate failed on a fresh seed. The lines above give the reasons.")
    if winner is untuned:
        return ["No trial beat the untuned settings, so those are written."]
    if untuned.scores and not differ(winner.scores, untuned.scores):
        return [f"{winner.name} has the highest mean, but its lead over the untuned settings is not significant."]
    return []
