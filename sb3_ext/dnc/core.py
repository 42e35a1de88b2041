"""What a recurrent core is to a policy, and to whoever trains one alone."""

from abc import ABC, abstractmethod
from math import prod
from typing import Any

import torch as th
from torch import Tensor, nn

from sb3_ext.dnc.layout import split


class Core(nn.Module, ABC):
    """A recurrent network whose state is zero at the start of a sequence.

    A subclass takes ``input_size`` first, and implements ``unroll`` on the packed state, [B, layers, state size].

    :param state_shapes: a named tuple of the shapes of one layer's state, for one sequence
    """

    def __init__(self, input_size: int, output_size: int, state_shapes: Any, n_layers: int = 1) -> None:
        super().__init__()
        self.input_size, self.output_size, self.n_layers = input_size, output_size, n_layers
        self.state_shapes = state_shapes

    @property
    def state_size(self) -> int:
        return sum(map(prod, self.state_shapes))

    @abstractmethod
    def unroll(self, inputs: Tensor, state: Tensor, resets: Tensor | None) -> tuple[Tensor, Tensor]:
        """As ``forward``, but unchecked and with the state packed."""

    def forward(self, inputs: Tensor, state: Any = None, resets: Tensor | None = None) -> tuple[Tensor, Any]:
        """Returns the outputs, [T, B, output size], and the state after the last step.

        :param inputs: [T, B, input size]
        :param state: from an earlier call, or None to begin anew
        :param resets: [T, B], true where a sequence begins anew with that step
        """
        if inputs.ndim != 3 or inputs.shape[2] != self.input_size or 0 in inputs.shape:
            raise ValueError(
                f"The inputs have the shape {list(inputs.shape)}, not [steps, batch, {self.input_size}] "
                "with at least one step and one sequence."
            )
        if resets is not None:
            resets = th.as_tensor(resets, device=inputs.device).bool()
            if resets.shape != inputs.shape[:2]:
                raise ValueError(f"resets has the shape {list(resets.shape)}, not {list(inputs.shape[:2])}.")
        outputs, packed = self.unroll(inputs, self.pack(state, inputs.shape[1]), resets)
        return outputs, self.unpack(packed)

    def pack(self, state: Any, batch_size: int) -> Tensor:
        """One tensor from the parts, which may be arrays; zeros from None."""
        like = next(self.parameters())
        if state is None:
            return like.new_zeros(batch_size, self.n_layers, self.state_size)
        names = self.state_shapes._fields
        if not isinstance(state, tuple | list) or len(state) != len(names):
            raise ValueError(f"The state is from another model: this one's has the parts {', '.join(names)}.")
        parts = [th.as_tensor(part, dtype=like.dtype, device=like.device) for part in state]
        for name, part, shape in zip(names, parts, self.state_shapes, strict=True):
            if part.shape[1:] != (self.n_layers, *shape):
                raise ValueError(
                    f"The state is from another model: its {name} has the shape {list(part.shape)}, "
                    f"and this one's has {[batch_size, self.n_layers, *shape]}."
                )
            if len(part) != batch_size:
                raise ValueError(
                    f"The state is for a batch of {len(part)}, but this batch has {batch_size}. "
                    "Pass state=None to begin anew."
                )
        return th.cat([part.flatten(2) for part in parts], dim=2)

    def unpack(self, state: Tensor) -> Any:
        """The parts, as views, each [B, layers, ...]."""
        return split(state, self.state_shapes)
