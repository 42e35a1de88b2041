"""The mathematics of AdVIL and AdRIL, as pure functions."""

import math
from collections.abc import Iterable

import torch as th
from torch import Tensor
from torch.nn import functional as F


def orthogonality(weights: Iterable[Tensor]) -> Tensor:
    """The sum over matrices, each [out, in], of ‖WᵀW ⊙ (1 − I)‖²."""
    grams = [weight.t() @ weight for weight in weights]
    return th.stack([(gram - gram.diagonal().diag()).square().sum() for gram in grams]).sum()


def gradient_penalty(gradients: Tensor, target: float, one_sided: bool) -> Tensor:
    """The mean of (‖g‖ − target)² over the rows of ``gradients``, [B, D]. ``one_sided`` spares shorter ones."""
    excess = gradients.norm(dim=1) - target
    return (excess.relu() if one_sided else excess).square().mean()


def policy_loss(costs: Tensor, actions: Tensor, expert_actions: Tensor, bc_coef: float) -> Tensor:
    """The critic's cost of the policy's own actions, plus the cloning term. costs: [B]. Actions: [B, A]."""
    return costs.mean() + bc_coef * (actions - expert_actions).square().mean()


def moment_gap(costs: Tensor, expert_costs: Tensor) -> Tensor:
    """How much costlier the critic finds the policy's actions than the expert's, both [B]. The critic widens it."""
    return costs.mean() - expert_costs.mean()


def adril_rewards(in_current_round: Tensor, expert_episodes: int, learner_episodes: int) -> tuple[float, Tensor]:
    """The reward of any expert step, and those of the learner's steps, of which ``in_current_round`` is a mask."""
    return 1 / expert_episodes, (in_current_round.float() - 1) / max(learner_episodes, 1)


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(mean + std · noise), all [B, A], and the logarithm of its density, [B, 1]."""
    raw = th.addcmul(mean, log_std.exp(), noise)
    log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))  # of tanh, exact where it saturates
    log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope
    return raw.tanh(), log_density.sum(dim=1, keepdim=True)
