"""Whatever can take a seat in a game, and the reference players that agents are measured against."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from sb3_ext.games.game import Game
from sb3_ext.games.position import Position
from sb3_ext.games.positions import Positions
from sb3_ext.games.solver import Solution

REFERENCE_PLAYERS = "random, perfect, or mcts:N with N rollouts a move"
MAX_SIMULATIONS = 1_000_000


class Player(ABC):
    @abstractmethod
    def act(self, positions: Sequence[Position], rng: np.random.Generator) -> Sequence[int]:
        """An action for each of the positions, which are of different games and not over."""

    def opening_actions(self, position: Position) -> Sequence[int]:
        """The moves that a random opening may have in a match against this player."""
        return position.legal


class RandomPlayer(Player):
    def act(self, positions: Sequence[Position], rng: np.random.Generator) -> list[int]:
        return [pick(position.legal, rng) for position in positions]


class PerfectPlayer(Player):
    """Draws among the best moves. Openings against it are perfect too, so that nobody starts from a lost position."""

    def __init__(self, game: Game) -> None:
        self.solution = Solution(game)

    def act(self, positions: Sequence[Position], rng: np.random.Generator) -> list[int]:
        return [pick(self.solution.best_actions(position), rng) for position in positions]

    def opening_actions(self, position: Position) -> list[int]:
        return self.solution.best_actions(position)


class MctsPlayer(Player):
    """UCT with ``n_rollouts`` simulations a move, each judged by one random game. It uses wins that it has proven."""

    def __init__(self, n_rollouts: int, c: float = 2.0) -> None:
        if not 1 <= n_rollouts <= MAX_SIMULATIONS:
            raise ValueError(f"The rollouts a move must be from 1 to {MAX_SIMULATIONS:,}, not {n_rollouts}.")
        self.n_rollouts, self.c = n_rollouts, c

    def act(self, positions: Sequence[Position], rng: np.random.Generator) -> list[int]:
        from sb3_ext.games.search import Uct, search  # numba is slow to import

        return search(*Positions.of(positions), partial(_roll_out, rng), Uct(self.c), self.n_rollouts).actions.tolist()


def _roll_out(rng: np.random.Generator, positions: Positions, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logits only put the untried moves in a random order."""
    return rng.random((len(slots), positions.game.n_actions), np.float32), positions.play_out(slots, rng)


def pick(actions: Sequence[int], rng: np.random.Generator) -> int:
    return actions[int(rng.integers(len(actions)))]


def reference_name(text: str) -> str | None:
    """The standard spelling of a reference player's name, or None if the text is not meant as one."""
    name = text.strip().lower()
    if name in ("random", "perfect"):
        return name
    if not re.match(r"mcts\b(?![/\\.])", name):
        return None
    found = re.fullmatch(r"mcts\s*:\s*(\d[\d_]*|\d{1,3}(?:,\d{3})+|\d+e\d)", name)
    if not found:
        raise ValueError(f"{text!r} must be mcts:N with a whole number of rollouts a move, as in mcts:1000.")
    return f"mcts:{int(float(re.sub('[_,]', '', found[1])))}"


def make_player(name: str, game: Game) -> Player:
    """The reference player ``"random"``, ``"perfect"`` or ``"mcts:N"``."""
    standard = reference_name(str(name))
    if standard is None:
        raise ValueError(f"There is no player {name!r}. Choose {REFERENCE_PLAYERS}.")
    if standard == "perfect":
        return PerfectPlayer(game)
    return RandomPlayer() if standard == "random" else MctsPlayer(int(standard.partition(":")[2]))
