"""The random numbers of compiled rollouts. Passing a NumPy generator into a kernel costs more than a whole game."""

import numpy as np

from sb3_ext.compiled.lanes import inlined


@inlined
def next_bits(bits: np.uint64) -> np.uint64:
    """Step Knuth's 64-bit congruential generator. Only the high bits are random enough to use."""
    return bits * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
