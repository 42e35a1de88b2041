"""AdRIL's networks: SAC's for continuous actions, and DQN's for discrete ones."""

from copy import deepcopy
from itertools import pairwise
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from sb3_ext.common.encoder import Encoder
from sb3_ext.common.mlp import make_mlp
from sb3_ext.common.off_policy import followed_tensors
from sb3_ext.common.optim import FusedAdam
from sb3_ext.common.policies import ActorCriticPair

_LOG_STD_RANGE = (-10.0, 2.0)


class Ensemble(nn.Module):
    """K perceptrons of one shape, which one batched product a layer runs together."""

    def __init__(self, count: int, sizes: list[int], activation_fn: type[nn.Module]) -> None:
        super().__init__()
        self.activation = activation_fn()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for n_inputs, n_outputs in pairwise(sizes):
            bound = n_inputs**-0.5  # as nn.Linear
            self.weights.append(th.empty(count, n_inputs, n_outputs).uniform_(-bound, bound))
            self.biases.append(th.empty(count, 1, n_outputs).uniform_(-bound, bound))
        self._layers = list(zip(self.weights, self.biases, strict=True))  # a ParameterList is slow to walk

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """[B, inputs] to [K, B, outputs]. No gradient reaches ``frozen`` parameters."""
        for index, (weight, bias) in enumerate(self._layers):
            x = self.activation(x) if index else x.expand(len(weight), -1, -1)
            x = th.baddbmm(bias.detach(), x, weight.detach()) if frozen else th.baddbmm(bias, x, weight)
        return x


class AdRILPolicy(ActorCriticPair):
    """A squashed Gaussian actor with two critics, or for discrete actions one critic, whose best action it takes.

    :param net_arch: hidden widths, as ``dict(pi=[...], qf=[...])`` or as one list for both networks
    :param standardize: scale the features by their running mean and deviation. It applies to vectors of real numbers
        that reach the networks through an extractor without parameters.
    """

    default_net_arch: ClassVar[dict[str, list[int]]] = {"pi": [64, 64], "qf": [64, 64]}
    own_arguments = "net_arch activation_fn standardize"

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        standardize: bool = True,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = FusedAdam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            features_extractor_kwargs,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            normalize_images=normalize_images,
            squash_output=isinstance(action_space, spaces.Box),
        )
        self.net_arch = self.widths(net_arch)
        self.activation_fn = activation_fn
        self.standardize = standardize

        self.encoder = Encoder(self, standardize)
        n_features, n_actions = self.encoder.size, spaces.flatdim(action_space)
        if self.squash_output:
            self.actor = make_mlp(n_features, self.net_arch["pi"], 2 * n_actions, activation_fn, layer_norm=False)
            self.critic = Ensemble(2, [n_features + n_actions, *self.net_arch["qf"], 1], activation_fn)
            self.log_ent_ratio = nn.Parameter(th.zeros(()))  # of the entropy's weight to its first value
        else:
            self.critic = Ensemble(1, [n_features, *self.net_arch["qf"], n_actions], activation_fn)
        arguments: dict[str, Any] = {"lr": lr_schedule(1)} | self.optimizer_kwargs
        self.optimizer = optimizer_class(self.parameters(), **arguments)
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        self.encoder_target = self.encoder.make_target()

    def gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the logarithm of the deviation before squashing, each [B, A]."""
        mean, log_std = self.actor(features).chunk(2, dim=1)
        return mean, log_std.clamp(*_LOG_STD_RANGE)

    def critic_tensors(self, target: bool) -> list[Tensor]:
        """The online or the ``target`` critics' weights, with those of an encoder that learns."""
        encoder, head = (self.encoder_target, self.critic_target) if target else (self.encoder, self.critic)
        return followed_tensors(encoder, head)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        features = self.encoder(observation)
        if not self.squash_output:
            return self._choose(self.critic(features)[0], deterministic=True)
        mean, log_std = self.gaussian(features)
        return (mean if deterministic else th.normal(mean, log_std.exp())).tanh()


class AdRILCnnPolicy(AdRILPolicy):
    """For images. The critics train the encoder."""

    default_extractor = NatureCNN


class AdRILMultiInputPolicy(AdRILPolicy):
    """For ``Dict`` observations."""

    default_extractor = CombinedExtractor
