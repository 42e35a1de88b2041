"""A run's folder, laid out as RL Zoo's: ``logs/ALGO/ENV_N/``."""

import re
import uuid
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from zoo.config.env_ids import LOG_MARK, without_package
from zoo.errors import InputError, suggest
from zoo.runs.hub import local_path
from zoo.scoring.result import RESULT_FILE

PRETRAINED_FOLDER = Path(__file__).resolve().parents[1] / "pretrained"
_STEPS_ZIP = re.compile(r"rl_model_(\d+)_steps\.zip")


def folder_name(env_id: str) -> str:
    """Return an environment's id as it appears in the names of files."""
    return without_package(env_id).removesuffix(LOG_MARK).replace("/", "-")


def run_numbers(parent: Path, env_id: str) -> list[int]:
    """Return the N of each folder ``ENV_N`` in ``parent``, in ascending order."""
    pattern = re.compile(re.escape(folder_name(env_id)) + r"_(\d+)")
    matches = [pattern.fullmatch(path.name) for path in parent.iterdir()] if parent.is_dir() else []
    return sorted(int(match[1]) for match in matches if match)


class _File:
    """A path in a run's folder, as an attribute of ``RunFolder``. ``{env}`` stands for the environment's name."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def __get__(self, folder: "RunFolder", owner: type) -> Path:
        return folder.path / self.pattern.format(env=folder.name)


@dataclass(frozen=True)
class RunFolder:
    """A run's folder and the paths in it.

    :param name: the environment's name in the names of files, which stays the same if the folder is renamed
    """

    path: Path
    name: str

    model = _File("{env}.zip")
    best_model = _File("best_model.zip")
    checkpoint = _File("checkpoint.zip")
    evaluations = _File("evaluations.npz")
    result = _File(RESULT_FILE)
    failure = _File("failure.txt")
    config = _File("{env}/config.yml")
    arguments = _File("{env}/args.yml")
    job = _File("{env}/job.txt")  # the key by which a sweep recognizes its run
    tracking = _File("{env}/tracking.json")  # the ids of its tracked runs
    normalization = _File("{env}/vecnormalize.pkl")
    demonstrations = _File("{env}/demonstrations.npz")
    expert = _File("{env}/expert.zip")

    @classmethod
    def create(cls, logs: Path, algo: str, env_id: str, job: str | None = None, unique: bool = False) -> "RunFolder":
        """Make the next free folder. If several runs try for the same one, ``mkdir`` succeeds for only one of them.

        :param job: the key by which a sweep recognizes the run
        :param unique: whether to end its name with a UUID
        """
        parent, name, suffix = logs / algo, folder_name(env_id), f"_{uuid.uuid4()}" if unique else ""
        try:
            parent.mkdir(parents=True, exist_ok=True)
            number = max(run_numbers(parent, env_id), default=0)
            while True:
                number += 1
                folder = cls(parent / f"{name}_{number}{suffix}", name)
                with suppress(FileExistsError):
                    folder.path.mkdir()
                    break
            folder.config.parent.mkdir()
            if job:
                folder.job.write_bytes(job.encode())
        except OSError as error:
            message = f"No run folder can be made in {logs}: {error.strerror}. Choose another with -f."
            raise InputError(message) from error
        return folder

    @classmethod
    def find(cls, path: Path) -> "RunFolder | None":
        """Return the run at ``path``, or None if that is not a run's folder."""
        configs = list(path.glob("*/config.yml"))
        return cls(path, configs[0].parent.name) if len(configs) == 1 else None

    @classmethod
    def pretrained(cls, algo: str, env_id: str) -> "RunFolder | None":
        """Return the pretrained run that comes with the zoo, or None if there is none."""
        return cls.find(PRETRAINED_FOLDER / algo / f"{folder_name(env_id)}_1")

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        """Return the run at ``path``, or raise an ``InputError`` that suggests what the user may have meant."""
        if not path.exists():
            raise InputError(f"{path} does not exist. A run's folder looks like logs/ppo/CartPole-v1_1.")
        folder = cls.find(path)
        if folder is None:
            inside = sorted(
                config.parents[1] for depth in ("*/*", "*/*/*") for config in path.glob(f"{depth}/config.yml")
            )
            hint = f"Did you mean {inside[-1]}?" if inside else "One looks like logs/ppo/CartPole-v1_1."
            raise InputError(f"{path} is not a run's folder, as it has no ENV/config.yml. {hint}")
        return folder

    def locked(self) -> AbstractContextManager[object]:
        """Keep other processes from training this run. The system frees the lock if the process is killed."""
        try:
            return FileLock(self.config.with_name(".lock")).acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is training {self.path}. Wait for it, or stop it first.") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror}. Copy it to where it can.") from error

    @property
    def only_for_resuming(self) -> tuple[Path, ...]:
        """The files that are deleted when the run finishes."""
        return self.checkpoint, self.demonstrations, self.expert

    def model_at(self, steps: int) -> Path:
        """Return the path of the model that ``--save-freq`` saves at that step."""
        return self.path / f"rl_model_{steps}_steps.zip"

    def saved_steps(self) -> list[int]:
        """Return the steps at which ``--save-freq`` has saved a model, in ascending order."""
        return sorted(int(match[1]) for path in self.path.iterdir() if (match := _STEPS_ZIP.fullmatch(path.name)))


def model_file(path: Path) -> Path:
    """Return the zip that a path names: a run's final model for a folder, or else a file, with or without ``.zip``."""
    path = local_path(path)
    if path.is_dir():
        return _final_model(path)
    for candidate in (path, path.with_name(f"{path.name}.zip")):
        if candidate.is_file():
            return candidate
    siblings = [str(sibling) for sibling in path.parent.glob("*")]
    raise InputError(f"{path} does not exist.{suggest(str(path), siblings)}")


def final_models(path: Path) -> list[Path]:
    """Return the zips in a folder, other than the best model, those of ``--save-freq``, and RL Zoo's logs."""
    zips, others = path.glob("*.zip"), ("best_model.zip", "train_eval_metrics.zip")
    return [file for file in zips if file.name not in others and not _STEPS_ZIP.fullmatch(file.name)]


def _final_model(path: Path) -> Path:
    """Find the final model in a run's folder, or in a folder that somebody published, where it may have any name."""
    folder, zips = RunFolder.find(path), sorted(path.glob("*.zip"))
    if folder and folder.model.exists():
        return folder.model
    if folder and folder.checkpoint.exists():
        raise InputError(
            f"{path} has no final model, as it has not finished. "
            f"Finish it with train --resume, or use {folder.checkpoint}."
        )
    if len(final := final_models(path)) == 1:
        return final[0]
    if zips:
        raise InputError(f"{path} has no single final model. Name one of its zips, such as {zips[0]}.")
    RunFolder.open(path)
    raise InputError(f"{path} has no model. If it has not finished, finish it with train --resume.")
