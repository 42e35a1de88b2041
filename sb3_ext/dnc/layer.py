"""One DNC layer: a controller with its memory. The torch code here defines what the compiled path computes."""

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.dnc import addressing
from sb3_ext.dnc.compiled import can_compile, run_compiled
from sb3_ext.dnc.initialization import initialize_controller, initialize_interface
from sb3_ext.dnc.layout import DncState, Interface, Sizes, split


class Layer(nn.Module):
    """A layer whose output at each step is the controller's output and the new read vectors, side by side."""

    def __init__(self, sizes: Sizes, forget_bias: float, compiled: bool) -> None:
        super().__init__()
        self.sizes, self.compiled = sizes, compiled
        # The LSTM layers' matrices stand side by side. Their rows are the input, forget, cell and output gates.
        self.weight = nn.Parameter(th.empty(4 * sizes.hidden_size, sum(sizes.controller_widths)))
        self.bias = nn.Parameter(th.empty(sizes.n_controller_layers, 4 * sizes.hidden_size))
        initialize_controller(self.weight, self.bias, sizes, forget_bias)
        self.interface = nn.Linear(sizes.hidden_size, sizes.interface_size) if sizes.n_cells else None
        if self.interface is not None:
            initialize_interface(self.interface, sizes)

    def forward(self, inputs: Tensor, state: Tensor, resets: Tensor | None) -> tuple[Tensor, Tensor]:
        """Run T steps of B sequences.

        :param inputs: the steps' inputs, ``[T, B, input_size]``
        :param state: the flat state before the first step, ``[B, state_size]``
        :param resets: booleans, ``[T, B]``, true where the state is zeroed before the step, or None for no resets
        :return: the outputs, ``[T, B, output_size]``, and the flat state after the last step
        """
        if self.compiled and inputs.dtype == self.weight.dtype and can_compile(inputs):
            return run_compiled(self.sizes, resets, inputs, state, *self.kernel_weights())
        outputs, now = [], split(state, self.sizes.state)
        for t, x in enumerate(inputs):
            if resets is not None:
                now = DncState(*(part.masked_fill(resets[t].view(-1, *[1] * (part.ndim - 1)), 0) for part in now))
            now = self._control(x, now)
            if self.interface is not None:
                now = self._access(self._activate(self.interface(now.hidden[:, -1])), now)
            outputs.append(th.cat([now.hidden[:, -1], now.reads.flatten(1)], dim=1))
        return th.stack(outputs), th.cat([part.flatten(1) for part in now], dim=1)

    def kernel_weights(self) -> tuple[Tensor, ...]:
        """Return the weight and the bias of the controller, then those of the interface, which an LSTM has empty."""
        head, nothing = self.interface, self.weight.new_empty(0, self.sizes.hidden_size)
        return self.weight, self.bias, *((nothing, nothing[:, 0]) if head is None else (head.weight, head.bias))

    def _control(self, x: Tensor, old: DncState[Tensor]) -> DncState[Tensor]:
        """Advance the LSTM controller by one step, on the input and the last read vectors."""
        below, hidden, cell = th.cat([x, old.reads.flatten(1)], dim=1), [], []
        for k, weight in enumerate(self.weight.split(self.sizes.controller_widths, dim=1)):
            i, f, g, o = F.linear(th.cat([below, old.hidden[:, k]], dim=1), weight, self.bias[k]).chunk(4, dim=1)
            cell.append(f.sigmoid() * old.cell[:, k] + i.sigmoid() * g.tanh())
            hidden.append(below := o.sigmoid() * cell[-1].tanh())
        return old._replace(hidden=th.stack(hidden, dim=1), cell=th.stack(cell, dim=1))

    def _activate(self, raw: Tensor) -> Interface[Tensor]:
        """Split the raw interface vector, ``[B, interface_size]``, and apply each part's activation function."""
        keys, write_vector, *gates, strengths, sharpness, modes = split(raw, self.sizes.interface)
        oneplus = (1 + F.softplus(part, threshold=40) for part in (strengths, sharpness))
        return Interface._make([keys, write_vector, *map(th.sigmoid, gates), *oneplus, modes.softmax(dim=2)])

    def _access(self, xi: Interface[Tensor], old: DncState[Tensor]) -> DncState[Tensor]:
        """Write to the memory and then read from it, as the interface vector ``xi`` (the paper's ξ) says."""
        sizes = self.sizes

        def look_up(memory: Tensor, heads: slice) -> Tensor:
            masks = xi.masks[:, heads] if sizes.masked_lookup else None
            return addressing.content_weights(memory, xi.keys[:, heads], xi.strengths[:, heads], masks)

        retained = addressing.retention(xi.free_gates, old.read_weights)
        usage = addressing.next_usage(old.usage, old.write_weights, retained)
        allocation, content = addressing.allocation_weights(usage), look_up(old.memory, slice(-1, None))[:, 0]
        write_weights = addressing.mix_write_weights(allocation, content, xi.allocation_gate, xi.write_gate)
        kept = old.memory * retained[:, :, None] if sizes.wipe_freed else old.memory
        memory = addressing.write(kept, write_weights, xi.erase_vector, xi.write_vector)
        link = addressing.next_link(old.link, old.precedence, write_weights)
        precedence = addressing.next_precedence(old.precedence, write_weights)

        followed = addressing.follow_links(link, old.read_weights)
        if sizes.sharpen_links:
            followed = addressing.sharpen(followed, xi.sharpness)
        backward, forward = followed.chunk(2, dim=1)
        read_weights = addressing.mix_read_weights(backward, look_up(memory, slice(-1)), forward, xi.read_modes)
        reads = read_weights @ memory
        return DncState(old.hidden, old.cell, reads, memory, link, precedence, read_weights, write_weights, usage)
