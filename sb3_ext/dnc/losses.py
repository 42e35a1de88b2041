"""PPO's objective (Schulman et al., 2017). Every tensor is [B]."""

import torch as th
from torch import Tensor


def clipped_surrogate_loss(log_ratio: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """``log_ratio`` is of the new policy's probability of the action to the old one's."""
    ratio = log_ratio.exp()
    return -th.minimum(ratio * advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * advantages).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """An unbiased estimate of KL(old || new) that is never negative."""
    return (log_ratio.expm1() - log_ratio).mean()
