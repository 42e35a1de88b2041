"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of Shampoo's preconditioner."""

from collections.abc import Callable, Iterable
from typing import Any

import torch as th
from torch import Tensor

from sb3_ext.common.compat import fused_adamw_step
from sb3_ext.common.optim import FusedAdam

# A wider side of a matrix is not rotated, as that would cost more than it gains.
_MOST_OUTPUTS, _MOST_INPUTS = 256, 1024
_WARM_UP, _REFRESH = 30, 40  # in steps
_MEMORY = 0.97  # of the gradients' covariances, which every second step updates


class Soap(FusedAdam):
    """The optimizer of Vyas et al. (2024), which gives each weight matrix Adam's update in a basis of its own.

    The inputs of a board are strongly correlated. Plain Adam then moves all of a unit's weights the same way, which
    switches most ReLUs off for good. In the eigenbasis of the gradients' covariance, that direction is one among many.
    Parameters that are not matrices get plain AdamW.

    :param params: the parameters to train
    :param lr: the learning rate, which matrices reach after 30 steps
    :param betas: the decay rates of the first and second moments
    :param eps: the constant that is added to the square root of the second moment
    :param weight_decay: the decoupled weight decay
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-7,
        weight_decay: float = 0.1,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss = None if closure is None else closure()
        with th.no_grad():
            for group in self.param_groups:
                params = [param for param in group["params"] if param.grad is not None]
                if others := [param for param in params if param.ndim != 2]:
                    fused_adamw_step(others, [self.state[param] or self._start(param) for param in others], group)
                for param in (param for param in params if param.ndim == 2):
                    _step_matrix(param, self.state[param] or self._start(param), group)
        return loss


def _step_matrix(weight: Any, state: dict[str, Tensor], group: dict[str, Any]) -> None:
    """Update a matrix. Its moments are kept in the bases ``basis_0`` of its outputs and ``basis_1`` of its inputs."""
    axes = [axis for axis, most in enumerate((_MOST_OUTPUTS, _MOST_INPUTS)) if weight.shape[axis] <= most]
    step, gradient, (beta1, beta2) = int(state["step"].add_(1)), weight.grad, group["betas"]
    for axis in axes:
        if f"basis_{axis}" not in state:  # so Adam's state is also a valid one
            state[f"basis_{axis}"] = th.eye(weight.shape[axis]).to(weight)
            state[f"covariance_{axis}"] = th.zeros_like(state[f"basis_{axis}"])
        if step % 2:
            rows = gradient.T if axis else gradient
            state[f"covariance_{axis}"].addmm_(rows, rows.T, beta=_MEMORY, alpha=1 - _MEMORY)
        if step % _REFRESH == 0 or (step < _REFRESH and step.bit_count() == 1):
            _turn_basis(state, axis)
    for axis in axes:
        gradient = _along(gradient, state[f"basis_{axis}"], axis)
    mean, square = state["exp_avg"].lerp_(gradient, 1 - beta1), state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2)
    update = mean / (square / (1 - beta2**step)).sqrt_().add_(group["eps"])
    for axis in axes:
        update = _along(update, state[f"basis_{axis}"].T, axis)
    rate = group["lr"] * min(step / _WARM_UP, 1)
    weight.mul_(1 - rate * group["weight_decay"]).add_(update, alpha=-rate / (1 - beta1**step))


def _along(matrix: Tensor, change: Tensor, axis: int) -> Tensor:
    """Multiply each vector along an axis of a matrix by ``change``."""
    return matrix @ change if axis else change.T @ matrix


def _turn_basis(state: dict[str, Tensor], axis: int) -> None:
    """Take one step of orthogonal iteration toward the covariance's eigenvectors, and carry the moments over."""
    covariance, old = state[f"covariance_{axis}"], state[f"basis_{axis}"]
    # Scaled, and with some of the old basis, which stays as it is where there is no gradient.
    product = (covariance / covariance.diagonal().mean().clamp(min=1e-30)) @ old + 1e-5 * old
    order = (product * old).sum(dim=0).argsort(descending=True, stable=True)
    new = th.linalg.qr(product[:, order])[0].contiguous()
    change = old.T @ new
    state["exp_avg"].copy_(_along(state["exp_avg"], change, axis))
    state["exp_avg_sq"].copy_(_along(state["exp_avg_sq"], change.square(), axis))
    old.copy_(new)
