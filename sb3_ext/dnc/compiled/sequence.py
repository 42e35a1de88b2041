"""The compiled loops over time. T is the number of steps and B of sequences, and a block is eight sequences."""

from functools import partial

import numpy as np

from sb3_ext.compiled.cache import jit
from sb3_ext.compiled.frames import Frame
from sb3_ext.compiled.lanes import WIDTH, kernel
from sb3_ext.compiled.matrices import add, fill, gather, scatter, zero_where
from sb3_ext.dnc import addressing, layout
from sb3_ext.dnc.compiled import backward, forward
from sb3_ext.dnc.compiled.frame import frame_at

Array = np.ndarray
Arrays = tuple[Array, ...]
_jit = partial(jit, reads=(addressing, layout))


@kernel
def _after_resets(old: Frame, blank: Frame, resets: Array, spare: Frame) -> Frame:
    """Return ``old``, or if some lanes are reset, ``blank`` with zeros in those and the state of the others."""
    for lane in range(len(resets)):
        if resets[lane, 0]:
            gather(spare.gates[:1, :1], resets)
            zero_where(blank.state, old.state, spare.gates[0, 0])
            return blank
    return old


@_jit
def run_forward(table: Array, wipe_freed: bool, weights: Arrays, given: Arrays, buffers: Arrays) -> None:
    """Run all steps of all sequences.

    :param table: from ``frame_table``
    :param wipe_freed: the layer's option of that name
    :param weights: the weight and the bias of the controller, then those of the interface
    :param given: the inputs, ``[T, B, input_size]``, the resets, ``[T, B, 1]``, and the state, ``[B, state_size]``
    :param buffers: the arrays to fill. The tape is ``[blocks, T + 1, frame length, WIDTH]``, though one block of two
        frames will do if no backward pass follows. The scratch space has two frames.
    """
    weight, bias, interface_weight, interface_bias = weights
    inputs, resets, state = given
    tape, scratch, outputs, last_state = buffers
    blank, spare = frame_at(scratch[0], table), frame_at(scratch[1], table)
    size = blank.hidden.shape[1]
    for first in range(0, len(state), WIDTH):
        block, frames = slice(first, first + WIDTH), tape[first // WIDTH % len(tape)]
        new = frame_at(frames[0], table)
        gather(new.state, state[block, :])
        for t in range(len(inputs)):
            old = _after_resets(new, blank, resets[t, block, :], spare)
            new = frame_at(frames[(t + 1) % len(frames)], table)
            gather(new.controller_inputs[:, : inputs.shape[2]], inputs[t, block, :])
            forward.control(old, new, weight, bias)
            if len(new.memory):
                forward.access(old, new, spare, interface_weight, interface_bias, wipe_freed)
            scatter(outputs[t, block, :size], new.hidden[-1:])
            scatter(outputs[t, block, size:], new.flat_reads)
        scatter(last_state[block, :], new.state)


@_jit
def run_backward(table: Array, wipe_freed: bool, weights: Arrays, given: Arrays, buffers: Arrays) -> None:
    """Go back through the tape of ``run_forward``.

    :param table: from ``frame_table``
    :param wipe_freed: the layer's option of that name
    :param weights: the weight matrices of the controller and of the interface
    :param given: the resets, the tape, and the gradients of the outputs and of the last state
    :param buffers: the arrays to fill: four frames of scratch space, the gradient of the first state, and then, as
        ``[T, B, ...]``, that of the inputs and what the caller needs for those of the weights
    """
    weight, interface_weight = weights
    resets, tape, d_outputs, d_last_state = given
    scratch, d_state, d_inputs, controller_inputs, d_gates, d_interface = buffers
    blank, spare = frame_at(scratch[0], table), frame_at(scratch[1], table)
    d_old, d_new = frame_at(scratch[2], table), frame_at(scratch[3], table)
    size = blank.hidden.shape[1]
    for first in range(0, len(d_state), WIDTH):
        block, frames = slice(first, first + WIDTH), tape[first // WIDTH]
        fill(d_new.everything, 0.0)
        gather(d_new.state, d_last_state[block, :])
        for t in range(len(d_outputs) - 1, -1, -1):
            old = _after_resets(frame_at(frames[t], table), blank, resets[t, block, :], spare)
            new = frame_at(frames[t + 1], table)
            d_output = spare.everything[:, : d_outputs.shape[2]]
            gather(d_output, d_outputs[t, block, :])
            add(d_new.hidden[-1:], d_output[:, :size])
            add(d_new.flat_reads, d_output[:, size:])
            fill(d_old.before_memory, 0.0)  # the gradients of the memory and of the links are overwritten
            fill(d_old.after_link, 0.0)
            if len(new.memory):
                backward.access(old, new, d_old, d_new, spare, interface_weight, wipe_freed)
            backward.control(old, new, d_old, d_new, weight)
            scatter(d_inputs[t, block, :], d_new.controller_inputs[:, : d_inputs.shape[2]])
            scatter(controller_inputs[t, block, :], new.controller_inputs)
            scatter(d_gates[t, block, :], d_new.flat_gates)
            scatter(d_interface[t, block, :], d_new.interface)
            d_old, d_new = d_new, _after_resets(d_old, d_old, resets[t, block, :], spare)
        scatter(d_state[block, :], d_new.state)
