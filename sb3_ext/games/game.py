"""What a game is: the class that a user writes."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

if TYPE_CHECKING:
    from sb3_ext.games.positions import Positions


class GameError(ValueError):
    """The game broke a rule of the ``Game`` interface, or is of a kind that search cannot play."""


class Game(ABC):
    """The rules of a game of turns, without chance or hidden information. Players and actions count from 0.

    A state may be any object. No method may change one, as search keeps them all.
    """

    n_players: int
    n_actions: int
    max_moves: int = 1000
    """A game that is not over after this many moves is stopped, and counts as a draw."""

    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    """What the constructor was given. A model's file holds them, to make the game again."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        game = super().__new__(cls)
        object.__setattr__(game, "arguments", (args, kwargs))  # it may be a frozen dataclass
        return game

    def __str__(self) -> str:
        return type(self).__name__

    @abstractmethod
    def initial_state(self) -> Any:
        """The state before the first move."""

    @abstractmethod
    def player(self, state: Any) -> int:
        """Who moves. The order is free, and a player may move several times running."""

    @abstractmethod
    def legal_actions(self, state: Any) -> Sequence[int]:
        """At least one, in a state that is not over."""

    @abstractmethod
    def next_state(self, state: Any, action: int) -> Any:
        """A new state."""

    @abstractmethod
    def outcome(self, state: Any) -> Sequence[float] | None:
        """None until the game is over, and then a number from -1 to 1 for each player."""

    @abstractmethod
    def observe(self, state: Any) -> np.ndarray:
        """What the network sees, always of one shape. It must be from the mover's side, or else say who moves."""

    def symmetries(self, observation: np.ndarray, policy: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The pair mirrored or turned, in each way that leaves the game the same. Entries may only change places.

        policy: [n_actions].
        """
        return []

    def key(self, state: Any) -> Hashable:
        """Equal only for equal states. Override it if they cannot be pickled."""
        return pickle.dumps(state)

    def render(self, state: Any) -> str:
        """The state for a person to read."""
        return str(state)

    def board(self, state: Any) -> np.ndarray | None:
        """For a coloured picture in place of that text: [rows, columns] of each cell's owner, -1 where it is empty."""
        return None

    def action_name(self, state: Any, action: int) -> str:
        """What a person types for it."""
        return str(action)

    def positions(self, capacity: int) -> "Positions":
        """Where search keeps its positions. Return a compiled subclass of ``Positions`` to make it faster."""
        from sb3_ext.games.positions import PythonPositions

        return PythonPositions(self, capacity)
