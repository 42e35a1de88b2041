"""Which tasks are scored with sampled actions."""

import re
from collections.abc import Mapping
from typing import Any

_SAMPLED_IDS = re.compile(r"^(ALE/|MiniGrid-|BabyAI-)|(NoFrameskip|Deterministic)-v\d+$")


def samples_actions(settings: Mapping[str, Any]) -> bool:
    """Atari and MiniGrid are, as in RL Zoo: their best action can be one that changes nothing, again and again.

    It goes by a run's settings alone, since the leaderboard needs no environment installed.
    """
    env_id = str(settings["env"]).rpartition(":")[2]
    return bool(_SAMPLED_IDS.search(env_id)) or "AtariWrapper" in str(settings.get("env_wrapper"))
