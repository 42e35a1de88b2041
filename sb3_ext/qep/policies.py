"""QEP's networks: a critic, its target, and an actor that reads the critic's features."""

from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import get_device
from torch import Tensor, nn

from sb3_ext.common.checks import check_sizes
from sb3_ext.common.encoder import Encoder
from sb3_ext.common.mlp import UnitFreeStandardizer, make_mlp
from sb3_ext.common.off_policy import followed_tensors
from sb3_ext.common.optim import FusedAdam
from sb3_ext.common.policies import ActorCriticPair, gumbel_like
from sb3_ext.qep import former
from sb3_ext.qep.actors import ModuleActor
from sb3_ext.qep.branches import Branches
from sb3_ext.qep.contest import ChampionTree
from sb3_ext.qep.popart import PopArt
from sb3_ext.qep.tree import features_of

_WEIGHT_DECAY = {"critic": 0.1, "actor": 0.01}


class QEPPolicy(ActorCriticPair):
    """Acts with the evolved actor. The critic only teaches it.

    :param net_arch: hidden widths, as ``dict(pi=[...], qf=[...])`` or as one list for both networks
    :param activation_fn: the activation of both networks; ReLU and Tanh are compiled
    :param layer_norm: layer norm in the critic
    :param actor_layer_norm: layer norm in the actor
    :param standardize: scale the features by their running mean and deviation. It applies to vectors of real numbers
        that reach the networks through an extractor without parameters.
    :param optimizer_class: the critic's optimizer
    :param optimizer_kwargs: its arguments. For the default class, None is a weight decay of 0.1.
    :param actor_optimizer_class: follows the gradient that the evolution strategy estimates
    :param actor_optimizer_kwargs: its arguments. For the default class, None is a weight decay of 0.01.
    :param dueling: give the critic an output for the state's value, beside those for the actions' advantages
    :param popart: let the critic learn its targets in units of their running mean and deviation
    :param short_horizon: give the critic a second set of outputs, for QEP's ``short_gamma``
    :param actor_class: a module to evolve in place of the MLP. It needs no gradient. It takes a batch of observations
        in their own units, as floats, and gives a batch of actions in theirs, or of scores for discrete options.
    :param actor_kwargs: the arguments of ``actor_class``
    """

    default_net_arch: ClassVar[dict[str, list[int]]] = {"pi": [64, 64], "qf": [64, 64]}
    own_arguments = (
        "net_arch activation_fn layer_norm actor_layer_norm standardize actor_optimizer_class actor_optimizer_kwargs "
        "dueling short_horizon actor_class actor_kwargs"
    )

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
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
        dueling: bool = True,
        popart: bool = True,
        short_horizon: bool = True,
        actor_class: type[nn.Module] | None = None,
        actor_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if optimizer_kwargs is None and optimizer_class is FusedAdam:
            optimizer_kwargs = {"weight_decay": _WEIGHT_DECAY["critic"]}
        if actor_optimizer_kwargs is None and actor_optimizer_class is FusedAdam:
            actor_optimizer_kwargs = {"weight_decay": _WEIGHT_DECAY["actor"]}
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            features_extractor_kwargs,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            squash_output=isinstance(action_space, spaces.Box),
            normalize_images=normalize_images,
        )
        self.net_arch = self.widths(net_arch)
        self.activation_fn = activation_fn
        self.layer_norm = layer_norm
        self.actor_layer_norm = actor_layer_norm
        self.standardize = standardize
        self.actor_optimizer_class = actor_optimizer_class
        self.actor_optimizer_kwargs = actor_optimizer_kwargs or {}
        self.dueling = dueling
        self.short_horizon = short_horizon
        self.actor_class = actor_class
        self.actor_kwargs = actor_kwargs or {}

        self.branches = Branches(action_space, dueling)
        self.n_horizons = 2 if short_horizon else 1
        self.encoder = Encoder(self, standardize, UnitFreeStandardizer)
        self.encoder_target = self.encoder.make_target()
        n_outputs = self.n_horizons * self.branches.n_critic_outputs
        self.q_net = make_mlp(self.encoder.size, self.net_arch["qf"], n_outputs, activation_fn, layer_norm)
        if popart or dueling:  # random first values would be in no unit of the task's
            for parameter in self.q_net[-1].parameters():
                nn.init.zeros_(parameter)
        self.q_net_target = deepcopy(self.q_net).requires_grad_(False).eval()
        self.popart = PopArt(self.n_horizons) if popart else None
        self.actor = self.make_actor().eval()

        rate: dict[str, Any] = {"lr": lr_schedule(1)}  # the algorithm sets both rates before each update
        critic_parameters = [*self.encoder.parameters(), *self.q_net.parameters()]
        evolved = [self.actor.move] if isinstance(self.actor, ModuleActor) else self.actor.parameters()
        self.optimizer = optimizer_class(critic_parameters, **rate, **self.optimizer_kwargs)
        self.actor_optimizer = actor_optimizer_class(evolved, **rate, **self.actor_optimizer_kwargs)

    def make_actor(self) -> nn.Module:
        if self.actor_class is not None:
            return ModuleActor(self.actor_class(**self.actor_kwargs), self.branches)
        sizes = self.encoder.size, self.net_arch["pi"], self.branches.n_actor_outputs
        return make_mlp(*sizes, self.activation_fn, self.actor_layer_norm)

    def actor_inputs(self, obs: PyTorchObs) -> Any:
        """What the actor reads of a batch of observations."""
        if self.actor_class is None:
            return self.encoder(obs)
        # A replay buffer gives a Discrete observation an axis that the environment's lacks.
        space: Any = self.observation_space
        if isinstance(obs, dict):
            return {key: part.float().reshape(-1, *space[key].shape) for key, part in obs.items()}
        return obs.float().reshape(-1, *space.shape)

    def action_logits(self, obs: PyTorchObs) -> Tensor:
        """The actor's logits, [B, options]. For a ``Box``, its actions before they are clipped to ±1 and scaled."""
        return self.actor(self.actor_inputs(obs))

    def by_horizon(self, outputs: Tensor) -> Tensor:
        """A critic's outputs, [B, H · n], as [B, H, n]. The first horizon is that of ``gamma``."""
        return outputs.unflatten(1, (self.n_horizons, -1))

    def q_values(self, obs: PyTorchObs, actions: Tensor | None = None) -> Tensor:
        """The critic's values at the discount ``gamma``, in the rewards' units.

        :param obs: a batch of observations
        :param actions: one for each, scaled to ±1 if they are of a ``Box``. A ``Discrete`` space needs none.
        :return: those actions' values, [B, 1]; or without them every action's, [B, A]
        """
        branches, outputs = self.branches, self.by_horizon(self.q_net(self.encoder(obs)))[:, 0]
        if actions is not None:
            values = (outputs * branches.basis(branches.from_space(actions.reshape(len(outputs), -1)))).sum(1, True)
        elif isinstance(self.action_space, spaces.Discrete):
            values = outputs @ branches.basis(th.arange(branches.n_options, device=self.device)[:, None]).t()
        else:
            raise ValueError(f"The actions of {self.action_space} are too many to list. Pass those to be valued.")
        return values if self.popart is None else self.popart.denormalize(values[..., None])[..., 0]

    def critic_tensors(self, target: bool) -> list[Tensor]:
        """The online or the ``target`` critic's weights, with those of an encoder that learns."""
        encoder, head = (self.encoder_target, self.q_net_target) if target else (self.encoder, self.q_net)
        return followed_tensors(encoder, head)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False, masks: Tensor | None = None) -> Tensor:
        outputs = self.action_logits(observation)
        if self.branches.continuous:
            return outputs.clamp(-1, 1)
        if isinstance(self.action_space, spaces.Discrete):
            return self._choose(self.branches.masked(outputs, masks), deterministic)
        scores = self.branches.masked(outputs if deterministic else outputs + gumbel_like(outputs), masks)
        choices = th.stack([part.argmax(dim=1) for part in self.branches.split(scores)], dim=1)
        return (choices + th.as_tensor(self.branches.first_values, device=choices.device)).view(
            -1, *self.branches.space.shape
        )

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As SB3's, but only among the options that ``action_masks`` allows. A ``Box``'s action is never random."""
        self.set_training_mode(False)
        tensors, vectorized = self.obs_to_tensor(observation)
        masks = None
        if action_masks is not None and not self.branches.continuous:
            masks = th.as_tensor(self.branches.read_masks(action_masks), device=self.device)
        with th.inference_mode():
            actions = self._predict(tensors, deterministic, masks).cpu().numpy().reshape(-1, *self.branches.space.shape)
        actions = self.fit_to_space(actions)
        return actions if vectorized else actions.squeeze(axis=0), state

    def fit_to_space(self, actions: np.ndarray) -> np.ndarray:
        """A batch of actions in the space's dtype. Those of a ``Box`` go from ±1 to its bounds."""
        space = self.branches.space
        if self.branches.continuous:
            actions = self.unscale_action(actions).clip(space.low, space.high)
            actions = actions if space.dtype.kind == "f" else actions.round()
        return actions.astype(space.dtype, copy=False)

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto") -> Self:
        """As SB3's, which unpickles the file. One from before the critic had ``dueling`` is built as it was."""
        saved = th.load(path, map_location=get_device(device), weights_only=False)
        policy = cls(**saved["data"] if "dueling" in saved["data"] else former.policy_arguments(saved["data"], False))
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"popart": self.popart is not None}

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


class TreePolicy(QEPPolicy):
    """Its actor is a small decision tree, which ``rules`` writes as Python.

    :param max_leaves: the most leaves that the tree may have
    :param kwargs: those of ``QEPPolicy``, for the critic
    """

    own_arguments = f"{QEPPolicy.own_arguments} max_leaves"
    actor: ChampionTree

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        max_leaves: int = 8,
        **kwargs: Any,
    ) -> None:
        check_sizes(max_leaves=max_leaves)
        self.max_leaves = int(max_leaves)
        extractor = CombinedExtractor if isinstance(observation_space, spaces.Dict) else FlattenExtractor
        kwargs = {"features_extractor_class": extractor} | kwargs | {"normalize_images": False}
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        if self.encoder.learns or self.features_extractor_class is not extractor or self.actor_class is not None:
            raise ValueError(
                "TreePolicy's rules read the observation's own numbers, so it takes no images in a Dict, no "
                "features_extractor_class and no actor_class."
            )

    def make_actor(self) -> nn.Module:
        return ChampionTree(self.max_leaves, self.branches)

    def actor_inputs(self, obs: PyTorchObs) -> Tensor:
        return self.encoder.unscaled(obs)

    def rules(self) -> str:
        """Python source, without imports, that defines ``act(observation)``. It acts as ``predict`` does.

        If the tree has met action masks, ``act`` takes them as a second argument.
        """
        return self.actor.rules(features_of(self.observation_space), self.action_space)
