"""The zoo's agent file: an SB3 zip with extra entries for the configuration, the statistics and the history."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ext.common.storage.archives import TooLargeError, check_archive
from sb3_ext.common.storage.files import atomic_write
from sb3_ext.common.storage.formats import check_format
from sb3_ext.common.storage.serialization import decode, encode
from sb3_ext.state import stateful
from zoo.config.defaults import with_former_defaults, with_former_path
from zoo.config.run_config import RunConfig
from zoo.config.yaml_file import Located, parse_yaml
from zoo.envs.normalization import Statistics
from zoo.errors import InputError, describe

AGENT_FORMAT = 1
_CONFIG, _RECORD, _EPISODES = "zoo/config.yml", "zoo/agent.json", "zoo/episodes.txt"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, AttributeError, RuntimeError)


@stateful("History", "train_seconds", "curve", "restarts", "given", "paths")
@dataclass
class History:
    """The record of a training run, which is kept in its agent file.

    :param train_seconds: the time spent training, without evaluations; None if it is not known
    :param curve: ``steps``, ``seconds`` and ``mean`` at each evaluation
    :param restarts: the steps at which a resume had to restart the unfinished episodes
    :param given: what the learner had before its first step, as fields of ``given`` in ``result.json``
    :param paths: each code path that has trained it, as ``paths`` in ``result.json``
    """

    train_seconds: float | None = None
    curve: list[dict[str, Any]] = field(default_factory=list)
    restarts: list[int] = field(default_factory=list)
    given: dict[str, Any] = field(default_factory=dict)
    paths: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Agent:
    """A model with everything that it needs to act.

    :param model: the SB3 model
    :param config: gives its environment and wrappers
    :param statistics: those of its ``VecNormalize`` wrappers
    :param history: how it was trained
    :param trained_on: the id of the environment that a loaded agent trained on, if its files say so. ``config.env`` is
        the one that it is to act in.
    :param trained_episodes: hashes by which ``seen_episodes`` recognizes what it learned from in a later log
    :param trained_with: the settings that were overridden as it was loaded, with their values in training
    """

    model: BaseAlgorithm
    config: RunConfig
    statistics: Statistics
    history: History
    trained_on: str | None = None
    trained_episodes: frozenset[str] = frozenset()
    trained_with: dict[str, Any] = field(default_factory=dict)

    def in_own_log_spaces(self) -> "Agent":
        """Return the agent without an environment if its spaces are a log's, and otherwise as it is."""
        schema = self.config.schema
        if schema and schema.is_from_data and self.trained_on:
            return replace(self, config=self.config.replace(env=self.trained_on))
        return self

    @contextmanager
    def writing(self, path: Path, include: list[str] | None = None) -> Iterator[zipfile.ZipFile]:
        """Do as ``save``, but yield the open zip so that the block can add entries."""
        with atomic_write(path) as file:
            self.model.save(file, include=include)  # type: ignore[arg-type]
            with zipfile.ZipFile(file, "a") as archive:
                history = vars(self.history).copy()
                paths = history.pop("paths")  # earlier releases refuse a history with keys that they do not know
                record = {"format": AGENT_FORMAT, "statistics": encode(self.statistics), "history": history}
                archive.writestr(_CONFIG, self.config.to_yaml())
                archive.writestr(_RECORD, json.dumps(record | {"paths": paths}))
                if self.trained_episodes:
                    archive.writestr(_EPISODES, "\n".join(sorted(self.trained_episodes)))
                yield archive

    def save(self, path: Path, include: list[str] | None = None) -> None:
        """Write the file atomically. ``include`` names attributes that the model's ``save`` would leave out."""
        with self.writing(path, include):
            pass


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a model's zip after checking its size. Any sign of damage in the block is reported as bad input."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_archive(archive, str(path))
            yield archive
    except TooLargeError as error:
        raise InputError(str(error)) from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is not a whole SB3 model: it is cut off, damaged or something else ({describe(error)}). "
            "Copy it again, or use another of the run's zips."
        ) from error


def as_trained(settings: Located, archive: zipfile.ZipFile) -> Located:
    """Add to a model's settings the defaults that have changed since it was trained."""
    data = json.loads(archive.read("data"))
    return with_former_path(with_former_defaults(settings, data.get("sb3_ext", {}).get("format")), data)


def read_trained_episodes(archive: zipfile.ZipFile) -> frozenset[str]:
    """Return the ``trained_episodes`` of the agent in a zip."""
    return frozenset(archive.read(_EPISODES).decode().split() if _EPISODES in archive.namelist() else ())


def read_record(archive: zipfile.ZipFile) -> tuple[Located, Statistics, History] | None:
    """Return the settings, statistics and history in a zip, or None if another program wrote it.

    For a model of an earlier release, the settings include any defaults that have changed since.
    """
    if _RECORD not in archive.namelist():
        return None
    record = json.loads(archive.read(_RECORD))
    check_format(str(archive.filename), record["format"], AGENT_FORMAT, InputError)
    settings = parse_yaml(archive.read(_CONFIG).decode(), f"{archive.filename}/{_CONFIG}")
    history = History(**record["history"], paths=record.get("paths", []))
    return as_trained(settings, archive), decode(record["statistics"]), history
