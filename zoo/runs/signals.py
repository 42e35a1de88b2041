"""Turns SIGINT and SIGTERM into a request to stop at the next point where the run can be saved."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from zoo.errors import Stopped

GRACE_SECONDS = 4.0
"""How long a request waits for that point. Then the run stops where it is, and its last checkpoint stands."""


class StopRequest:
    """While it is open, ``signum`` is set by a signal. A second one, or the end of the grace, raises ``Stopped``."""

    def __init__(self) -> None:
        self.signum: int | None = None
        self._shielded = False
        self._timer: threading.Timer | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {signum: signal.signal(signum, self._handle) for signum in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        self.settle()
        for signum, handler in self._previous.items():
            signal.signal(signum, handler)

    def settle(self) -> None:
        """The run is ending, and nothing is to cut that short."""
        self._shielded = True
        if self._timer is not None:
            self._timer.cancel()

    @contextmanager
    def shield(self) -> Iterator[None]:
        """The block, a save, is not interrupted."""
        before, self._shielded = self._shielded, True
        try:
            yield
        finally:
            self._shielded = before

    def _handle(self, signum: int, _: object) -> None:
        if self.signum is None:
            self.signum = signum
        elif not self._shielded:
            raise Stopped(self.signum)
        if self._timer is not None:
            self._timer.cancel()
        self._timer = threading.Timer(GRACE_SECONDS, _wake_main_thread, [signum])
        self._timer.daemon = True
        self._timer.start()


def _wake_main_thread(signum: signal.Signals) -> None:
    if hasattr(signal, "pthread_kill"):  # only a real signal ends a blocking call
        signal.pthread_kill(threading.main_thread().ident or 0, signum)
    else:
        _thread.interrupt_main(signum)
