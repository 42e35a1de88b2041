"""Train many runs side by side, and compare them. Repeat the command to continue where it stopped."""

import argparse
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from functools import partial

from zoo.cli.leaderboard import add_output_arguments, check_output, present
from zoo.cli.parsing import EPISODES, INFO, PAIRS, WORDS, Parser, check_folder, file_name, given, user_path, whole
from zoo.cli.trackers import add_tracking_arguments, read_tracking
from zoo.config.sources import parse_pairs
from zoo.config.yaml_file import Located
from zoo.errors import InputError, RunError, printable
from zoo.runs.controller_results import kept_results


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("suite", nargs="?", type=user_path, metavar="SUITE.yml", help="a file that says what to run, in place of flags")
    add("-f", "--log-folder", type=user_path, default="logs", metavar="FOLDER", help="where runs go (default: logs)")
    add("-j", "--n-jobs", type=whole(1), metavar="N", help="runs at a time (default: one for each core)")
    add("--ray", nargs="?", const="local", metavar="ADDRESS", help="run on a Ray cluster (default: a new, local one)")
    add("--device", default="auto", help="cpu, cuda (all GPUs), cuda:1, ... (default: auto, GPUs for large networks)")
    add("--dry-run", action="store_true", help="check and list the runs, and start none")
    add_output_arguments(parser)
    add_tracking_arguments(parser)
    add = partial(add, group=parser.add_argument_group("what to run"), topic="suite")
    add("--algos", **WORDS, metavar="ALGO", help="the algorithms to compare")
    add(
        "--envs", **WORDS, metavar="ENV", help="the environments on which each is trained (default: none, with --demos)"
    )
    add("--seeds", type=whole(1), metavar="K", help="the number of seeds (default: 3)")
    add("--first-seed", type=whole(0), metavar="S", help="the first of those seeds (default: 0)")
    add("-n", "--n-timesteps", type=whole(1), metavar="N", help="steps to train (default: each hyperparameter file's)")
    add("-conf", "--conf-file", dest="conf", type=file_name, metavar="FILE", help="a hyperparameter file for all runs")
    add("-params", "--hyperparams", dest="params", **PAIRS, help="settings that override that file's in all runs")
    text = "settings to compare; give the flag once for each variant, and without settings for the unchanged one"
    add("--variant", dest="variants", nargs="*", action="append", metavar="KEY:VALUE", help=text)
    add("--env-kwargs", **PAIRS, help="arguments of the environments")
    add("--gym-packages", **WORDS, metavar="PACKAGE", help="modules to import, which register environments")
    add("--demos", type=file_name, metavar="FILE", help="demonstrations for the imitation learners")
    add("--columns", type=file_name, metavar="FILE", help="a YAML file that names the columns of the log in --demos")
    add("--expert", type=file_name, metavar="RUN_OR_ZIP", help="an agent or a module:function to imitate")
    add("--n-demos", **WORDS, type=whole(1), metavar="K", help="numbers of demonstrations to try with each of them")
    add("--no-actions", action="store_true", default=None, help="learn from the states of the demonstrations alone")
    add("--eval-freq", type=whole(-1), metavar="N", help="steps between evaluations, or -1 for none")
    add("--eval-episodes", **EPISODES, help="episodes in each evaluation during training")
    add("--final-episodes", **EPISODES, help="episodes in each final score")
    add("--info-keywords", **INFO)


def run(args: argparse.Namespace) -> None:
    check_output(args)
    check_folder(args.log_folder, "-f")
    group, tracking = _group(args), read_tracking(args)
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        from zoo.sweeps.jobs import find_runs, finished_runs, make_jobs
        from zoo.sweeps.pool import LocalPool, Pool
        from zoo.sweeps.suite import expand, read_suite
        from zoo.sweeps.sweep import run_jobs

        entries = read_suite(args.suite) if args.suite else expand(group, "sweep")
        entries = [replace(entry, options=replace(entry.options, **tracking)) for entry in entries]
        jobs = make_jobs(entries, args.log_folder, args.device, remote=args.ray not in (None, "local"))
        if not args.dry_run:
            pool: Pool = LocalPool(args.n_jobs)
            if args.ray and len(finished_runs(jobs)) < len(jobs):
                from zoo.sweeps.cluster import ray_pool

                pool = stack.enter_context(ray_pool(args.ray, args.n_jobs, args.device))
            outcomes = run_jobs(jobs, pool)
    runs = find_runs(jobs)
    if args.dry_run:
        done = finished_runs(jobs)
        for job in jobs:
            print(printable(f"{job.name}: {'done' if job in done else 'to resume' if job in runs else 'to run'}"))
        return
    if runs:
        envs = dict.fromkeys(job.settings["env"] for job in runs)
        baselines = [folder for env in envs for folder in kept_results(args.log_folder, env)]
        present([folder.path for folder in runs.values()] + baselines, args)
    if failed := [printable(f"{job.name}: {outcomes[job].error}") for job in jobs if not outcomes[job].folder]:
        head = f"{len(failed)} of the {len(jobs)} runs failed. The same command tries them again."
        raise RunError("\n  ".join([head, *failed]))


def _group(args: argparse.Namespace) -> Located:
    """Return the flags as the keys of a suite."""
    group = given(args, "suite")
    for key, flag in group.origins.items():
        if args.suite:
            raise InputError(f"{args.suite} says what to run, so sweep does not take {flag}. Put {key} in the file.")
        if key == "variants":
            group[key] = [parse_pairs(variant, flag) for variant in group[key]]
        elif key in ("params", "env_kwargs"):
            group[key] = parse_pairs(group[key], flag)
    if args.ray and args.ray.endswith((".yml", ".yaml")):
        raise InputError(f"--ray took {args.ray} for an address. Name the suite before --ray.")
    if not args.suite and not (args.algos and (args.envs or args.demos)):
        raise InputError("Name a suite file, or --algos and --envs, as in: --algos qep ppo --envs CartPole-v1")
    return group
