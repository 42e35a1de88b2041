"""Versions of environments that can no longer be made, and those that replace them."""

import re
from importlib.util import find_spec

import gymnasium as gym

_NEEDS_MUJOCO_PY = re.compile(r"mujoco_py|MujocoPy|envs\.mujoco(\.[a-z_]+(_v3)?)?:")


def successor(env_id: str) -> str | None:
    """The next version that can be made, if this one has been dropped or needs the abandoned ``mujoco-py``."""
    name, _, version = env_id.rpartition("-v")
    if not version.isdecimal() or (env_id in gym.registry and not _lacks_simulator(env_id)):
        return None
    later = [spec.version for spec in gym.registry.values() if spec.id == f"{name}-v{spec.version}"]
    ids = [f"{name}-v{number}" for number in sorted(filter(None, later)) if number > int(version)]
    return next((other for other in ids if not _lacks_simulator(other)), None)


def _lacks_simulator(env_id: str) -> bool:
    return bool(_NEEDS_MUJOCO_PY.search(str(gym.registry[env_id].entry_point))) and find_spec("mujoco_py") is None
