"""QEP's networks: a critic, its target, and an actor that reads the critic's features."""

from copy import deepcopy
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


class QEPPolicy(ActorCriticPair):
    """Acts with the evolved actor. The critic only teaches it.

    :param net_arch: hidden widths, as ``dict(pi=[...], qf=[...])`` or as one list for both networks
    :param activation_fn: the activation of both networks; ReLU has the fastest path
    :param layer_norm: layer norm in the critic
    :param actor_layer_norm: layer norm in the actor
    :param standardize: scale the features by their running mean and deviation. It applies to vectors of real numbers
        that reach the networks through an extractor without parameters.
    :param optimizer_class: the critic's optimizer
    :param actor_optimizer_class: follows the gradient that the evolution strategy estimates
    """

    default_net_arch: ClassVar[dict[str, list[int]]] = {"pi": [32, 32], "qf": [64, 64]}
    own_arguments = (
        "net_arch activation_fn layer_norm actor_layer_norm standardize actor_optimizer_class actor_optimizer_kwargs"
    )
    action_space: spaces.Discrete

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        layer_norm: bool = True,
        actor_layer_norm: bool = False,
        standardize: bool = True,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = FusedAdam,
        optimizer_kwargs: dict[str, Any] | None = None,
        actor_optimizer_class: type[th.optim.Optimizer] = FusedAdam,
        actor_optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            features_extractor_kwargs,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            normalize_images=normalize_images,
        )
        self.net_arch = self.widths(net_arch)
        self.activation_fn = activation_fn
        self.layer_norm = layer_norm
        self.actor_layer_norm = actor_layer_norm
        self.standardize = standardize
        self.actor_optimizer_class = actor_optimizer_class
        self.actor_optimizer_kwargs = actor_optimizer_kwargs or {}

        self.encoder = Encoder(self, standardize)
        self.encoder_target = self.encoder.make_target()
        n_features, n_actions = self.encoder.size, int(action_space.n)
        self.q_net = make_mlp(n_features, self.net_arch["qf"], n_actions, activation_fn, layer_norm)
        self.q_net_target = deepcopy(self.q_net).requires_grad_(False).eval()
        self.actor = make_mlp(n_features, self.net_arch["pi"], n_actions, activation_fn, actor_layer_norm).eval()

        rate: dict[str, Any] = {"lr": lr_schedule(1)}  # the algorithm sets both rates before each update
        critic_parameters = [*self.encoder.parameters(), *self.q_net.parameters()]
        self.optimizer = optimizer_class(critic_parameters, **rate, **self.optimizer_kwargs)
        self.actor_optimizer = actor_optimizer_class(self.actor.parameters(), **rate, **self.actor_optimizer_kwargs)

    def action_logits(self, obs: PyTorchObs) -> Tensor:
        """The actor's logits, [B, A]."""
        return self.actor(self.encoder(obs))

    def q_values(self, obs: PyTorchObs) -> Tensor:
        """The critic's values, [B, A]."""
        return self.q_net(self.encoder(obs))

    def critic_tensors(self, target: bool) -> list[Tensor]:
        """The online or the ``target`` critic's weights, with those of an encoder that learns."""
        encoder, head = (self.encoder_target, self.q_net_target) if target else (self.encoder, self.q_net)
        return followed_tensors(encoder, head)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        return self._choose(self.action_logits(observation), deterministic)

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this for every prediction, and visiting each module costs more than the prediction.
        if mode != self.training:
            self.training = mode
            self.encoder.train(mode)
            if self.activation_fn is not nn.ReLU:  # the other layers act alike in both modes
                self.q_net.train(mode)


MlpPolicy = QEPPolicy


class CnnPolicy(QEPPolicy):
    """For images. The critic trains the encoder, and only the actor's head evolves."""

    default_extractor = NatureCNN
    default_net_arch: ClassVar[dict[str, list[int]]] = {"pi": [32], "qf": [64]}


class MultiInputPolicy(QEPPolicy):
    """For ``Dict`` observations."""

    default_extractor = CombinedExtractor
