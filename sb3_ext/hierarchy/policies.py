"""The policies of the two levels. In shapes, B is the batch size, G the number of subgoals and A that of actions."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from sb3_ext.common.checks import check_at_least
from sb3_ext.common.compat import first_values
from sb3_ext.common.encoder import Encoder
from sb3_ext.common.mlp import make_mlp
from sb3_ext.common.optim import FusedAdam
from sb3_ext.common.policies import ExtPolicy
from sb3_ext.hierarchy.extractors import DropoutCNN
from sb3_ext.hierarchy.losses import choose

_HIDDEN = [64, 64]


class OptionState(NamedTuple):
    """The ``state`` that ``predict`` carries from step to step: the option that is active in each environment.

    :param subgoal: [B], the subgoal that the meta-controller chose
    :param steps: [B], the steps taken toward it so far
    """

    subgoal: np.ndarray
    steps: np.ndarray


class MetaPolicy(ExtPolicy):
    """The meta-controller's policy, which chooses a subgoal from an observation.

    :param observation_space: the space of the observations
    :param action_space: the space of the subgoals
    :param lr_schedule: the learning rate as a function of the remaining progress
    :param net_arch: the widths of the hidden layers after the features extractor. None means ``[64, 64]``, or no
        layer after a ``DropoutCNN``.
    :param activation_fn: the activation of the hidden layers
    :param temperature: the softmax temperature with which ``predict`` samples when it is not deterministic
    :param standardize: whether to scale real-valued observations by the running statistics of the labelled ones
    :param features_extractor_class: None for the one that goes with the policy's name: SB3's ``FlattenExtractor`` for
        ``MlpPolicy``, ``DropoutCNN`` for ``CnnPolicy``, and SB3's ``CombinedExtractor`` for ``MultiInputPolicy``
    :param features_extractor_kwargs: further arguments of the features extractor
    :param normalize_images: whether to divide images by 255
    :param optimizer_class: the optimizer, by default RMSprop with ``alpha=0.95`` as in the paper
    :param optimizer_kwargs: its arguments besides the learning rate
    """

    own_arguments = "net_arch activation_fn temperature standardize"
    encoder: Encoder
    net: nn.Sequential

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        temperature: float = 0.1,
        standardize: bool = True,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.RMSprop,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        defaults = {"alpha": 0.95} if optimizer_class is th.optim.RMSprop else {}
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            features_extractor_kwargs,
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=defaults | (optimizer_kwargs or {}),
        )
        check_at_least(0, temperature=temperature)
        self.net_arch, self.activation_fn = net_arch, activation_fn
        self.temperature, self.standardize = temperature, standardize
        _add_network(self, int(action_space.n), lr_schedule)

    def forward(self, obs: PyTorchObs) -> Tensor:
        """Score the subgoals.

        :param obs: a batch of B observations
        :return: the logits of the subgoals, [B, G]
        """
        return self.net(self.encoder(obs))

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        subgoals = choose(self(observation), 0 if deterministic else self.temperature)
        return subgoals + int(first_values(self.action_space))


class LowLevel(BaseModel):
    """The low-level policy: one network that, for every subgoal, scores the actions and predicts termination.

    :param observation_space: the space of the observations
    :param action_space: the space of the environment's actions
    :param n_subgoals: the number of subgoals
    :param max_subgoal_steps: the number of steps after which an option times out
    :param net_arch: the widths of the hidden layers. None means ``[64, 64]``, or no layer after a ``DropoutCNN``.
    :param activation_fn: the activation of the hidden layers
    :param standardize: whether to scale real-valued observations by running statistics
    :param lr_schedule: the learning rate as a function of the remaining progress
    :param temperature: the softmax temperature with which it samples actions, or None for the meta-controller's
    :param kwargs: the arguments of SB3's ``BaseModel``, which choose the features extractor and the optimizer
    """

    encoder: Encoder
    net: nn.Sequential

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        n_subgoals: int,
        max_subgoal_steps: int,
        net_arch: list[int] | None,
        activation_fn: type[nn.Module],
        standardize: bool,
        lr_schedule: Schedule = lambda _: 0.0,
        temperature: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(observation_space, action_space, **kwargs)
        check_at_least(1, max_subgoal_steps=max_subgoal_steps)
        own = {"n_subgoals": n_subgoals, "max_subgoal_steps": max_subgoal_steps, "net_arch": net_arch}
        self.arguments = own | {"activation_fn": activation_fn, "standardize": standardize} | kwargs
        self.temperature = self.arguments["temperature"] = temperature
        self.n_subgoals, self.max_subgoal_steps = n_subgoals, max_subgoal_steps
        self.net_arch, self.activation_fn, self.standardize = net_arch, activation_fn, standardize
        _add_network(self, n_subgoals * (int(action_space.n) + 1), lr_schedule)

    def forward(self, obs: PyTorchObs) -> tuple[Tensor, Tensor]:
        """Score the actions, and predict termination, for all subgoals at once.

        :param obs: a batch of B observations
        :return: the logits or Q-values of the actions, [B, G, A], and the logit that each subgoal is reached, [B, G]
        """
        outputs = self.net(self.encoder(obs)).unflatten(1, (self.n_subgoals, -1))
        return outputs[..., :-1], outputs[..., -1]

    def set_training_mode(self, mode: bool) -> None:
        if mode != self.training:  # it is called for every prediction, and visiting each module costs more
            self.train(mode)


def _add_network(level: Any, n_outputs: int, lr_schedule: Schedule) -> None:
    """Give the policy of either level its ``encoder``, ``net`` and ``optimizer``."""
    level.encoder = Encoder(level, level.standardize)
    by_default = [] if isinstance(level.encoder.extractor, DropoutCNN) else _HIDDEN
    hidden = by_default if level.net_arch is None else level.net_arch
    level.net = make_mlp(level.encoder.size, hidden, n_outputs, level.activation_fn, layer_norm=False)
    level.optimizer = level.optimizer_class(level.parameters(), lr=lr_schedule(1), **level.optimizer_kwargs)


class HierarchicalPolicy(ExtPolicy):
    """The policy of ``HgDAgger``: a ``MetaPolicy`` (``meta``) over a ``LowLevel`` (``low``).

    It is stateful like a recurrent policy: pass the ``OptionState`` that ``predict`` returns to the next call.

    :param observation_space: the space of the observations
    :param action_space: the space of the environment's actions
    :param lr_schedule: the learning rate of both levels as a function of the remaining progress
    :param n_subgoals: the number of subgoals, which the algorithm reads from the environment
    :param max_subgoal_steps: the number of steps after which an option times out
    :param net_arch: the widths of the hidden layers of both levels, or a dictionary with the keys ``meta`` and ``low``.
        None means ``[64, 64]``, or no layer after a ``DropoutCNN``.
    :param activation_fn: the activation of the hidden layers
    :param temperature: the softmax temperature with which both levels sample when ``predict`` is not deterministic
    :param standardize: whether to scale real-valued observations by running statistics
    :param features_extractor_class: None for the one that goes with the policy's name: SB3's ``FlattenExtractor`` for
        ``MlpPolicy``, ``DropoutCNN`` for ``CnnPolicy``, and SB3's ``CombinedExtractor`` for ``MultiInputPolicy``
    :param features_extractor_kwargs: further arguments of the features extractor
    :param low_features_extractor_class: the low-level policy's features extractor. With None, it has the class and the
        arguments of the meta-controller's.
    :param low_features_extractor_kwargs: further arguments of that extractor
    :param normalize_images: whether to divide images by 255
    :param optimizer_class: the optimizer, of which each level has one
    :param optimizer_kwargs: its arguments besides the learning rate
    """

    own_arguments = (
        "n_subgoals max_subgoal_steps net_arch activation_fn temperature standardize "
        "low_features_extractor_class low_features_extractor_kwargs"
    )

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        n_subgoals: int,
        max_subgoal_steps: int = 100,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        temperature: float = 0.1,
        standardize: bool = True,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        low_features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        low_features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = FusedAdam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        shared: dict[str, Any] = {
            "features_extractor_class": features_extractor_class or self.default_extractor,
            "features_extractor_kwargs": features_extractor_kwargs or {},
            "normalize_images": normalize_images,
            "optimizer_class": optimizer_class,
            "optimizer_kwargs": optimizer_kwargs,
        }
        super().__init__(observation_space, action_space, **shared)
        self.n_subgoals, self.max_subgoal_steps = n_subgoals, max_subgoal_steps
        self.net_arch, self.activation_fn = net_arch, activation_fn
        self.temperature, self.standardize = temperature, standardize
        self.low_features_extractor_class = low_features_extractor_class
        self.low_features_extractor_kwargs = low_features_extractor_kwargs
        widths: Any = net_arch if isinstance(net_arch, dict) else {"meta": net_arch, "low": net_arch}
        if widths.keys() - {"meta", "low"}:
            raise ValueError(f"net_arch has the keys {list(widths)}, but it takes 'meta' and 'low'.")
        shared |= {"activation_fn": activation_fn, "standardize": standardize, "lr_schedule": lr_schedule}
        subgoals = spaces.Discrete(n_subgoals)
        self.meta = MetaPolicy(
            observation_space, subgoals, net_arch=widths.get("meta"), temperature=temperature, **shared
        )
        inherited = {} if low_features_extractor_class else shared["features_extractor_kwargs"]
        shared["features_extractor_class"] = low_features_extractor_class or shared["features_extractor_class"]
        shared["features_extractor_kwargs"] = inherited | (low_features_extractor_kwargs or {})
        self.low = LowLevel(observation_space, action_space, n_subgoals, max_subgoal_steps, widths.get("low"), **shared)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        """Return the first action of an episode, as this method is given no state."""
        temperature = 0 if deterministic else self.temperature
        subgoals = choose(self.meta(observation), temperature)
        scores = self.low(observation)[0][th.arange(len(subgoals)), subgoals]
        return choose(scores, temperature) + int(first_values(self.action_space))

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        return predict_with_options(self.meta, self.low, observation, state, episode_start, deterministic)

    def set_training_mode(self, mode: bool) -> None:
        self.train(mode)  # always, as either level may have been switched on its own


class MetaCnnPolicy(MetaPolicy):
    """The ``CnnPolicy`` of ``MetaController``, for images."""

    default_extractor: ClassVar = DropoutCNN


class MetaMultiInputPolicy(MetaPolicy):
    """The ``MultiInputPolicy`` of ``MetaController``, for ``Dict`` observations."""

    default_extractor: ClassVar = CombinedExtractor


class HierarchicalCnnPolicy(HierarchicalPolicy):
    """The ``CnnPolicy`` of ``HgDAgger``, for images."""

    default_extractor: ClassVar = DropoutCNN


class HierarchicalMultiInputPolicy(HierarchicalPolicy):
    """The ``MultiInputPolicy`` of ``HgDAgger``, for ``Dict`` observations."""

    default_extractor: ClassVar = CombinedExtractor


@th.no_grad()
def predict_with_options(
    meta: MetaPolicy, low: LowLevel, observation: Any, state: Any, episode_start: Any, deterministic: bool
) -> tuple[np.ndarray, OptionState]:
    """Act on both levels from observations alone, with the arguments and results of SB3's ``predict``.

    The meta-controller chooses a subgoal at the start of an episode, when the low-level policy predicts that the last
    one is reached, and when that one times out.
    """
    meta.set_training_mode(False)
    low.set_training_mode(False)
    tensors, is_batch = meta.obs_to_tensor(observation)
    scores, terminations = low(tensors)
    rows, temperature = np.arange(len(scores)), 0.0 if deterministic else meta.temperature
    subgoal, steps = _checked_state(state, *terminations.shape)
    is_over = (terminations.cpu().numpy()[rows, subgoal] > 0) | (steps >= low.max_subgoal_steps) | (steps == 0)
    if episode_start is not None:
        if (n_flags := np.size(episode_start)) not in (1, len(rows)):
            raise ValueError(f"episode_start has {n_flags} flags, but there are {len(rows)} observations.")
        is_over |= np.asarray(episode_start, bool)
    if is_over.any():
        subgoal = np.where(is_over, choose(meta(tensors), temperature).cpu().numpy(), subgoal)
    temperature = temperature if deterministic or low.temperature is None else low.temperature
    actions = choose(scores[rows, subgoal], temperature).cpu().numpy() + first_values(low.action_space)
    return actions if is_batch else actions.squeeze(0), OptionState(subgoal, np.where(is_over, 0, steps) + 1)


def predict_with_agents(
    meta: MetaPolicy, controllers: Sequence[Any], observation: Any, deterministic: bool
) -> tuple[np.ndarray, OptionState]:
    """Act with an agent for each subgoal. Such agents predict no termination, so each step chooses a subgoal anew."""
    subgoal = meta.predict(observation, deterministic=deterministic)[0]
    offers = {one: controllers[one].predict(observation, deterministic=deterministic)[0] for one in np.unique(subgoal)}
    actions = np.array([offers[one][row] for row, one in np.ndenumerate(subgoal)])
    return actions if subgoal.ndim else actions.squeeze(0), OptionState(subgoal.reshape(-1), np.ones(subgoal.size, int))


def _checked_state(state: Any, batch_size: int, n_subgoals: int) -> OptionState:
    if state is None:
        return OptionState(np.zeros(batch_size, int), np.zeros(batch_size, int))
    parts = [np.asarray(part) for part in state]
    has_layout = [(part.shape, part.dtype.kind) for part in parts] == [((batch_size,), "i")] * 2
    if not (has_layout and np.isin(parts[0], range(n_subgoals)).all()):
        raise ValueError(
            f"state is not that of this model for {batch_size} observation{'s' * (batch_size > 1)}. "
            "Pass what the last call of predict returned, or None."
        )
    return OptionState(*parts)
