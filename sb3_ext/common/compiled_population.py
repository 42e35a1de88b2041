"""A whole population's forward pass in one compiled call, for rank-one noise on a ReLU network.

A member goes through all the layers while its activations are in the cache, with eight rows of the batch in a register.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from numba import njit
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.common.simd import fingerprint
from sb3_ext.common.simd.lanes import WIDTH, Lanes, full_like, kernel, magnitude, sqrt
from sb3_ext.common.simd.matrices import add_product, assign, scatter
from sb3_ext.common.simd.views import Matrix, lanes_of

Array = np.ndarray

_LINEAR, _NORM, _RELU = range(3)
_KINDS = {nn.Linear: _LINEAR, nn.LayerNorm: _NORM, nn.ReLU: _RELU}


def run_population(net: nn.Sequential, inputs: Tensor, noise: Sequence[Tensor], sigma: float) -> Tensor:
    """[B, in] to [P, B, out]. ``noise`` has u, then any v, of each parameter in turn, each [P, size]."""
    parameters, layers, width = [], [], inputs.shape[1]
    for layer in net:
        if isinstance(layer, nn.Linear):
            width = layer.out_features
            parameters += [_in_blocks(layer.weight).flatten(), layer.bias]
        elif isinstance(layer, nn.LayerNorm):
            parameters += [layer.weight, layer.bias, inputs.new_tensor([layer.eps])]
        layers.append((_KINDS[type(layer)], width))
    blocks = _in_blocks(inputs)
    widest = max(inputs.shape[1], *(width for _, width in layers)) + WIDTH
    scratch = inputs.new_zeros(2, len(blocks), widest, WIDTH)
    outputs = inputs.new_empty(len(noise[0]), len(inputs), width)
    tensors = (th.cat(parameters), th.cat(list(noise), dim=1), inputs.new_tensor([sigma]), blocks, scratch, outputs)
    _run(np.array(layers), *(tensor.numpy() for tensor in tensors))
    return outputs


def _in_blocks(matrix: Tensor) -> Tensor:
    """[rows, columns] to [rows / 8, columns, 8], filled up with zeros. A block is read in one sweep of the memory."""
    return F.pad(matrix, (0, 0, 0, -len(matrix) % WIDTH)).unflatten(0, (-1, WIDTH)).transpose(1, 2).contiguous()


@kernel
def _weighted_sum(row: Matrix, weights: Array) -> Lanes:
    """Four sums at a time, as an addition has to wait for the one before it."""
    s0 = s1 = s2 = s3 = full_like(row[0], 0)
    for block in range(len(row) // 4):
        k = 4 * block
        s0, s1 = s0 + row[k] * weights[k], s1 + row[k + 1] * weights[k + 1]
        s2, s3 = s2 + row[k + 2] * weights[k + 2], s3 + row[k + 3] * weights[k + 3]
    for k in range(len(row) - len(row) % 4, len(row)):
        s0 += row[k] * weights[k]
    return s0 + s1 + s2 + s3


@kernel
def _linear(out: Matrix, x: Matrix, n_out: int, weight: Array, bias: Array, noise: Array, sigma: float) -> None:
    """x·(W + σ·u·vᵀ)ᵀ = x·Wᵀ + σ·(x·v)·uᵀ. ``weight`` is W in blocks, and ``out`` is padded to match."""
    u, v, shift = noise, noise[n_out:], noise[n_out + x.shape[1] :]
    for i in range(len(x)):
        along = sigma * _weighted_sum(x[i], v)
        for j in range(n_out):
            out[i, j] = along * u[j] + (bias[j] + sigma * shift[j])
    for block in range(len(weight)):
        add_product(out[:, WIDTH * block : WIDTH * (block + 1)], x, weight[block])


@kernel
def _normalize(x: Matrix, parameters: Array, noise: Array, sigma: float) -> None:
    n = x.shape[1]
    for i in range(len(x)):
        # One pass. Measuring from the first value keeps the two moments from cancelling when the mean is large.
        first = x[i, 0]
        total = squares = full_like(first, 0)
        for j in range(n):
            total += x[i, j] - first
            squares += (x[i, j] - first) * (x[i, j] - first)
        mean = first + total / n
        scale = 1 / sqrt((squares - total * total / n) / n + parameters[2 * n])
        for j in range(n):
            gain, bias = parameters[j] + sigma * noise[j], parameters[n + j] + sigma * noise[n + j]
            x[i, j] = (x[i, j] - mean) * scale * gain + bias


@kernel
def _rectify(x: Matrix) -> None:
    for i in range(len(x)):
        for j in range(x.shape[1]):
            x[i, j] = 0.5 * (x[i, j] + magnitude(x[i, j]))  # ``where`` would become a masked store, which is slow


def _define(sources: str) -> Any:
    @njit(cache=True, error_model="numpy", nogil=True)
    def run(
        layers: Array, parameters: Array, noises: Array, sigma: Array, blocks: Array, scratch: Array, outputs: Array
    ) -> None:
        """``layers`` has the kind and the width of each. ``blocks`` is the inputs, [B / 8, in, 8]."""
        _ = sources
        for member in range(len(noises)):
            now, spare, n = lanes_of(scratch[0]), lanes_of(scratch[1]), blocks.shape[1]
            assign(now[:, :n], lanes_of(blocks))
            own, noise = parameters, noises[member]
            for kind, width in layers:
                if kind == _LINEAR:
                    padded = width + -width % WIDTH
                    weight, own = own[: n * padded].reshape(-1, n, WIDTH), own[n * padded :]
                    _linear(spare[:, :padded], now[:, :n], width, weight, own, noise, sigma[0])
                    now, spare, own, noise, n = spare, now, own[width:], noise[2 * width + n :], width
                elif kind == _NORM:
                    _normalize(now[:, :n], own, noise, sigma[0])
                    own, noise = own[2 * n + 1 :], noise[2 * n :]
                else:
                    _rectify(now[:, :n])
            for i in range(len(now)):
                scatter(outputs[member, WIDTH * i : WIDTH * (i + 1)], now[i : i + 1, :n])

    return run


_run = _define(fingerprint())
