"""Turns observations into the features that networks read: preprocessing, extraction and standardization."""

from copy import deepcopy
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.common import nests
from sb3_ext.common.compat import first_values
from sb3_ext.common.mlp import RunningStandardizer
from sb3_ext.common.symbols import TEXT_SPACE


def has_real_vector(space: spaces.Space) -> bool:
    """Whether the space, or a part of it, is a ``Box`` that is neither an image nor encoded text."""
    boxes = (part for _, part in nests.leaves(space) if isinstance(part, spaces.Box))
    return any(not is_image_space(box) and box != TEXT_SPACE for box in boxes)


def from_zero(obs: Any, space: spaces.Space) -> Any:
    """Shift discrete observations so that they start at 0, as SB3's one-hot encoding assumes."""
    if isinstance(space, spaces.Dict):
        return {key: from_zero(part, space[key]) for key, part in obs.items()}
    start = first_values(space)
    return obs - th.as_tensor(start, device=obs.device) if start.any() else obs


def preprocess(obs: Any, space: spaces.Space, normalize_images: bool) -> Any:
    """Do what SB3's ``preprocess_obs`` does, but one-hot encode a ``MultiDiscrete`` of equal sizes in a single call."""
    if isinstance(space, spaces.Dict):
        return {key: preprocess(part, space[key], normalize_images) for key, part in obs.items()}
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.min() == space.nvec.max():
        return F.one_hot(obs.long(), int(space.nvec.max())).flatten(1).float()
    return preprocess_obs(obs, space, normalize_images)


class Encoder(nn.Module):
    """A features extractor, with SB3's preprocessing before it and an optional standardizer after it.

    :param policy: the policy whose ``make_features_extractor`` builds a new extractor for this encoder
    :param standardize: whether to standardize the features, if they are real numbers from an extractor without
        parameters
    :param standardizer_class: the class that standardizes them
    """

    def __init__(
        self, policy: BaseModel, standardize: bool, standardizer_class: type[RunningStandardizer] = RunningStandardizer
    ) -> None:
        super().__init__()
        self.space, self.normalize_images = policy.observation_space, policy.normalize_images
        self.extractor = policy.make_features_extractor()
        self.size = self.extractor.features_dim
        self.learns = bool(self.extractor.state_dict())
        scaled = standardize and not self.learns and has_real_vector(self.space)
        self.standardizer = standardizer_class(self.size) if scaled else None
        self._has_offsets = any(first_values(part).any() for _, part in nests.leaves(self.space))

    def unscaled(self, obs: PyTorchObs) -> Tensor:
        """Return the features before standardization, [B, size]."""
        if self._has_offsets:
            obs = from_zero(obs, self.space)
        return self.extractor(preprocess(obs, self.space, self.normalize_images))

    @th.no_grad()
    def observe(self, obs: PyTorchObs) -> None:
        """Add a batch to the standardizer's statistics, if there is a standardizer."""
        if self.standardizer is not None:
            self.standardizer.update(self.unscaled(obs))

    def forward(self, obs: PyTorchObs, observe: bool = False) -> Tensor:
        """Return the features, [B, size]. With ``observe``, the batch is first added to the statistics."""
        features = self.unscaled(obs)
        if self.standardizer is None:
            return features
        if observe:
            self.standardizer.update(features)
        return self.standardizer(features)

    def make_target(self) -> "Encoder | None":
        """Return a frozen copy for a target network, or None if the extractor has nothing to learn."""
        return deepcopy(self).requires_grad_(False).eval() if self.learns else None
