"""AdVIL's networks: the policy, and the critic that it plays against."""

from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from sb3_ext.common.encoder import Encoder
from sb3_ext.common.mlp import make_mlp
from sb3_ext.common.optim import FusedAdam
from sb3_ext.common.policies import ActorCriticPair


def _orthogonal_mlp(n_inputs: int, hidden: list[int], n_outputs: int, activation_fn: type[nn.Module]) -> nn.Sequential:
    net = make_mlp(n_inputs, hidden, n_outputs, activation_fn, layer_norm=False)
    for layer in net:
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return net


@th.no_grad()
def _rescale(net: nn.Sequential) -> None:
    """Give each hidden unit weights of length about 1, and begin with outputs near 0.

    The rows of a widening orthogonal layer are so short that the first updates overwrite them. Longer ones keep
    their spread, and the policy is then better away from the demonstrations.
    """
    *hidden, last = (layer for layer in net if isinstance(layer, nn.Linear))
    for layer in hidden:
        layer.weight.mul_(max(layer.out_features / layer.in_features, 1) ** 0.5)
    last.weight.mul_(0.01)


class Actor(nn.Module):
    """Features, [B, F], to logits or to actions on the scale of [-1, 1], [B, A]."""

    def __init__(self, n_features: int, n_actions: int, net_arch: list[int], activation_fn: type[nn.Module]) -> None:
        super().__init__()
        self.net = _orthogonal_mlp(n_features, net_arch, n_actions, activation_fn)

    def forward(self, features: Tensor) -> Tensor:
        return self.net(features)


class Critic(nn.Module):
    """Features, [B, F], and probabilities or scaled actions, [B, A], to costs, [B]."""

    def __init__(self, n_features: int, n_actions: int, net_arch: list[int], activation_fn: type[nn.Module]) -> None:
        super().__init__()
        self.net = _orthogonal_mlp(n_features + n_actions, net_arch, 1, activation_fn)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.net(th.cat([features, actions], dim=1)).squeeze(1)


class AdVILPolicy(ActorCriticPair):
    """Acts with the actor. With continuous actions it is always deterministic.

    :param net_arch: hidden widths, as ``dict(pi=[...], qf=[...])`` or as one list for both networks
    :param activation_fn: the activation of both networks; ReLU has the fastest path
    :param standardize: scale the features by the demonstrations' mean and deviation. It applies to vectors of real
        numbers that reach the networks through an extractor without parameters.
    :param rescale_init: scale the orthogonal weights that ``Actor`` begins with: up in layers that widen, and down
        in the last
    :param actor_class: a module with the arguments and shapes of ``Actor``
    :param critic_class: a module with the arguments and shapes of ``Critic``
    :param optimizer_kwargs: for both optimizers. Adam's ``betas`` default to (0.8, 0.99).
    """

    default_net_arch: ClassVar[dict[str, list[int]]] = {"pi": [512], "qf": [64, 64]}
    own_arguments = "net_arch activation_fn standardize rescale_init actor_class critic_class"

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        standardize: bool = True,
        rescale_init: bool = True,
        actor_class: type[nn.Module] = Actor,
        critic_class: type[nn.Module] = Critic,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = FusedAdam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if optimizer_class in (FusedAdam, th.optim.Adam, th.optim.AdamW):
            optimizer_kwargs = {"betas": (0.8, 0.99)} | (optimizer_kwargs or {})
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
        self.rescale_init = rescale_init
        self.actor_class = actor_class
        self.critic_class = critic_class

        self.encoder = Encoder(self, standardize)
        self.critic_encoder = Encoder(self, standardize) if self.encoder.learns else None
        sizes = (self.encoder.size, spaces.flatdim(action_space))
        self.actor = actor_class(*sizes, self.net_arch["pi"], activation_fn)
        self.critic = critic_class(*sizes, self.net_arch["qf"], activation_fn)
        if rescale_init and isinstance(self.actor, Actor):
            _rescale(self.actor.net)
        critic_parameters = [*(self.critic_encoder or self.encoder).parameters(), *self.critic.parameters()]
        arguments: dict[str, Any] = {"lr": lr_schedule(1)} | self.optimizer_kwargs  # each update sets both rates
        self.optimizer = optimizer_class([*self.encoder.parameters(), *self.actor.parameters()], **arguments)
        self.critic_optimizer = optimizer_class(critic_parameters, **arguments)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        outputs = self.actor(self.encoder(observation))
        return outputs.clamp(-1, 1) if self.squash_output else self._choose(outputs, deterministic)


MlpPolicy = AdVILPolicy


class CnnPolicy(AdVILPolicy):
    """For images. The actor and the critic each train an encoder of their own."""

    default_extractor = NatureCNN


class MultiInputPolicy(AdVILPolicy):
    """For ``Dict`` observations."""

    default_extractor = CombinedExtractor
