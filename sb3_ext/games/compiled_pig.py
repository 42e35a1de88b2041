"""The rules of ``Pig`` as compiled kernels on batches of positions. ``Pig`` is their definition."""

import numpy as np

from sb3_ext.compiled.cache import jit
from sb3_ext.compiled.lanes import inlined
from sb3_ext.games.chance import CHANCE
from sb3_ext.games.game import Position, Positions, row_keys
from sb3_ext.games.pig import FACES, HOLD, LEVELS, ROLL, Pig
from sb3_ext.games.rollouts import next_bits

_Array = np.ndarray
_PLAYER, _TURN_TOTAL, _IS_ROLLING, _SCORES = range(4)


class PigPositions(Positions):
    """Holds each slot's state as a row of ``states``: the player, the turn's total, the cast die, and the scores."""

    def __init__(self, game: Pig, capacity: int) -> None:
        super().__init__(game, capacity)
        self.states = np.empty((capacity, _SCORES + game.n_players), np.int16)
        self.n_moves = np.empty(capacity, np.int32)
        self._goal, self._max_moves = int(game.goal), int(game.max_moves)

    def put(self, slots: int | np.ndarray, position: Position) -> None:
        super().put(slots, position)
        scores, *turn = position.state
        self.states[slots], self.n_moves[slots] = (*turn, *scores), len(position.moves)

    def advance(self, slots: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        arrays = self.states, self.n_moves, self.over, self.outcome, self.player, self.legal
        _advance(self._goal, self._max_moves, arrays, slots, actions, targets)

    def chance(self, slots: np.ndarray) -> np.ndarray:
        return np.full((len(slots), FACES), 1 / FACES)

    def keys(self, slots: np.ndarray) -> list[bytes]:
        return row_keys(self.states[slots])

    def observe(self, slots: np.ndarray) -> np.ndarray:
        return _observe(self._goal, self.states, slots)

    def play_out(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _play_out(self._goal, self._max_moves, self.states, self.n_moves, slots, rng.random())


@inlined
def _move(goal: int, state: _Array, action: int) -> bool:
    """Apply an action or a roll to a state, and return whether it wins the game for the player whose turn it was."""
    player, was_rolling = state[_PLAYER], state[_IS_ROLLING]
    state[_IS_ROLLING] = not was_rolling and action == ROLL
    if was_rolling and action > 0:
        state[_TURN_TOTAL] += action + 1
    elif not state[_IS_ROLLING]:
        state[_SCORES + player] += 0 if was_rolling else state[_TURN_TOTAL]
        state[_PLAYER], state[_TURN_TOTAL] = player + 1 if _SCORES + player + 1 < len(state) else 0, 0
    return state[_SCORES + player] >= goal


@inlined
def _may_roll(goal: int, state: _Array) -> bool:
    return state[_SCORES + state[_PLAYER]] + state[_TURN_TOTAL] < goal


@jit
def _advance(
    goal: int, max_moves: int, arrays: tuple[_Array, ...], slots: _Array, actions: _Array, targets: _Array
) -> None:
    states, n_moves, over, outcome, player, legal = arrays
    for i in range(len(slots)):
        slot, target = slots[i], targets[i]
        state, mover = states[target], states[slot, _PLAYER]
        for entry in range(len(state)):
            state[entry] = states[slot, entry]
        won = _move(goal, state, actions[i])
        n_moves[target] = n_moves[slot] + 1
        over[target] = won or n_moves[target] >= max_moves
        player[target] = CHANCE if state[_IS_ROLLING] else state[_PLAYER]
        for other in range(outcome.shape[1]):
            outcome[target, other] = (1 if other == mover else -1) if won else 0
        legal[target, HOLD] = not state[_IS_ROLLING]
        legal[target, ROLL] = not state[_IS_ROLLING] and _may_roll(goal, state)


@jit
def _observe(goal: int, states: _Array, slots: _Array) -> _Array:
    n_players = states.shape[1] - _SCORES
    rows = np.empty((len(slots), n_players + 2, LEVELS), np.float32)
    for i, slot in enumerate(slots):
        player, turn_total = states[slot, _PLAYER], states[slot, _TURN_TOTAL]
        for row in range(n_players + 2):
            if row < n_players:
                number = states[slot, _SCORES + (player + row) % n_players]
            else:
                number = turn_total if row == n_players else turn_total + states[slot, _SCORES + player]
            filled = number * LEVELS / goal
            for level in range(LEVELS):
                rows[i, row, level] = min(max(filled - level, 0.0), 1.0)
    return rows


@jit
def _play_out(goal: int, max_moves: int, states: _Array, n_moves: _Array, slots: _Array, seed: float) -> _Array:
    """Play random moves to the end from each slot. ``seed`` is a random number between 0 and 1."""
    outcomes, state = np.zeros((len(slots), states.shape[1] - _SCORES), np.float32), np.empty(states.shape[1], np.int16)
    bits = np.uint64(seed * 2.0**53)
    for i, slot in enumerate(slots):
        for entry in range(len(state)):
            state[entry] = states[slot, entry]
        for _ in range(n_moves[slot], max_moves):
            bits = next_bits(bits)
            mover, pick = state[_PLAYER], (np.int64(bits >> np.uint64(33)) * FACES) >> 31
            if _move(goal, state, pick if state[_IS_ROLLING] else pick % 2 if _may_roll(goal, state) else HOLD):
                outcomes[i], outcomes[i, mover] = -1, 1
                break
    return outcomes
