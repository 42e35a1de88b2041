"""The compiled loops as one node of torch's autograd."""

import math
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from torch import Tensor
from torch.autograd.function import once_differentiable

from sb3_ext.compiled.lanes import WIDTH
from sb3_ext.dnc.compiled.frame import frame_table
from sb3_ext.dnc.compiled.sequence import run_backward, run_forward
from sb3_ext.dnc.layout import Sizes

_SMALLEST = math.ulp(0)
_spare_tapes: deque[Tensor] = deque(maxlen=2)


def run_compiled(sizes: Sizes, resets: Tensor | None, *tensors: Tensor) -> tuple[Tensor, Tensor]:
    """Compute ``Layer.forward`` with the compiled kernels, on the CPU.

    :param sizes: the layer's sizes and options
    :param resets: booleans, ``[T, B]``, true where the state is zeroed before the step, or None for no resets
    :param tensors: the inputs, ``[T, B, input_size]``; the state, ``[B, state_size]``; and the weight and the bias of
        the controller, then those of the interface
    :return: the outputs, ``[T, B, output_size]``, and the state after the last step
    """
    inputs, state = tensors[:2]
    flags = inputs.new_zeros(*inputs.shape[:2], 1) if resets is None else resets[:, :, None].to(inputs.dtype)
    # The kernels check no index.
    wanted = ((*flags.shape[:2], sizes.input_size), (flags.shape[1], sizes.state_size), inputs.dtype)
    if (inputs.shape, state.shape, state.dtype) != wanted:
        raise ValueError(f"The inputs {list(inputs.shape)}, the state {list(state.shape)} and {sizes} do not fit.")
    if th.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Sequence.apply(sizes, flags, *tensors)
    return _forward(sizes, _frames(sizes, inputs, 1, 2), flags, *tensors)


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Flush denormals to zero: fading links and products of usages reach them, and some processors then crawl."""
    was_flushing = _SMALLEST * 2 == 0  # torch can set the mode, but not tell it
    th.set_flush_denormal(True)
    try:
        yield
    finally:
        th.set_flush_denormal(was_flushing)


def _frames(sizes: Sizes, like: Tensor, *counts: int) -> Tensor:
    """Allocate frames, ``[*counts, frame length, WIDTH]``."""
    return like.new_empty(*counts, frame_table(sizes)[1], WIDTH)


def _tape(sizes: Sizes, like: Tensor, *counts: int) -> Tensor:
    """Do as ``_frames``, in the memory of an earlier tape if one is free.

    The system takes a large array back when it is freed, and clearing its pages again takes longer than a forward pass.
    """
    shape = (*counts, frame_table(sizes)[1], WIDTH)
    try:
        memory = _spare_tapes.pop()
    except IndexError:
        memory = like.new_empty(0)
    if memory.dtype != like.dtype or len(memory) < math.prod(shape):
        memory = like.new_empty(math.prod(shape))
    lent = memory.numpy()[: math.prod(shape)].reshape(shape)
    weakref.finalize(lent, _spare_tapes.append, memory)  # once autograd has let go of the tensor below
    return th.from_numpy(lent)


def can_compile(x: Tensor) -> bool:
    """Tell whether the kernels take a tensor. An export cannot trace them.

    :param x: one of their inputs
    :return: true if it holds single or double floats on the CPU, and no export is under way
    """
    return x.is_cpu and x.dtype in (th.float32, th.float64) and not th.compiler.is_compiling()


def as_arrays(*tensors: Tensor) -> Any:
    return tuple(tensor.detach().contiguous().numpy() for tensor in tensors)


def _forward(
    sizes: Sizes, tape: Tensor, flags: Tensor, inputs: Tensor, state: Tensor, *weights: Tensor
) -> tuple[Tensor, Tensor]:
    outputs, last_state = inputs.new_empty(*inputs.shape[:2], sizes.output_size), state.new_empty(state.shape)
    given, buffers = as_arrays(inputs, flags, state), as_arrays(tape, _frames(sizes, inputs, 2), outputs, last_state)
    with _without_denormals():
        run_forward(frame_table(sizes)[0], sizes.wipe_freed, as_arrays(*weights[:3], weights[3][None]), given, buffers)
    return outputs, last_state


class CompiledStep:
    """Takes single steps of a layer on NumPy arrays of ``float32``, without gradients.

    :param sizes: the layer's sizes and options
    :param weights: as ``run_compiled`` takes them. Their memory is shared, so the steps follow their updates.
    :param batch_size: the number of sequences, B
    """

    def __init__(self, sizes: Sizes, weights: tuple[Tensor, ...], batch_size: int) -> None:
        self.sizes, self.weights = sizes, as_arrays(*weights[:3], weights[3][None])
        self.frames = as_arrays(_frames(sizes, weights[0], 1, 2), _frames(sizes, weights[0], 2))
        self.shapes = (batch_size, sizes.input_size), (batch_size,), (batch_size, sizes.state_size)

    def __call__(self, inputs: np.ndarray, state: np.ndarray, resets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs, ``[B, output_size]``, and the next state, ``[B, state_size]``.

        A state may have further columns. The next one then has them too, for the caller to fill.
        """
        sizes, shapes = self.sizes, (inputs.shape, resets.shape, state[:, : self.sizes.state_size].shape)
        if shapes != self.shapes:  # the kernel checks no index
            raise ValueError(f"The inputs {list(inputs.shape)}, the state {list(state.shape)} and {sizes} do not fit.")
        outputs, after = np.empty((1, len(state), sizes.output_size), np.float32), np.empty(state.shape, np.float32)
        given = tuple(np.ascontiguousarray(part, np.float32) for part in (inputs[None], resets[None, :, None], state))
        with _without_denormals():
            run_forward(frame_table(sizes)[0], sizes.wipe_freed, self.weights, given, (*self.frames, outputs, after))
        return outputs[0], after


class _Sequence(th.autograd.Function):
    """A layer's sequence as an autograd node, which keeps the tape for its backward pass."""

    @staticmethod
    def forward(ctx: Any, sizes: Sizes, flags: Tensor, inputs: Tensor, state: Tensor, *weights: Tensor) -> Any:
        tape = _tape(sizes, inputs, math.ceil(len(state) / WIDTH), len(inputs) + 1)
        outputs, last_state = _forward(sizes, tape, flags, inputs, state, *weights)
        ctx.sizes = sizes
        ctx.save_for_backward(flags, tape, outputs, *weights)
        return outputs, last_state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, d_last_state: Tensor) -> Any:
        sizes: Sizes = ctx.sizes
        flags, tape, outputs, weight, bias, interface_weight, _ = ctx.saved_tensors
        widths = (sizes.input_size, weight.shape[1], bias.numel(), sizes.interface_size)
        results = [outputs.new_empty(*outputs.shape[:2], width) for width in widths]
        d_state = d_last_state.new_empty(d_last_state.shape)
        given = as_arrays(flags, tape, d_outputs, d_last_state)
        buffers = as_arrays(_frames(sizes, tape, 4), d_state, *results)
        with _without_denormals():
            run_backward(frame_table(sizes)[0], sizes.wipe_freed, as_arrays(weight, interface_weight), given, buffers)
            # Summed over all steps at once, the weights' gradients are large products, which torch does best.
            controller_inputs, d_gates, d_interface = (result.flatten(0, 1) for result in results[1:])
            layers = zip(d_gates.chunk(len(bias), 1), controller_inputs.split(sizes.controller_widths, 1), strict=True)
            d_weight = th.cat([grad.T @ x for grad, x in layers], dim=1)
            d_interface_weight = d_interface.T @ outputs.flatten(0, 1)[:, : sizes.hidden_size]
        d_bias = d_gates.sum(dim=0).view_as(bias)
        return None, None, results[0], d_state, d_weight, d_bias, d_interface_weight, d_interface.sum(dim=0)
