"""Many positions in numbered slots: the form in which search, self-play and matches use a game."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np

from sb3_ext.games.game import Game
from sb3_ext.games.position import Position


class Positions(ABC):
    """Arguments called slots are integer arrays, [B]. The arrays below describe the slots that have been filled.

    :ivar over: [capacity]
    :ivar outcome: [capacity, n_players], where the game is over
    :ivar player: [capacity], who moves where it is not
    :ivar legal: [capacity, n_actions], likewise
    """

    def __init__(self, game: Game, capacity: int) -> None:
        self.game = game
        self.over = np.empty(capacity, bool)
        self.outcome = np.empty((capacity, game.n_players), np.float32)
        self.player = np.empty(capacity, np.int32)
        self.legal = np.empty((capacity, game.n_actions), bool)

    @staticmethod
    def of(positions: Sequence[Position]) -> "tuple[Positions, np.ndarray]":
        """A store of just these, and their slots."""
        store = positions[0].game.positions(len(positions))
        for slot, position in enumerate(positions):
            store.put(slot, position)
        return store, np.arange(len(positions))

    def put(self, slots: int | np.ndarray, position: Position) -> None:
        """Fill one slot or several with the position. A subclass adds its own form of the state."""
        self.over[slots] = position.outcome is not None
        if position.outcome is None:
            self.player[slots], self.legal[slots] = position.player, position.mask()
        else:
            self.outcome[slots] = position.outcome

    def copy(self, slots: np.ndarray, source: Self, source_slots: np.ndarray) -> None:
        """Fill ``slots`` from another store. All arrays among the attributes are taken to have a row for each slot."""
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):
                array[slots] = getattr(source, name)[source_slots]

    @abstractmethod
    def advance(self, slots: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        """Put what follows each legal action into the slots ``targets``, which may be ``slots`` themselves."""

    @abstractmethod
    def observe(self, slots: np.ndarray) -> np.ndarray:
        """[B, *observation shape]."""

    @abstractmethod
    def play_out(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[B, n_players]: the outcome of random moves from each slot, which stays as it is."""


class PythonPositions(Positions):
    """For any game: calls its methods a position at a time."""

    def __init__(self, game: Game, capacity: int) -> None:
        super().__init__(game, capacity)
        self.held: Any = np.empty(capacity, object)
        self._shape = Position(game).observe().shape

    def put(self, slots: int | np.ndarray, position: Position) -> None:
        super().put(slots, position)
        self.held[slots] = position

    def advance(self, slots: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        following = list(map(partial(Position, self.game), self.held[slots], actions.tolist()))
        self.held[targets], self.player[targets] = following, [position.player for position in following]
        self.over[targets], self.legal[targets] = False, False
        counts = [len(position.legal) for position in following]
        self.legal[targets.repeat(counts), np.fromiter(chain(*(position.legal for position in following)), int)] = True
        for target, position in zip(targets, following, strict=True):
            if position.outcome is not None:
                self.put(target, position)

    def observe(self, slots: np.ndarray) -> np.ndarray:
        held = self.held[slots]
        with suppress(Exception):  # one check serves the whole batch, and the slow way below names the culprit
            batch = np.array([self.game.observe(position.state) for position in held])
            if batch.shape[1:] == self._shape and np.isfinite(batch).all():
                return batch
        return np.array([position.observe(self._shape) for position in held])

    def play_out(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        outcomes = np.empty((len(slots), self.game.n_players), np.float32)
        for row, position in enumerate(self.held[slots]):
            while position.outcome is None:
                position = Position(self.game, position, position.legal[int(rng.random() * len(position.legal))])
            outcomes[row] = position.outcome
        return outcomes
