"""The two compiled loops over time. T is the steps, B the sequences, and a block is eight of those."""

from functools import partial

import numpy as np

from sb3_ext.compiled.cache import jit
from sb3_ext.compiled.lanes import WIDTH, kernel
from sb3_ext.compiled.matrices import add, fill, gather, scatter, zero_where
from sb3_ext.dnc import addressing, layout
from sb3_ext.dnc.compiled import backward, forward
from sb3_ext.dnc.compiled.frame import Frame, frame_at

Array = np.ndarray
_jit = partial(jit, reads=(addressing, layout))


@kernel
def _after_resets(old: Frame, blank: Frame, resets: Array, spare: Frame) -> Frame:
    """``old``; or if some lanes begin anew, ``blank`` with the state of the others."""
    for lane in range(len(resets)):
        if resets[lane, 0]:
            gather(spare.gates[:1, :1], resets)
            zero_where(blank.state, old.state, spare.gates[0, 0])
            return blank
    return old


@_jit
def run_forward(
    table: Array,
    wipe_freed: bool,
    weights: tuple[Array, Array, Array, Array],
    inputs: Array,
    resets: Array,
    state: Array,
    tape: Array,
    scratch: Array,
    outputs: Array,
    last_state: Array,
) -> None:
    """Fills ``outputs``, ``last_state`` and ``tape``, which is [blocks, T + 1, length, WIDTH].

    Without a backward pass to come, a tape of one block and two frames will do. ``scratch`` has two frames.
    """
    weight, bias, interface_weight, interface_bias = weights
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
def run_backward(
    table: Array,
    wipe_freed: bool,
    weight: Array,
    interface_weight: Array,
    resets: Array,
    tape: Array,
    scratch: Array,
    d_outputs: Array,
    d_last_state: Array,
    results: tuple[Array, Array, Array, Array],
    d_state: Array,
) -> None:
    """Fills ``d_state`` and ``results``, each of which is [T, B, ...]. ``scratch`` has four frames."""
    d_inputs, controller_inputs, d_gates, d_interface = results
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
            fill(d_old.everything, 0.0)
            if len(new.memory):
                backward.access(old, new, d_old, d_new, spare, interface_weight, wipe_freed)
            backward.control(old, new, d_old, d_new, weight)
            scatter(d_inputs[t, block, :], d_new.controller_inputs[:, : d_inputs.shape[2]])
            scatter(controller_inputs[t, block, :], new.controller_inputs)
            scatter(d_gates[t, block, :], d_new.flat_gates)
            scatter(d_interface[t, block, :], d_new.interface)
            d_old, d_new = d_new, _after_resets(d_old, d_old, resets[t, block, :], spare)
        scatter(d_state[block, :], d_new.state)
