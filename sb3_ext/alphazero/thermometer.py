"""A code for the counts and scores in an observation: the piecewise linear one of Gorishniy et al. (2022)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch as th
from torch import Tensor, nn

from sb3_ext.common.checks import ArgumentError

Knots = Sequence[Sequence[float]]
"""For each entry of a flat observation, some rising values, or none. There may also be no entries at all."""

MAX_RAMPS = 768
MAX_RAMPS_AN_ENTRY = 16


class Thermometer(nn.Module):
    """Scales the entries that have knots to at most about 1, and appends a ramp for each two neighbouring knots.

    A ramp rises from 0 to 1 as its entry goes from one knot to the next. An MLP can then tell 5 stones from 6 as easily
    as an empty cell from a full one, whatever the units.
    """

    scales: Tensor  # [inputs]
    entries: Tensor  # [ramps], as are the next two
    lows: Tensor
    slopes: Tensor

    def __init__(self, n_inputs: int, knots: Knots) -> None:
        super().__init__()
        ramps = [(entry, low, high - low) for entry, values in enumerate(knots) for low, high in pairwise(values)]
        if len(knots) not in (0, n_inputs) or any(not width > 0 for *_, width in ramps):
            raise ArgumentError("knots", f"knots must have a list of rising values for each of {n_inputs} entries.")
        self.is_needed, self.n_features = len(knots) > 0, n_inputs + len(ramps)
        entries, lows, widths = th.tensor(ramps, dtype=th.float32).reshape(-1, 3).T
        scales = [1 / max([1, *map(abs, values)]) for values in knots] or [1.0] * n_inputs
        buffers = {
            "scales": th.tensor(scales, dtype=th.float32),
            "entries": entries.long(),
            "lows": lows,
            "slopes": 1 / widths,
        }
        for name, buffer in buffers.items():
            self.register_buffer(
                name, buffer.contiguous(), persistent=self.is_needed
            )  # the weights mean nothing without them

    def forward(self, observations: Tensor) -> Tensor:
        if not self.is_needed:
            return observations
        ramps = ((observations[:, self.entries] - self.lows) * self.slopes).clamp(0, 1)
        return th.cat([observations * self.scales, ramps], dim=1)


def knots_of(scales: Tensor, entries: Tensor, lows: Tensor, slopes: Tensor) -> Knots:
    """Return the knots of the ramps in a ``Thermometer``'s buffers."""
    knots: list[list[float]] = [[] for _ in scales]
    for entry, low, slope in zip(entries.tolist(), lows.tolist(), slopes.tolist(), strict=True):
        knots[entry][-1:] = low, low + 1 / slope
    return knots


def find_knots(observations: np.ndarray) -> Knots:
    """Choose the knots from sample observations, ``[B, inputs]``: each entry's values, or quantiles if it has many.

    Entries that are only ever 0 or 1 get none.
    """
    observations = observations.astype(np.float32)
    is_number = ((observations != 0) & (observations != 1)).any(axis=0)
    if not is_number.any():
        return []
    n_ramps = int(np.clip(MAX_RAMPS // is_number.sum(), 1, MAX_RAMPS_AN_ENTRY))
    knots: list[list[float]] = [[] for _ in is_number]
    for entry in np.flatnonzero(is_number):
        if len(values := np.unique(observations[:, entry])) > n_ramps + 1:
            values = np.unique(np.quantile(observations[:, entry], np.linspace(0, 1, n_ramps + 1), method="nearest"))
        knots[entry] = values.tolist()
    return knots
