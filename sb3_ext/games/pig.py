"""The dice game Pig."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from sb3_ext.common.checks import check_sizes
from sb3_ext.games.game import Game, Positions, overrides_rules

ROLL, HOLD = range(2)
FACES = 6
LEVELS = 10
"""The entries of an observation for each number."""
_DIE = (1 / FACES,) * FACES


class PigState(NamedTuple):
    """A state of ``Pig``: the banked ``scores``, whose turn it is, its total so far, and whether the die is cast."""

    scores: tuple[int, ...]
    player: int
    turn_total: int
    is_rolling: bool


class Pig(Game):
    """In a turn, a player rolls a die as often as they dare, and then holds to bank the total. A 1 loses that total.

    The first to bank ``goal`` points gets 1, and the others get -1. Action 0 rolls and action 1 holds, which is the
    only move once it wins. Chance's outcome ``k`` is the face ``k + 1``.

    An observation has a row for each score, starting with that of the player to move, then one for the turn's total,
    and one for the score that holding would give. A row is a thermometer code: ten entries that fill one after
    another, from 0 to 1, as the number grows to ``goal``.

    The rules are compiled for search. A subclass that overrides one of them runs in Python.

    :param n_players: the number of players, from 2 to 5
    :param goal: the score that wins, at most 1,000
    """

    n_actions = 2

    def __init__(self, n_players: int = 2, goal: int = 100) -> None:
        check_sizes(n_players=n_players, goal=goal)
        if not 2 <= n_players <= 5:
            raise ValueError(f"n_players is {n_players}, but Pig is for 2 to 5.")
        if goal > 1000:
            raise ValueError(f"goal is {goal}, but it must be at most 1000.")
        self.n_players, self.goal = n_players, goal
        self.max_moves = 10 * n_players * max(goal, 100)  # several times what random play takes

    def initial_state(self) -> PigState:
        return PigState((0,) * self.n_players, 0, 0, False)

    def player(self, state: PigState) -> int:
        return state.player

    def legal_actions(self, state: PigState) -> list[int]:
        return [HOLD] if state.scores[state.player] + state.turn_total >= self.goal else [ROLL, HOLD]

    def chance(self, state: PigState) -> tuple[float, ...] | None:
        return _DIE if state.is_rolling else None

    def next_state(self, state: PigState, action: int) -> PigState:
        scores, player, turn_total, is_rolling = state
        if is_rolling and action > 0:
            return PigState(scores, player, turn_total + action + 1, False)
        if not is_rolling and action == ROLL:
            return PigState(scores, player, turn_total, True)
        if not is_rolling:
            scores = (*scores[:player], scores[player] + turn_total, *scores[player + 1 :])
        return PigState(scores, (player + 1) % self.n_players, 0, False)

    def outcome(self, state: PigState) -> list[float] | None:
        if max(state.scores) < self.goal:
            return None
        return [1.0 if score >= self.goal else -1.0 for score in state.scores]

    def observe(self, state: PigState) -> np.ndarray:
        scores = state.scores[state.player :] + state.scores[: state.player]
        numbers = np.array([*scores, state.turn_total, scores[0] + state.turn_total])
        return (numbers[:, None] * LEVELS / self.goal - np.arange(LEVELS)).clip(0, 1).astype(np.float32)

    def key(self, state: PigState) -> Hashable:
        return state

    def render(self, state: PigState) -> str:
        return "\n".join(
            f"seat {seat + 1}: {score:3}" + f" + {state.turn_total} this turn" * (seat == state.player)
            for seat, score in enumerate(state.scores)
        )

    def action_name(self, state: PigState, action: int) -> str:
        return "roll" if action == ROLL else "hold"

    def chance_name(self, state: PigState, outcome: int) -> str:
        return f"a {outcome + 1}"

    def positions(self, capacity: int) -> Positions:
        if overrides_rules(self, Pig) or type(self).key is not Pig.key:
            return super().positions(capacity)
        from sb3_ext.games.compiled_pig import PigPositions  # numba is slow to import

        return PigPositions(self, capacity)
