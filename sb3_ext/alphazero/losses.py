"""AlphaZero's losses and value targets as pure functions. B is the batch size, A the actions and P the players."""

import numpy as np
import torch as th
from torch import Tensor


def policy_losses(logits: Tensor, legal: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the policy loss, and the loss that discourages illegal actions.

    :param logits: the network's logits for all actions, ``[B, A]``
    :param legal: true for the legal actions, ``[B, A]``
    :param target: the search's policy, ``[B, A]``, which sums to 1 and is 0 for illegal actions
    :return: the mean cross-entropy of the softmax over the legal actions, and the mean negative logarithm of the legal
        actions' probability under the softmax over all actions
    """
    log_legal = logits.masked_fill(~legal, -th.inf).logsumexp(dim=1)
    return (log_legal - (target * logits).sum(dim=1)).mean(), (logits.logsumexp(dim=1) - log_legal).mean()


def value_loss(values: Tensor, target: Tensor) -> Tensor:
    """Compute the value loss.

    :param values: the network's values, ``[B, P]``
    :param target: the value targets, ``[B, P]``
    :return: the squared error, averaged over positions and players
    """
    return (values - target).square().mean()


def lambda_step(searched: np.ndarray, later: np.ndarray, followed: np.ndarray, value_lambda: float) -> np.ndarray:
    """Take one step back along a game in the recursion of the λ-return.

    :param searched: the search's values of a position, ``[B, P]``
    :param later: the discounted target of the next position, or the outcome, ``[B, P]``
    :param followed: whether each player expected such a move as was played, ``[B, P]``, or all of them, ``[B]``. What
        comes after any other move says nothing about the position, so the return is cut there.
    :param value_lambda: the weight of ``later`` against ``searched``
    :return: the position's value target, ``[B, P]``
    """
    return searched + value_lambda * followed.reshape(len(followed), -1) * (later - searched)


def from_seat(values: np.ndarray, seats: np.ndarray) -> np.ndarray:
    """Rotate values so that a given player's comes first, which is the network's order.

    :param values: a value for each player, ``[B, P]``
    :param seats: the player to put first in each row, ``[B]``. Negated seats undo the rotation.
    :return: the rotated values, ``[B, P]``
    """
    n_players = values.shape[1]
    return values[np.arange(len(values))[:, None], (np.arange(n_players) + seats[:, None]) % n_players]
