"""The ways in which a search chooses its moves.

``gamma`` shrinks a value for each move that it lies ahead, which makes players hasten a win and put off a loss.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class Puct:
    """AlphaZero's rule (Silver et al., 2018). The policy is the share of the visits.

    To explore, it mixes ``noise_fraction`` of Dirichlet noise into the root's priors and draws the action from the
    policy.
    """

    c_puct: float = 1.0
    dirichlet_alpha: float = 1.0
    noise_fraction: float = 0.25
    gamma: float = 1.0


@dataclass(frozen=True)
class Gumbel:
    """Sequential halving among the root's ``max_considered`` best moves (Danihelka et al., 2022).

    The policy is the softmax of ``logit + (c_visit + most visits) * c_scale * Q``. To explore, it adds Gumbel noise
    to the root's logits.
    """

    c_scale: float = 0.1
    c_visit: float = 50.0
    max_considered: int = 16
    gamma: float = 1.0


@dataclass(frozen=True)
class Uct:
    """Upper confidence bounds without priors (Kocsis and Szepesvári, 2006). It also backs up proven outcomes."""

    c: float = 2.0


Rule = Puct | Gumbel | Uct


@lru_cache(maxsize=16)
def halving_schedule(max_considered: int, n_simulations: int) -> np.ndarray:
    """[n_simulations, max_considered]: with m moves in the running, column m - 1 has the visits of the next one.

    Each phase gives the moves that are left equal visits, and then half of them drop out.
    """
    table = np.empty((n_simulations, max_considered), np.int64)
    for considered in range(1, max_considered + 1):
        n_phases = max(math.ceil(math.log2(considered)), 1)
        left, visits, due = considered, 0, list[int]()
        while len(due) < n_simulations:
            for _ in range(max(n_simulations // (n_phases * left), 1)):
                due += [visits] * left
                visits += 1
            left = max(left // 2, min(considered, 2))
        table[:, considered - 1] = due[:n_simulations]
    return table
