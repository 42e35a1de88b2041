"""Standard output and error that outlast their reader, so that a closed pipe or terminal does not end a run."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

_NO_READER = (errno.EPIPE, errno.EIO, errno.EINVAL)  # a pipe, a terminal that hung up, and a pipe on Windows


class LastingStream:
    """Drops its text once nobody reads it. A stream of mere progress also does so on a full disk."""

    def __init__(self, stream: TextIO | None, is_progress: bool) -> None:
        self._stream = stream or open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
        self._is_progress = is_progress

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        discard(self._stream)
        if not self._is_progress and error.errno not in _NO_READER:
            raise OSError(error.errno, error.strerror, "Standard output") from error


def discard(stream: TextIO) -> None:
    """Send all further text to the null device, with that of C code and of Python's last flush."""
    with suppress(OSError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())


@contextmanager
def lasting_streams() -> Iterator[None]:
    """In the block, writing to a closed pipe is no error."""
    out: Any = LastingStream(sys.stdout, is_progress=False)
    err: Any = LastingStream(sys.stderr, is_progress=True)
    with redirect_stdout(out), redirect_stderr(err):
        yield
