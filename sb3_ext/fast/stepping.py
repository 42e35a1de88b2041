"""Fills SB3's buffers with fewer copies than SB3 makes."""

from typing import Any

import numpy as np


def write_observations(stored: Any, position: int | tuple[int, int], observations: Any) -> None:
    """Write a step's observations, or one environment's, into a buffer's array or its dictionary of arrays."""
    if isinstance(stored, dict):
        for key, part in stored.items():
            write_observations(part, position, observations[key])
    else:
        row = stored[position]
        row[...] = np.asarray(observations).reshape(row.shape)
