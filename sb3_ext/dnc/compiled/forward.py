"""One step of a layer, from the frame ``old`` to the frame ``new``. It follows ``addressing``, function by function."""

import numpy as np

from sb3_ext.compiled.lanes import full_like, kernel, log, magnitude, sigmoid, softplus, sqrt, tanh, where
from sb3_ext.compiled.matrices import add_product, assign, dot, fill, softmax, square
from sb3_ext.compiled.views import Matrix
from sb3_ext.dnc.addressing import MASK_FLOOR, NORM_FLOOR, USAGE_FLOOR, WEIGHT_FLOOR
from sb3_ext.dnc.compiled.frame import Frame


@kernel
def columns_of(frame: Frame, layer: int) -> tuple[int, int]:
    """Where an LSTM layer's inputs lie among the controller's."""
    layers, size = frame.hidden.shape
    stop = frame.controller_inputs.shape[1] - 2 * size * (layers - 1 - layer)
    return stop - 2 * size if layer else 0, stop


@kernel
def control(old: Frame, new: Frame, weight: np.ndarray, bias: np.ndarray) -> None:
    """The step's input already stands first in ``new.controller_inputs``."""
    inputs, gates, cell, old_cell, hidden, squashed = (
        new.controller_inputs,
        new.gates,
        new.cell,
        old.cell,
        new.hidden,
        new.squashed,
    )
    layers, size = hidden.shape
    assign(gates, bias)
    for k in range(layers):
        start, stop = columns_of(new, k)
        below = hidden[k - 1 : k] if k else old.flat_reads
        assign(inputs[:, stop - size - below.shape[1] : stop - size], below)
        assign(inputs[:, stop - size : stop], old.hidden[k : k + 1])
        add_product(gates[k : k + 1], inputs[:, start:stop], weight[:, start:stop].T)
        for j in range(size):
            i, f = sigmoid(gates[k, j]), sigmoid(gates[k, size + j])
            g, o = tanh(gates[k, 2 * size + j]), sigmoid(gates[k, 3 * size + j])
            gates[k, j], gates[k, size + j], gates[k, 2 * size + j], gates[k, 3 * size + j] = i, f, g, o
            cell[k, j] = f * old_cell[k, j] + i * g
        for j in range(size):
            squashed[k, j] = tanh(cell[k, j])
            hidden[k, j] = gates[k, 3 * size + j] * squashed[k, j]


@kernel
def access(old: Frame, new: Frame, spare: Frame, weight: np.ndarray, bias: np.ndarray, wipe_freed: bool) -> None:
    """Write and read as the controller says. ``spare`` is scratch space."""
    heads = new.reads.shape[0]
    _emit(new, weight, bias)
    _free(old, new)
    _allocate(new)
    _look_up(old.memory, new, heads, heads + 1, spare.memory)
    _write(old, new, wipe_freed)
    _link(old, new)
    _follow(old, new)
    _look_up(new.memory, new, heads - heads, heads, spare.memory)
    _read(new)


@kernel
def _emit(new: Frame, weight: np.ndarray, bias: np.ndarray) -> None:
    sigmoids, above_ones = new.sigmoids, new.above_ones
    assign(new.interface, bias)
    add_product(new.interface, new.hidden[-1:], weight[:, :].T)
    for j in range(sigmoids.shape[1]):
        sigmoids[0, j] = sigmoid(sigmoids[0, j])
    for j in range(above_ones.shape[1]):
        above_ones[0, j] = 1 + softplus(above_ones[0, j])
    softmax(new.read_modes)


@kernel
def _free(old: Frame, new: Frame) -> None:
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
def _allocate(new: Frame) -> None:
    """Lanes cannot be sorted apart, so each pair of cells is compared."""
    usage, left = new.floored, new.left
    for i in range(usage.shape[1]):
        own, product = usage[0, i], full_like(usage[0, i], 1)
        for j in range(i):
            earlier = usage[0, j] <= own
            product *= where(earlier, usage[0, j], 1)
            left[0, j] *= where(earlier, 1, own)
        left[0, i] = product


@kernel
def _look_up(memory: Matrix, new: Frame, first: int, stop: int, squares: Matrix) -> None:
    """The content weights of the heads from ``first`` to before ``stop``."""
    keys, masks, emphasis, emphasized = new.keys, new.masks, new.emphasis, new.emphasized_keys
    cosines, cell_scales, content = new.cosines, new.cell_scales, new.content
    for r in range(first, stop):
        for w in range(keys.shape[1]):
            mask = MASK_FLOOR + (1 - MASK_FLOOR) * masks[r, w] if len(masks) else full_like(keys[r, w], 1)
            emphasis[r, w] = mask * mask
            emphasized[r, w] = emphasis[r, w] * keys[r, w]
    square(squares, memory)
    fill(cosines[first:stop], 0.0)
    fill(cell_scales[first:stop], NORM_FLOOR)
    add_product(cosines[first:stop], emphasized[first:stop], memory.T)
    add_product(cell_scales[first:stop], emphasis[first:stop], squares.T)
    for r in range(first, stop):
        key_scale, strength = 1 / sqrt(dot(emphasized, r, keys, r) + NORM_FLOOR), new.strengths[0, r]
        new.key_scales[0, r] = key_scale
        for n in range(len(memory)):
            cell_scales[r, n] = 1 / sqrt(cell_scales[r, n])
            cosines[r, n] *= key_scale * cell_scales[r, n]
            content[r, n] = strength * cosines[r, n]
    softmax(content[first:stop])


@kernel
def _write(old: Frame, new: Frame, wipe_freed: bool) -> None:
    memory, old_memory, erase, vector = new.memory, old.memory, new.erase_vector, new.write_vector
    gate, allocating = new.write_gate[0, 0], new.allocation_gate[0, 0]
    for n in range(len(memory)):
        allocation = (1 - new.floored[0, n]) * new.left[0, n]
        weight = gate * (allocating * allocation + (1 - allocating) * new.content[-1, n])
        new.write_weights[0, n] = weight
        kept = new.retained[0, n] if wipe_freed else full_like(gate, 1)
        for w in range(memory.shape[1]):
            memory[n, w] = old_memory[n, w] * kept * (1 - weight * erase[0, w]) + weight * vector[0, w]


@kernel
def _link(old: Frame, new: Frame) -> None:
    link, old_link, weights, precedence = new.link, old.link, new.write_weights, old.precedence
    unwritten = full_like(weights[0, 0], 1)
    for i in range(len(link)):
        own = weights[0, i]
        unwritten -= own
        for j in range(len(link)):
            link[i, j] = (1 - own - weights[0, j]) * old_link[i, j] + own * precedence[0, j]
        link[i, i] = full_like(own, 0)
    for i in range(len(link)):
        new.precedence[0, i] = unwritten * precedence[0, i] + weights[0, i]


@kernel
def _follow(old: Frame, new: Frame) -> None:
    followed, logarithms, sharpened, heads = new.followed, new.logarithms, new.sharpened, len(old.read_weights)
    fill(followed, 0.0)
    add_product(followed[:heads], old.read_weights, new.link)
    add_product(followed[heads:], old.read_weights, new.link.T)
    for k in range(len(sharpened)):
        exponent = new.sharpness[0, k]
        for n in range(followed.shape[1]):
            logarithms[k, n] = log(magnitude(followed[k, n]) + WEIGHT_FLOOR)
            sharpened[k, n] = exponent * logarithms[k, n]
    softmax(sharpened)


@kernel
def _read(new: Frame) -> None:
    weights, linked, content, modes = new.read_weights, new.linked, new.content, new.read_modes
    heads = len(weights)
    for r in range(heads):
        backward, by_content, forward = modes[r, 0], modes[r, 1], modes[r, 2]
        for n in range(weights.shape[1]):
            weights[r, n] = backward * linked[r, n] + by_content * content[r, n] + forward * linked[heads + r, n]
    fill(new.reads, 0.0)
    add_product(new.reads, weights, new.memory)
