"""Train many runs side by side, and compare them. The same command again goes on where it stopped."""

import argparse
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from zoo.cli.leaderboard import add_output_arguments, check_output, present
from zoo.cli.parsing import check_folder, file_name, user_path, whole
from zoo.config.options import MAX_EPISODES
from zoo.config.sources import parse_pairs
from zoo.config.yaml_file import Located
from zoo.errors import InputError, RunError, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", nargs="?", type=user_path, metavar="SUITE.yml", help="what to run, in place of flags")
    add("-f", "--log-folder", type=user_path, default=Path("logs"), metavar="FOLDER", help="default: logs")
    add("-j", "--n-jobs", type=whole(1), metavar="N", help="runs at a time (default: one for each core)")
    add("--ray", nargs="?", const="local", metavar="ADDRESS", help="run on a Ray cluster; by default a new, local one")
    add(
        "--device", default="auto", help="cpu, cuda (all GPUs), cuda:1, ...; auto, the default: GPUs for large networks"
    )
    add("--dry-run", action="store_true", help="check and list the runs, and start none")
    add_output_arguments(parser)
    add = parser.add_argument_group("what to run").add_argument
    many = {"nargs": "+", "action": "extend"}
    episodes = {"type": whole(1, MAX_EPISODES), "metavar": "N"}
    flags: list[tuple[list[str], dict]] = [
        (["--algos"], many | {"metavar": "ALGO"}),
        (["--envs"], many | {"metavar": "ENV"}),
        (["--seeds"], {"type": whole(1), "metavar": "K", "help": "how many (default: 3)"}),
        (["--first-seed"], {"type": whole(0), "metavar": "S", "help": "default: 0"}),
        (["-n", "--n-timesteps"], {"type": whole(1), "metavar": "N", "help": "default: each hyperparameter file's"}),
        (["-conf", "--conf-file"], {"dest": "conf", "type": file_name, "metavar": "FILE"}),
        (["-params", "--hyperparams"], many | {"dest": "params", "metavar": "KEY:VALUE", "help": "for all runs"}),
        (
            ["--variant"],
            {"nargs": "*", "action": "append", "dest": "variants", "metavar": "KEY:VALUE", "help": _VARIANT},
        ),
        (["--env-kwargs"], many | {"metavar": "KEY:VALUE"}),
        (["--gym-packages"], many | {"metavar": "PACKAGE"}),
        (["--demos"], {"type": file_name, "metavar": "FILE"}),
        (["--expert"], {"type": file_name, "metavar": "RUN_OR_ZIP"}),
        (["--n-demos"], many | {"type": whole(1), "metavar": "K", "help": "an imitator is run with each"}),
        (["--eval-freq"], {"type": whole(-1), "metavar": "N"}),
        (["--eval-episodes"], episodes),
        (["--final-episodes"], episodes),
    ]
    parser.set_defaults(suite_flags={add(*names, **details).dest: names[0] for names, details in flags})


_VARIANT = "settings to compare; give the flag once for each variant, and bare for the unchanged one"


def run(args: argparse.Namespace) -> None:
    check_output(args)
    check_folder(args.log_folder, "-f")
    group = _group(args)
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        from zoo.sweeps.jobs import find_runs, finished_runs, make_jobs
        from zoo.sweeps.pool import LocalPool, Pool, count_cores
        from zoo.sweeps.suite import expand, read_suite
        from zoo.sweeps.sweep import run_jobs

        entries = read_suite(args.suite) if args.suite else expand(group, "sweep")
        jobs = make_jobs(entries, args.log_folder, args.device, remote=args.ray not in (None, "local"))
        if not args.dry_run:
            pool: Pool = LocalPool(args.n_jobs or count_cores())
            if args.ray and len(finished_runs(jobs)) < len(jobs):
                from zoo.sweeps.cluster import ray_pool

                pool = stack.enter_context(ray_pool(args.ray, args.n_jobs, args.device))
            endings = run_jobs(jobs, pool)
    runs = find_runs(jobs)
    if args.dry_run:
        done = finished_runs(jobs)
        for job in jobs:
            print(printable(f"{job.name}: {'done' if job in done else 'to resume' if job in runs else 'to run'}"))
        return
    if runs:
        present([folder.path for folder in runs.values()], args)
    if failed := [printable(f"{job.name}: {endings[job].error}") for job in jobs if not endings[job].folder]:
        head = f"{len(failed)} of the {len(jobs)} runs failed. The same command tries them again."
        raise RunError("\n  ".join([head, *failed]))


def _group(args: argparse.Namespace) -> Located:
    """The flags as a suite's keys."""
    group = Located()
    for key, flag in args.suite_flags.items():
        if (value := getattr(args, key)) is None:
            continue
        if args.suite:
            raise InputError(f"{args.suite} says what to run, so sweep does not take {flag}. Put {key} in the file.")
        if key == "variants":
            value = [parse_pairs(variant, flag) for variant in value]
        group.put(key, parse_pairs(value, flag) if key in ("params", "env_kwargs") else value, flag)
    if args.ray and args.ray.endswith((".yml", ".yaml")):
        raise InputError(f"--ray took {args.ray} for an address. Name the suite before --ray.")
    if not args.suite and not (args.algos and args.envs):
        raise InputError("Name a suite file, or --algos and --envs, as in: --algos qep ppo --envs CartPole-v1")
    return group
