"""The mathematics of choosing among subgoals. B is the batch and G the subgoals."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from sb3_ext.common.policies import gumbel_like


def squared_error(logits: Tensor, labels: Tensor) -> Tensor:
    """Between the softmax of logits, [B, G], and the one-hot labels, [B]: the mean over both axes."""
    return F.mse_loss(logits.softmax(dim=1), F.one_hot(labels, logits.shape[1]).to(logits.dtype))


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross_entropy": F.cross_entropy,
    "squared_error": squared_error,
}


def choose(logits: Tensor, temperature: float) -> Tensor:
    """A sample, [B], from the softmax of ``logits / temperature``, [B, G]. At 0 it is the argmax.

    The temperature scales Gumbel noise and divides nothing, so no value of it overflows.
    """
    if not 0 <= temperature < np.inf:
        raise ValueError(f"temperature is {temperature}, but it must be finite and at least 0.")
    return (logits + temperature * gumbel_like(logits) if temperature else logits).argmax(dim=1)


def macro_accuracy(guesses: np.ndarray, labels: np.ndarray) -> float:
    """The share of right guesses for each subgoal among the labels, averaged over those. Both are [B]."""
    return float(np.mean([np.mean(guesses[labels == subgoal] == subgoal) for subgoal in np.unique(labels)]))
