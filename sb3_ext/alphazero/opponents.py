"""Judges from their moves so far whether a player's opponents are weak."""

from collections.abc import Sequence

import numpy as np

from sb3_ext.games import Position, Positions
from sb3_ext.games.chance import CHANCE
from sb3_ext.games.search import Evaluator, Puct, search

TEMPERATURE = 1.5
"""Softens the network's policy, which is surer of its own style than good play is."""
STRONG, WEAK = 0.2, 0.7
"""The share of the moves of either kind of opponent that are random, as far as the network can tell."""
ODDS = 2
"""How much likelier a weak opponent must be. Taking a strong one for weak costs more than the other mistake."""
OPENING, WINDOW = 2, 24
"""The first moves are not judged, as they may be a matter of taste, nor those before the latest so many."""


def log_odds(probabilities: np.ndarray, n_legal: np.ndarray) -> np.ndarray:
    """Return how much likelier a weak opponent is than a strong one to make moves of these probabilities, in nats."""
    weak, strong = ((1 - share) * probabilities + share / n_legal for share in (WEAK, STRONG))
    return np.log(weak / strong)


def seem_weak(positions: Sequence[Position], evaluator: Evaluator) -> np.ndarray:
    """Tell whether the other players' moves look more like a weak opponent's than a strong one's.

    :param positions: positions in which a player moves
    :param evaluator: the network, with its logits divided by ``TEMPERATURE``
    :return: a verdict on the opponents in each, ``[B]``
    """
    lengths, players = np.array([(len(position.moves), position.player) for position in positions]).T
    games, _ = Positions.of([Position(positions[0].game)] * len(positions))
    evidence = np.zeros(len(positions))
    for step in range(lengths.max()):
        slots = np.flatnonzero(step < lengths)
        moves, movers = np.array([positions[slot].moves[step] for slot in slots.tolist()]), games.player[slots]
        is_judged = (
            (movers != players[slots]) & (movers != CHANCE) & (step >= np.maximum(lengths[slots] - WINDOW, OPENING))
        )
        if len(judged := slots[is_judged]):
            policies = search(games, judged, evaluator, Puct(), 0).policies
            evidence[judged] += log_odds(
                policies[np.arange(len(judged)), moves[is_judged]], games.legal[judged].sum(axis=1)
            )
        games.advance(slots, moves, slots)
    return evidence > np.log(ODDS)
