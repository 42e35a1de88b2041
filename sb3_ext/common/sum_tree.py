"""A sum tree: draws an index in proportion to its value, in logarithmic time."""

import numpy as np
from numba import njit


@njit(cache=True)
def _assign(sums: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(indices)):
        node = len(sums) // 2 + indices[i]
        sums[node] = values[i]
        while node > 1:
            node //= 2
            # Adding the children afresh, not a difference, keeps rounding errors from building up.
            sums[node] = sums[2 * node] + sums[2 * node + 1]


@njit(cache=True)
def _find(sums: np.ndarray, masses: np.ndarray) -> np.ndarray:
    leaves = len(sums) // 2
    found = np.empty(len(masses), dtype=np.int64)
    for i in range(len(masses)):
        mass, node = masses[i], 1
        while node < leaves:
            node *= 2
            # The second test keeps a mass that rounding pushed past the total out of empty leaves.
            if mass >= sums[node] and sums[node + 1] > 0:
                mass -= sums[node]
                node += 1
        found[i] = node - leaves
    return found


class SumTree:
    """``size`` non-negative values, all 0 at first."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._sums = np.zeros(2 << (size - 1).bit_length())

    @property
    def total(self) -> float:
        return float(self._sums[1])

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._sums[len(self._sums) // 2 + indices]

    def __setitem__(self, indices: np.ndarray, values: np.ndarray) -> None:
        # Compiled code checks no bounds.
        if indices.shape != values.shape or indices.min() < 0 or indices.max() >= min(self.size, len(self._sums) // 2):
            raise IndexError(f"Expected one value for each index, and indices from 0 to {self.size - 1}.")
        _assign(self._sums, indices.astype(np.int64, copy=False), values.astype(np.float64, copy=False))

    def find(self, masses: np.ndarray) -> np.ndarray:
        """For each mass in [0, total), the first index at which the running sum exceeds it."""
        return _find(self._sums, masses)
