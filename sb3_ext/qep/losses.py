"""QEP's mathematics. B is the batch, N an action's branches, O their options together, and P the population."""

from typing import Literal, NamedTuple

import torch as th
from torch import Tensor

from sb3_ext.qep.branches import Branches, polynomials

Fitness = Literal["greedy", "expected", "sampled"]


def td_errors(values: Tensor, best_values: Tensor, targets: Tensor, advantage_learning: float) -> Tensor:
    """The errors of the ``values`` of the actions taken. All have one shape.

    Advantage learning (Bellemare et al., 2016) lowers a target by a share of how far its action is behind the best.
    """
    return values - (targets - advantage_learning * (best_values - values).detach())


def critic_loss(errors: Tensor, weights: Tensor | None) -> Tensor:
    """The mean squared TD error, [B, H], weighted by importance if there are weights, [B, 1]."""
    return (errors.square() if weights is None else weights * errors.square()).mean()


def unit_advantages(q: Tensor, allowed: Tensor | None = None, centre: bool = True) -> Tensor:
    """Shift and scale each state's allowed values to mean 0 and mean size 1, in the same order. All are [B, A]."""
    allowed = th.ones_like(q) if allowed is None else allowed
    count = allowed.sum(dim=1, keepdim=True)
    advantages = q - centre * (q * allowed).sum(dim=1, keepdim=True) / count
    return advantages / ((advantages.abs() * allowed).sum(dim=1, keepdim=True) / count + 1e-6)


class Lesson(NamedTuple):
    """What the critic says of a batch of states."""

    branches: Branches
    values: Tensor  # [B, O]: of the options, or the coefficients of the polynomials
    masks: Tensor  # [B, O]
    best: Tensor  # [B, N]
    gaps: Tensor  # [B, N]: how far the best is above the mean, and so how much the choice matters


def make_lesson(branches: Branches, outputs: Tensor, masks: Tensor | None, normalize: bool) -> Lesson:
    """From one horizon's ``outputs``. With ``normalize``, each branch's values become ``unit_advantages``."""
    values = outputs[:, : branches.n_options]
    masks = th.ones_like(values, dtype=th.bool) if masks is None else masks
    if normalize:
        parts = zip(branches.split(values), branches.split(masks), strict=True)
        values = th.cat([unit_advantages(*part, centre=not branches.continuous) for part in parts], dim=1)
    return Lesson(branches, values, masks, *branches.greedy(values, masks))


def member_losses(
    outputs: Tensor, lesson: Lesson, fitness: Fitness, uniformity_weight: float, draws: Tensor | None = None
) -> Tensor:
    """The loss of each member of a population in each state, summed over the branches: [P, B, n] to [P, B].

    draws: [P, N, B], uniform numbers for the sampled fitness.
    """
    if lesson.branches.continuous:
        return _continuous_losses(outputs, lesson, fitness)
    split, total = lesson.branches.split, th.zeros_like(outputs[..., 0])
    for i, (logits, q, allowed) in enumerate(
        zip(split(outputs), split(lesson.values), split(lesson.masks), strict=True)
    ):
        # Options go first because a softmax over a short last axis is many times slower.
        log_probs = logits.masked_fill(~allowed, -th.inf).transpose(1, 2).contiguous().log_softmax(dim=1)
        probs = log_probs.exp()
        if fitness == "greedy":
            best = lesson.best[:, i].long().expand(len(outputs), 1, -1)
            value = log_probs.gather(1, best)[:, 0] * lesson.gaps[:, i].abs().sqrt()
        elif draws is None:
            value = (probs * q.t()).sum(dim=1)
        else:
            reached = allowed.t() & (probs.cumsum(dim=1) - probs <= draws[: len(outputs), i, None])
            value = q.t().gather(0, (reached * th.arange(q.shape[1], device=q.device)[:, None]).amax(dim=1))
        distance = (probs - (allowed / allowed.sum(dim=1, keepdim=True)).t()).abs().sum(dim=1)
        total += uniformity_weight * distance - (1 - uniformity_weight) * value
    return total


def _continuous_losses(outputs: Tensor, lesson: Lesson, fitness: Fitness) -> Tensor:
    actions = outputs.clamp(-1, 1)
    # Going past a bound costs nothing where the best action is that bound. Elsewhere the cost leads back.
    miss = th.where(actions == lesson.best, 0, outputs - (lesson.best if fitness == "greedy" else actions))
    cost = (miss.square() * lesson.gaps.abs().sqrt()).sum(dim=2)
    return cost if fitness == "greedy" else cost - (polynomials(actions).flatten(2) * lesson.values).sum(dim=2)


def agreement(outputs: Tensor, lesson: Lesson) -> float:
    """The share of an actor's choices, from its ``outputs``, [B, n], that are the critic's.

    For a ``Box``, it is 1 less the mean distance between the two as a share of the range.
    """
    if lesson.branches.continuous:
        return 1 - (outputs.clamp(-1, 1) - lesson.best).abs().mean().item() / 2
    return (lesson.branches.greedy(outputs, lesson.masks)[0] == lesson.best).float().mean().item()
