"""The rules of ``LineGame`` as compiled kernels on batches of positions. ``LineGame`` is their definition."""

import numpy as np

from sb3_ext.compiled.cache import jit
from sb3_ext.compiled.lanes import inlined
from sb3_ext.games.game import Position, Positions
from sb3_ext.games.lines import DIRECTIONS, EMPTY, LineGame
from sb3_ext.games.rollouts import next_bits

_Array = np.ndarray
_Rules = tuple[int, ...]
"""Rows, columns, pieces in a row, players, actions (the columns, if pieces fall), and the move limit."""


class LinePositions(Positions):
    """Holds each slot's board as a row of ``cells``: the owner of each cell, or ``EMPTY``."""

    def __init__(self, game: LineGame, capacity: int) -> None:
        super().__init__(game, capacity)
        self.cells = np.empty((capacity, game.rows * game.columns), np.int8)
        self.n_moves = np.empty(capacity, np.int32)
        sizes = game.rows, game.columns, game.in_a_row, game.n_players, game.n_actions
        self._rules = tuple(map(int, (*sizes, min(game.max_moves, game.rows * game.columns))))

    def put(self, slots: int | np.ndarray, position: Position) -> None:
        super().put(slots, position)
        self.cells[slots], self.n_moves[slots] = position.state.cells, position.state.n_moves

    def advance(self, slots: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        arrays = self.cells, self.n_moves, self.over, self.outcome, self.player, self.legal
        _advance(self._rules, arrays, slots, actions, targets)

    def observe(self, slots: np.ndarray) -> np.ndarray:
        rows, columns, _, n_players, *_ = self._rules
        return _observe(self.cells, self.player, slots, n_players).reshape(-1, n_players, rows, columns)

    def play_out(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _play_out(self._rules, self.cells, self.n_moves, slots, rng.random())


@inlined
def _place(rules: _Rules, cells: _Array, action: int, player: int) -> bool:
    """Put the player's piece on a board, ``[rows * columns]``, and return whether it wins."""
    rows, columns, in_a_row, _, n_actions, _ = rules
    cell = action
    while n_actions == columns and cell + columns < rows * columns and cells[cell + columns] == EMPTY:
        cell += columns
    cells[cell] = player
    placed_row, placed_column = divmod(cell, columns)
    longest = 0
    for down, right in DIRECTIONS:
        length = 1
        for sign in (1, -1):
            row, column = placed_row + sign * down, placed_column + sign * right
            while 0 <= row < rows and 0 <= column < columns and cells[row * columns + column] == player:
                row, column, length = row + sign * down, column + sign * right, length + 1
        longest = max(longest, length)
    return longest >= in_a_row


@jit
def _advance(rules: _Rules, arrays: tuple[_Array, ...], slots: _Array, actions: _Array, targets: _Array) -> None:
    _, _, _, n_players, n_actions, max_moves = rules
    cells, n_moves, over, outcome, player, legal = arrays
    for i in range(len(slots)):
        slot, target = slots[i], targets[i]
        mover = player[slot]
        for cell in range(cells.shape[1]):
            cells[target, cell] = cells[slot, cell]
        won = _place(rules, cells[target], actions[i], mover)
        n_moves[target] = n_moves[slot] + 1
        over[target] = won or n_moves[target] >= max_moves
        player[target] = (mover + 1) % n_players
        for other in range(n_players):
            outcome[target, other] = (1 if other == mover else -1) if won else 0
        for action in range(n_actions):
            legal[target, action] = cells[target, action] == EMPTY


@jit
def _observe(cells: _Array, player: _Array, slots: _Array, n_players: int) -> _Array:
    planes = np.empty((len(slots), n_players, cells.shape[1]), np.int8)
    for i, slot in enumerate(slots):
        for plane in range(n_players):
            owner = np.int8((player[slot] + plane) % n_players)
            for cell in range(cells.shape[1]):
                planes[i, plane, cell] = cells[slot, cell] == owner
    return planes


@jit
def _play_out(rules: _Rules, cells: _Array, n_moves: _Array, slots: _Array, seed: float) -> _Array:
    """Play random moves to the end from each slot. ``seed`` is a random number between 0 and 1."""
    _, _, _, n_players, n_actions, max_moves = rules
    outcomes = np.zeros((len(slots), n_players), np.float32)
    board, open_actions = np.empty(cells.shape[1], np.int8), np.empty(n_actions, np.int64)
    bits = np.uint64(seed * 2.0**53)
    for i, slot in enumerate(slots):
        for cell in range(len(board)):
            board[cell] = cells[slot, cell]
        n_open = 0
        for action in range(n_actions):
            open_actions[n_open] = action
            n_open += board[action] == EMPTY
        mover = n_moves[slot] % n_players
        for _ in range(n_moves[slot], max_moves):
            bits = next_bits(bits)
            pick = (np.int64(bits >> np.uint64(33)) * n_open) >> 31
            action = open_actions[pick]
            if _place(rules, board, action, mover):
                outcomes[i], outcomes[i, mover] = -1, 1
                break
            if board[action] != EMPTY:
                n_open -= 1
                open_actions[pick] = open_actions[n_open]
            mover = mover + 1 if mover + 1 < n_players else 0
    return outcomes
