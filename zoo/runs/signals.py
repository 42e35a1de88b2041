"""Turns the signals that end a process into a request to stop at the next point where the run can be saved."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from zoo.errors import Stopped

GRACE_SECONDS = 4.0
"""How long a request waits for that point. Then the run stops where it is, and its last checkpoint stands."""

STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
)
"""Windows has no SIGHUP, and only Windows has SIGBREAK."""


class StopRequest:
    """While it is open, ``signum`` is set by a signal. A second one, or the end of the grace, raises ``Stopped``."""

    def __init__(self) -> None:
        self.signum: int | None = None
        self._shielded = False
        self._timer: threading.Timer | None = None
        self._previous: dict[int, Any] = {}
        self._is_ending = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for signum in STOP_SIGNALS:
                if not (_is_hangup(signum) and signal.getsignal(signum) == signal.SIG_IGN):  # as under nohup
                    self._previous[signum] = signal.signal(signum, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self.settle()
        for signum, handler in self._previous.items():
            signal.signal(signum, handler)

    def request(self, signum: int = signal.SIGTERM) -> None:
        """Ask as a first signal does, from any thread. On Windows, a process cannot catch a SIGTERM that it is sent."""
        if self.signum is None:
            self.signum = signum
            self._begin_grace()

    def settle(self) -> None:
        """The run is ending, and nothing is to cut that short."""
        self._shielded = self._is_ending = True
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
            self.request(signum)
        elif not _is_hangup(signum):  # which a closing terminal and its shell both send
            self._begin_grace()
            if not self._shielded:
                raise Stopped(self.signum)

    def _begin_grace(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._previous and not self._is_ending:
            self._timer = threading.Timer(GRACE_SECONDS, _interrupt_main_thread)
            self._timer.daemon = True
            self._timer.start()


def _is_hangup(signum: int) -> bool:
    return signum == getattr(signal, "SIGHUP", None)


def _interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):  # only a real signal ends a blocking call
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main(signal.SIGINT)
