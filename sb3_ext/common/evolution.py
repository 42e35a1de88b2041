"""An evolution strategy that scores its whole population in batched passes.

The estimator is that of Salimans et al., "Evolution Strategies as a Scalable Alternative to Reinforcement
Learning" (2017).
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.common.mlp import DirectMlp

Noise = Literal["rank_one", "full"]
Shaping = Literal["z_score", "rank"]

# On a CPU, members are scored in groups whose activations, this many numbers, stay in the cache.
_GROUP_ACTIVATIONS = 2**19
# With fewer multiplications in a step, the compiled pass is no faster than torch, and takes time to load.
_COMPILED_FROM = 2**26


def z_score(losses: Tensor) -> Tensor:
    """[P] to [P] with mean 0 and deviation 1; all zeros if the losses are equal."""
    centred = losses - losses.mean()
    return centred / (centred.square().mean().sqrt() + 1e-12)


def rank_score(losses: Tensor) -> Tensor:
    """The z-score of the ranks, [P] to [P]. Equal losses share a rank."""
    return z_score((losses[:, None] - losses).sign().sum(dim=1))


class Perturbation(NamedTuple):
    """One parameter's unit noise for P members.

    Either ``u``: [P, *parameter.shape] alone, or the rank-one matrices u·vᵀ with ``u``: [P, out], ``v``: [P, in].
    """

    u: Tensor
    v: Tensor | None = None

    def dense(self) -> Tensor:
        """[P, *parameter.shape]."""
        return self.u if self.v is None else self.u[:, :, None] * self.v[:, None, :]

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """The members' noise summed with ``weights``: [P]."""
        if self.v is None:
            return (weights @ self.u.flatten(1)).view(self.u.shape[1:])
        return (self.u * weights[:, None]).t() @ self.v

    def members(self, group: slice) -> "Perturbation":
        return Perturbation(self.u[group], None if self.v is None else self.v[group])


class EvolutionStrategy:
    """Estimates the gradient of any loss of a network's outputs, differentiable or not.

    :param net: ``Linear`` layers, ``LayerNorm`` layers and activations without parameters
    :param population_size: perturbed networks scored in a step; even if ``mirrored``
    :param sigma: the deviation of each weight's noise
    :param mirrored: score every perturbation with its negative, which cancels much of the variance
    :param noise: ``"rank_one"`` perturbs a matrix by u·vᵀ, ``"full"`` by independent Gaussians
    :param shaping: weigh members by the ``"z_score"`` of their losses, or by ``"rank"``
    """

    def __init__(
        self,
        net: nn.Sequential,
        population_size: int = 64,
        sigma: float = 0.1,
        mirrored: bool = True,
        noise: Noise = "rank_one",
        shaping: Shaping = "z_score",
    ) -> None:
        if population_size < 2 or (mirrored and population_size % 2):
            raise ValueError(f"population_size is {population_size}, but it must be at least 2, and even if mirrored.")
        if not sigma > 0:
            raise ValueError(f"sigma is {sigma}, but it must be above 0.")
        if noise not in ("rank_one", "full"):
            raise ValueError(f"noise is {noise!r}, but it must be 'rank_one' or 'full'.")
        if shaping not in ("z_score", "rank"):
            raise ValueError(f"shaping is {shaping!r}, but it must be 'z_score' or 'rank'.")
        for layer in net:
            expected = ["weight", "bias"] if isinstance(layer, nn.Linear | nn.LayerNorm) else []
            if [name for name, _ in layer.named_parameters()] != expected:
                raise ValueError(
                    f"{layer} cannot be evolved. Use Linear and LayerNorm layers with a weight and a bias, "
                    "and activations without parameters."
                )
        self.net = net
        self.population_size = population_size
        self.sigma = sigma
        self.mirrored = mirrored
        self.noise = noise
        self.shaping = shaping
        self._parameters = list(net.parameters())
        self._width = max(parameter.shape[0] for parameter in self._parameters)

    @th.no_grad()
    def backward(
        self, inputs: Tensor, loss_fn: Callable[[Tensor], Tensor], generator: th.Generator | None = None
    ) -> Tensor:
        """Set each parameter's ``grad`` for an optimizer to follow, and return the members' losses, [P].

        inputs: [B, in]. ``loss_fn`` maps the members' outputs, [P, B, out], to their losses. ``generator`` is a CPU's.
        """
        noise = self.sample(generator)
        losses = loss_fn(self.forward(inputs, noise))
        weights = (z_score if self.shaping == "z_score" else rank_score)(losses) / (self.population_size * self.sigma)
        for parameter, perturbation in zip(self._parameters, noise, strict=True):
            parameter.grad = perturbation.weighted_sum(weights)
        return losses

    def sample(self, generator: th.Generator | None = None) -> list[Perturbation]:
        """Noise for each parameter, in the order of ``net.parameters()``."""
        drawn = self.population_size // 2 if self.mirrored else self.population_size

        def draw(like: Tensor, *shape: int, negate: bool = True) -> Tensor:
            noise = th.randn(drawn, *shape, generator=generator, dtype=like.dtype).to(like.device)
            return th.cat([noise, -noise if negate else noise]) if self.mirrored else noise

        return [
            Perturbation(draw(p, p.shape[0]), draw(p, p.shape[1], negate=False))
            if self.noise == "rank_one" and p.ndim == 2
            else Perturbation(draw(p, *p.shape))
            for p in self._parameters
        ]

    @th.no_grad()
    def forward(self, inputs: Tensor, noise: list[Perturbation]) -> Tensor:
        """Every member's outputs: [B, in] to [P, B, out]."""
        size = self.population_size
        if self._is_compiled(inputs):
            from sb3_ext.common.compiled_population import run_population

            factors = [factor for perturbation in noise for factor in perturbation if factor is not None]
            return run_population(self.net, inputs, factors, self.sigma)
        if inputs.is_cpu:
            size = max(_GROUP_ACTIVATIONS // (len(inputs) * self._width), 1)
        groups = (slice(start, start + size) for start in range(0, self.population_size, size))
        return th.cat([self._forward_group(inputs, [n.members(group) for n in noise]) for group in groups])

    def _is_compiled(self, inputs: Tensor) -> bool:
        work = self.population_size * len(inputs) * sum(parameter.numel() for parameter in self._parameters)
        fits = self.noise == "rank_one" and inputs.is_cpu and inputs.dtype in (th.float32, th.float64)
        return work >= _COMPILED_FROM and fits and DirectMlp.supports(self.net)

    def _forward_group(self, x: Tensor, noise: list[Perturbation]) -> Tensor:
        perturbations = iter(noise)
        for layer in self.net:
            if not isinstance(layer, nn.Linear | nn.LayerNorm):
                x = x.relu_() if type(layer) is nn.ReLU and x.ndim == 3 else layer(x)
                continue
            weight_noise = next(perturbations)
            bias = th.add(layer.bias, next(perturbations).u, alpha=self.sigma)[:, None]
            if isinstance(layer, nn.Linear):
                x = self._linear(x, layer.weight, bias, weight_noise)
            else:
                gain = th.add(layer.weight, weight_noise.u, alpha=self.sigma)[:, None]
                x = F.layer_norm(x.expand(len(bias), -1, -1), layer.normalized_shape, eps=layer.eps)
                th.addcmul(bias, x, gain, out=x)
        return x

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor, noise: Perturbation) -> Tensor:
        """x: [P, B, in], or [B, in] if the members share it. bias: [P, 1, out]. Returns [P, B, out]."""
        n_out, n_in = weight.shape
        if noise.v is None or n_out * n_in <= x.shape[-2] * (n_out + n_in):
            # The members' own matrices are smaller than their activations, so it is cheaper to build them.
            weights = th.add(weight, noise.dense(), alpha=self.sigma)
            return th.baddbmm(bias, x.expand(len(bias), -1, -1), weights.transpose(1, 2))
        # x·(W + σ·u·vᵀ)ᵀ = x·Wᵀ + σ·(x·v)·uᵀ, where one product with W serves all the members.
        y = th.addcmul(bias, x @ noise.v[:, :, None], noise.u[:, None], value=self.sigma)
        if x.ndim == 2:
            return y.add_(F.linear(x, weight))
        y.view(-1, n_out).addmm_(x.view(-1, n_in), weight.t())
        return y
