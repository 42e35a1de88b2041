"""The DNC's memory as pure functions (Graves et al., 2016). B is the batch, N the cells, W their width, R the heads."""

import torch as th
from torch import Tensor

NORM_FLOOR = 1e-3
"""Added to both squared norms of a cosine, so that an empty or barely written cell resembles nothing."""
USAGE_FLOOR = 1e-6
"""Keeps the product of usages, which its gradient divides by, away from 0."""
MASK_FLOOR = 0.1
"""The least that a mask lets through (Csordás and Schmidhuber, 2019), so that a closed one still learns."""
WEIGHT_FLOOR = 1e-6
"""Added to weights whose logarithm is taken."""


def content_weights(memory: Tensor, keys: Tensor, strengths: Tensor, masks: Tensor | None = None) -> Tensor:
    """For each key, a softmax over its cosines with the cells: [B, R, N].

    memory: [B, N, W]. keys: [B, R, W]. strengths: [B, R]. masks: [B, R, W] in (0, 1), laid over keys and cells alike.
    """
    emphasis = th.ones_like(keys) if masks is None else (MASK_FLOOR + (1 - MASK_FLOOR) * masks).square()
    key_scales = ((emphasis * keys.square()).sum(dim=2, keepdim=True) + NORM_FLOOR).rsqrt()
    cell_scales = (emphasis @ memory.square().mT + NORM_FLOOR).rsqrt()
    cosines = (emphasis * keys) @ memory.mT * key_scales * cell_scales
    return (strengths[:, :, None] * cosines).softmax(dim=2)


def retention(free_gates: Tensor, read_weights: Tensor) -> Tensor:
    """How far no head frees a cell that it has just read: [B, N]. free_gates: [B, R]. read_weights: [B, R, N]."""
    return (1 - free_gates[:, :, None] * read_weights).prod(dim=1)


def next_usage(usage: Tensor, write_weights: Tensor, retained: Tensor) -> Tensor:
    """Raised by the last write, lowered by freeing. All are [B, N]."""
    return (usage + write_weights - usage * write_weights) * retained


def allocation_weights(usage: Tensor) -> Tensor:
    """Each cell's free share of what the less used ones leave: [B, N]. Of equals, the first comes first."""
    ordered, order = (USAGE_FLOOR + (1 - USAGE_FLOOR) * usage).sort(dim=1, stable=True)
    left = th.cat([th.ones_like(ordered[:, :1]), ordered[:, :-1]], dim=1).cumprod(dim=1)
    return th.empty_like(usage).scatter(1, order, (1 - ordered) * left)


def mix_write_weights(allocation: Tensor, content: Tensor, allocation_gate: Tensor, write_gate: Tensor) -> Tensor:
    """allocation, content: [B, N]. The gates: [B, 1]."""
    return write_gate * (allocation_gate * allocation + (1 - allocation_gate) * content)


def write(memory: Tensor, weights: Tensor, erase_vector: Tensor, write_vector: Tensor) -> Tensor:
    """Erase, then add. memory: [B, N, W]. weights: [B, N]. The vectors: [B, W]."""
    weights = weights[:, :, None]
    return memory * (1 - weights * erase_vector[:, None]) + weights * write_vector[:, None]


def next_link(link: Tensor, precedence: Tensor, write_weights: Tensor) -> Tensor:
    """A written cell loses its links and follows the last one written. link: [B, N, N]. The others: [B, N]."""
    rows, columns = write_weights[:, :, None], write_weights[:, None]
    link = (1 - rows - columns) * link + rows * precedence[:, None]
    return link * (1 - th.eye(link.shape[1], dtype=link.dtype, device=link.device))


def next_precedence(precedence: Tensor, write_weights: Tensor) -> Tensor:
    """Both are [B, N]."""
    return (1 - write_weights.sum(dim=1, keepdim=True)) * precedence + write_weights


def follow_links(link: Tensor, read_weights: Tensor) -> Tensor:
    """Each head's weights moved to the cells written before, then each head's to those written after: [B, 2 R, N]."""
    return th.cat([read_weights @ link, read_weights @ link.mT], dim=1)


def sharpen(weights: Tensor, exponents: Tensor) -> Tensor:
    """Weights, [B, K, N], raised to exponents, [B, K], and scaled to sum to 1."""
    return (exponents[:, :, None] * (weights.abs() + WEIGHT_FLOOR).log()).softmax(dim=2)


def mix_read_weights(backward: Tensor, content: Tensor, forward: Tensor, modes: Tensor) -> Tensor:
    """The three kinds of weights: [B, R, N]. modes: [B, R, 3]."""
    return modes[:, :, 0:1] * backward + modes[:, :, 1:2] * content + modes[:, :, 2:3] * forward
