"""The ``Game`` interface that a user implements, and the two forms in which the library holds a game's states.

A ``Position`` is one state, with every answer of the game checked. ``Positions`` is a batch of states, for search and
self-play. The three share a module because each refers to the others.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from functools import reduce
from itertools import accumulate
from typing import Any, NoReturn, Self

import numpy as np

from sb3_ext.games.chance import CHANCE, distribution, outcome_at

_INTEGERS = (int, np.integer)
_MAX_DEALS = 1000
_RULES = ("initial_state", "player", "legal_actions", "chance", "next_state", "outcome", "observe")


class GameError(ValueError):
    """The game broke a rule of the ``Game`` interface, or is of a kind that search cannot play."""


class Game(ABC):
    """The rules of a turn-based game without hidden information. Players and actions count from 0.

    A subclass sets ``n_players`` and ``n_actions``, and implements the six abstract methods. A state may be any
    object. No method may change one, because search keeps every state that it has visited. No method may draw random
    numbers either: a game with dice implements ``chance``.
    """

    n_players: int
    """The number of players, 1 or more."""
    n_actions: int
    """The number of actions in the whole game, of which some are legal in each state."""
    max_moves: int = 1000
    """The move limit. A game that is not over after this many moves, chance's included, is stopped as a draw."""

    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    """The constructor's arguments, recorded automatically. A model file holds them, to rebuild the game."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        game = super().__new__(cls)
        object.__setattr__(game, "arguments", (args, kwargs))  # it may be a frozen dataclass
        return game

    def __str__(self) -> str:
        return type(self).__name__

    @abstractmethod
    def initial_state(self) -> Any:
        """Set up the game.

        :return: the state before the first move, the same at every call
        """

    @abstractmethod
    def player(self, state: Any) -> int:
        """Say whose turn it is. The order is free, and a player may move several times in a row.

        :param state: a state that is not over
        :return: the player to move, from 0 to ``n_players - 1``
        """

    @abstractmethod
    def legal_actions(self, state: Any) -> Sequence[int]:
        """List the moves that the player may make. A game in which a player can be stuck needs an action that passes.

        :param state: a state that is not over
        :return: at least one action, as indices below ``n_actions`` and not as a mask
        """

    @abstractmethod
    def next_state(self, state: Any, action: int) -> Any:
        """Make a move.

        :param state: the state before the move, which must stay unchanged
        :param action: one of its legal actions, or the index of an outcome if chance moves
        :return: a new state
        """

    @abstractmethod
    def outcome(self, state: Any) -> Sequence[float] | None:
        """Say whether the game is over, and how it ended.

        :param state: any state of the game
        :return: a number from -1 to 1 for each player, or None while the game goes on
        """

    @abstractmethod
    def observe(self, state: Any) -> np.ndarray:
        """Encode a state for the network, either from the side of the player to move or saying who that is.

        :param state: a state in which a player moves, or the game is over
        :return: an array of booleans or finite numbers, always of the same shape
        """

    def chance(self, state: Any) -> Sequence[float] | np.ndarray | None:
        """Say whether chance moves next, as when a die is rolled or a card is turned up for all to see.

        The library then draws an outcome, and passes its index to ``next_state``. It does not ask ``player``,
        ``legal_actions`` or ``observe`` about such a state. Chance may move first, last, or several times in a row.

        :param state: a state that is not over
        :return: the probability of each outcome, of which there may be any number, or None if a player moves
        """
        return None

    @property
    def has_chance(self) -> bool:
        """Whether chance may ever move.

        :return: by default, whether the game implements ``chance``
        """
        return callable(self.chance) and getattr(self.chance, "__func__", None) is not Game.chance

    def symmetries(self, observation: np.ndarray, policy: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Mirror or rotate a position in each way that leaves the game the same, for data augmentation.

        Entries may only change places: the method is called once on arrays of indices, to find the permutations.

        :param observation: an array of the shape that ``observe`` gives
        :param policy: a number for each action, ``[n_actions]``
        :return: the transformed pairs, without the original. By default there are none.
        """
        return []

    def key(self, state: Any) -> Hashable:
        """Identify a state for the solver. The default pickles it, so override this if states cannot be pickled.

        :param state: any state of the game
        :return: a value that is equal only for equal states
        """
        return pickle.dumps(state)

    def render(self, state: Any) -> str:
        """Show a state to a person.

        :param state: any state of the game
        :return: text of one or more lines, by default ``str(state)``
        """
        return str(state)

    def board(self, state: Any) -> np.ndarray | None:
        """Describe a state as a board, which is then drawn in colour in place of the text of ``render``.

        :param state: any state of the game
        :return: each cell's owner or -1 if it is empty, ``[rows, columns]``. None, the default, means no board.
        """
        return None

    def action_name(self, state: Any, action: int) -> str:
        """Name a move for a person who plays in the terminal.

        :param state: a state that is not over
        :param action: one of its legal actions
        :return: what the person types, which must differ between the legal actions. By default it is the number.
        """
        return str(action)

    def chance_name(self, state: Any, outcome: int) -> str:
        """Name an outcome of chance for a person who plays in the terminal.

        :param state: a state in which chance moves
        :param outcome: the index of one of its possible outcomes
        :return: words that follow "Chance gives", by default with the index
        """
        return f"outcome {outcome}"

    def positions(self, capacity: int) -> "Positions":
        """Allocate the batch in which search keeps its states. ``CompiledGame`` and the built-in games override it.

        :param capacity: the number of slots
        :return: an empty batch, which by default calls the methods above for one state at a time
        """
        from sb3_ext.games.python_rules import PythonPositions  # which builds on this module

        return PythonPositions(self, capacity)


class Position:
    """A state of a game, with the moves that led to it and the game's checked answers about it.

    ``Position(game)`` is the start, and ``play`` gives each position after it. A game that gives a wrong answer or
    raises an exception is reported by a ``GameError`` that lists the moves.

    :param game: the rules
    :param before: the position that this one follows, or None for the start
    :param action: the move made in ``before``. It is not checked here, as it is by ``play``.
    :ivar state: the game's own object
    :ivar moves: the actions and chance's outcomes since the start
    :ivar outcome: each player's result, ``[n_players]``, or None while the game goes on
    :ivar player: the player to move, or -1 for chance. It means nothing once the game is over.
    :ivar legal: the legal actions, or chance's possible outcomes. There are none once the game is over.
    :ivar stopped: whether the move limit ended the game
    """

    is_forfeit = False
    """Whether the game ended because ``player`` tried an illegal move."""
    chance: np.ndarray | None = None
    """The probability of each outcome if chance moves next, and otherwise None."""

    def __init__(self, game: Game, before: "Position | None" = None, action: int = 0) -> None:
        self.game = game
        self.moves: tuple[int, ...] = () if before is None else (*before.moves, action)
        self.state: Any = self.ask(game.next_state, before.state, action) if before else self.ask(game.initial_state)
        self.player = 0
        self.legal: Sequence[int] = []
        self.outcome = self._outcome()
        self.stopped = self.outcome is None and len(self.moves) >= game.max_moves
        if self.outcome is None and game.has_chance and (given := self.ask(game.chance, self.state)) is not None:
            self.player = CHANCE
        if self.stopped:
            self.outcome = np.zeros(game.n_players, np.float32)
        elif self.player == CHANCE:
            self.chance, self.legal = self._distribution(given)
        elif self.outcome is None:
            self.player, self.legal = self._player(), self._legal()

    @classmethod
    def after(cls, game: Game, moves: Iterable[int]) -> "Position":
        """Play a list of moves from the start.

        :param game: the rules
        :param moves: the actions and chance's outcomes, each of which must be possible in its turn
        :return: the position that they lead to
        """
        return reduce(Position.play, moves, cls(game))

    def play(self, action: int) -> "Position":
        """Make a move, and raise ``ValueError`` if it is illegal.

        :param action: one of ``legal``
        :return: the next position. This one stays as it is.
        """
        if action not in self.legal:
            choices = "the legal actions are" if self.chance is None else "chance moves, and its outcomes are"
            reason = "the game is over" if self.outcome is not None else f"{choices} {list(self.legal)}"
            raise ValueError(f"{action!r} cannot be played {self.where}: {reason}.")
        return Position(self.game, self, int(action))

    def roll(self, rng: np.random.Generator) -> "Position":
        """Let chance move, until it is a player's turn or the game is over.

        :param rng: the dice, from which each of chance's moves takes one number
        :return: the position then, which is this one if chance does not move next
        """
        position = self
        while position.chance is not None:
            position = Position(self.game, position, outcome_at(position.chance, position.legal, rng.random()))
        return position

    def attempt(self, action: int) -> "Position":
        """Make a move that may be illegal, in which case the player forfeits the game with -1 and the others get 1.

        :param action: any action
        :return: the next position, or a finished copy of this one with ``is_forfeit`` set
        """
        if action in self.legal:
            return self.play(action)
        end = copy(self)
        end.is_forfeit, end.legal = True, []
        end.outcome = np.where(np.arange(self.game.n_players) == self.player, -1, 1).astype(np.float32)
        return end

    def history(self) -> Iterator["Position"]:
        """Replay the game.

        :return: every position from the start to this one
        """
        return accumulate(self.moves, Position.play, initial=Position(self.game))

    def observe(self, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """Ask the game for the observation, and check that it holds finite numbers.

        :param shape: the shape that it must have, or None for any
        :return: the observation
        """
        observation = self.ask(lambda: np.asarray(self.game.observe(self.state)))
        if observation.dtype.kind not in "biuf" or not observation.ndim or not np.isfinite(observation).all():
            self.blame(f"observe must give an array of finite numbers, but it gave {observation!r}")
        if shape is not None and observation.shape != shape:
            self.blame(f"observe gave the shape {observation.shape}, but it gave {shape} at the start")
        return observation

    def mask(self) -> np.ndarray:
        """Give the legal actions as an action mask.

        :return: booleans, ``[n_actions]``, which are true for the legal actions
        """
        mask = np.zeros(self.game.n_actions, bool)
        if self.chance is None:
            mask[self.legal] = True
        return mask

    def board(self) -> np.ndarray | None:
        """Ask the game for the board, and check it.

        :return: each cell's owner or -1 if it is empty, ``[rows, columns]``, or None if the game has no board
        """
        if (given := self.ask(self.game.board, self.state)) is None:
            return None
        board = self.ask(np.asarray, given, int)
        if board.ndim != 2 or board.max() >= self.game.n_players:
            self.blame(f"board must give rows and columns of players' numbers, or -1, but it gave {given!r}")
        return board

    def action_names(self) -> dict[int, str]:
        """Ask the game what a person types for each move.

        :return: the name of each legal action, or of each possible outcome if chance moves
        """
        name = self.game.action_name if self.chance is None else self.game.chance_name
        return {action: str(self.ask(name, self.state, action)) for action in self.legal}

    @property
    def where(self) -> str:
        """Say which position this is, for messages.

        :return: a phrase such as ``after the moves [3, 4]``
        """
        return f"after the moves {list(self.moves)}" if self.moves else "at the start"

    def blame(self, fault: str) -> NoReturn:
        """Report a mistake in the game's rules at this position.

        :param fault: what the game did wrong
        :return: never, as it raises ``GameError``
        """
        raise GameError(f"{self.game} is at fault: {fault}, {self.where}.")

    def ask(self, method: Callable[..., Any], *args: Any) -> Any:
        """Call the game, and turn any exception into a ``GameError`` that lists the moves that led here.

        :param method: a method of the game, or a function that calls one
        :param args: its arguments
        :return: its result
        """
        try:
            return method(*args)
        except Exception as error:
            raise GameError(f"{self.game} is at fault: it raised {error!r}, {self.where}.") from error

    def _outcome(self) -> np.ndarray | None:
        given = self.ask(self.game.outcome, self.state)
        if given is None:
            return None
        try:
            outcome = np.array(given, np.float32)
        except (TypeError, ValueError):
            outcome = np.empty(0, np.float32)
        if outcome.shape != (self.game.n_players,):
            self.blame(f"the outcome must be None or a number for each of {self.game.n_players} players, not {given!r}")
        if not np.abs(outcome).max() <= 1:
            self.blame(f"the outcome must lie between -1 and 1, but it is {given!r}")
        return outcome

    def _distribution(self, given: Any) -> tuple[np.ndarray, Sequence[int]]:
        try:
            return distribution(given)
        except ValueError as error:
            fault = str(error)
        self.blame(fault)

    def _player(self) -> int:
        player = self.ask(self.game.player, self.state)
        if not isinstance(player, _INTEGERS) or not 0 <= player < self.game.n_players:
            if isinstance(player, list | tuple | set):
                self.blame(f"simultaneous moves cannot be searched, and the players to move are {player!r}")
            hint = " (where dice move, the method chance gives their probabilities)" * (str(player) in ("-1", "None"))
            self.blame(f"the player to move must be from 0 to {self.game.n_players - 1}, but it is {player!r}{hint}")
        return int(player)

    def _legal(self) -> list[int]:
        legal = self.ask(lambda: list(self.game.legal_actions(self.state)))
        if not legal:
            self.blame("there is no legal move, but the game is not over. Give an outcome, or an action that passes")
        kinds = {*map(type, legal)}  # compared exactly, as the booleans of a mask would pass for int
        if kinds != {int} and all(kind is int or issubclass(kind, np.integer) for kind in kinds):
            kinds, legal = {int}, list(map(int, legal))
        if kinds != {int} or len(set(legal)) < len(legal) or min(legal) < 0 or max(legal) >= self.game.n_actions:
            self.blame(
                f"legal_actions must list different numbers from 0 to {self.game.n_actions - 1}, and not give a mask, "
                f"but it gave {legal}"
            )
        return legal


def first_turn(game: Game) -> Position:
    """Return a position in which a player moves, the same at every call: the start, or what chance makes of it."""
    start = Position(game)
    if start.chance is None:
        return start
    rng = np.random.default_rng(0)
    for _ in range(_MAX_DEALS):
        if (position := start.roll(rng)).outcome is None:
            return position
    position.blame("chance keeps ending the game before any player has moved")


class Positions(ABC):
    """A batch of positions in numbered slots, which is how search and self-play use a game.

    ``Game.positions`` makes one. A subclass for compiled rules keeps its states in arrays with a row for each slot,
    extends ``put``, and implements ``advance``, ``observe`` and ``play_out``. For a game with chance it also
    implements ``chance``, and ``keys`` if the game is to be solved. Unfilled slots hold arbitrary values.

    :param game: the rules
    :param capacity: the number of slots
    :ivar over: whether each game is over, ``[capacity]``
    :ivar outcome: the results of the games that are over, ``[capacity, n_players]``
    :ivar player: the player to move in the others, or -1 for chance, ``[capacity]``
    :ivar legal: the masks of their legal actions, ``[capacity, n_actions]``
    """

    def __init__(self, game: Game, capacity: int) -> None:
        self.game = game
        self.over = np.empty(capacity, bool)
        self.outcome = np.empty((capacity, game.n_players), np.float32)
        self.player = np.empty(capacity, np.int32)
        self.legal = np.empty((capacity, game.n_actions), bool)

    @staticmethod
    def of(positions: Sequence[Position]) -> "tuple[Positions, np.ndarray]":
        """Make a batch that holds the given positions.

        :param positions: one or more positions, all under the same rules
        :return: the batch, and the slots of the positions in their order, ``[B]``
        """
        batch = positions[0].game.positions(len(positions))
        for slot, position in enumerate(positions):
            batch.put(slot, position)
        return batch, np.arange(len(positions))

    def put(self, slots: int | np.ndarray, position: Position) -> None:
        """Store a position. A subclass extends this to store its own form of the state.

        :param slots: one slot, or an array of slots that all get the position
        :param position: the position to store
        """
        self.over[slots] = position.outcome is not None
        if position.outcome is None:
            self.player[slots], self.legal[slots] = position.player, position.mask()
        else:
            self.outcome[slots] = position.outcome

    def copy(self, slots: np.ndarray, source: Self, source_slots: np.ndarray) -> None:
        """Copy positions from another batch. Every attribute that is an array is taken to have a row for each slot.

        :param slots: the slots to fill, ``[B]``
        :param source: a batch of the same game
        :param source_slots: the slots to read there, ``[B]``
        """
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):
                array[slots] = getattr(source, name)[source_slots]

    @abstractmethod
    def advance(self, slots: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        """Make a move in each of several positions.

        :param slots: the positions to move from, ``[B]``
        :param actions: a legal action for each, or a possible outcome where chance moves, ``[B]``
        :param targets: the slots that get the next positions, ``[B]``, which may be ``slots`` themselves
        """

    @abstractmethod
    def observe(self, slots: np.ndarray) -> np.ndarray:
        """Encode several positions for the network.

        :param slots: the positions to encode, ``[B]``
        :return: their observations, ``[B, *observation_shape]``
        """

    @abstractmethod
    def play_out(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Play a random rollout to the end of the game from each of several positions, which stay as they are.

        :param slots: the positions to start from, ``[B]``
        :param rng: the source of the random moves
        :return: the outcomes, ``[B, n_players]``
        """

    def chance(self, slots: np.ndarray) -> np.ndarray:
        """Give the probabilities of several positions in which chance moves.

        :param slots: the positions, ``[B]``
        :return: the probability of each outcome, ``[B, K]``, padded with zeros to any K
        """
        raise NotImplementedError(f"{self.game} has chance, so {type(self).__name__} must implement chance.")

    def keys(self, slots: np.ndarray) -> Sequence[Hashable]:
        """Identify several states, for the solver of games with chance.

        :param slots: the positions, ``[B]``
        :return: for each, a value that is equal only for equal states
        """
        raise NotImplementedError(f"For perfect play of {self.game}, {type(self).__name__} must implement keys.")


def row_keys(states: np.ndarray) -> list[bytes]:
    """Return the bytes of each of a batch of states, ``[B, ...]``."""
    rows = np.ascontiguousarray(states).reshape(len(states), -1)
    return rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()


def overrides_rules(game: Game, base: type[Game]) -> bool:
    """Tell whether a subclass of ``base`` has rules of its own, which the batch made for ``base`` would miss."""
    return any(getattr(type(game), name) is not getattr(base, name) for name in _RULES)
