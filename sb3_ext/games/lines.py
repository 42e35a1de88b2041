"""The games that are won by a row of one's own pieces: tic-tac-toe, Connect Four, Gomoku and their kin."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from sb3_ext.common.checks import check_sizes
from sb3_ext.games.game import Game, Positions, overrides_rules

EMPTY = -1
MARKS = "XOYZABCDEFGHIJKLMNPQRSTUVW"
DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


class LineState(NamedTuple):
    """A state of ``LineGame``. ``cells`` has each cell's owner or ``EMPTY``, row by row from the top left."""

    cells: tuple[int, ...]
    n_moves: int
    winner: int | None


class LineGame(Game):
    """Players take turns to place a piece. The first with ``in_a_row`` in a line gets 1, and the others get -1.

    A full board is a draw, worth 0. An observation is ``[n_players, rows, columns]``: a plane of the pieces of the
    player to move, then one of the next player's, and so on. The defaults give tic-tac-toe.

    The rules are compiled for search. A subclass that overrides one of them runs in Python, and has no symmetries
    unless it defines its own.

    :param rows: the height of the board
    :param columns: the width of the board
    :param in_a_row: the length of a winning line, which may be horizontal, vertical or diagonal
    :param n_players: the number of players, at most 26
    :param gravity: whether pieces fall. An action is then a column, and otherwise ``row * columns + column``.
    """

    def __init__(
        self, rows: int = 3, columns: int = 3, in_a_row: int = 3, n_players: int = 2, gravity: bool = False
    ) -> None:
        check_sizes(rows=rows, columns=columns, in_a_row=in_a_row, n_players=n_players)
        if in_a_row > max(rows, columns):
            raise ValueError(f"in_a_row is {in_a_row}, but no line on a board of {rows} by {columns} is that long.")
        if n_players > len(MARKS):
            raise ValueError(f"n_players is {n_players}, but it must be at most {len(MARKS)}.")
        if gravity not in (True, False):
            raise ValueError(f"gravity is {gravity!r}, but it must be true or false.")
        self.rows, self.columns, self.in_a_row, self.gravity = rows, columns, in_a_row, bool(gravity)
        self.n_players = n_players
        self.n_actions = columns if gravity else rows * columns
        self.max_moves = rows * columns

    def initial_state(self) -> LineState:
        return LineState((EMPTY,) * (self.rows * self.columns), 0, None)

    def player(self, state: LineState) -> int:
        return state.n_moves % self.n_players

    def legal_actions(self, state: LineState) -> list[int]:
        # With gravity, these are the cells of the top row.
        return [action for action in range(self.n_actions) if state.cells[action] == EMPTY]

    def next_state(self, state: LineState, action: int) -> LineState:
        cells, player, cell = list(state.cells), self.player(state), action
        while self.gravity and cell + self.columns < len(cells) and cells[cell + self.columns] == EMPTY:
            cell += self.columns
        cells[cell] = player
        won = any(
            1 + self._run(cells, cell, down, right) + self._run(cells, cell, -down, -right) >= self.in_a_row
            for down, right in DIRECTIONS
        )
        return LineState(tuple(cells), state.n_moves + 1, player if won else None)

    def _run(self, cells: Sequence[int], cell: int, down: int, right: int) -> int:
        """Count the pieces of the same owner that follow ``cell`` in one direction."""
        (row, column), length = divmod(cell, self.columns), 0
        while 0 <= (row := row + down) < self.rows and 0 <= (column := column + right) < self.columns:
            if cells[row * self.columns + column] != cells[cell]:
                break
            length += 1
        return length

    def outcome(self, state: LineState) -> list[float] | None:
        if state.winner is not None:
            return [1.0 if player == state.winner else -1.0 for player in range(self.n_players)]
        return [0.0] * self.n_players if state.n_moves == len(state.cells) else None

    def observe(self, state: LineState) -> np.ndarray:
        owners = (self.player(state) + np.arange(self.n_players)) % self.n_players
        return (np.reshape(state.cells, (self.rows, self.columns)) == owners[:, None, None]).astype(np.int8)

    def symmetries(self, observation: np.ndarray, policy: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        if overrides_rules(self, LineGame):  # other rules may tell left from right
            return []
        pairs = [(observation, policy.reshape(-1, self.columns))]
        for axis in (-1,) if self.gravity else (-1, -2):
            pairs += [(np.flip(planes, axis), np.flip(moves, axis)) for planes, moves in pairs]
        if not self.gravity and self.rows == self.columns:
            pairs += [(planes.swapaxes(-1, -2), moves.T) for planes, moves in pairs]
        return [(planes, moves.ravel()) for planes, moves in pairs[1:]]

    def key(self, state: LineState) -> Hashable:
        return state

    def board(self, state: LineState) -> np.ndarray:
        return np.reshape(state.cells, (self.rows, self.columns))

    def render(self, state: LineState) -> str:
        return "\n".join(
            " ".join("." if owner == EMPTY else MARKS[owner] for owner in row) for row in self.board(state)
        )

    def positions(self, capacity: int) -> Positions:
        if overrides_rules(self, LineGame):
            return super().positions(capacity)
        from sb3_ext.games.compiled_lines import LinePositions  # numba is slow to import

        return LinePositions(self, capacity)
