"""Multi-layer perceptrons, and the standardization of their inputs."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, is_
from typing import Any

import torch as th
from torch import Tensor, nn

from sb3_ext.common.compat import tensor_tables

__all__ = ["DirectMlp"]

_REQUIRES_GRAD = attrgetter("requires_grad")


def make_mlp(
    n_inputs: int, hidden: Sequence[int], n_outputs: int, activation_fn: type[nn.Module], layer_norm: bool
) -> nn.Sequential:
    """Build an MLP. Each hidden layer is linear, then an optional layer norm, then the activation."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(n_inputs, width), *([nn.LayerNorm(width)] if layer_norm else []), activation_fn()]
        n_inputs = width
    return nn.Sequential(*layers, nn.Linear(n_inputs, n_outputs))


class RunningStandardizer(nn.Module):
    """Standardizes inputs by the mean and variance of all that ``update`` has seen, which ``state_dict`` includes."""

    count: Tensor
    mean: Tensor
    var: Tensor
    CLIP = 10.0

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", th.zeros((), dtype=th.int64))
        self.register_buffer("mean", th.zeros(size))
        self.register_buffer("var", th.ones(size))

    def update(self, x: Tensor) -> None:
        """Add a batch, [B, size], to the statistics."""
        self.count += len(x)
        share = len(x) / int(self.count)
        shift = x.mean(dim=0) - self.mean
        self.mean.add_(shift, alpha=share)
        spread = (x - self.mean).square_().mean(dim=0)
        self.var.addcmul_(shift, shift, value=share**2).lerp_(spread, share)

    def fit_once(self, x: Tensor) -> None:
        """Take the statistics from x, [N, size], unless there already are some.

        A constant input is mapped to 0, until a later x in which it varies gives it a variance.
        """
        constant = x.amax(dim=0) == x.amin(dim=0)
        if self.count == 0:
            self.count += len(x)
            self.var[:], self.mean[:] = th.var_mean(x, dim=0, correction=0)
            self.var[constant] = th.inf
        elif (woken := self.var.isinf() & ~constant).any():
            self.var[woken] = (x[:, woken] - self.mean[woken]).square().mean(dim=0)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean).mul_((self.var + 1e-8).rsqrt_()).clamp_(-self.CLIP, self.CLIP)

    def restore(self, x: Tensor) -> Tensor:
        """Invert ``forward``, apart from its clipping."""
        return th.addcmul(self.mean, x, (self.var + 1e-8).sqrt_())

    def affine(self) -> tuple[Tensor, Tensor]:
        """Return what ``forward`` subtracts, and what it then multiplies by."""
        return self.mean, (self.var + 1e-8).rsqrt_()


class UnitFreeStandardizer(RunningStandardizer):
    """A standardizer whose outputs do not depend on the inputs' units, because it adds no epsilon to the variance.

    An input that has only ever been 0 or 1 is left as it is, since a rare 1, once scaled, would drown the other inputs.
    """

    binary: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("binary", th.ones(size, dtype=th.bool))

    def update(self, x: Tensor) -> None:
        from sb3_ext.compiled.features import LEAST_VARIANCE, RESOLUTION

        self.count += len(x)
        share = len(x) / int(self.count)
        spread, offset = th.var_mean(x - x[0], dim=0, correction=0)  # so that a large offset cancels exactly
        shift = x[0] - self.mean + offset
        self.mean.add_(shift, alpha=share)
        self.var.addcmul_(shift, shift, value=share).mul_(1 - share).add_(spread, alpha=share)
        self.var.clamp_(min=(RESOLUTION * self.mean).square().clamp(min=LEAST_VARIANCE))
        self.binary &= ((x == 0) | (x == 1)).all(dim=0)

    def forward(self, x: Tensor) -> Tensor:
        return th.where(self.binary, x, (x - self.mean).mul_(self.var.rsqrt())).clamp_(-self.CLIP, self.CLIP)

    def restore(self, x: Tensor) -> Tensor:
        return th.where(self.binary, x, th.addcmul(self.mean, x, self.var.sqrt()))

    def affine(self) -> tuple[Tensor, Tensor]:
        return th.where(self.binary, 0, self.mean), th.where(self.binary, 1, self.var.rsqrt())

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if f"{prefix}var" in state_dict and f"{prefix}binary" not in state_dict:  # saved by a RunningStandardizer
            state_dict[f"{prefix}var"] = state_dict[f"{prefix}var"] + 1e-8
            state_dict[f"{prefix}binary"] = th.zeros_like(self.binary)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class MemoryWatch:
    """Notices what makes a kernel stale that shares the memory of a module, and of its optimizers if they are given.

    That is a layer, tensor or optimizer state that is replaced, and a tensor that is moved, frozen or unfrozen.
    """

    def __init__(self, module: nn.Module, *optimizers: th.optim.Optimizer) -> None:
        tables = tensor_tables(module)
        tensors = {*module.parameters(), *module.buffers()}
        for optimizer in optimizers:
            tensors.update(optimizer.param_groups[0]["params"])
            tables += [vars(optimizer), optimizer.state, *optimizer.state.values()]
        self._tensors = list(tensors)
        self._tables = [table for table in tables if table]
        self._parts, self._marks = self._look()

    def _look(self) -> tuple[list[Any], list[int]]:
        marks = [*map(Tensor.data_ptr, self._tensors), *map(_REQUIRES_GRAD, self._tensors)]
        return list(chain.from_iterable(map(dict.values, self._tables))), marks

    def has_moved(self) -> bool:
        parts, marks = self._look()
        return marks != self._marks or len(parts) != len(self._parts) or not all(map(is_, parts, self._parts))


class DirectMlp:
    """Runs a network's forward and backward passes as two explicit calls, even under ``no_grad``.

    It uses autograd. For speed on small networks, see ``sb3_ext.compiled.mlp``.

    :param net: the network, such as one from ``make_mlp``
    """

    def __init__(self, net: nn.Sequential) -> None:
        self.net = net

    @staticmethod
    def supports(net: nn.Sequential) -> bool:
        """Check a network's layers.

        :param net: the network to check
        :return: whether it has only ``Linear``, ``LayerNorm`` and ``ReLU`` layers
        """
        return all(type(layer) in (nn.Linear, nn.LayerNorm, nn.ReLU) for layer in net)

    def __call__(self, x: Tensor, tape: list[Any] | None = None) -> Tensor:
        """Map [B, inputs] to [B, outputs]. A ``tape`` collects what ``backward`` needs."""
        with th.set_grad_enabled(tape is not None):
            outputs = self.net(x)
        if tape is not None:
            tape.append(outputs)
        return outputs.detach()

    def backward(self, tape: list[Any], grad: Tensor) -> None:
        """Set the ``grad`` of every parameter, so that any optimizer can take a step.

        :param tape: the list that the forward pass filled
        :param grad: the gradient of the loss by the outputs, [B, outputs]
        """
        self.net.zero_grad()
        tape.pop().backward(grad, inputs=[parameter for parameter in self.net.parameters() if parameter.requires_grad])
