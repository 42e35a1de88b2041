"""Runs the methods of a ``CompiledGame`` on batches of positions.

The kernels check every answer as ``Position`` does, but only raise ``ValueError``. The moves are then played again in
Python, which says what is wrong.
"""

import pickle
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any, NoReturn

import numba
import numpy as np
from numba.extending import register_jitable

from sb3_ext.games.chance import CHANCE, TOLERANCE
from sb3_ext.games.freezing import Frozen, bind, summarize
from sb3_ext.games.game import Game, GameError, Position, first_turn, row_keys
from sb3_ext.games.python_rules import TracedPositions
from sb3_ext.games.rollouts import next_bits

_OVER = -2
_Array = np.ndarray


class _Kernels:
    """The kernels below for one game, and an example of its states and of its observations."""

    def __init__(self, game: Game) -> None:
        turn = first_turn(game)
        if not isinstance(turn.state, np.ndarray) or turn.state.dtype.kind not in "biuf" or not turn.state.ndim:
            turn.blame(f"the state of a CompiledGame must be a NumPy array of numbers, not {turn.state!r}")
        self.state, self.observation = np.array(turn.state, order="C"), turn.observe()
        rules, state = Frozen(game), numba.typeof(self.state)
        for name in ("player", "legal_actions", "chance", "outcome", "next_state", "observe"):
            types = [state, numba.int64] if name == "next_state" else [state]
            try:
                getattr(rules, name).compile((numba.types.StarArgTuple(types),))
            except Exception as error:
                raise GameError(f"{game}.{name} cannot be compiled: {summarize(error)}.") from error
        self.advance, self.chance, self.observe, self.play_out = (
            bind(kernel, rules) for kernel in (_advance, _chance, _observe, _play_out)
        )


class _SameRules:
    """Equal for games of one class with equal attributes, which share their kernels."""

    def __init__(self, game: Game) -> None:
        self.game = game
        try:
            attributes = {name: value for name, value in vars(game).items() if name != "arguments"}
            self.key: Any = type(game), pickle.dumps(attributes)
        except Exception:  # whatever an attribute raises
            self.key = id(game)  # which no other object gets, as the cache keeps the game

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return self.key == other.key


@lru_cache(maxsize=16)
def _kernels_of(rules: _SameRules) -> _Kernels:
    return _Kernels(copy(rules.game))  # they compile at their first use, by when the game may have changed


class CompiledPositions(TracedPositions):
    """Holds each slot's state as a row of ``states``."""

    def __init__(self, game: Game, capacity: int) -> None:
        super().__init__(game, capacity)
        self._kernels = _kernels_of(_SameRules(game))
        self.states = np.empty((capacity, *self._kernels.state.shape), self._kernels.state.dtype)

    def put(self, slots: int | np.ndarray, position: Position) -> None:
        super().put(slots, position)
        self._check_shape(position)
        self.states[slots] = position.state

    def advance(self, slots: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        self._extend_trails(slots, actions, targets)
        arrays = self.states, self.n_moves, self.over, self.outcome, self.player, self.legal
        self._run(self._kernels.advance, targets, int(self.game.max_moves), arrays, slots, actions.astype(np.int64))

    def chance(self, slots: np.ndarray) -> np.ndarray:
        return self._run(self._kernels.chance, slots, self.states)

    def keys(self, slots: np.ndarray) -> list[bytes]:
        return row_keys(self.states[slots])

    def observe(self, slots: np.ndarray) -> np.ndarray:
        example = self._kernels.observation
        observations = np.empty((len(slots), *example.shape), bool if example.dtype == bool else np.float32)
        self._run(self._kernels.observe, slots, self.states, observations)
        return observations

    def play_out(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        moves = np.empty(self.game.max_moves, np.int64)
        return self._run(self._kernels.play_out, slots, self.states, self.n_moves, rng.random(), moves, moves=moves)

    def _run(self, kernel: Callable[..., Any], slots: np.ndarray, *args: Any, moves: Any = ()) -> Any:
        """Call a kernel, which keeps in ``progress`` the slot that it is at, and how many ``moves`` it has added."""
        progress = np.array([-1, 0])
        try:
            return kernel(progress, slots, *args)
        except Exception as error:
            if progress[0] < 0:  # the methods compile, but not the kernel around them
                raise GameError(
                    f"{self.game} cannot be compiled: a method returns a type that search cannot use, such as a set, "
                    "a tuple that mixes integers and floats, or arrays with another number of dimensions."
                ) from error
            self._blame(self.replay(progress[0], moves[: progress[1]]), error)

    def _blame(self, position: Position, error: Exception) -> NoReturn:
        self._check_shape(position)
        if position.player != CHANCE:
            position.observe(self._kernels.observation.shape)
        position.blame(f"its compiled rules raised {error!r}, but in Python they do not")

    def _check_shape(self, position: Position) -> None:
        if np.shape(position.state) != self.states.shape[1:]:
            position.blame(f"all states must have the shape {self.states.shape[1:]}, not {np.shape(position.state)}")


@register_jitable
def _require(is_right: bool) -> None:
    if not is_right:
        raise ValueError("a wrong answer")


@register_jitable
def _store(given: _Array, target: _Array) -> None:
    """Copy an array of finite numbers. numba takes seconds to compile ``target[:] = given``."""
    _require(given.shape == target.shape)
    source, flat, is_finite = given.ravel(), target.ravel(), True
    for i in range(len(flat)):
        flat[i] = source[i]
        is_finite &= np.isfinite(flat[i])
    _require(is_finite)


@register_jitable
def _store_outcome(given: Any, outcome: _Array) -> bool:
    if given is None:
        return False
    _require(len(given) == len(outcome))
    for p in range(len(outcome)):
        outcome[p] = given[p]
        _require(abs(outcome[p]) <= 1)
    return True


@register_jitable
def _count_outcomes(given: Any) -> int:
    if given is None:
        return 0
    total = 0.0
    for i in range(len(given)):
        _require(given[i] >= 0)
        total += given[i]
    _require(abs(total - 1) <= TOLERANCE)
    return len(given)


@register_jitable
def _store_chance(given: Any, probabilities: _Array) -> None:
    if given is not None:
        for i in range(len(given)):
            probabilities[i] = given[i]


@register_jitable
def _draw_outcome(given: Any, uniform: float) -> int:
    drawn = 0
    if given is not None:
        for i in range(len(given)):
            if given[i] > 0 and uniform >= 0:
                drawn, uniform = i, uniform - given[i]
    return drawn


@register_jitable
def _ask(rules: Any, state: _Array, is_at_limit: bool, outcome: _Array, legal: _Array) -> int:
    """Return who moves in a state: a player, ``CHANCE`` or ``_OVER``. Fill ``legal``, [A], or ``outcome``, [P]."""
    legal.fill(False)
    outcome.fill(0)
    if _store_outcome(rules.outcome(state), outcome) or is_at_limit:
        return _OVER
    if _count_outcomes(rules.chance(state)):
        return CHANCE
    player, n_legal = np.int64(rules.player(state)), 0
    for action in rules.legal_actions(state):
        _require(0 <= action < len(legal) and not legal[action])
        legal[action], n_legal = True, n_legal + 1
    _require(n_legal > 0 and 0 <= player < len(outcome))
    return int(player)


@register_jitable
def _advance(
    rules: Any, progress: _Array, targets: _Array, max_moves: int, arrays: Any, slots: _Array, actions: _Array
) -> None:
    states, n_moves, over, outcome, player, legal = arrays
    for i in range(len(slots)):
        target = progress[0] = targets[i]
        _store(rules.next_state(states[slots[i]], actions[i]), states[target])
        n_moves[target] = n_moves[slots[i]] + 1
        player[target] = _ask(rules, states[target], n_moves[target] >= max_moves, outcome[target], legal[target])
        over[target] = player[target] == _OVER


@register_jitable
def _chance(rules: Any, progress: _Array, slots: _Array, states: _Array) -> _Array:
    n_outcomes = 0
    for slot in slots:
        progress[0] = slot
        n_outcomes = max(n_outcomes, _count_outcomes(rules.chance(states[slot])))
    probabilities = np.zeros((len(slots), n_outcomes))
    for i, slot in enumerate(slots):
        _store_chance(rules.chance(states[slot]), probabilities[i])
    return probabilities


@register_jitable
def _observe(rules: Any, progress: _Array, slots: _Array, states: _Array, observations: _Array) -> None:
    for i, slot in enumerate(slots):
        progress[0] = slot
        _store(np.asarray(rules.observe(states[slot])), observations[i])


@register_jitable
def _play_out(
    rules: Any, progress: _Array, slots: _Array, states: _Array, n_moves: _Array, seed: float, moves: _Array
) -> _Array:
    """Play random moves to the end from each slot, and note them in ``moves``, whose length is the move limit."""
    outcomes, legal = np.zeros((len(slots), rules.n_players), np.float32), np.empty(rules.n_actions, np.bool_)
    bits = np.uint64(seed * 2.0**53)
    for i, slot in enumerate(slots):
        state, progress[0], progress[1] = states[slot].copy(), slot, 0
        for step in range(len(moves) + 1):
            player = _ask(rules, state, n_moves[slot] + step >= len(moves), outcomes[i], legal)
            if player == _OVER:
                break
            bits = next_bits(bits)
            uniform = (bits >> np.uint64(11)) / 2.0**53
            if player == CHANCE:
                moves[step] = _draw_outcome(rules.chance(state), uniform)
            else:
                moves[step] = _draw_outcome(legal, uniform * legal.sum())
            progress[1] += 1
            _store(rules.next_state(state, moves[step]), state)
    return outcomes
