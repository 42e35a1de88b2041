"""One position. Every answer that a game gives passes the checks here."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Any, NoReturn

import numpy as np

from sb3_ext.games.game import Game, GameError

_INTEGERS = (int, np.integer)


class Position:
    """A state, the ``moves`` that led to it, and what the game says of it.

    ``outcome`` is None while the game goes on. Once it is over, ``legal`` is empty and ``player`` means nothing.
    """

    is_forfeit = False
    """Whether the game ended because ``player`` tried an illegal move."""

    def __init__(self, game: Game, before: "Position | None" = None, action: int = 0) -> None:
        """The start of the game, or what follows ``before``. ``play`` is the way that checks the action."""
        self.game = game
        self.moves: tuple[int, ...] = () if before is None else (*before.moves, action)
        self.state: Any = (
            self.ask(game.initial_state) if before is None else self.ask(game.next_state, before.state, action)
        )
        self.player = 0
        self.legal: list[int] = []
        self.outcome = self._outcome()
        self.stopped = self.outcome is None and len(self.moves) >= game.max_moves
        """Whether the move limit ended the game."""
        if self.stopped:
            self.outcome = np.zeros(game.n_players, np.float32)
        elif self.outcome is None:
            self.player, self.legal = self._player(), self._legal()

    @classmethod
    def after(cls, game: Game, moves: Iterable[int]) -> "Position":
        position = cls(game)
        for action in moves:
            position = position.play(action)
        return position

    def play(self, action: int) -> "Position":
        if action not in self.legal:
            reason = "the game is over" if self.outcome is not None else f"the legal actions are {self.legal}"
            raise ValueError(f"{action!r} cannot be played {self.where}: {reason}.")
        return Position(self.game, self, int(action))

    def attempt(self, action: int) -> "Position":
        """As ``play``, but an illegal move ends the game: the mover gets -1, and the others 1."""
        if action in self.legal:
            return self.play(action)
        end = copy(self)
        end.is_forfeit, end.legal = True, []
        end.outcome = np.where(np.arange(self.game.n_players) == self.player, -1, 1).astype(np.float32)
        return end

    def history(self) -> Iterator["Position"]:
        """Every position from the start to this one."""
        position = Position(self.game)
        yield position
        for action in self.moves:
            yield (position := position.play(action))

    def observe(self, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """The observation, which must have ``shape`` if that is given."""
        observation = self.ask(lambda: np.asarray(self.game.observe(self.state)))
        if observation.dtype.kind not in "biuf" or not observation.ndim or not np.isfinite(observation).all():
            self.blame(f"observe must give an array of finite numbers, but it gave {observation!r}")
        if shape is not None and observation.shape != shape:
            self.blame(f"observe gave the shape {observation.shape}, but it gave {shape} at the start")
        return observation

    def mask(self) -> np.ndarray:
        """[n_actions], true for the legal ones."""
        mask = np.zeros(self.game.n_actions, bool)
        mask[self.legal] = True
        return mask

    def board(self) -> np.ndarray | None:
        """[rows, columns] of each cell's owner, if the game has a board."""
        if (given := self.ask(self.game.board, self.state)) is None:
            return None
        board = self.ask(np.asarray, given, int)
        if board.ndim != 2 or board.max() >= self.game.n_players:
            self.blame(f"board must give rows and columns of players' numbers, or -1, but it gave {given!r}")
        return board

    def action_names(self) -> dict[int, str]:
        """Those of the legal actions."""
        return {action: str(self.ask(self.game.action_name, self.state, action)) for action in self.legal}

    @property
    def where(self) -> str:
        return f"after the moves {list(self.moves)}" if self.moves else "at the start"

    def blame(self, fault: str) -> NoReturn:
        raise GameError(f"{self.game} is at fault: {fault}, {self.where}.")

    def ask(self, method: Callable[..., Any], *args: Any) -> Any:
        """Call one of the game's methods. A failure is reported with the moves that led here."""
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

    def _player(self) -> int:
        player = self.ask(self.game.player, self.state)
        if not isinstance(player, _INTEGERS) or not 0 <= player < self.game.n_players:
            if isinstance(player, list | tuple | set):
                self.blame(f"simultaneous moves cannot be searched, and the players to move are {player!r}")
            self.blame(f"the player to move must be from 0 to {self.game.n_players - 1}, but it is {player!r}")
        return int(player)

    def _legal(self) -> list[int]:
        legal = self.ask(lambda: list(self.game.legal_actions(self.state)))
        if not legal:
            self.blame("there is no legal move, but the game is not over. Give an outcome, or an action that passes")
        if not (are_plain := {*map(type, legal)} == {int}) and all(
            isinstance(item, np.integer) or type(item) is int for item in legal
        ):
            are_plain, legal = True, list(map(int, legal))
        if not are_plain or len(set(legal)) < len(legal) or min(legal) < 0 or max(legal) >= self.game.n_actions:
            self.blame(
                f"legal_actions must list different numbers from 0 to {self.game.n_actions - 1}, and not give a mask, "
                f"but it gave {legal}"
            )
        return legal
