"""A job is one run of a sweep. This module makes jobs, finds their folders, and runs them."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from sb3_ext.common.devices import is_heavy
from zoo.config.controller_names import is_controller, source_of
from zoo.config.defaults import default_arguments
from zoo.config.options import Options
from zoo.config.request import configure_run
from zoo.config.run_config import SCRIPTED, RunConfig, check, check_seed
from zoo.config.trust import check_controller, vouching
from zoo.config.yaml_file import Located
from zoo.errors import InputError, located
from zoo.registry import algorithm_names, find_algorithm
from zoo.runs import training
from zoo.runs.display import Observer
from zoo.runs.folder import RunFolder, folder_name, run_numbers
from zoo.runs.hub import local_path
from zoo.scoring.result import read_result
from zoo.sweeps.gpus import named_gpu, visible_gpus
from zoo.sweeps.suite import Entry

_SCORING = ("eval_freq", "eval_episodes", "final_episodes", "final_seed")


@dataclass(frozen=True)
class Job:
    """One configuration with one seed. Jobs with the same key are equal.

    :param key: a hash of its settings, input files and evaluation options, which the run's folder stores
    :param name: its label in progress and errors
    :param settings: its settings in plain form, which the worker process checks, importing what they name
    :param options: how its run is executed and evaluated
    :param logs: the folder under which its run is made
    :param is_large: whether its network is large enough for ``--device auto`` to use a GPU
    :param former_key: the key that it had before its algorithm took ``compiled``, by which its runs are found too
    """

    key: str
    name: str = field(compare=False)
    settings: Located = field(compare=False)
    options: Options = field(compare=False)
    logs: Path = field(compare=False)
    is_large: bool = field(default=True, compare=False)
    former_key: str | None = field(default=None, compare=False)

    @property
    def wants_gpu(self) -> bool:
        return self.options.device.startswith("cuda") or (self.options.device == "auto" and self.is_large)

    @property
    def expert(self) -> str:
        """The expert that was checked as the job was made. A resume reads it from a file, which is trusted less."""
        return str(self.settings.get("expert"))

    @contextmanager
    def claimed(self, wait: bool = True) -> Iterator[RunFolder | None]:
        """Lock the job, and yield the folder of its run if there is one to continue.

        :param wait: whether to wait while another process holds the lock. If not, ``filelock.Timeout`` is raised.
        """
        (locks := self.logs / ".locks").mkdir(parents=True, exist_ok=True)
        with FileLock(locks / self.key, timeout=-1 if wait else 0):
            folder = find_runs([self]).get(self)
            if folder and not folder.config.exists() and not folder.result.exists():  # killed as it was being made
                shutil.rmtree(folder.path)
                folder = None
            yield None if folder and folder.result.exists() and not _has_result(folder) else folder

    def run(self, observe: Observer) -> RunFolder:
        """Start or resume the job's run, unless it is finished."""
        with self.claimed() as folder, vouching(self.expert):
            if folder is None:
                return training.start(check(self.settings), self.options, self.logs, job=self.key, observe=observe)[0]
            if not folder.result.exists():
                try:
                    training.resume(folder, self.resume_options(), observe=observe)
                except InputError as error:
                    raise InputError(f"{error} Or delete {folder.path}, and it is trained anew.") from error
            return folder

    def resume_options(self) -> dict[str, object]:
        """Return the options that a resumed run takes from this sweep, and not from its own ``args.yml``."""
        return {name: getattr(self.options, name) for name in ("device", "num_threads", "verbose")}


def find_runs(jobs: Sequence[Job]) -> dict[Job, RunFolder]:
    """Find the latest run of each job that has one, finished or not."""
    by_key, found = {key.encode(): job for job in jobs for key in (job.key, job.former_key) if key}, {}
    for parent, name in {(job.logs / job.settings["algo"], folder_name(job.settings["env"])) for job in jobs}:
        for number in run_numbers(parent, name):
            folder = RunFolder(parent / f"{name}_{number}", name)
            if folder.job.is_file() and (job := by_key.get(folder.job.read_bytes())):
                found[job] = folder
    return {job: found[job] for job in jobs if job in found}


def finished_runs(jobs: Sequence[Job]) -> dict[Job, RunFolder]:
    """Find the run of each job that has a readable result."""
    return {job: folder for job, folder in find_runs(jobs).items() if _has_result(folder)}


def make_jobs(entries: Sequence[Entry], logs: Path, device: str, remote: bool = False) -> list[Job]:
    """Make the jobs of a suite, and refuse whatever ``train`` would refuse before any of them starts.

    They are ordered by seed first, so that a sweep that is cut short still compares all entries.

    :param remote: whether they will run on other machines, whose GPUs cannot be checked here
    """
    rounds: list[tuple[int, Job]] = []
    for entry in entries:
        options, overrides = worker_options(entry.options, device), entry.overrides.copy()
        overrides.put("seed", entry.seeds[0], "seeds")
        with located(entry.name):
            config = configure_run(overrides, entry.conf)
            jobs = seed_jobs(entry.name, config.select(), entry.seeds, options, logs)
            if len(finished_runs(jobs)) < len(jobs):
                is_large = dry_run(config, replace(options, device="cpu") if remote else options)
                jobs = [replace(job, is_large=is_large) for job in jobs]
        rounds += enumerate(jobs)
    return list(dict.fromkeys(job for _, job in sorted(rounds, key=lambda pair: pair[0])))


def seed_jobs(name: str, settings: Located, seeds: Sequence[int], options: Options, logs: Path) -> list[Job]:
    """Make one job for each seed from settings that have been checked."""
    jobs, inputs = [], _input_digests(settings)
    defaults = default_arguments(find_algorithm(settings["algo"]))
    without_choice = {key: value for key, value in defaults.items() if key != "compiled"}
    for seed in seeds:
        own = settings.copy()
        own.put("seed", seed, "seeds")
        check_seed(seed, settings.get("n_envs", 1), "seeds")
        key, former_key = (_key(filled | own, inputs, options) for filled in (defaults, without_choice))
        jobs.append(Job(key, f"{name}, seed {seed}", own, options, logs, former_key=former_key))
    return jobs


def _key(settings: dict[str, object], inputs: list[str], options: Options) -> str:
    identity = [settings, inputs, [getattr(options, option) for option in _SCORING], *(options.info_keywords or ())]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]


def worker_options(options: Options, device: str) -> Options:
    """Return the options for a run that shares the machine with others: one thread, and no output."""
    return replace(options, device=device, num_threads=1, verbose=0)


def dry_run(config: RunConfig, options: Options) -> bool:
    """Build a run without training it. No GPU is used, as a process that has used one cannot be forked.

    :return: whether ``--device auto`` may use a GPU for its network
    """
    device = options.device
    on_gpu = device == "auto" or (device == "cuda" and visible_gpus()) or named_gpu(device)
    policy = training.dry_run(config, replace(options, device="cpu") if on_gpu else options)
    return policy is None or is_heavy(policy)


def _input_digests(settings: Located) -> list[str]:
    """Hash the files that a run learns from, so that other demonstrations under the same name make another job."""
    digests = []
    for key, name in settings.only("demos", "columns", "expert", "controllers").items():
        if not name or name in (SCRIPTED, *algorithm_names()):
            continue
        path = Path(name).expanduser()
        path = local_path(path) if key in ("expert", "controllers") else path
        if key == "expert" and is_controller(name):
            check_controller(name, settings.origin(key))
            path = source_of(name) or path
        run = RunFolder.find(path)
        for file in [run.model] if run else [path, Path(f"{path}.zip"), *sorted(path.rglob("*"))]:
            if file.is_file():
                with file.open("rb") as content:
                    digests.append(hashlib.file_digest(content, "sha256").hexdigest())
    return digests


def _has_result(folder: RunFolder) -> bool:
    try:
        read_result(folder.result)
    except InputError:
        return False
    return True
