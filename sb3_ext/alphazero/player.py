"""A policy with search, as a player in matches."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from sb3_ext.alphazero import opponents
from sb3_ext.alphazero.inference import make_evaluator
from sb3_ext.alphazero.policies import AlphaZeroPolicy
from sb3_ext.games import Player, Position, Positions
from sb3_ext.games.search import Rule, SearchResult, draw, search


@dataclass
class SearchPlayer(Player):
    """A network with search, as ``AlphaZero.as_player`` makes it.

    :param policy: evaluates the search's new nodes
    :param rule: how the search selects actions
    :param n_simulations: the simulations for each move
    :param deterministic: whether to play the search's best move instead of sampling from its policy
    :param rule_for_weak: the rule that ``act`` takes instead in a game whose other players have seemed weak so far
    """

    policy: AlphaZeroPolicy
    rule: Rule
    n_simulations: int
    deterministic: bool = True
    rule_for_weak: Rule | None = None

    def search(self, positions: Sequence[Position], n_simulations: int | None = None) -> SearchResult:
        """Search a batch of positions, without exploration noise.

        :param positions: positions in which a player moves
        :param n_simulations: the size of the search, or None for the player's own
        :return: the action, policy, values and visit counts of each position
        """
        n_simulations = self.n_simulations if n_simulations is None else n_simulations
        self.policy.set_training_mode(False)
        # Seeded by the past, a position's search is repeatable, and yet no order of trying the dice is favoured.
        seeds = np.array([zlib.crc32(repr(position.moves).encode()) for position in positions])
        evaluator = make_evaluator(self.policy) if n_simulations else self.policy.evaluate  # not worth a copy for one
        return search(*Positions.of(positions), evaluator, self.rule, n_simulations, chance_seeds=seeds)

    def act(self, positions: Sequence[Position], rng: np.random.Generator) -> list[int]:
        if self.rule_for_weak and self.n_simulations:
            self.policy.set_training_mode(False)
            are_weak = opponents.seem_weak(positions, make_evaluator(self.policy, opponents.TEMPERATURE))
            actions = np.empty(len(positions), int)
            for rule, chosen in ((self.rule, ~are_weak), (self.rule_for_weak, are_weak)):
                if chosen.any():
                    actions[chosen] = replace(self, rule=rule, rule_for_weak=None).act(
                        [*compress(positions, chosen)], rng
                    )
            return actions.tolist()
        result = self.search(positions)
        return (result.actions if self.deterministic else draw(result.policies, rng)).tolist()
