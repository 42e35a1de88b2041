"""A policy with search, as a player in matches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sb3_ext.alphazero.policies import AlphaZeroPolicy
from sb3_ext.games import Player, Position, Positions
from sb3_ext.games.search import Rule, SearchResult, draw, search


@dataclass
class SearchPlayer(Player):
    """Unless it is ``deterministic``, it draws its moves from the search's policy."""

    policy: AlphaZeroPolicy
    rule: Rule
    n_simulations: int
    deterministic: bool = True

    def search(self, positions: Sequence[Position], n_simulations: int | None = None) -> SearchResult:
        n_simulations = self.n_simulations if n_simulations is None else n_simulations
        self.policy.set_training_mode(False)
        return search(*Positions.of(positions), self.policy.evaluate, self.rule, n_simulations)

    def act(self, positions: Sequence[Position], rng: np.random.Generator) -> list[int]:
        result = self.search(positions)
        return (result.actions if self.deterministic else draw(result.policies, rng)).tolist()
