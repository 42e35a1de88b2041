"""Which of an observation's many flags have been on in an episode. T is the number of steps and B of sequences."""

import torch as th
from torch import Tensor, nn

from sb3_ext.common.mlp import RunningStandardizer

_MOST_SLOTS = 384  # so that Soap can rotate the matrix that reads them at a fair cost


class SeenFlags(nn.Module):
    """Embeds the flags that are on and those that have been, each scaled by its rarity.

    A flag is a feature that is 1 in some observations and not in others. Most of a one-hot view never changes, so a
    feature gets one of a limited number of slots only when ``observe`` finds that it is a flag.

    :param n_features: the width of the features
    :param output_size: the width of the embedding
    """

    slots: Tensor  # the feature in each slot, or -1 while it is free

    def __init__(self, n_features: int, output_size: int) -> None:
        super().__init__()
        self.size = min(n_features, _MOST_SLOTS)
        self.register_buffer("slots", th.full((self.size,), -1))
        self.scale, self.embedding = RunningStandardizer(2 * self.size), nn.Linear(2 * self.size, output_size, False)
        nn.init.xavier_uniform_(self.embedding.weight)

    def forward(self, features: Tensor, seen: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Run T steps of B sequences.

        :param features: those of the observations before standardization, ``[T, B, n_features]``
        :param seen: 1 for each slot whose flag was on before the first step, ``[B, size]``
        :param starts: booleans, ``[T, B]``, true at an episode's first step
        :return: the embeddings, ``[T, B, output_size]``, and ``seen`` after the last step
        """
        flags = self._flags(features, seen, starts)
        return self.embedding(self.scale(flags)), flags[-1, :, self.size :]

    def observe(self, features: Tensor, seen: Tensor, starts: Tensor) -> None:
        """Give new flags a slot, and update their statistics. The arguments are those of ``forward``."""
        is_on, taken = (features == 1).flatten(0, 1), self.slots[self.slots >= 0]
        is_new = (is_on.any(dim=0) & ~is_on.all(dim=0)).index_fill(0, taken, False)
        new = is_new.nonzero()[: self.size - len(taken), 0]
        self.slots[len(taken) : len(taken) + len(new)] = new
        self.scale.update(self._flags(features, seen, starts).flatten(0, 1))

    def _flags(self, features: Tensor, seen: Tensor, starts: Tensor) -> Tensor:
        """Return the flags that are on and those that have been, side by side."""
        flags = ((features.index_select(2, self.slots.clamp(min=0)) == 1) & (self.slots >= 0)).to(seen.dtype)
        so_far = []
        for now, goes_on in zip(flags, (~starts).to(seen.dtype), strict=True):
            so_far.append(seen := th.maximum(now, seen.detach() * goes_on[:, None]))
        return th.cat([flags, th.stack(so_far)], dim=2)
