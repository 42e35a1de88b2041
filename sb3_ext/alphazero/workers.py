"""The games of self-play, and the processes that share their search.

The games are searched in a few fixed parts, each with its own seed. A part's result is the same in any process, so the
number of processes and their timing never change what a model learns. That is also why this process can go on alone
while a worker starts, or after one has failed. Games that are too few to split are left to torch's own threads.
"""

import logging
import math
import os
import pickle
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise
from threading import Thread
from typing import IO, Any, NamedTuple

import cloudpickle
import numpy as np
import torch as th

from sb3_ext.alphazero.sizing import sample_game
from sb3_ext.games import Game, Position, Positions
from sb3_ext.games.game import first_turn
from sb3_ext.games.identity import fingerprint
from sb3_ext.games.python_rules import PythonPositions
from sb3_ext.games.search import Evaluator, Rule, SearchResult, search

MAX_PARTS = 4
MIN_SECONDS = 10.0
"""Workers take a few seconds to start, so they are started only if at least this much of the training is left."""

Part = tuple[np.ndarray, int]
"""Some games' slots, and the seed of their search."""
Change = tuple[np.ndarray, np.ndarray | None]
"""Some games' slots, and the moves made in them, or None if they start again."""


class Search(NamedTuple):
    """How to search in one rollout."""

    evaluator: Evaluator
    rule: Rule
    n_simulations: int

    def run(self, positions: Positions, parts: Sequence[Part]) -> list[SearchResult]:
        return [search(positions, slots, *self, np.random.default_rng(seed)) for slots, seed in parts]


def _positions_after(game: Game, moves: list[list[int]]) -> Positions:
    return Positions.of([Position.after(game, each) for each in moves])[0]


def _apply(positions: Positions, slots: np.ndarray, moves: np.ndarray | None) -> None:
    if moves is None:
        positions.put(slots, Position(positions.game))
    else:
        positions.advance(slots, moves, slots)


class SelfPlayGames:
    """The games that are played side by side. Use it in a ``with`` block, which ends the workers.

    It takes as many cores as torch has threads, and leaves torch one meanwhile.

    :param game: the rules
    :param open_moves: gives the moves so far in each game
    :param on_cpu: whether the network runs on the CPU. Anywhere else, all games are searched as one batch.
    """

    def __init__(self, game: Game, open_moves: Callable[[], list[list[int]]], on_cpu: bool) -> None:
        self.positions, self._open_moves = _positions_after(game, open_moves()), open_moves
        n_games = len(self.positions.over)
        least = 32 if isinstance(self.positions, PythonPositions) else 64  # smaller batches cost too many calls
        self._parts = np.array_split(np.arange(n_games), min(max(n_games // least, 1), MAX_PARTS) if on_cpu else 1)
        self._n_threads = th.get_num_threads()
        is_bundled = getattr(sys, "frozen", False)  # then there is no Python to start, only the application
        self._n_to_start = 0 if is_bundled else min(self._n_threads, len(self._parts)) - 1
        self._workers: list[_Worker] = []
        self._seconds = [0.0, 0.0]  # of the last two rollouts
        self._lead = 0.0  # the time of the work beside the search, in searches of a part

    def __enter__(self) -> "SelfPlayGames":
        if len(self._parts) > 1:
            th.set_num_threads(1)
        return self

    def __exit__(self, *_: object) -> None:
        th.set_num_threads(self._n_threads)
        for worker in self._workers:
            worker.close()

    @property
    def n_processes(self) -> int:
        """The number of processes that are searching, this one included."""
        return 1 + sum(worker.is_ready for worker in self._workers)

    def play(self, slots: np.ndarray, moves: np.ndarray | None) -> None:
        """Make a move in some games, or with None start them again. slots, moves: [G]."""
        _apply(self.positions, slots, moves)
        for worker in self._workers:
            if worker.changes is not None:
                worker.changes.append((slots, moves))

    def search(
        self, task: Search, rng: np.random.Generator, meanwhile: Callable[[], None] | None, n_left: int
    ) -> SearchResult:
        """Search every game.

        :param task: how to search
        :param rng: the source of the exploration noise
        :param meanwhile: work for this process while the others search. It may change the network's weights.
        :param n_left: the rollouts that are still to come
        :return: the results, in the order of the slots
        """
        parts = list(zip(self._parts, rng.integers(2**63, size=len(self._parts)).tolist(), strict=True))
        if self._n_to_start and min(self._seconds) * n_left > MIN_SECONDS:  # one rollout may have had to compile
            game = self.positions.game
            greet = cache(lambda: cloudpickle.dumps((game, _identity(game), task)))
            self._workers, self._n_to_start = [_Worker(greet) for _ in range(self._n_to_start)], 0
        ready = [worker for worker in self._workers if worker.is_ready]
        own, *shares = _share_out(parts, len(ready), self._lead)
        frozen = cloudpickle.dumps(task) if ready else b""
        for worker, share in zip(ready, shares, strict=True):
            worker.send(frozen, share, self._open_moves)

        began = time.perf_counter()
        results = task.run(self.positions, own)
        searched = time.perf_counter()
        if meanwhile:
            meanwhile()
        ended = time.perf_counter()

        n_timed, search_seconds = len(own), searched - began
        for worker, share in zip(ready, shares, strict=True):
            # If the game or the network is at fault, it fails here too, with the error that the user should see.
            found, seconds = worker.receive() or (pickle.loads(frozen).run(self.positions, share), math.inf)
            results += found
            n_timed, search_seconds = n_timed + len(share), search_seconds + seconds
        self._lead = (ended - searched) * n_timed / max(search_seconds, 1e-9)
        self._seconds = [self._seconds[1], ended - began]
        return SearchResult(*map(np.concatenate, zip(*results, strict=True)))


def _share_out(parts: list[Part], n_workers: int, lead: float) -> list[list[Part]]:
    """Split the parts so that all are done soonest. This process comes first, and has ``lead`` parts' worth besides."""
    if not n_workers:
        return [parts]
    n_own = min(range(len(parts) + 1), key=lambda n: max(lead + n, math.ceil((len(parts) - n) / n_workers)))
    bounds = [0, *(n_own + (len(parts) - n_own) * k // n_workers for k in range(n_workers + 1))]
    return [parts[start:stop] for start, stop in pairwise(bounds)]


class _Worker:
    """A process that keeps a copy of the games, and searches the parts that it is sent.

    It is no child of ``multiprocessing``, which would run the user's script again unless that guards against it.
    """

    is_ready = False
    changes: list[Change] | None = None
    """What has happened in the games since the last message, or None before the first."""

    def __init__(self, greet: Callable[[], bytes]) -> None:
        self._process: Any = None
        self._is_closed = False
        with self._leaving_on_failure():
            greeting = greet()
            start = f"import sys; sys.path[:] = {[*map(str, sys.path)]!r}; from {__name__} import serve; serve()"
            self._process = subprocess.Popen(
                [sys.executable, "-c", start],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the main process, and the next line says so on Windows
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            Thread(target=self._greet, args=(greeting,), daemon=True).start()

    def _greet(self, greeting: bytes) -> None:
        with self._leaving_on_failure():
            _write(self._process.stdin, greeting)
            self._read()
            self.is_ready = True

    def send(self, task: bytes, parts: list[Part], open_moves: Callable[[], list[list[int]]]) -> None:
        with self._leaving_on_failure():
            _write(self._process.stdin, (open_moves() if self.changes is None else None, self.changes, task, parts))
            self.changes = []

    def receive(self) -> tuple[list[SearchResult], float] | None:
        """Return the results and the seconds that they took, or None if the worker has failed."""
        with self._leaving_on_failure():
            return self._read()
        return None

    def _read(self) -> Any:
        if isinstance(answer := pickle.load(self._process.stdout), str):
            raise RuntimeError(answer)
        return answer

    @contextmanager
    def _leaving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._is_closed:
                logging.getLogger(__name__).warning("Self-play goes on without one of its processes: %s", error)
            self.close()

    def close(self) -> None:
        self._is_closed, self.is_ready, self.changes = True, False, None
        if self._process is not None:
            with suppress(OSError), self._process:  # which closes the pipes, and waits
                self._process.kill()


def _identity(game: Game) -> tuple[str, int]:
    """Hash what a game does. In a new process it lacks whatever a script has set in its class or its module."""
    return fingerprint(game), zlib.crc32(sample_game(game).observations.tobytes())


def _write(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    """Be a worker, until the main process goes away. A failure is reported as text."""
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a game may print
    th.set_num_threads(1)
    try:
        game, rules, task = pickle.loads(pickle.load(requests))
        if _identity(game) != rules:
            raise ValueError(f"{game} has other rules or observations in a new process")
        positions, slots = Positions.of([first_turn(game)])
        _write(answers, task.run(positions, [(slots, 0)]))  # the kernels are then loaded
        while True:
            open_moves, changes, frozen, parts = pickle.load(requests)
            positions = positions if open_moves is None else _positions_after(game, open_moves)
            for change in changes or ():
                _apply(positions, *change)
            began = time.perf_counter()
            _write(answers, (pickle.loads(frozen).run(positions, parts), time.perf_counter() - began))
    except Exception as error:
        _write(answers, repr(error))
