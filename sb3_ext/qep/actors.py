"""Actors that have no gradient. They read observations in their own units, and evolve apart from the critic's updates.

B is the batch, P the population, N an action's branches and O their options together.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch as th
from torch import Tensor, nn
from torch.func import functional_call, vmap

from sb3_ext.common.evolution import SHAPINGS, Shaping
from sb3_ext.qep.branches import Branches
from sb3_ext.qep.losses import Lesson

CERTAIN = 30.0
"""A difference of logits that leaves the lower option no chance."""

_UNIT_CHANGE = 0.05  # of the actions, by a tenth of a parameter's unit, which is the default sigma
_LADDER = 2.0 ** th.arange(-30, 31)  # the sizes among which that is looked for
_EVIDENCE = 4.0  # the standard errors by which a member must be better than the module to replace it
_MOST_APART = 64  # with more numbers than this, those of a tensor share a unit


class Search(NamedTuple):
    """QEP's arguments for one call of ``evolve``."""

    population_size: int
    sigma: float
    mirrored: bool
    shaping: Shaping
    generator: th.Generator
    optimizer: th.optim.Optimizer


class GradientFreeActor(nn.Module):
    """Gives what an MLP actor does: logits, [B, O], or a ``Box``'s actions scaled to ±1, [B, N]."""

    batch_factor: ClassVar[int]
    """Its batch, in batches of the critic."""
    steps_per_call: ClassVar[int]
    """The steps of the evolution strategy that a call of ``evolve`` stands for."""

    @abstractmethod
    def evolve(self, inputs: Any, lesson: Lesson, loss_fn: Callable[[Tensor], Tensor], search: Search) -> float:
        """Improve against the critic's ``lesson`` on ``inputs``, and return the loss.

        ``loss_fn`` maps a population's outputs, [P, B, n], to its losses, [P, B].
        """


class ModuleActor(GradientFreeActor):
    """A user's module, whose parameters may each have a unit of their own, such as kelvin or a gain.

    A parameter's unit is measured by how far it must move to change the actions, as in Lehman et al., "Safe Mutations
    for Deep and Recurrent Neural Networks through Output Gradients" (2018), but without gradients. The noise and the
    optimizer's steps are in those units. A member that is clearly better than the module takes its place, and a
    step that gains nothing on its batch is not taken.
    """

    batch_factor, steps_per_call = 2, 4
    units: Tensor
    count: Tensor

    def __init__(self, module: nn.Module, branches: Branches) -> None:
        super().__init__()
        self.module, self.branches = module, branches
        self.shapes = {name: p.shape for name, p in module.named_parameters() if p.requires_grad}
        if not self.shapes:
            raise ValueError(f"{type(module).__name__} has nothing to evolve. Make its numbers torch.nn.Parameter.")
        self.move = nn.Parameter(th.zeros(sum(shape.numel() for shape in self.shapes.values())))  # the optimizer's
        self.register_buffer("units", th.ones_like(self.move))
        self.register_buffer("count", th.zeros((), dtype=th.int64))
        self._vectorizes = True

    def forward(self, obs: Any) -> Tensor:
        return self._fit(self.module(obs)[None], obs)[0]

    def _fit(self, outputs: Tensor, obs: Any) -> Tensor:
        """The module's outputs, [P, B, ...], as those of an MLP actor."""
        branches, size = self.branches, (next(iter(obs.values())) if isinstance(obs, dict) else obs).shape[0]
        widths = (len(branches),) if branches.continuous else (len(branches), branches.n_options)
        if outputs.ndim < 2 or outputs.shape[1] != size or outputs.shape[2:].numel() not in widths:
            other = "" if branches.continuous else ", or a score for each option"
            raise ValueError(
                f"{type(self.module).__name__} gave the shape {list(outputs.shape[1:])} for {size} observations. For "
                f"each, it must give an action of {branches.space}{other}."
            )
        flat = outputs.reshape(outputs.shape[0], size, -1).float()
        if branches.continuous:
            low, high = (
                th.as_tensor(bound, device=flat.device).flatten().float()
                for bound in (branches.space.low, branches.space.high)
            )
            return 2 * (flat - low) / th.where(high > low, high - low, 1) - 1
        if flat.shape[2] == branches.n_options:
            return flat
        # If a mask forbids the action, the nearest allowed one is taken.
        chosen = branches.from_space(flat).round()
        distances = [chosen[..., i, None] - th.arange(n, device=flat.device) for i, n in enumerate(branches.sizes)]
        return -CERTAIN * th.cat(distances, dim=2).abs()

    def _members(self, obs: Any, changes: Tensor) -> Tensor:
        """The outputs of copies whose parameters are changed by the rows of ``changes``: [P, B, n]."""
        parts = changes.split([shape.numel() for shape in self.shapes.values()], dim=1)
        members = {}
        for (name, shape), part in zip(self.shapes.items(), parts, strict=True):
            own = self.module.get_parameter(name)
            members[name] = own + part.reshape(-1, *shape).to(own.dtype)

        def run(parameters: dict[str, Tensor]) -> Tensor:
            return functional_call(self.module, parameters, (obs,))

        if self._vectorizes:
            try:
                return self._fit(vmap(run)(members), obs)
            except RuntimeError:  # such as `if` on a parameter, or NumPy. A true error comes again below.
                self._vectorizes = False
        return self._fit(
            th.stack([run({name: own[i] for name, own in members.items()}) for i in range(len(changes))]), obs
        )

    def _behaviour(self, outputs: Tensor) -> Tensor:
        """Numbers whose absolute differences sum to 1 between opposite actions."""
        if self.branches.continuous:
            return outputs.clamp(-1, 1) / (2 * len(self.branches))
        return th.cat([part.softmax(dim=-1) for part in self.branches.split(outputs)], dim=-1) / (
            2 * len(self.branches)
        )

    def _measure_units(self, obs: Any, groups: list[Tensor], generator: th.Generator) -> None:
        present, ladder = self._behaviour(self(obs)), _LADDER.to(self.units.device)
        for group in groups:
            direction = th.zeros_like(self.units)
            direction[group] = th.randn(len(group), generator=generator).sign().to(direction.device)
            changed = self._behaviour(self._members(obs, th.cat([ladder, -ladder])[:, None] * direction))
            changes = (changed - present).abs().sum(dim=2).nan_to_num(1).mean(dim=1).view(2, -1).amax(dim=0)
            if changes.max() > 0:
                self.units[group] = 10 * ladder[changes >= min(_UNIT_CHANGE, changes.max().item() / 2)][0]

    def evolve(self, inputs: Any, lesson: Lesson, loss_fn: Callable[[Tensor], Tensor], search: Search) -> float:
        sizes = [shape.numel() for shape in self.shapes.values()]
        groups = list(th.arange(sum(sizes)).split(sizes if sum(sizes) > _MOST_APART else 1))
        interval = max(10, 2 * len(groups))  # measuring one group costs about as much as two calls
        if self.count % interval == 0:
            self._measure_units(inputs, groups, search.generator)
        self.count += 1
        drawn = search.population_size // 2 if search.mirrored else search.population_size
        noise = th.randn(drawn, len(self.units), generator=search.generator).to(self.units.device)
        noise = th.cat([noise, -noise]) if search.mirrored else noise
        changes = search.sigma * self.units * noise
        by_state = loss_fn(self._members(inputs, changes))
        if not (finite := by_state.mean(dim=1).isfinite()).any():
            return float("nan")
        # A member that fails, as by the root of a negative gain, counts as the worst.
        losses = th.where(finite, by_state.mean(dim=1), by_state[finite].mean(dim=1).max())
        best = int(losses.argmin())
        present = loss_fn(self(inputs)[None])[0]
        gains = present - by_state[best]
        if gains.sum() > _EVIDENCE * gains.norm():  # steps would be slow to reach it, or step over it
            change = changes[best]
            self.count += -self.count % interval  # the units may be others there
        else:
            self.move.grad = SHAPINGS[search.shaping](losses) @ noise / (search.population_size * search.sigma)
            search.optimizer.step()
            change = self.steps_per_call * self.units * self.move
            self.move.zero_()
            # Where no action changes, members that reach too far would push it ever further from where one does.
            change *= (present - loss_fn(self._members(inputs, change[None]))[0]).sum() > 0
        for (name, shape), part in zip(self.shapes.items(), change.split(sizes), strict=True):
            self.module.get_parameter(name).add_(part.view(shape))
        return losses.mean().item()
