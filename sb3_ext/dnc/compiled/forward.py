"""One step of a layer, from the frame ``old`` to the frame ``new``. Each kernel names its twin in torch."""

import numpy as np

from sb3_ext.compiled.frames import Frame
from sb3_ext.compiled.lanes import full_like, kernel, log, magnitude, sigmoid, softplus, sqrt, tanh, where
from sb3_ext.compiled.matrices import add_dots, add_linear, add_product, assign, dot, fill, softmax, square
from sb3_ext.compiled.views import Matrix
from sb3_ext.dnc.addressing import MASK_FLOOR, NORM_FLOOR, USAGE_FLOOR, WEIGHT_FLOOR

BAND = 8
"""The rows of the link matrix that go through all of their work together, while they are in the fastest cache."""


@kernel
def columns_of(frame: Frame, layer: int) -> tuple[int, int]:
    """Return the start and the stop of an LSTM layer's inputs among the controller's."""
    layers, size = frame.hidden.shape
    stop = frame.controller_inputs.shape[1] - 2 * size * (layers - 1 - layer)
    return stop - 2 * size if layer else 0, stop


@kernel
def control(old: Frame, new: Frame, weight: np.ndarray, bias: np.ndarray) -> None:
    """Compute ``Layer._control``. The step's input already stands first in ``new.controller_inputs``."""
    inputs, gates, hidden = new.controller_inputs, new.gates, new.hidden
    cell, old_cell, cell_tanh = new.cell, old.cell, new.cell_tanh
    layers, size = hidden.shape
    assign(gates, bias)
    for k in range(layers):
        start, stop = columns_of(new, k)
        below = hidden[k - 1 : k] if k else old.flat_reads
        assign(inputs[:, stop - size - below.shape[1] : stop - size], below)
        assign(inputs[:, stop - size : stop], old.hidden[k : k + 1])
        add_linear(gates[k : k + 1], inputs[:, start:stop], weight[:, start:stop])
        for j in range(size):
            i, f = sigmoid(gates[k, j]), sigmoid(gates[k, size + j])
            g, o = tanh(gates[k, 2 * size + j]), sigmoid(gates[k, 3 * size + j])
            gates[k, j], gates[k, size + j], gates[k, 2 * size + j], gates[k, 3 * size + j] = i, f, g, o
            cell[k, j] = f * old_cell[k, j] + i * g
        for j in range(size):
            cell_tanh[k, j] = tanh(cell[k, j])
            hidden[k, j] = gates[k, 3 * size + j] * cell_tanh[k, j]


@kernel
def access(old: Frame, new: Frame, spare: Frame, weight: np.ndarray, bias: np.ndarray, wipe_freed: bool) -> None:
    """Compute ``Layer._access``, given the interface layer's weight and bias. ``spare`` is scratch space."""
    heads = new.reads.shape[0]
    _interface(new, weight, bias)
    _usage(old, new)
    _allocation(new)
    _content(old.memory, new, heads, heads + 1, spare.memory)
    _write(old, new, wipe_freed)
    _precedence(old, new)
    fill(new.followed, 0.0)
    for first in range(0, len(new.link), BAND):
        _link(old, new, first, min(first + BAND, len(new.link)))
    _sharpen(new)
    _content(new.memory, new, heads - heads, heads, spare.memory)
    _read(new)


@kernel
def _interface(new: Frame, weight: np.ndarray, bias: np.ndarray) -> None:
    """Compute the interface vector and ``Layer._activate``."""
    sigmoids, oneplus = new.sigmoids, new.oneplus
    assign(new.interface, bias)
    add_linear(new.interface, new.hidden[-1:], weight[:, :])
    for j in range(sigmoids.shape[1]):
        sigmoids[0, j] = sigmoid(sigmoids[0, j])
    for j in range(oneplus.shape[1]):
        oneplus[0, j] = 1 + softplus(oneplus[0, j])
    softmax(new.read_modes)


@kernel
def _usage(old: Frame, new: Frame) -> None:
    """Compute ``retention`` and ``next_usage``."""
    gates, read_weights = new.free_gates, old.read_weights
    for n in range(read_weights.shape[1]):
        used, written = old.usage[0, n], old.write_weights[0, n]
        retained = full_like(used, 1)
        for r in range(len(read_weights)):
            retained *= 1 - gates[0, r] * read_weights[r, n]
        new.retained[0, n] = retained
        new.usage[0, n] = (used + written - used * written) * retained
        new.floored[0, n] = USAGE_FLOOR + (1 - USAGE_FLOOR) * new.usage[0, n]


@kernel
def _allocation(new: Frame) -> None:
    """Compute the products of ``allocation_weights``. Lanes cannot be sorted apart, so all pairs are compared."""
    usage, usage_prod = new.floored, new.usage_prod
    for i in range(usage.shape[1]):
        own, product = usage[0, i], full_like(usage[0, i], 1)
        for j in range(i):
            earlier = usage[0, j] <= own
            product *= where(earlier, usage[0, j], 1)
            usage_prod[0, j] *= where(earlier, 1, own)
        usage_prod[0, i] = product


@kernel
def _content(memory: Matrix, new: Frame, first: int, stop: int, squares: Matrix) -> None:
    """Compute ``content_weights`` for the heads ``first:stop``. ``squares`` is scratch space."""
    keys, masks, mask_sq, masked = new.keys, new.masks, new.mask_sq, new.masked_keys
    cosines, cell_scales, content = new.cosines, new.cell_scales, new.content
    for r in range(first, stop):
        for w in range(keys.shape[1]):
            mask = MASK_FLOOR + (1 - MASK_FLOOR) * masks[r, w] if len(masks) else full_like(keys[r, w], 1)
            mask_sq[r, w] = mask * mask
            masked[r, w] = mask_sq[r, w] * keys[r, w]
    square(squares, memory)
    fill(cosines[first:stop], 0.0)
    fill(cell_scales[first:stop], NORM_FLOOR)
    add_dots(cosines[first:stop], masked[first:stop], memory)
    add_dots(cell_scales[first:stop], mask_sq[first:stop], squares)
    for r in range(first, stop):
        key_scale, strength = 1 / sqrt(dot(masked, r, keys, r) + NORM_FLOOR), new.strengths[0, r]
        new.key_scales[0, r] = key_scale
        for n in range(len(memory)):
            cell_scales[r, n] = 1 / sqrt(cell_scales[r, n])
            cosines[r, n] *= key_scale * cell_scales[r, n]
            content[r, n] = strength * cosines[r, n]
    softmax(content[first:stop])


@kernel
def _write(old: Frame, new: Frame, wipe_freed: bool) -> None:
    """Compute ``mix_write_weights`` and ``write``."""
    memory, old_memory, erase, vector = new.memory, old.memory, new.erase_vector, new.write_vector
    gate, allocating = new.write_gate[0, 0], new.allocation_gate[0, 0]
    for n in range(len(memory)):
        allocation = (1 - new.floored[0, n]) * new.usage_prod[0, n]
        weight = gate * (allocating * allocation + (1 - allocating) * new.content[-1, n])
        new.write_weights[0, n] = weight
        kept = new.retained[0, n] if wipe_freed else full_like(gate, 1)
        for w in range(memory.shape[1]):
            memory[n, w] = old_memory[n, w] * kept * (1 - weight * erase[0, w]) + weight * vector[0, w]


@kernel
def _precedence(old: Frame, new: Frame) -> None:
    """Compute ``next_precedence``."""
    weights, unwritten = new.write_weights, full_like(new.write_gate[0, 0], 1)
    for i in range(weights.shape[1]):
        unwritten -= weights[0, i]
    for i in range(weights.shape[1]):
        new.precedence[0, i] = unwritten * old.precedence[0, i] + weights[0, i]


@kernel
def _link(old: Frame, new: Frame, first: int, stop: int) -> None:
    """Compute the rows ``first:stop`` of ``next_link``, and add their share of ``follow_links``."""
    link, old_link, weights, precedence = new.link, old.link, new.write_weights, old.precedence
    for i in range(max(first, 0), stop):
        own = weights[0, i]
        for j in range(len(link)):
            link[i, j] = (1 - own - weights[0, j]) * old_link[i, j] + own * precedence[0, j]
        link[i, i] = full_like(own, 0)
    followed, read_weights, heads = new.followed, old.read_weights, len(old.read_weights)
    add_product(followed[:heads], read_weights[:, first:stop], link[first:stop])
    add_dots(followed[heads:, first:stop], read_weights, link[first:stop])


@kernel
def _sharpen(new: Frame) -> None:
    """Compute ``sharpen``, if the layer has that option."""
    followed, logarithms, sharpened = new.followed, new.logarithms, new.sharpened
    for k in range(len(sharpened)):
        exponent = new.sharpness[0, k]
        for n in range(followed.shape[1]):
            logarithms[k, n] = log(magnitude(followed[k, n]) + WEIGHT_FLOOR)
            sharpened[k, n] = exponent * logarithms[k, n]
    softmax(sharpened)


@kernel
def _read(new: Frame) -> None:
    """Compute ``mix_read_weights``, and the read vectors."""
    weights, linked, content, modes = new.read_weights, new.linked, new.content, new.read_modes
    heads = len(weights)
    for r in range(heads):
        backward, by_content, forward = modes[r, 0], modes[r, 1], modes[r, 2]
        for n in range(weights.shape[1]):
            weights[r, n] = backward * linked[r, n] + by_content * content[r, n] + forward * linked[heads + r, n]
    fill(new.reads, 0.0)
    add_product(new.reads, weights, new.memory)
