"""The exact solution of a small game."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from sb3_ext.games.game import Game, Position
from sb3_ext.games.python_rules import PythonPositions

if TYPE_CHECKING:
    from sb3_ext.games.value_iteration import ValueTable

MAX_POSITIONS = 100_000
MAX_COMPILED_POSITIONS = 3_000_000


class Solution:
    """Solves a game in which each player maximizes its own expected outcome (max^n).

    Ties between moves are broken at random. With three players or more that may decide who wins, so a position's value
    is the mean over its best moves.

    A game without chance is solved by backward induction. One with chance is solved by value iteration, so its states
    may repeat. If their number times ``max_moves`` is over 4 million, it is solved as if it had no move limit.

    :param game: the game to solve
    :param max_positions: the size beyond which it gives up with ``ValueError``. None means 100,000, or 3 million for a
        game with chance whose rules are compiled.
    """

    _table: "ValueTable | None" = None

    def __init__(self, game: Game, max_positions: int | None = None) -> None:
        if max_positions is None:
            is_fast = game.has_chance and not isinstance(game.positions(1), PythonPositions)
            max_positions = MAX_COMPILED_POSITIONS if is_fast else MAX_POSITIONS
        if game.has_chance:
            from sb3_ext.games.value_iteration import ValueTable  # numba is slow to import

            self._table = ValueTable(game, max_positions)
        else:
            self._induct(game, max_positions)

    def _induct(self, game: Game, max_positions: int) -> None:
        # A state counts separately at each depth, so that repetition ends at the move limit.
        start = Position(game)
        layer = {_key(start): start}
        self._values: dict[Hashable, np.ndarray] = {}
        self._best: dict[Hashable, list[int]] = {}
        open_nodes: list[tuple[Hashable, int, dict[int, Hashable]]] = []
        while layer:
            following: dict[Hashable, Position] = {}
            for key, position in layer.items():
                if position.outcome is not None:
                    self._values[key] = position.outcome.astype(np.float64)
                    continue
                children = {}
                for action in position.legal:
                    child = Position(game, position, action)
                    children[action] = _key(child)
                    following.setdefault(children[action], child)
                open_nodes.append((key, position.player, children))
                if len(open_nodes) + len(self._values) + len(following) > max_positions:
                    raise ValueError(f"{game} has over {max_positions:,} positions, too many for perfect play.")
            layer = following
        for key, player, children in reversed(open_nodes):
            values = {action: self._values[child] for action, child in children.items()}
            top = max(value[player] for value in values.values())
            self._best[key] = [action for action, value in values.items() if value[player] > top - 1e-9]
            self._values[key] = np.mean([values[action] for action in self._best[key]], axis=0)

    def values(self, position: Position) -> np.ndarray:
        """Look up the value of a position.

        :param position: any position of the game
        :return: each player's expected outcome under optimal play, ``[n_players]``
        """
        return self._table.values(position) if self._table else self._values[_key(position)]

    def best_actions(self, position: Position) -> list[int]:
        """Look up the optimal moves.

        :param position: a position in which a player moves
        :return: all actions that are best for the player to move
        """
        if position.chance is not None:
            raise ValueError(f"Chance moves {position.where}, so there is no best action.")
        return self._table.best_actions(position) if self._table else self._best[_key(position)]


def _key(position: Position) -> Hashable:
    return len(position.moves), position.ask(position.game.key, position.state)
