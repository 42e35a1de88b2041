"""The DNC, and its controller alone."""

from dataclasses import replace
from typing import Any

import torch as th
from torch import Tensor, nn

from sb3_ext.common.checks import check_sizes
from sb3_ext.dnc.core import Core
from sb3_ext.dnc.layer import Layer
from sb3_ext.dnc.layout import LstmState, Sizes


class DNC(Core):
    """The Differentiable Neural Computer (Graves et al., 2016), with one write head.

    :param hidden_size: the units of each layer of the LSTM controller
    :param output_size: by default ``hidden_size``
    :param n_cells: the rows of the memory. No weight depends on it: see ``resize``.
    :param cell_size: the numbers in a cell
    :param n_layers: stacked DNCs, each with a controller and a memory of its own
    :param masked_lookup: each head also emits a mask, and compares its key with only that part of a cell
    :param wipe_freed: a freed cell loses its content, so that no key finds it
    :param sharpen_links: the weights that follow the links are raised to a learned power
    :param forget_bias: the first bias of the controller's forget gates. A forgetful controller writes what it sees
        now, which a key can find again. Raise it for a task that is more counting than recalling.
    :param compiled: use the compiled path for float32 and float64 on the CPU. It has no second derivatives.
    """

    resized_to: int | None = None

    def __init__(
        self,
        input_size: int,
        hidden_size: int = 64,
        output_size: int | None = None,
        n_cells: int = 32,
        cell_size: int = 16,
        n_read_heads: int = 4,
        n_controller_layers: int = 1,
        n_layers: int = 1,
        masked_lookup: bool = False,
        wipe_freed: bool = False,
        sharpen_links: bool = False,
        forget_bias: float = -2.0,
        compiled: bool = True,
    ) -> None:
        output_size = hidden_size if output_size is None else output_size
        check_sizes(input_size=input_size, hidden_size=hidden_size, output_size=output_size, n_layers=n_layers)
        counts = {"n_controller_layers": n_controller_layers, "n_cells": n_cells, "cell_size": cell_size}
        check_sizes(**counts, n_read_heads=n_read_heads)
        repairs = masked_lookup, wipe_freed, sharpen_links
        sizes = Sizes(input_size, hidden_size, n_controller_layers, n_cells, cell_size, n_read_heads, *repairs)
        super().__init__(input_size, output_size, sizes.state, n_layers)
        widths = [input_size] + [output_size] * (n_layers - 1)
        self.layers: Any = nn.ModuleList(
            Layer(replace(sizes, input_size=width), forget_bias, compiled) for width in widths
        )
        self.outputs = nn.ModuleList(nn.Linear(sizes.output_size, output_size) for _ in widths)

    def resize(self, n_cells: int) -> None:
        """Change the number of cells and keep the weights. Earlier states no longer fit."""
        check_sizes(n_cells=n_cells)
        for layer in self.layers:
            layer.sizes = replace(layer.sizes, n_cells=n_cells)
        self.state_shapes, self.resized_to = self.layers[0].sizes.state, n_cells

    def unroll(self, inputs: Tensor, state: Tensor, resets: Tensor | None) -> tuple[Tensor, Tensor]:
        states = []
        for layer, output, own in zip(self.layers, self.outputs, state.unbind(dim=1), strict=True):
            inputs, own = layer(inputs, own, resets)
            inputs = output(inputs)
            states.append(own)
        return inputs, th.stack(states, dim=1)


class LSTM(Core):
    """The DNC's controller with no memory, on the same compiled path: what is left when the memory is taken away."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int = 64,
        n_controller_layers: int = 1,
        forget_bias: float = 0.0,
        compiled: bool = True,
    ) -> None:
        check_sizes(input_size=input_size, hidden_size=hidden_size, n_controller_layers=n_controller_layers)
        sizes = Sizes(input_size, hidden_size, n_controller_layers)
        super().__init__(input_size, hidden_size, LstmState(sizes.state.hidden, sizes.state.cell))
        self.layer = Layer(sizes, forget_bias, compiled)

    def unroll(self, inputs: Tensor, state: Tensor, resets: Tensor | None) -> tuple[Tensor, Tensor]:
        outputs, state = self.layer(inputs, state[:, 0], resets)
        return outputs, state[:, None]
