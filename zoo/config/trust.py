"""Whether the user has vouched for the files of this command. No file can say so, and workers inherit it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

VARIABLE = "SB3_ZOO_TRUST_PICKLE"
REMEDY = "That could run any code. If you trust the file, pass --trust-pickle."


def trusts_pickle() -> bool:
    return os.environ.get(VARIABLE) == "1"


@contextmanager
def trusting(wanted: bool = True) -> Iterator[None]:
    if not wanted or trusts_pickle():
        yield
        return
    os.environ[VARIABLE] = "1"
    try:
        yield
    finally:
        del os.environ[VARIABLE]
