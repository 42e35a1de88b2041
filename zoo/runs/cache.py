"""Where the zoo keeps the experts that it has trained and the runs that it has downloaded."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return ``$SB3_ZOO_CACHE``, or else ``sb3-zoo`` in the user's cache folder."""
    if chosen := os.environ.get("SB3_ZOO_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sb3-zoo"
