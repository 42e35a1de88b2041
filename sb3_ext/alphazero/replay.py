"""The replay buffer of self-play: positions with their policy and value targets."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_ext.alphazero.losses import from_seat, lambda_step
from sb3_ext.games import Positions
from sb3_ext.games.search import SearchResult
from sb3_ext.state import load_state_dict, state_dict, stateful


class Batch(NamedTuple):
    """B positions of a game with A actions and P players."""

    observations: np.ndarray  # [B, *shape]
    legal: np.ndarray  # [B, A]
    policies: np.ndarray  # [B, A]: the policy targets
    values: np.ndarray  # [B, P]: the value targets, with that of the player to move first


def _is_action(move: int) -> bool:
    return move >= 0


def _ring(buffer_size: int, n_games: int) -> tuple[int, int]:
    return max(buffer_size // n_games, 1), n_games


@stateful(
    "PositionBuffer",
    *("observations", "legal", "policies", "values", "players", "followed", "blundered"),
    *("n_added", "open_games"),
)
class PositionBuffer:
    """A ring buffer with a row for each rollout, and a column for each of the ``n_games`` played side by side.

    A position's value target is the search's estimate until its game has ended, and then the λ-return.

    :param buffer_size: the positions to hold, rounded down to whole rows
    :param n_games: the number of columns
    :param observation_space: gives the shape and the type of an observation
    :param n_actions: the game's number of actions
    :param n_players: the game's number of players
    """

    def __init__(
        self, buffer_size: int, n_games: int, observation_space: spaces.Space, n_actions: int, n_players: int
    ) -> None:
        assert observation_space.shape is not None
        ring = _ring(buffer_size, n_games)
        self.observations = np.zeros((*ring, *observation_space.shape), observation_space.dtype)
        self.legal = np.zeros((*ring, n_actions), bool)
        self.policies = np.zeros((*ring, n_actions), np.float32)
        self.values = np.zeros((*ring, n_players), np.float32)
        self.players = np.zeros(ring, np.int32)
        self.followed = np.zeros(ring, bool)
        self.blundered = np.zeros(ring, bool)
        self.n_added = 0
        self.open_games: list[list[int]] = [[] for _ in range(n_games)]
        """The moves so far in each column's unfinished game. An outcome of chance is held as ``~outcome``, below 0."""

    def state(self) -> dict[str, Any]:
        """Return plain data for ``from_state``, without the rows that are still empty."""
        state = state_dict(self)
        filled = {name: item[: self.n_added] for name, item in state.items() if isinstance(item, np.ndarray)}
        return state | filled | {"n_rows": len(self.values)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PositionBuffer":
        """Rebuild a buffer from what ``state`` returned."""
        buffer, n_rows = cls.__new__(cls), state.pop("n_rows")
        for name, item in state.items():
            if isinstance(item, np.ndarray):
                state[name] = np.concatenate([item, np.zeros((n_rows - len(item), *item.shape[1:]), item.dtype)])
        load_state_dict(buffer, {"blundered": np.zeros_like(state["followed"])} | state)  # model format 1 has none
        return buffer

    def fits(self, buffer_size: int, n_games: int) -> bool:
        """Return whether the buffer has the shape that these arguments would give it."""
        return self.players.shape == _ring(buffer_size, n_games)

    def size(self) -> int:
        """Return the number of stored positions."""
        return min(self.n_added, len(self.values)) * len(self.open_games)

    def add(
        self,
        positions: Positions,
        result: SearchResult,
        actions: np.ndarray,
        followed: np.ndarray,
        blundered: np.ndarray | bool = False,
    ) -> None:
        """Store one move of every game.

        :param positions: the positions before the move, a slot for each column
        :param result: what search found there
        :param actions: the moves that are played, ``[n_games]``
        :param followed: false where the move is a random one and not the search's, ``[n_games]``
        :param blundered: true where such a move is one of those that the other players expect, ``[n_games]``
        """
        row = self.n_added % len(self.values)
        self.observations[row] = positions.observe(np.arange(len(actions)))
        self.legal[row], self.players[row], self.blundered[row] = positions.legal, positions.player, blundered
        self.policies[row], self.values[row], self.followed[row] = result.policies, result.values, followed
        for moves, action in zip(self.open_games, actions.tolist(), strict=True):
            moves.append(action)
        self.n_added += 1

    def add_chance(self, columns: np.ndarray, outcomes: np.ndarray) -> None:
        """Note a move of chance in some games. It stores no position. columns, outcomes: ``[G]``."""
        for column, outcome in zip(columns.tolist(), outcomes.tolist(), strict=True):
            self.open_games[column].append(~outcome)

    def open_moves(self) -> list[list[int]]:
        """Return the moves of each unfinished game, as ``Position.after`` takes them."""
        return [[move if move >= 0 else ~move for move in moves] for moves in self.open_games]

    def are_within(self, n_moves: int) -> np.ndarray:
        """Return whether the players have made fewer than so many moves in each unfinished game, ``[n_games]``."""
        return np.array([len([*islice(filter(_is_action, moves), n_moves)]) < n_moves for moves in self.open_games])

    def end_games(self, columns: np.ndarray, outcomes: np.ndarray, value_lambda: float, gamma: float) -> np.ndarray:
        """Turn the stored values of finished games into λ-returns, from their last moves backwards.

        :param columns: the G games that have just ended, ``[G]``
        :param outcomes: their results, ``[G, n_players]``
        :param value_lambda: the λ of the return
        :param gamma: the discount for each move
        :return: the games' lengths in the players' moves, ``[G]``
        """
        lengths = np.array([sum(map(_is_action, self.open_games[column])) for column in columns])
        for column in columns:
            self.open_games[column] = []
        ages = np.arange(min(lengths.max(), len(self.values)))[:, None]
        at = (self.n_added - 1 - ages) % len(self.values), columns
        is_other = np.arange(outcomes.shape[1]) != self.players[at][..., None]
        expected = self.followed[at][..., None] | (self.blundered[at][..., None] & is_other)
        stored, later = self.values[at], outcomes
        targets = np.empty_like(stored)
        for age in range(len(ages)):
            targets[age] = lambda_step(stored[age], later, expected[age], value_lambda)
            later = gamma * targets[age]
        self.values[at] = np.where((ages < lengths)[..., None], targets, stored)
        return lengths

    def sample(self, batch_size: int, symmetries: tuple[np.ndarray, np.ndarray], rng: np.random.Generator) -> Batch:
        """Sample positions uniformly, and apply each symmetry to an equal part of them.

        :param batch_size: the number of positions
        :param symmetries: the permutations of ``symmetry_tables``
        :param rng: the source of randomness
        :return: the positions with their targets
        """
        rows = rng.integers(self.size(), size=batch_size)
        stored = (self.observations, self.legal, self.policies, self.values, self.players)
        observations, legal, policies, values, players = (
            array.reshape(-1, *array.shape[2:]).take(rows, axis=0) for array in stored
        )
        n_parts = len(symmetries[0])
        for part, symmetry in enumerate(rng.permutation(n_parts)):
            share = slice(part * batch_size // n_parts, (part + 1) * batch_size // n_parts)
            cells, actions = (table[symmetry] for table in symmetries)
            for array, order in ((observations.reshape(batch_size, -1), cells), (legal, actions), (policies, actions)):
                array[share] = array[share].take(order, axis=1)
        return Batch(observations, legal, policies, from_seat(values, players))
