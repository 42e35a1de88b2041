"""From observations to the features that networks read."""

from copy import deepcopy
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.common.compat import first_values
from sb3_ext.common.mlp import RunningStandardizer


def has_real_vector(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict):
        return any(map(has_real_vector, space.values()))
    return isinstance(space, spaces.Box) and not is_image_space(space)


def has_offsets(space: spaces.Space) -> bool:
    """Whether some discrete values do not start at 0."""
    return any(map(has_offsets, space.values())) if isinstance(space, spaces.Dict) else bool(first_values(space).any())


def from_zero(obs: Any, space: spaces.Space) -> Any:
    """SB3's one-hot encoding assumes that discrete values start at 0."""
    if isinstance(space, spaces.Dict):
        return {key: from_zero(part, space[key]) for key, part in obs.items()}
    start = first_values(space)
    return obs - th.as_tensor(start, device=obs.device) if start.any() else obs


def preprocess(obs: Any, space: spaces.Space, normalize_images: bool) -> Any:
    """SB3's ``preprocess_obs``, which encodes the parts of a ``MultiDiscrete`` one call at a time."""
    if isinstance(space, spaces.Dict):
        return {key: preprocess(part, space[key], normalize_images) for key, part in obs.items()}
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.min() == space.nvec.max():
        return F.one_hot(obs.long(), int(space.nvec.max())).flatten(1).float()
    return preprocess_obs(obs, space, normalize_images)


class Encoder(nn.Module):
    """A new features extractor of ``policy``, with SB3's preprocessing before it.

    :param standardize: scale the features, if they are real numbers from an extractor without parameters
    :param standardizer_class: what scales them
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
        self._has_offsets = has_offsets(self.space)

    def unscaled(self, obs: PyTorchObs) -> Tensor:
        if self._has_offsets:
            obs = from_zero(obs, self.space)
        return self.extractor(preprocess(obs, self.space, self.normalize_images))

    @th.no_grad()
    def observe(self, obs: PyTorchObs) -> None:
        """Add a batch to the statistics, if there are any."""
        if self.standardizer is not None:
            self.standardizer.update(self.unscaled(obs))

    def forward(self, obs: PyTorchObs, observe: bool = False) -> Tensor:
        """[B, size]. With ``observe``, the batch first joins the statistics."""
        features = self.unscaled(obs)
        if self.standardizer is None:
            return features
        if observe:
            self.standardizer.update(features)
        return self.standardizer(features)

    def make_target(self) -> "Encoder | None":
        """A copy for a target network, unless there is nothing to learn."""
        return deepcopy(self).requires_grad_(False).eval() if self.learns else None
