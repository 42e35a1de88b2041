"""The rules by which a search selects its actions, and the schedule of sequential halving."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class Puct:
    """AlphaZero's PUCT rule (Silver et al., 2018). The search's policy is each action's share of the root's visits.

    A search that explores mixes Dirichlet noise into the root's priors, and samples its action from the policy.

    :param c_puct: the weight of the exploration term against Q
    :param dirichlet_alpha: the concentration of the noise. A smaller one puts it on fewer actions.
    :param noise_fraction: the share of the root's priors that the noise replaces
    :param gamma: the discount for each move. Below 1, players hasten a win and put off a loss.
    :param blunder_rate: the probability of a random move by an opponent of the root's player who cannot win at once
    """

    c_puct: float = 1.0
    dirichlet_alpha: float = 1.0
    noise_fraction: float = 0.25
    gamma: float = 1.0
    blunder_rate: float = 0.0


@dataclass(frozen=True)
class Gumbel:
    """Gumbel MuZero's rule (Danihelka et al., 2022): sequential halving at the root, deterministic selection below it.

    The search's policy is the softmax of ``logit + (c_visit + max visits) * c_scale * Q``. Values keep their range of
    -1 to 1, and are not rescaled at each node. A search that explores adds Gumbel noise to the root's logits.

    :param c_scale: the weight of Q against the logits
    :param c_visit: the visit count at which the weight of Q starts
    :param max_considered: the number of the root's actions with which sequential halving starts
    :param gamma: the discount for each move. Below 1, players hasten a win and put off a loss.
    :param blunder_rate: the probability of a random move by an opponent of the root's player who cannot win at once
    """

    c_scale: float = 0.1
    c_visit: float = 50.0
    max_considered: int = 16
    gamma: float = 1.0
    blunder_rate: float = 0.0


@dataclass(frozen=True)
class Uct:
    """UCT (Kocsis and Szepesvári, 2006), which uses no priors. It also backs up proven wins and losses.

    :param c: the weight of the exploration term against Q
    """

    c: float = 2.0


Rule = Puct | Gumbel | Uct


@lru_cache(maxsize=16)
def halving_schedule(max_considered: int, n_simulations: int) -> np.ndarray:
    """Plan sequential halving: each phase gives the remaining actions equal visits, and then half of them drop out.

    :return: ``[n_simulations, max_considered]``. With m actions considered, simulation i goes to the best action that
        has been visited ``table[i, m - 1]`` times.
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
