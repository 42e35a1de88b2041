"""Finds an environment's id in Gymnasium's registry, importing the packages that register it."""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym

from sb3_ext.common.extras import install_hint
from zoo.errors import InputError, blame_input, suggest

LOG_MARK = " (log)"
"""Ends the name that a run without an environment has in place of an id. No id of Gymnasium's can end so."""

_ROBOTICS = "^(Fetch|Hand(Reach|Manipulate)|Adroit|PointMaze|AntMaze)"
# What the ids of a suite look like, the module that registers them, its name, and what installs it.
_SUITES = (
    ("^ALE/|NoFrameskip", "ale_py", "the Atari emulator", install_hint("atari")),
    ("^popgym-", "popgym", "POPGym", install_hint("popgym")),
    ("^MinAtar/", "sb3_ext.envs.minatar", "MinAtar", install_hint("minatar")),
    ("^(MiniGrid|BabyAI)-", "minigrid", "MiniGrid", install_hint("minigrid")),
    # RL Zoo imports these without --gym-packages, so its files do not name them.
    ("BulletEnv-v", "pybullet_envs_gymnasium", "PyBullet", "pip install pybullet-envs-gymnasium"),
    ("^Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip)", "panda_gym", "panda-gym", "pip install panda-gym"),
    ("^(highway|parking)-v", "highway_env", "HighwayEnv", "pip install highway-env"),
    (_ROBOTICS, "gymnasium_robotics", "Gymnasium-Robotics", "pip install gymnasium-robotics"),
)


def import_packages(packages: Sequence[str]) -> None:
    """Import the modules that register environments. Every worker process does so too."""
    for package in packages:
        parts = package.split(".")
        if parts[0] in sys.stdlib_module_names or "__main__" in parts:
            raise InputError(f"{package} is not a package of environments.")
        remedy = "Leave out the .py." if parts[-1] == "py" else "Install it, or run from the folder that has it."
        with blame_input(f"The package {package} cannot be imported", remedy):
            import_module(package)


def find_env(name: str, packages: Sequence[str]) -> tuple[str, list[str]]:
    """Return the full id of ``[package:]Name[-vN]``, and the packages that must be imported to make it."""
    package, _, env_id = name.strip().rpartition(":")
    needed = list(dict.fromkeys([*packages, *([package] if package else [])]))
    import_packages(needed)
    if is_log(env_id):
        return env_id, needed
    for pattern, module, title, remedy in _SUITES:
        # Named even if it is imported already, as workers and later commands must import it too.
        if re.search(pattern, env_id) and module not in needed:
            if find_spec(module) is not None:
                return find_env(env_id, [*needed, module])
            if env_id not in gym.registry:
                raise InputError(f"{env_id} needs {title}: {remedy}")
    if env_id in gym.registry:
        return env_id, needed
    versions = [spec for spec in gym.registry.values() if without_version(spec.id) == env_id]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0).id, needed
    own = "" if needed else f" If a module of yours registers it, write MODULE:{env_id}, or pass --gym-packages."
    raise InputError(f"There is no environment {env_id!r}.{suggest(env_id, gym.registry)}{own}")


def log_name(demos: str) -> str:
    """Return the name of a task that is known only from the log at that path, as in ``plant (log)``."""
    return re.sub(r"[^\w.-]+", "_", Path(demos).absolute().stem)[:60] + LOG_MARK


def is_log(env_id: str) -> bool:
    """Tell whether this is the name of a log, and not the id of an environment."""
    return env_id.endswith(LOG_MARK)


def without_version(env_id: str) -> str:
    """Return ``CartPole`` for ``CartPole-v1``, and an id without a version as it is."""
    return re.sub(r"-v\d+$", "", env_id)


def without_package(env_id: str) -> str:
    """Return ``Name-v0`` for ``package:Name-v0``."""
    return env_id.rpartition(":")[2]


def is_atari(env_id: str) -> bool:
    """Tell whether a registered environment runs on the Atari emulator."""
    return not is_log(env_id) and "AtariEnv" in str(gym.spec(env_id).entry_point)
