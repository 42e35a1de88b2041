"""``History``'s reading by lag as one compiled call, whose twin in torch builds a weighting for each step.

T is the number of steps, B of sequences, K the length of the window, and a summary is one vector of ``WIDTH`` lanes.
"""

from typing import Any

import numpy as np
import torch as th
from torch import Tensor
from torch.autograd.function import once_differentiable

from sb3_ext.compiled.cache import jit
from sb3_ext.compiled.lanes import WIDTH, full_like
from sb3_ext.compiled.views import load, store
from sb3_ext.dnc.compiled.function import as_arrays

N_HEADS = 4


@jit
def _forward(weights: np.ndarray, summaries: np.ndarray, ages: np.ndarray, reads: np.ndarray) -> None:
    window = weights.shape[1]
    for b in range(len(summaries)):
        own = summaries[b]
        for t in range(len(ages)):
            s0 = s1 = s2 = s3 = full_like(load(own, 0, 0), 0)
            for k in range(max(window - int(ages[t, b]), 0), window):
                x = load(own, t + k, 0)
                s0, s1 = s0 + x * weights[0, k], s1 + x * weights[1, k]
                s2, s3 = s2 + x * weights[2, k], s3 + x * weights[3, k]
            for head, read in enumerate((s0, s1, s2, s3)):
                store(reads[t], b, head * WIDTH, read)


@jit
def _backward(given: tuple[np.ndarray, ...], d_weights: np.ndarray, d_summaries: np.ndarray) -> None:
    """Add to the gradients. ``d_weights`` is ``[K, heads * WIDTH]``, whose lanes the caller sums."""
    weights, summaries, ages, d_reads = given
    window = weights.shape[1]
    for b in range(len(summaries)):
        own, d_own = summaries[b], d_summaries[b]
        for t in range(len(ages)):
            grads = d_reads[t]
            for k in range(max(window - int(ages[t, b]), 0), window):
                x, d_x = load(own, t + k, 0), load(d_own, t + k, 0)
                for head in range(N_HEADS):
                    grad = load(grads, b, head * WIDTH)
                    d_x += grad * weights[head, k]
                    store(d_weights, k, head * WIDTH, load(d_weights, k, head * WIDTH) + grad * x)
                store(d_own, t + k, 0, d_x)


class ReadByLag(th.autograd.Function):
    """Takes the weights, ``[N_HEADS, K]``, the summaries, ``[B, K + T, WIDTH]``, and the ages, ``[T, B]``."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, summaries: Tensor, ages: Tensor) -> Tensor:
        ctx.save_for_backward(weights, summaries, ages)
        reads = summaries.new_empty(*ages.shape, N_HEADS * WIDTH)
        _forward(*as_arrays(weights, summaries, ages, reads))
        return reads

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_reads: Tensor) -> Any:
        weights, summaries, _ = ctx.saved_tensors
        d_weights, d_summaries = (
            weights.new_zeros(weights.shape[1], N_HEADS * WIDTH),
            weights.new_zeros(summaries.shape),
        )
        _backward(as_arrays(*ctx.saved_tensors, d_reads), *as_arrays(d_weights, d_summaries))
        return d_weights.view(-1, N_HEADS, WIDTH).sum(dim=2).T, d_summaries, None
