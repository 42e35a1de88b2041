"""Multi-layer perceptrons, and a way to train small ones without autograd's overhead."""

from collections.abc import Sequence
from typing import Any

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

_layer_norm_backward = th.ops.aten.native_layer_norm_backward.default
relu_backward = th.ops.aten.threshold_backward.default


def make_mlp(
    n_inputs: int, hidden: Sequence[int], n_outputs: int, activation_fn: type[nn.Module], layer_norm: bool
) -> nn.Sequential:
    """Linear, layer norm if asked for, and the activation for each hidden width; then a linear output."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(n_inputs, width), *([nn.LayerNorm(width)] if layer_norm else []), activation_fn()]
        n_inputs = width
    return nn.Sequential(*layers, nn.Linear(n_inputs, n_outputs))


class RunningStandardizer(nn.Module):
    """Scales each input by the mean and deviation of all that ``update`` has seen. They are saved with the weights."""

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
        """x: [B, size]."""
        self.count += len(x)
        share = len(x) / int(self.count)
        shift = x.mean(dim=0) - self.mean
        self.mean.add_(shift, alpha=share)
        spread = (x - self.mean).square_().mean(dim=0)
        self.var.addcmul_(shift, shift, value=share**2).lerp_(spread, share)

    def fit_once(self, x: Tensor) -> None:
        """Take the statistics of x, [N, size], unless there are some.

        An input that is constant becomes 0, until a later x in which it varies gives it a deviation.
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
        """The inverse of ``forward``, short of its clipping."""
        return th.addcmul(self.mean, x, (self.var + 1e-8).sqrt_())


class UnitFreeStandardizer(RunningStandardizer):
    """Gives the same outputs whatever the inputs' units, as it adds no constant to a variance.

    An input that has only ever been 0 or 1 is left as it is: scaled, a rare 1 would drown the other inputs.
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

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if f"{prefix}var" in state_dict and f"{prefix}binary" not in state_dict:  # a RunningStandardizer's
            state_dict[f"{prefix}var"] = state_dict[f"{prefix}var"] + 1e-8
            state_dict[f"{prefix}binary"] = th.zeros_like(self.binary)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class DirectMlp:
    """Runs a ``make_mlp`` network with ReLU, and its backward pass, as bare kernel calls. Use under ``no_grad``.

    It reads the network's own parameters and writes their ``grad``, so any optimizer can follow.
    """

    def __init__(self, net: nn.Sequential) -> None:
        # Attribute look-ups on a module are slow enough to show, so they are made once.
        self._layers: list[tuple[type, Any, Any, float]] = [
            (type(layer), getattr(layer, "weight", None), getattr(layer, "bias", None), getattr(layer, "eps", 0.0))
            for layer in net
        ]

    @staticmethod
    def supports(net: nn.Sequential) -> bool:
        return all(type(layer) in (nn.Linear, nn.LayerNorm, nn.ReLU) for layer in net)

    def __call__(self, x: Tensor, tape: list[Any] | None = None) -> Tensor:
        """[B, inputs] to [B, outputs]. ``tape`` collects what ``backward`` needs."""
        for kind, weight, bias, eps in self._layers:
            kept: Any = x
            if kind is nn.Linear:
                x = F.linear(x, weight, bias)
            elif kind is nn.LayerNorm:
                x, mean, rstd = th.native_layer_norm(x, weight.shape, weight, bias, eps)
                kept = (kept, mean, rstd)
            else:
                x = x.relu_()
            if tape is not None:
                tape.append(kept)
        return x

    def backward(self, tape: list[Any], grad: Tensor) -> None:
        """Set every parameter's ``grad`` from that of the outputs, [B, outputs]."""
        for kind, weight, bias, _ in reversed(self._layers):
            kept = tape.pop()
            if kind is nn.Linear:
                weight.grad, bias.grad = grad.t().mm(kept), grad.sum(0)
                if tape:
                    grad = grad.mm(weight)
            elif kind is nn.LayerNorm:
                x, mean, rstd = kept
                grad, weight.grad, bias.grad = _layer_norm_backward(
                    grad, x, weight.shape, mean, rstd, weight, bias, (True, True, True)
                )
            else:
                grad = relu_backward(grad, kept, 0)
