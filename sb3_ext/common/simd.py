"""The former home of ``lanes``, ``matrices`` and ``views``, which are in ``sb3_ext.compiled``."""

import sys
from hashlib import sha256
from pathlib import Path

from sb3_ext.compiled import lanes, matrices, views

__all__ = ["fingerprint", "lanes", "matrices", "views"]
__path__: list[str] = []

sys.modules.update({f"{__name__}.{name}": globals()[name] for name in ("lanes", "matrices", "views")})


def fingerprint(*files: Path) -> str:
    """Of those modules and these files, for a cached kernel to close over."""
    own = sorted(Path(lanes.__file__).parent.glob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in (*own, *files))).hexdigest()
