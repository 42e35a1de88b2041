"""The twin of ``sb3_ext.common.encoder`` for NumPy arrays. B is the batch size and F the number of features."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_ext.common import nests
from sb3_ext.common.compat import first_values
from sb3_ext.common.encoder import Encoder
from sb3_ext.common.mlp import RunningStandardizer
from sb3_ext.compiled.cache import jit, specialize
from sb3_ext.compiled.rows import zeros

_CLIP = RunningStandardizer.CLIP


class ArrayEncoder:
    """Computes an encoder's features without gradients, and shares the statistics of its ``RunningStandardizer``.

    Observations that are only flattened, or made one-hot, stay in NumPy. Other extractors run in torch.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self._scaler = encoder, encoder.standardizer
        leaves = list(nests.leaves(encoder.space))
        is_flattened = type(encoder.extractor) in (FlattenExtractor, CombinedExtractor) and not encoder.learns
        self.flattens = is_flattened
        self._parts = [(path, _make_flatten(part, encoder.normalize_images)) for path, part in leaves]
        if self._scaler is not None:
            tensors = self._scaler.count, self._scaler.mean, self._scaler.var
            self._statistics = tuple(tensor.view(-1).numpy() for tensor in tensors)
            self._standardize = specialize(_standardize, *self._statistics, zeros(0, 0), True)

    def flatten(self, observations: Any) -> np.ndarray:
        """Preprocess observations as SB3 does, and join them in a new array, [B, n]."""
        parts = [flatten(np.asarray(nests.follow(observations, path))) for path, flatten in self._parts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def unscaled(self, observations: Any) -> np.ndarray:
        """Return the features before standardization in a new array, [B, F]."""
        if self.flattens:
            return self.flatten(observations)
        with th.no_grad():
            features = self.encoder.unscaled(nests.map_leaves(th.as_tensor, observations))
        return features.numpy().astype(np.float32, order="C")

    def observe(self, observations: Any) -> None:
        """Add a batch to the standardizer's statistics, if there is a standardizer."""
        if self._scaler is not None:
            self(observations, observe=True)

    def __call__(self, observations: Any, observe: bool = False) -> np.ndarray:
        """Return the features, [B, F]. With ``observe``, the batch is first added to the statistics."""
        return self.standardized(self.unscaled(observations), observe)

    def standardized(self, features: np.ndarray, observe: bool = False) -> np.ndarray:
        """Standardize what ``unscaled`` gave, in place."""
        if features.shape[1:] != (self.encoder.size,):  # the kernels check no bounds
            raise ValueError(f"The extractor gives {features.shape[1:]} features, not {self.encoder.size}.")
        if self._scaler is not None:
            self._standardize(*self._statistics, features, observe)
        return features


def _make_flatten(space: Any, normalize_images: bool) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that turns a batch of one leaf into a new array of ``float32``, [B, n]."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        is_image = normalize_images and is_image_space(space)

        def as_floats(batch: np.ndarray) -> np.ndarray:
            floats = batch.astype(np.float32, order="C").reshape(len(batch), -1)
            return floats / np.float32(255) if is_image else floats

        return as_floats
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    firsts, starts = np.ravel(first_values(space)), counts.cumsum() - counts

    def one_hot(batch: np.ndarray) -> np.ndarray:
        values = batch.reshape(len(batch), -1).astype(np.int64) - firsts
        if ((values < 0) | (values >= counts)).any():
            raise ValueError(f"An observation lies outside {space}.")
        flags = np.zeros((len(batch), starts[-1] + counts[-1]), np.float32)
        flags[np.arange(len(batch))[:, None], starts + values] = 1
        return flags

    return one_hot


@jit
def _standardize(count: np.ndarray, mean: np.ndarray, var: np.ndarray, features: np.ndarray, observe: bool) -> None:
    size = len(features)
    count[0] += size * observe
    for j in range(len(mean)):
        if observe:
            share, sums, squares = size / count[0], 0.0, 0.0
            for i in range(size):
                sums += features[i, j]
            shift = sums / size - mean[j]
            mean[j] += share * shift
            for i in range(size):
                squares += (features[i, j] - mean[j]) ** 2
            var[j] = (1 - share) * (var[j] + (share * shift) ** 2) + share * squares / size
        middle, scale = mean[j], (var[j] + 1e-8) ** -0.5
        for i in range(size):
            x = (features[i, j] - middle) * scale
            features[i, j] = -_CLIP if x < -_CLIP else _CLIP if x > _CLIP else x  # NaN stays
