"""Reads and writes Minari's data sets."""

import json
import os
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_ext.common.extras import require
from sb3_ext.common.storage.files import atomic_folder
from sb3_ext.demos.demonstrations import DemonstrationError, Demonstrations, Episode
from sb3_ext.demos.tasks import task_of

_METADATA = "metadata.json"
_OWN_FACTS = "sb3_ext"  # a key of the metadata, for what Minari has no place for
_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")


def datasets_root() -> Path:
    """Return the folder in which Minari looks for an id. Minari's own function would create it."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")


def is_minari_id(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def find_minari_data(folder: Path) -> Path | None:
    """Return a data set's ``data`` folder, given that or its parent. Return None for any other folder."""
    return next((path for path in (folder / "data", folder) if (path / _METADATA).is_file()), None)


def read_minari(data: Path, source: str) -> Demonstrations:
    """Read a data set from its ``data`` folder, without running code that the data set names."""
    metadata = json.loads((data / _METADATA).read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find the spaces by calling whatever the file names as the environment.
        spec = json.loads(metadata.get("env_spec", "{}"))
        known = gym.registry.get(spec.get("id"))
        if known is None or known.entry_point != spec.get("entry_point") or spec.get("additional_wrappers"):
            raise DemonstrationError(
                f"{source}: it gives no spaces, and {spec.get('id')} is not registered as it says."
            )
    return from_minari(require("minari", "minari", "Reading a Minari data set").MinariDataset(data), source)


def from_minari(dataset: Any, source: str) -> Demonstrations:
    """Convert a ``MinariDataset``."""
    facts = dataset.storage.metadata.get(_OWN_FACTS, {})
    has_rewards = facts.get("has_rewards", True)
    episodes = (
        Episode(e.observations, e.actions, e.rewards if has_rewards else None, e.terminations[-1:].any())
        for e in dataset.iterate_episodes()
    )
    return Demonstrations.from_episodes(
        episodes,
        tells_timeouts=facts.get("tells_timeouts", True),
        env_id=facts.get("env_id") or (dataset.env_spec.id if dataset.env_spec else None),
        observation_space=dataset.observation_space,
        action_space=dataset.action_space,
        metadata=facts.get("metadata") or (task_of(dataset.env_spec) if dataset.env_spec else {}),
        source=source,
        subgoals=facts.get("subgoals"),
        subgoal_names=facts.get("subgoal_names", ()),
    )


def export_minari(demos: Demonstrations, folder: str | Path) -> None:
    """Write ``demos.completed()`` as a Minari data set.

    :param demos: demonstrations whose spaces are known
    :param folder: the folder to create. The data set's id is its path under Minari's root, or else its name.
    """
    demos.require_actions("Minari's format")
    minari = require("minari", "minari", "Exporting to Minari")
    require("h5py", "minari", "Exporting to Minari")
    if demos.observation_space is None or demos.action_space is None:
        raise demos.error("Minari needs the spaces, which are not known. `fit_demonstrations` adds them")
    path, root = Path(folder).expanduser().resolve(), datasets_root().resolve()
    name = path.relative_to(root).as_posix() if root in path.parents else re.sub(r"[^-\w]", "-", path.name)
    # With other arguments or wrappers, the registered environment is not the one that made the steps.
    is_plain = demos.env_id in gym.registry and not any(map(demos.metadata.get, ("env_kwargs", "env_wrapper")))
    is_plain = is_plain and isinstance(gym.spec(str(demos.env_id)).entry_point, str)  # JSON cannot hold a class
    facts: dict[str, Any] = {"env_id": demos.env_id, "tells_timeouts": demos.tells_timeouts, "metadata": demos.metadata}
    whole = demos.completed()
    if whole.subgoals is not None:
        facts |= {"subgoals": whole.subgoals.tolist(), "subgoal_names": list(whole.subgoal_names)}
    with atomic_folder(path) as partial:
        storage = minari.dataset.minari_storage.MinariStorage.new(
            partial / "data",
            demos.observation_space,
            demos.action_space,
            gym.spec(str(demos.env_id)) if is_plain else None,
            jpeg_encoding=False,  # it would change the pixels
        )
        storage.update_metadata(
            {
                "dataset_id": name if is_minari_id(name) else f"{name}-v0",
                "minari_version": minari.__version__,
                _OWN_FACTS: facts | {"has_rewards": demos.rewards is not None},
            }
        )
        storage.update_episodes(_buffer(minari, episode) for episode in whole.episodes())


def _buffer(minari: Any, episode: Episode) -> Any:
    assert episode.actions is not None
    is_last = np.arange(len(episode.actions)) == len(episode.actions) - 1
    return minari.data_collector.EpisodeBuffer(
        observations=episode.observations,
        actions=episode.actions,
        rewards=np.zeros(len(is_last)) if episode.rewards is None else episode.rewards,
        terminations=is_last & episode.terminated,
        truncations=is_last & (not episode.terminated),
        infos={},
    )
