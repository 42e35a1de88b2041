"""Action distributions on the outputs of one linear layer.

torch's own distributions validate their arguments and sample from the global generator. These cost a tenth as much,
and take a generator. Calling one turns the layer's outputs into the parameters that its other methods take: ``mode``
and ``sample`` give actions, ``[B, parts]``, and ``log_prob`` and ``entropy`` give ``[B]``. ``encode`` turns
actions into a network's inputs, ``[B, n_outputs]``.
"""

import math

import torch as th
from gymnasium import spaces
from torch import Tensor, nn

from sb3_ext.common.compat import first_values
from sb3_ext.common.policies import gumbel_like

_FORBIDDEN = -1e8  # finite, so that its share of the entropy is 0 and not NaN
_WIDEST = 1e30  # bounds that are further apart only stand for infinity
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Choices(nn.Module):
    """A categorical distribution for each part of a ``Discrete``, ``MultiDiscrete`` or ``MultiBinary`` action.

    Logits and masks hold the options of all parts side by side, as sb3-contrib's action masks do.
    """

    places: Tensor  # [parts, options of the largest]: true for the options that exist
    first: Tensor  # [parts]: the value of each part's first option
    columns: Tensor  # [parts]: what takes a value to its place among all options

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        if isinstance(space, spaces.MultiBinary):
            counts = th.full((spaces.flatdim(space),), 2)
        else:
            sizes = space.nvec if isinstance(space, spaces.MultiDiscrete) else spaces.flatdim(space)
            counts = th.as_tensor(sizes).long().flatten()
        self.n_outputs, self.shape = int(counts.sum()), (len(counts), int(counts.max()))
        self.register_buffer("places", th.arange(self.shape[1]) < counts[:, None], persistent=False)
        self.register_buffer("first", th.as_tensor(first_values(space)).long().flatten(), persistent=False)
        self.register_buffer("columns", counts.cumsum(0) - counts - self.first, persistent=False)

    def forward(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """Turn logits and masks, ``[B, options]``, into log-probabilities, ``[B, parts, options of the largest]``."""
        if masks is not None:
            outputs = th.where(masks, outputs, _FORBIDDEN)
        if self.n_outputs < math.prod(self.shape):
            # The padding lies below even the masked options, in case a mask forbids everything.
            padded = outputs.new_full((outputs.shape[0], *self.shape), 2 * _FORBIDDEN)
            outputs = padded.masked_scatter(self.places, outputs)
        return outputs.view(-1, *self.shape).log_softmax(dim=2)

    def mode(self, log_probs: Tensor) -> Tensor:
        return log_probs.argmax(dim=2) + self.first

    def sample(self, log_probs: Tensor, generator: th.Generator | None) -> Tensor:
        return self.mode(log_probs + gumbel_like(log_probs, generator))

    def log_prob(self, log_probs: Tensor, actions: Tensor) -> Tensor:
        return log_probs.gather(2, (actions.long() - self.first)[:, :, None]).sum(dim=(1, 2))

    def entropy(self, log_probs: Tensor) -> Tensor:
        return -(log_probs.exp() * log_probs).sum(dim=(1, 2))

    def encode(self, actions: Tensor) -> Tensor:
        flags = th.zeros(actions.shape[0], self.n_outputs, device=actions.device)
        return flags.scatter(1, actions.long() + self.columns, 1.0)


class Gaussian(nn.Module):
    """A diagonal Gaussian for ``Box`` actions. The outputs are its means, and ``log_std`` is a learned parameter.

    With ``scaled``, the outputs -1 and 1 stand for the bounds, where those are finite. A ``log_std_init`` of None then
    is half the distance between them, and otherwise 1.
    """

    middle: Tensor
    radius: Tensor

    def __init__(self, space: spaces.Box, log_std_init: float | None, scaled: bool = False) -> None:
        super().__init__()
        self.n_outputs = spaces.flatdim(space)
        low, high = (th.as_tensor(bound.astype(float)).flatten() for bound in (space.low, space.high))
        is_bounded = (low < high) & (high - low < _WIDEST) & scaled
        self.register_buffer("middle", th.where(is_bounded, (low + high) / 2, 0).float(), persistent=False)
        self.register_buffer("radius", th.where(is_bounded, (high - low) / 2, 1).float(), persistent=False)
        given = None if log_std_init is None else th.full((self.n_outputs,), float(log_std_init))
        self.log_std = nn.Parameter(self.radius.log() if given is None else given)

    def forward(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        return th.addcmul(self.middle, outputs, self.radius)

    def mode(self, means: Tensor) -> Tensor:
        return means

    def sample(self, means: Tensor, generator: th.Generator | None) -> Tensor:
        return means + self.log_std.exp() * th.randn(means.shape, generator=generator).to(means.device)

    def log_prob(self, means: Tensor, actions: Tensor) -> Tensor:
        return -(0.5 * ((actions - means) / self.log_std.exp()).square() + self.log_std + _LOG_SQRT_2PI).sum(dim=1)

    def entropy(self, means: Tensor) -> Tensor:
        return (0.5 + _LOG_SQRT_2PI + self.log_std).sum().expand(len(means))

    def encode(self, actions: Tensor) -> Tensor:
        return ((actions - self.middle) / self.radius).clamp(-1, 1)
