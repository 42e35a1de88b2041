"""What compiled kernels need to compute on eight rows of a batch at once. Its modules import numba."""

from hashlib import sha256
from pathlib import Path


def fingerprint(*files: Path) -> str:
    """Of this package and those files, for a cached kernel to close over.

    numba's cache notices changes to a kernel's file and to its closure, but not to the files that it calls.
    """
    own = sorted(Path(__file__).parent.glob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in (*own, *files))).hexdigest()
