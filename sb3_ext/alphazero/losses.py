"""AlphaZero's losses and targets. B positions, A actions, P players."""

import numpy as np
import torch as th
from torch import Tensor


def policy_losses(logits: Tensor, legal: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The cross-entropy of the softmax over the legal moves, and -log of their share of the softmax over all moves.

    logits, legal, target: [B, A]. The target sums to 1, and is 0 where a move is not legal.
    """
    log_legal = logits.masked_fill(~legal, -th.inf).logsumexp(dim=1)
    return (log_legal - (target * logits).sum(dim=1)).mean(), (logits.logsumexp(dim=1) - log_legal).mean()


def value_loss(values: Tensor, target: Tensor) -> Tensor:
    """The squared error, averaged over positions and players. values, target: [B, P]."""
    return (values - target).square().mean()


def lambda_step(searched: np.ndarray, later: np.ndarray, followed: np.ndarray, value_lambda: float) -> np.ndarray:
    """A position's value target, from the search's values there and the target of the next position, [B, P] each.

    followed: [B], false where a random move was played, after which the game says nothing about the position.
    """
    return searched + value_lambda * followed[:, None] * (later - searched)


def from_seat(values: np.ndarray, seats: np.ndarray) -> np.ndarray:
    """Turn each row of [B, P] so that it begins at its seat, [B]. Negative seats turn it back."""
    n_players = values.shape[1]
    return values[np.arange(len(values))[:, None], (np.arange(n_players) + seats[:, None]) % n_players]
