"""Runs the methods of any ``Game`` on batches of positions.

Checking each answer as ``Position`` does takes longer than most rules. So a batch's answers are checked together, and
only after a fault are its moves played again as a ``Position``, which says what is wrong. The game is never
called through ``map``, which would take its ``StopIteration`` for the end of the batch.
"""

import operator
import random
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import reduce
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from sb3_ext.games.chance import CHANCE, distribution, outcome_at
from sb3_ext.games.game import Game, Position, Positions, first_turn


class TracedPositions(Positions):
    """A batch that knows the way to each slot. Its ``trails`` hold a ``Position``, or a pair of a trail and a move."""

    def __init__(self, game: Game, capacity: int) -> None:
        super().__init__(game, capacity)
        self.n_moves = np.empty(capacity, np.int32)
        self.trails: Any = np.empty(capacity, object)

    def put(self, slots: int | np.ndarray, position: Position) -> None:
        super().put(slots, position)
        self.n_moves[slots], self.trails[slots] = len(position.moves), position

    def _extend_trails(self, slots: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        self.trails[targets] = _objects(zip(self.trails[slots], actions.tolist(), strict=True))

    def replay(self, slot: int, later: Iterable[int] = ()) -> Position:
        """Play the moves that led to a slot, and then the ``later`` ones, with all of ``Position``'s checks."""
        trail, moves = self.trails[slot], list(later)
        while not isinstance(trail, Position):
            trail, move = trail
            moves.insert(0, move)
        return reduce(Position.play, moves, trail)


class PythonPositions(TracedPositions):
    """The default batch, which works for any game: it holds the game's own objects in ``states``."""

    def __init__(self, game: Game, capacity: int) -> None:
        super().__init__(game, capacity)
        self.states: Any = np.empty(capacity, object)
        self.chances: Any = np.empty(capacity, object)  # the probabilities, where chance moves
        self._shape = first_turn(game).observe().shape

    def put(self, slots: int | np.ndarray, position: Position) -> None:
        super().put(slots, position)
        at = np.atleast_1d(slots)
        self.states[at], self.chances[at] = _objects([position.state]), _objects([position.chance])

    def advance(self, slots: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        self._extend_trails(slots, actions, targets)
        self.n_moves[targets] = self.n_moves[slots] + 1
        try:
            moves = zip(self.states[slots], actions.tolist(), strict=True)
            self.states[targets] = _objects([self.game.next_state(state, action) for state, action in moves])
            self._ask(targets)
        except Exception as error:
            _blame([self.replay(target) for target in targets][-1], error)

    def _ask(self, slots: np.ndarray) -> None:
        """Find out whether these games are over, and if not, who moves and how."""
        game = self.game
        self.legal[slots] = False
        outcomes = [game.outcome(state) for state in self.states[slots]]
        has_ended = np.array([outcome is not None for outcome in outcomes], bool)
        self.over[slots] = is_over = has_ended | (self.n_moves[slots] >= game.max_moves)
        if is_over.any():
            self.outcome[slots] = 0
            self.outcome[slots[has_ended]] = self._checked([outcome for outcome in outcomes if outcome is not None])
            slots = slots[~is_over]
        if game.has_chance:
            answers = [game.chance(state) for state in self.states[slots]]
            chances = [given if given is None else distribution(given)[0] for given in answers]
            self.chances[slots], self.player[slots] = _objects(chances), CHANCE
            slots = slots[np.array([chance is None for chance in chances], bool)]
        if len(slots):
            self.player[slots] = _indices([game.player(state) for state in self.states[slots]], game.n_players)
            legal = [[*game.legal_actions(state)] for state in self.states[slots]]
            counts, actions = [*map(len, legal)], [*chain.from_iterable(legal)]
            _require(0 not in counts and [*map(len, map(set, legal))] == counts)
            _require(bool not in map(type, actions))  # as in a mask
            self.legal[slots.repeat(counts), _indices(actions, game.n_actions)] = True

    def _checked(self, outcomes: list[Any]) -> np.ndarray:
        shape = len(outcomes), self.game.n_players
        table = np.array(outcomes or np.empty(shape), np.float32)
        _require(table.shape == shape and (abs(table) <= 1).all())
        return table

    def observe(self, slots: np.ndarray) -> np.ndarray:
        with suppress(Exception):
            batch = np.array([self.game.observe(state) for state in self.states[slots]])
            if batch.shape[1:] == self._shape and np.isfinite(batch).all():
                return batch
        return np.array([self.replay(slot).observe(self._shape) for slot in slots])

    def play_out(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        dice = random.Random(rng.random())  # one number at a time, Python's are several times as fast as NumPy's
        return np.array([self._play_out(slot, dice) for slot in slots])

    def _play_out(self, slot: int, dice: random.Random) -> np.ndarray:
        game, state, moves = self.game, self.states[slot], list[int]()
        has_chance, n_left = game.has_chance, int(game.max_moves) - int(self.n_moves[slot])
        try:
            while (outcome := game.outcome(state)) is None and len(moves) < n_left:
                if has_chance and (given := game.chance(state)) is not None:
                    moves.append(outcome_at(*distribution(given), dice.random()))
                else:
                    legal = [*game.legal_actions(state)]
                    action = legal[int(dice.random() * len(legal))]
                    _require(not isinstance(action, bool))
                    moves.append(operator.index(action))
                state = game.next_state(state, moves[-1])
            return self._checked([[0] * game.n_players if outcome is None else outcome])[0]
        except Exception as error:
            _blame(self.replay(slot, moves), error)

    def chance(self, slots: np.ndarray) -> np.ndarray:
        chances = self.chances[slots]
        counts = np.array([*map(len, chances)])
        probabilities = np.zeros((len(slots), counts.max()))
        probabilities[np.arange(counts.max()) < counts[:, None]] = np.concatenate(chances)
        return probabilities

    def keys(self, slots: np.ndarray) -> list[Hashable]:
        with suppress(Exception):
            return [self.game.key(state) for state in self.states[slots]]
        return [position.ask(self.game.key, position.state) for position in map(self.replay, slots)]


def _objects(items: Iterable[Any]) -> np.ndarray:
    """Make a flat array of any objects. ``np.array`` would take tuples and arrays apart."""
    return np.fromiter(items, object)


def _require(is_right: Any) -> None:
    if not is_right:
        raise ValueError("a wrong answer")


def _indices(given: list[Any], size: int) -> np.ndarray:
    """Check that the answers are whole numbers from 0 to ``size - 1``."""
    _require(all(issubclass(kind, int | np.integer) for kind in {*map(type, given)}))
    indices = np.array(given, np.intp)
    _require(indices.min() >= 0 and indices.max() < size)
    return indices


def _blame(position: Position, error: Exception) -> NoReturn:
    position.blame(f"it failed with {error!r}, but not when the moves were played again, so its rules must vary")
