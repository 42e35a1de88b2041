"""The gradients of ``forward``'s functions, which have the same names and run in the opposite order.

``d_old`` and ``d_new`` hold the gradients of the frames ``old`` and ``new``. A function reads those of its results
and adds to those of its arguments.
"""

import numpy as np

from sb3_ext.compiled.frames import Frame
from sb3_ext.compiled.lanes import exp, full_like, kernel, magnitude, where
from sb3_ext.compiled.matrices import (
    add,
    add_dots,
    add_linear_backward,
    add_product,
    dot,
    fill,
    softmax_backward,
    square,
)
from sb3_ext.compiled.views import Matrix
from sb3_ext.dnc.addressing import MASK_FLOOR, USAGE_FLOOR, WEIGHT_FLOOR
from sb3_ext.dnc.compiled.forward import BAND, columns_of


@kernel
def control(old: Frame, new: Frame, d_old: Frame, d_new: Frame, weight: np.ndarray) -> None:
    """Also leave in ``d_new.gates`` the gradients of the gates before their activations."""
    gates, d_gates, d_inputs, d_hidden = new.gates, d_new.gates, d_new.controller_inputs, d_new.hidden
    layers, size = d_hidden.shape
    for k in range(layers - 1, -1, -1):
        for j in range(size):
            i, f, g, o = gates[k, j], gates[k, size + j], gates[k, 2 * size + j], gates[k, 3 * size + j]
            cell_tanh = new.cell_tanh[k, j]
            d_cell = d_new.cell[k, j] + d_hidden[k, j] * o * (1 - cell_tanh * cell_tanh)
            d_gates[k, j] = d_cell * g * i * (1 - i)
            d_gates[k, size + j] = d_cell * old.cell[k, j] * f * (1 - f)
            d_gates[k, 2 * size + j] = d_cell * i * (1 - g * g)
            d_gates[k, 3 * size + j] = d_hidden[k, j] * cell_tanh * o * (1 - o)
            d_old.cell[k, j] = d_cell * f
        start, stop = columns_of(new, k)
        add_linear_backward(d_inputs[:, start:stop], d_gates[k : k + 1], weight[:, start:stop])
        d_below = d_hidden[k - 1 : k] if k else d_old.flat_reads
        add(d_below, d_inputs[:, stop - size - d_below.shape[1] : stop - size])
        add(d_old.hidden[k : k + 1], d_inputs[:, stop - size : stop])


@kernel
def access(
    old: Frame, new: Frame, d_old: Frame, d_new: Frame, spare: Frame, weight: np.ndarray, wipe_freed: bool
) -> None:
    """Also leave in ``d_new.interface`` the gradient of the interface before its activations."""
    heads = new.reads.shape[0]
    _read(new, d_new)
    _content(new.memory, d_new.memory, new, d_new, heads - heads, heads, spare.memory)
    _sharpen(new, d_new)
    for first in range(0, len(new.link), BAND):
        _link(old, new, d_old, d_new, first, min(first + BAND, len(new.link)))
    _precedence(old, new, d_old, d_new)
    _write(old, new, d_old, d_new, wipe_freed)
    _content(old.memory, d_old.memory, new, d_new, heads, heads + 1, spare.memory)
    _allocation(new, d_new)
    _usage(old, new, d_old, d_new)
    _interface(new, d_new, weight)


@kernel
def _read(new: Frame, d_new: Frame) -> None:
    d_weights, d_linked, d_content, modes = d_new.read_weights, d_new.linked, d_new.content, new.read_modes
    heads = len(d_weights)
    add_dots(d_weights, d_new.reads, new.memory)
    add_product(d_new.memory, new.read_weights.T, d_new.reads)
    for r in range(heads):
        d_new.read_modes[r, 0] = dot(d_weights, r, new.linked, r)
        d_new.read_modes[r, 1] = dot(d_weights, r, new.content, r)
        d_new.read_modes[r, 2] = dot(d_weights, r, new.linked, heads + r)
        backward, by_content, forward = modes[r, 0], modes[r, 1], modes[r, 2]
        for n in range(d_weights.shape[1]):
            grad = d_weights[r, n]
            d_linked[r, n], d_content[r, n], d_linked[heads + r, n] = grad * backward, grad * by_content, grad * forward


@kernel
def _content(memory: Matrix, d_memory: Matrix, new: Frame, d_new: Frame, first: int, stop: int, spare: Matrix) -> None:
    keys, masks, mask_sq, masked = new.keys, new.masks, new.mask_sq, new.masked_keys
    cosines, cell_scales, d_content = new.cosines, new.cell_scales, d_new.content
    d_mask_sq, d_masked = d_new.mask_sq, d_new.masked_keys
    # The gradients of the products and squared norms take the places of what was made from them.
    d_products, d_cell_norms, d_key_norms = d_new.cosines, d_new.cell_scales, d_new.key_scales
    softmax_backward(new.content[first:stop], d_content[first:stop])
    for r in range(first, stop):
        strength, key_scale, d_strength = new.strengths[0, r], new.key_scales[0, r], dot(d_content, r, cosines, r)
        d_new.strengths[0, r] = d_strength
        d_key_norms[0, r] = -0.5 * key_scale * key_scale * strength * d_strength
        for n in range(len(memory)):
            scaled = strength * d_content[r, n] * cell_scales[r, n]
            d_products[r, n] = scaled * key_scale
            d_cell_norms[r, n] = -0.5 * scaled * cosines[r, n] * cell_scales[r, n]

    add_product(d_masked[first:stop], d_products[first:stop], memory)
    add_product(d_memory, d_products[first:stop].T, masked[first:stop])
    fill(spare, 0.0)
    add_product(spare, d_cell_norms[first:stop].T, mask_sq[first:stop])
    for n in range(len(memory)):
        for w in range(memory.shape[1]):
            d_memory[n, w] += 2 * memory[n, w] * spare[n, w]
    if len(masks):
        square(spare, memory)
        add_product(d_mask_sq[first:stop], d_cell_norms[first:stop], spare)

    for r in range(first, stop):
        for w in range(keys.shape[1]):
            d_norm = d_key_norms[0, r] * keys[r, w]
            d_new.keys[r, w] = (d_masked[r, w] + 2 * d_norm) * mask_sq[r, w]
            if len(masks):
                grad = d_mask_sq[r, w] + (d_masked[r, w] + d_norm) * keys[r, w]
                d_new.masks[r, w] = grad * 2 * (MASK_FLOOR + (1 - MASK_FLOOR) * masks[r, w]) * (1 - MASK_FLOOR)


@kernel
def _sharpen(new: Frame, d_new: Frame) -> None:
    followed, d_followed, d_sharpened = new.followed, d_new.followed, d_new.sharpened
    softmax_backward(new.sharpened, d_sharpened)
    for k in range(len(d_sharpened)):
        exponent, d_new.sharpness[0, k] = new.sharpness[0, k], dot(d_sharpened, k, new.logarithms, k)
        for n in range(followed.shape[1]):
            weight = followed[k, n]
            grad = d_sharpened[k, n] * exponent / (magnitude(weight) + WEIGHT_FLOOR)
            d_followed[k, n] = where(weight <= 0, where(weight < 0, 0 - grad, 0), grad)


@kernel
def _link(old: Frame, new: Frame, d_old: Frame, d_new: Frame, first: int, stop: int) -> None:
    old_link, weights, precedence, read_weights = old.link, new.write_weights, old.precedence, old.read_weights
    d_link, d_old_link, d_weights, d_precedence = d_new.link, d_old.link, d_new.write_weights, d_old.precedence
    d_backward, d_forward = d_new.followed[: len(read_weights)], d_new.followed[len(read_weights) :, first:stop]
    add_dots(d_old.read_weights[:, first:stop], d_backward, new.link[first:stop])
    add_product(d_old.read_weights, d_forward, new.link[first:stop])
    add_product(d_link[first:stop], read_weights[:, first:stop].T, d_backward)
    add_product(d_link[first:stop], d_forward.T, read_weights)
    for i in range(max(first, 0), stop):
        own, d_own = weights[0, i], full_like(weights[0, i], 0)
        d_link[i, i] = d_own
        for j in range(len(d_link)):
            grad, was = d_link[i, j], old_link[i, j]
            d_old_link[i, j] = grad * (1 - own - weights[0, j])
            d_own += grad * (precedence[0, j] - was)
            d_weights[0, j] -= grad * was
            d_precedence[0, j] += grad * own
        d_weights[0, i] += d_own


@kernel
def _precedence(old: Frame, new: Frame, d_old: Frame, d_new: Frame) -> None:
    weights, d_unwritten = new.write_weights, dot(d_new.precedence, 0, old.precedence, 0)
    unwritten = full_like(d_unwritten, 1)
    for i in range(weights.shape[1]):
        unwritten -= weights[0, i]
    for i in range(weights.shape[1]):
        d_new.write_weights[0, i] += d_new.precedence[0, i] - d_unwritten
        d_old.precedence[0, i] += unwritten * d_new.precedence[0, i]


@kernel
def _write(old: Frame, new: Frame, d_old: Frame, d_new: Frame, wipe_freed: bool) -> None:
    old_memory, erase, vector = old.memory, new.erase_vector, new.write_vector
    d_memory, d_old_memory, d_erase, d_vector = d_new.memory, d_old.memory, d_new.erase_vector, d_new.write_vector
    gate, allocating = new.write_gate[0, 0], new.allocation_gate[0, 0]
    for n in range(len(old_memory)):
        weight, d_weight, d_kept = new.write_weights[0, n], d_new.write_weights[0, n], full_like(gate, 0)
        kept = new.retained[0, n] if wipe_freed else full_like(gate, 1)
        for w in range(old_memory.shape[1]):
            grad, was = d_memory[n, w], old_memory[n, w]
            through = grad * (1 - weight * erase[0, w])
            d_old_memory[n, w] = through * kept
            d_kept += through * was
            d_weight += grad * (vector[0, w] - was * kept * erase[0, w])
            d_erase[0, w] -= grad * was * kept * weight
            d_vector[0, w] += grad * weight
        if wipe_freed:
            d_new.retained[0, n] = d_kept
        free, usage_prod, content = 1 - new.floored[0, n], new.usage_prod[0, n], new.content[-1, n]
        d_new.write_gate[0, 0] += d_weight * (allocating * free * usage_prod + (1 - allocating) * content)
        d_new.allocation_gate[0, 0] += d_weight * gate * (free * usage_prod - content)
        d_new.content[-1, n] = d_weight * gate * (1 - allocating)
        d_new.usage_prod[0, n] = d_weight * gate * allocating * free
        d_new.floored[0, n] = 0 - d_weight * gate * allocating * usage_prod


@kernel
def _allocation(new: Frame, d_new: Frame) -> None:
    """A cell's usage is a factor in the product of every more used cell."""
    usage, shares = new.floored, d_new.usage_prod
    for i in range(usage.shape[1]):
        shares[0, i] *= new.usage_prod[0, i]
    for j in range(usage.shape[1]):
        own, total = usage[0, j], full_like(usage[0, j], 0)
        for i in range(j):
            total += where(own < usage[0, i], shares[0, i], 0)
        for i in range(j + 1, usage.shape[1]):
            total += where(own <= usage[0, i], shares[0, i], 0)
        d_new.usage[0, j] += (1 - USAGE_FLOOR) * (d_new.floored[0, j] + total / own)


@kernel
def _usage(old: Frame, new: Frame, d_old: Frame, d_new: Frame) -> None:
    gates, read_weights = new.free_gates, old.read_weights
    for n in range(read_weights.shape[1]):
        used, written, d_usage = old.usage[0, n], old.write_weights[0, n], d_new.usage[0, n]
        d_old.usage[0, n] = d_usage * new.retained[0, n] * (1 - written)
        d_old.write_weights[0, n] = d_usage * new.retained[0, n] * (1 - used)
        d_retained = d_new.retained[0, n] + d_usage * (used + written - used * written)
        for r in range(len(read_weights)):
            d_factor = d_retained
            for other in range(len(read_weights)):  # dividing by its own factor would fail at 0
                if other != r:
                    d_factor *= 1 - gates[0, other] * read_weights[other, n]
            d_new.free_gates[0, r] -= d_factor * read_weights[r, n]
            d_old.read_weights[r, n] -= d_factor * gates[0, r]


@kernel
def _interface(new: Frame, d_new: Frame, weight: np.ndarray) -> None:
    sigmoids, oneplus = new.sigmoids, new.oneplus
    for j in range(sigmoids.shape[1]):
        d_new.sigmoids[0, j] *= sigmoids[0, j] * (1 - sigmoids[0, j])
    for j in range(oneplus.shape[1]):
        d_new.oneplus[0, j] *= 1 - exp(1 - oneplus[0, j])
    softmax_backward(new.read_modes, d_new.read_modes)
    add_linear_backward(d_new.hidden[-1:], d_new.interface, weight[:, :])
