"""DncPPO's policies: an actor and a critic on one recurrent core."""

from collections import namedtuple
from functools import cache
from math import prod
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.common.checks import check_at_least, check_sizes
from sb3_ext.common.encoder import Encoder
from sb3_ext.common.mlp import RunningStandardizer, UnitFreeStandardizer, make_mlp
from sb3_ext.common.nests import flatten
from sb3_ext.common.optim import FusedAdam
from sb3_ext.common.policies import ExtPolicy
from sb3_ext.dnc.actions import Choices, Gaussian
from sb3_ext.dnc.cores import DNC, Core
from sb3_ext.dnc.history import History, Past
from sb3_ext.dnc.layout import split

LARGEST_FEATURE = 1e15  # sums of such squares are still float32 numbers


class DncPolicy(ExtPolicy):
    """A recurrent actor-critic policy. ``MlpPolicy`` is another name for it.

    An observation passes through a features extractor, a linear embedding, a preprocessor and the recurrent core. One
    linear layer then gives the action distribution, and another the value. ``DncPPO`` turns ``unit_free`` and
    ``history`` on, and chooses another optimizer and other sizes for the DNC.

    :param observation_space: the environment's observation space, with any nests flattened to one ``Dict``
    :param action_space: a ``Box``, ``Discrete``, ``MultiDiscrete`` or ``MultiBinary`` space
    :param lr_schedule: the learning rate as a function of the remaining progress
    :param net_arch: the widths of the default preprocessor's layers, which actor and critic share. None means ``[64]``.
    :param activation_fn: the activation after each of those layers
    :param embedding_size: the width of the linear embedding, which the preprocessor reads
    :param preprocessor_class: a module class to use as the preprocessor, or None for the default MLP
    :param preprocessor_kwargs: all arguments of ``preprocessor_class``
    :param core_class: the recurrent core: ``DNC``, ``LSTM`` or another subclass of ``Core``
    :param core_kwargs: the arguments of ``core_class`` after its input size, such as ``n_cells``
    :param standardize: whether to scale the features by their running mean and standard deviation, which are saved with
        the weights. It applies to vectors of real numbers that come through an extractor without parameters.
    :param log_std_init: the initial logarithm of the standard deviation of ``Box`` actions. None starts the deviation
        at 1, or with ``unit_free`` at half the distance between the bounds.
    :param features_extractor_class: the features extractor. None takes SB3's ``CombinedExtractor`` for a ``Dict``, and
        otherwise ``NatureCNN`` in ``CnnPolicy`` and ``FlattenExtractor`` in the other policies.
    :param features_extractor_kwargs: more arguments for the features extractor
    :param normalize_images: whether to divide images by 255
    :param optimizer_class: the optimizer. None is Adam in a single fused call.
    :param optimizer_kwargs: more arguments for the optimizer, such as ``weight_decay``
    :param unit_free: whether features and returns of any scale and offset are standardized alike, and ``Box`` actions
        are measured by their bounds
    :param history: whether the core also reads the last action and the time since the episode began. The next three
        arguments apply only with it.
    :param window: the number of earlier steps that heads can read by their lag, as in "31 steps ago". 0 has no heads.
    :param outcome_size: the numbers that each option of a discrete action keeps of what followed when it was last
        chosen. They add a term to its logit. 0 keeps none.
    :param keep_seen: whether the core also reads which of the features have been 1 in the episode, such as the things
        in a one-hot view. None does so if they outnumber ``embedding_size`` and the extractor has no parameters.
    """

    own_arguments = (
        "net_arch activation_fn embedding_size preprocessor_class preprocessor_kwargs core_class core_kwargs "
        "standardize log_std_init unit_free history window outcome_size keep_seen"
    )

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.Tanh,
        embedding_size: int = 64,
        preprocessor_class: type[nn.Module] | None = None,
        preprocessor_kwargs: dict[str, Any] | None = None,
        core_class: type[Core] = DNC,
        core_kwargs: dict[str, Any] | None = None,
        standardize: bool = True,
        log_std_init: float | None = None,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] | None = None,
        optimizer_kwargs: dict[str, Any] | None = None,
        unit_free: bool = False,
        history: bool = False,
        window: int = 64,
        outcome_size: int = 8,
        keep_seen: bool | None = None,
    ) -> None:
        is_dict = isinstance(observation_space, spaces.Dict)
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or (CombinedExtractor if is_dict else self.default_extractor),
            features_extractor_kwargs,
            optimizer_class=optimizer_class or FusedAdam,
            optimizer_kwargs=optimizer_kwargs,
            normalize_images=normalize_images,
        )
        self.net_arch, self.activation_fn, self.embedding_size = net_arch, activation_fn, embedding_size
        self.preprocessor_class, self.preprocessor_kwargs = preprocessor_class, preprocessor_kwargs
        self.core_class, self.core_kwargs = core_class, core_kwargs
        self.standardize, self.log_std_init = standardize, log_std_init
        self.unit_free, self.history = unit_free, history
        self.window, self.outcome_size, self.keep_seen = window, outcome_size, keep_seen
        check_sizes(embedding_size=embedding_size)
        check_at_least(0, window=window, outcome_size=outcome_size)
        if not (isinstance(core_class, type) and issubclass(core_class, Core)):
            raise ValueError(f"core_class is {core_class!r}, but it must be a subclass of sb3_ext.dnc.Core.")

        self.encoder = Encoder(self, standardize, UnitFreeStandardizer if unit_free else RunningStandardizer)
        self.embedding = nn.Linear(self.encoder.size, embedding_size)
        self.preprocessor = self._make_preprocessor()
        self.core = core_class(self._preprocessed_width(), **core_kwargs or {})
        box = action_space if isinstance(action_space, spaces.Box) else None
        self.distribution = Choices(action_space) if box is None else Gaussian(box, log_std_init, unit_free)
        self.action_net = nn.Linear(self.core.output_size, self.distribution.n_outputs)
        self.value_net = nn.Linear(self.core.output_size, 1)
        # The critic learns standardized returns, or its loss would drown the actor's in the shared core.
        self.return_scale = _ReturnScale() if unit_free else RunningStandardizer(1)
        own_layers = self.preprocessor.modules() if preprocessor_class is None else ()
        for layer in (self.embedding, *own_layers, self.action_net, self.value_net):
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.history_net = self._make_history() if history else None
        self._past_size = 0 if self.history_net is None else sum(map(prod, self.history_net.shapes))
        rate: dict[str, Any] = {"lr": lr_schedule(1)}
        self.optimizer = self.optimizer_class(self.parameters(), **rate, **self.optimizer_kwargs)

    def _make_preprocessor(self) -> nn.Module:
        """Build the default MLP or the user's module, and refuse arguments that do not go together."""
        if self.preprocessor_class is None:
            if not isinstance(self.net_arch, list | tuple | None):
                raise ValueError(f"net_arch is {self.net_arch}, but actor and critic share all layers: give a list.")
            if self.preprocessor_kwargs:
                raise ValueError("preprocessor_kwargs needs a preprocessor_class.")
            widths = [64] if self.net_arch is None else self.net_arch
            return make_mlp(self.embedding_size, widths, 1, self.activation_fn, layer_norm=False)[:-1]
        if not isinstance(self.preprocessor_class, type):
            raise ValueError(
                "preprocessor_class must be a class, with its arguments in preprocessor_kwargs: "
                "a module that is already built would be shared between models."
            )
        if self.net_arch is not None:
            raise ValueError("net_arch shapes the default preprocessor, so it cannot go with a preprocessor_class.")
        return self.preprocessor_class(**self.preprocessor_kwargs or {})

    def _make_history(self) -> History:
        encoder, is_discrete = self.encoder, isinstance(self.distribution, Choices)
        is_wide = encoder.size > self.embedding_size and not encoder.learns
        n_features = encoder.size if (is_wide if self.keep_seen is None else self.keep_seen) else 0
        widths = self.distribution.n_outputs, self.embedding_size, self.core.output_size
        compiled = (self.core_kwargs or {}).get("compiled", True)
        return History(*widths, self.window, self.outcome_size if is_discrete else 0, n_features, compiled)

    def _preprocessed_width(self) -> int:
        """Find the width of the preprocessor's output by trying it on a batch."""
        name, size = type(self.preprocessor).__name__, self.embedding_size
        try:
            with th.no_grad():
                shape = self.preprocessor.eval()(th.zeros(2, size)).shape
        except (RuntimeError, ValueError, AttributeError) as error:
            raise ValueError(
                f"The preprocessor, {name}, must take a batch of width {size}, the embedding_size, "
                f"and return one tensor: {error}"
            ) from error
        self.preprocessor.train()
        if len(shape) != 2 or shape[0] != 2:
            raise ValueError(f"The preprocessor, {name}, turns [2, {size}] into {list(shape)}, not into [2, width].")
        return shape[1]

    def features(self, obs: PyTorchObs) -> Tensor:
        """Extract the features of observations.

        :param obs: a batch of B observations
        :return: their features before standardization, ``[B, features]``
        """
        return self.encoder.unscaled(obs).clamp(-LARGEST_FEATURE, LARGEST_FEATURE)

    def forward(
        self,
        obs: PyTorchObs,
        state: Tensor,
        episode_starts: Tensor,
        action_masks: Tensor | None = None,
        actions: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run the actor and the critic on T steps of B sequences.

        :param obs: the observations, ``[T * B, ...]`` in time-major order
        :param state: the packed state before the first step, from ``pack``. The core's alone means an empty history.
        :param episode_starts: booleans, ``[T, B]``, true where the state is reset before the step
        :param action_masks: true for the allowed options, ``[T * B, options]``, or None to allow all
        :param actions: the action that was taken at each step, ``[T * B, parts]``, which a policy with a history reads
            at the next. None leaves them blank: after a single step, ``remember`` fills in the action.
        :return: the parameters that the methods of ``distribution`` take, ``[T * B, ...]``; the standardized values,
            ``[T * B]``, which ``return_scale.restore`` turns into returns; and the packed state after the last step
        """
        features, history, standardizer = self.features(obs), self.history_net, self.encoder.standardizer
        x = self.embedding(features if standardizer is None else standardizer(features))
        x = x.unflatten(0, episode_starts.shape)
        if history is not None:
            shape = features.shape[0], self.distribution.n_outputs  # `len` would fix an export's batch
            taken = x.new_zeros(shape) if actions is None else self.distribution.encode(actions)
            features, taken = (part.unflatten(0, episode_starts.shape) for part in (features, taken))
            x, steps = history.recall(features, x, self._past(state), episode_starts, taken)
            state = state[:, :, : self.core.state_size]
        inputs = self.preprocessor(x.flatten(0, 1)).unflatten(0, episode_starts.shape)
        outputs, state = self.core.unroll(inputs, state, episode_starts)
        logits = self.action_net(outputs)
        if history is not None:
            scores, past = history.score(outputs, steps)
            logits, state = logits + scores, _join(state, th.cat([part.flatten(1) for part in past], dim=1))
        return self.distribution(logits.flatten(0, 1), action_masks), self.value_net(outputs).flatten(), state

    def _past(self, state: Tensor) -> Past[Tensor]:
        flat = state[:, 0, self.core.state_size :]
        return split(F.pad(flat, (0, self._past_size - flat.shape[1])), self.history_net.shapes)  # type: ignore[union-attr]

    @property
    def has_statistics(self) -> bool:
        """Whether ``observe`` has anything to do.

        :return: true if some input is standardized, or if it has a history
        """
        return self.encoder.standardizer is not None or self.history_net is not None

    @th.no_grad()
    def observe(self, obs: PyTorchObs, state: Tensor, episode_starts: Tensor) -> None:
        """Add T steps of B sequences to the statistics by which inputs are standardized, and to the history's.

        :param obs: the observations, ``[T * B, ...]`` in time-major order
        :param state: the packed state before the first step
        :param episode_starts: booleans, ``[T, B]``, true where the state is reset before the step
        """
        history, standardizer = self.history_net, self.encoder.standardizer
        seen = None if history is None else history.seen
        if history is not None:
            history.observe(self._past(state), episode_starts)
        if standardizer is None and seen is None:  # as with a CNN, whose features are costly
            return
        features = self.features(obs)
        if standardizer is not None:
            standardizer.update(features)
        if seen is not None:
            seen.observe(features.unflatten(0, episode_starts.shape), self._past(state).seen, episode_starts)

    def remember(self, state: Tensor, actions: Tensor) -> None:
        """Write the actions that were chosen into the state that a step returned, if the policy has a history.

        :param state: the packed state, which is changed in place
        :param actions: flat actions, ``[B, parts]``
        """
        if self.history_net is not None:
            first = self.core.state_size + 1
            state[:, :, first : first + self.distribution.n_outputs] = self.distribution.encode(actions)[:, None]

    def pack(self, state: Any, batch_size: int) -> Tensor:
        """Check a state, and join its parts into one tensor.

        :param state: a tuple of tensors or arrays, as ``unpack`` gives it, or None for zeros
        :param batch_size: the number of sequences, B
        :return: the packed state, ``[B, n_layers, size]``: that of the core, and then the history
        """
        if self.history_net is None:
            return self.core.pack(state, batch_size)
        if state is None or len(state) == len(self.core.state_shapes):
            return F.pad(self.core.pack(state, batch_size), (0, self._past_size))
        packed = self.core.pack(state[:-1], batch_size)
        past = th.as_tensor(state[-1], dtype=packed.dtype, device=packed.device)
        if past.shape != (batch_size, self._past_size):
            raise ValueError(
                f"The state is from another model: its history has the shape {list(past.shape)}, "
                f"and this one's has {[batch_size, self._past_size]}."
            )
        return _join(packed, past)

    def unpack(self, state: Tensor) -> Any:
        """Split a packed state into its parts.

        :param state: the packed state, ``[B, n_layers, size]``
        :return: a named tuple of views: the parts of the core's state and, if the policy has one, ``history``
        """
        own = self.core.state_size
        parts = self.core.unpack(state[:, :, :own])
        return parts if self.history_net is None else _with_history(parts._fields)(*parts, state[:, 0, own:])

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        raise NotImplementedError("A recurrent policy needs its state: call predict.")

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Choose actions, and advance the recurrent state by one step.

        :param observation: one observation or a batch of B, which may be nested in dicts and tuples
        :param state: what the last call returned, or None to start every episode anew
        :param episode_start: a flag for each observation, ``[B]``, true where the state is reset first, or None
        :param deterministic: whether to take the most likely action instead of sampling
        :param action_masks: true for the options that may be chosen, as in sb3-contrib, or None to allow all
        :return: the actions, and the state for the next call: a named tuple of arrays, as ``unpack`` describes it
        """
        self.set_training_mode(False)
        if isinstance(self.observation_space, spaces.Dict):
            keys = self.observation_space.spaces.keys()
            if not (isinstance(observation, dict) and observation.keys() == keys):
                observation = flatten(observation)
            if observation.keys() != keys:
                raise ValueError(f"The observation does not have the parts {', '.join(keys)}.")
        obs, is_batch = self.obs_to_tensor(observation)
        size = len(next(iter(obs.values())) if isinstance(obs, dict) else obs)
        packed = self.pack(state, size)
        starts = np.zeros(size) if episode_start is None else np.asarray(episode_start)
        if starts.size != size:
            raise ValueError(f"episode_start has {starts.size} flags, but there are {size} observations.")
        masks = None if action_masks is None else self.check_masks(action_masks, size)
        with th.no_grad():
            params, _, packed = self.step(obs, packed, starts, masks)
            chosen = self.distribution.mode(params) if deterministic else self.distribution.sample(params, None)
        actions = self.for_env(chosen.cpu().numpy())
        self.remember(packed, chosen)
        parts = self.unpack(packed.cpu())
        return actions if is_batch else actions[0, ...], type(parts)(*(part.numpy() for part in parts))

    def step(
        self, obs: PyTorchObs, state: Tensor, episode_starts: np.ndarray, action_masks: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run ``forward`` for a single step of B episodes, with flags and masks as arrays.

        :param obs: the observations, ``[B, ...]``
        :param state: the packed state, from ``pack``
        :param episode_starts: flags, ``[B]``, true where the state is reset first
        :param action_masks: true for the allowed options, ``[B, options]``, or None to allow all
        :return: the distribution's parameters, the standardized values and the next packed state
        """
        starts = th.as_tensor(episode_starts.astype(bool).reshape(1, -1), device=state.device)
        masks = None if action_masks is None else th.as_tensor(action_masks, device=state.device)
        return self(obs, state, starts, masks)

    def check_masks(self, action_masks: Any, batch_size: int) -> np.ndarray | None:
        """Check action masks, and give them the shape that ``step`` takes.

        :param action_masks: a flag for each option of each observation, in any shape
        :param batch_size: the number of observations, B
        :return: booleans, ``[B, options]``, or None for ``Box`` actions, which have no options to forbid
        """
        if isinstance(self.distribution, Gaussian):
            return None
        masks, width = np.array(action_masks, dtype=bool), self.distribution.n_outputs
        if masks.size != batch_size * width:
            raise ValueError(
                f"action_masks has the shape {masks.shape}, but {batch_size} observations "
                f"need {width} flags each for actions in {self.action_space}."
            )
        return masks.reshape(batch_size, width)

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        """Turn the policy's actions into ones that the environment takes.

        :param actions: flat actions, ``[B, parts]``
        :return: the actions in the shape and the type of the action space, clipped to its bounds
        """
        space: Any = self.action_space
        actions = actions.reshape(-1, *space.shape)
        clipped = np.clip(actions, space.low, space.high) if isinstance(space, spaces.Box) else actions
        return clipped.astype(space.dtype)


class _ReturnScale(UnitFreeStandardizer):
    """Until it has seen returns, it restores every value to 0, which is the only guess that has no unit."""

    def __init__(self) -> None:
        super().__init__(1)
        self.binary.zero_()
        self.var.zero_()


def _join(core_state: Tensor, past: Tensor) -> Tensor:
    """Append the flat history, ``[B, size]``, to the packed state of each of the core's layers."""
    return th.cat([core_state, past[:, None].expand(-1, core_state.shape[1], -1)], dim=2)


@cache
def _with_history(fields: tuple[str, ...]) -> Any:
    def reduce(state: Any) -> Any:
        return _rebuild_state, (fields, tuple(state))

    parts = namedtuple("PolicyState", [*fields, "history"])  # type: ignore[misc]
    return type("PolicyState", (parts,), {"__reduce__": reduce, "__slots__": ()})


def _rebuild_state(fields: tuple[str, ...], parts: tuple[Any, ...]) -> Any:
    """Let pickle, which finds no class of that name, build a state."""
    return _with_history(fields)(*parts)


MlpPolicy = DncPolicy


class CnnPolicy(DncPolicy):
    """A ``DncPolicy`` for images, with SB3's ``NatureCNN`` as its features extractor."""

    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = NatureCNN


class MultiInputPolicy(DncPolicy):
    """A ``DncPolicy`` for ``Dict``, ``Tuple`` and nested observations."""
