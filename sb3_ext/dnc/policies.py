"""An actor and a critic on one recurrent core."""

from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from sb3_ext.common.checks import check_sizes
from sb3_ext.common.encoder import Encoder
from sb3_ext.common.mlp import RunningStandardizer, make_mlp
from sb3_ext.common.nests import flatten
from sb3_ext.common.optim import FusedAdam
from sb3_ext.common.policies import ExtPolicy
from sb3_ext.dnc.actions import Choices, Gaussian
from sb3_ext.dnc.core import Core
from sb3_ext.dnc.cores import DNC

_LARGEST_FEATURE = 1e15  # sums of such squares are still float32 numbers


class DncPolicy(ExtPolicy):
    """Features, a linear embedding, a preprocessor, the core, and a linear layer each for the action and the value.

    :param net_arch: the widths of the default preprocessor, each a linear layer and ``activation_fn``
    :param embedding_size: the width that the preprocessor reads
    :param preprocessor_class: a module to use in its place, built from ``preprocessor_kwargs``
    :param core_class: a ``Core``, built from the preprocessor's width and ``core_kwargs``
    :param standardize: scale the features by their running mean and deviation. It applies to vectors of real numbers
        that come through an extractor without parameters.
    :param log_std_init: the logarithm of the first deviation of ``Box`` actions
    """

    own_arguments = (
        "net_arch activation_fn embedding_size preprocessor_class preprocessor_kwargs core_class core_kwargs "
        "standardize log_std_init"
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
        log_std_init: float = 0.0,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = FusedAdam,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        is_dict = isinstance(observation_space, spaces.Dict)
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or (CombinedExtractor if is_dict else self.default_extractor),
            features_extractor_kwargs,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
            normalize_images=normalize_images,
        )
        self.net_arch, self.activation_fn, self.embedding_size = net_arch, activation_fn, embedding_size
        self.preprocessor_class, self.preprocessor_kwargs = preprocessor_class, preprocessor_kwargs
        self.core_class, self.core_kwargs = core_class, core_kwargs
        self.standardize, self.log_std_init = standardize, log_std_init
        check_sizes(embedding_size=embedding_size)
        if not (isinstance(core_class, type) and issubclass(core_class, Core)):
            raise ValueError(f"core_class is {core_class!r}, but it must be a subclass of sb3_ext.dnc.Core.")

        self.encoder = Encoder(self, standardize)
        self.embedding = nn.Linear(self.encoder.size, embedding_size)
        self.preprocessor = self._make_preprocessor()
        self.core = core_class(self._preprocessed_width(), **core_kwargs or {})
        self.distribution = (
            Gaussian(action_space, log_std_init) if isinstance(action_space, spaces.Box) else Choices(action_space)
        )
        self.action_net = nn.Linear(self.core.output_size, self.distribution.n_outputs)
        self.value_net = nn.Linear(self.core.output_size, 1)
        # The value is learned in deviations of the returns, or its loss would drown the policy's in the shared core.
        self.return_scale = RunningStandardizer(1)
        own_layers = self.preprocessor.modules() if preprocessor_class is None else ()
        for layer in (self.embedding, *own_layers, self.action_net, self.value_net):
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        rate: dict[str, Any] = {"lr": lr_schedule(1)}
        self.optimizer = optimizer_class(self.parameters(), **rate, **self.optimizer_kwargs)

    def _make_preprocessor(self) -> nn.Module:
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

    def _preprocessed_width(self) -> int:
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
        """[B, F], not yet standardized."""
        return self.encoder.unscaled(obs).clamp(-_LARGEST_FEATURE, _LARGEST_FEATURE)

    def forward(
        self, obs: PyTorchObs, state: Tensor, episode_starts: Tensor, action_masks: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns what ``distribution``'s methods take, the values in ``return_scale``'s units, and the last state.

        obs, action_masks: [T * B, ...], step by step. state: packed, for B sequences. episode_starts: [T, B].
        """
        features = self.features(obs)
        if self.encoder.standardizer is not None:
            features = self.encoder.standardizer(features)
        inputs = self.preprocessor(self.embedding(features)).unflatten(0, episode_starts.shape)
        outputs, state = self.core.unroll(inputs, state, episode_starts)
        outputs = outputs.flatten(0, 1)
        return self.distribution(self.action_net(outputs), action_masks), self.value_net(outputs)[:, 0], state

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
        """The actions, and the state to pass with the next observations: the core's named tuple, as arrays.

        :param state: None begins every episode anew
        :param episode_start: one flag for each observation, true where the state is to be forgotten first
        :param action_masks: true for the options that may be chosen, as in sb3-contrib
        """
        self.set_training_mode(False)
        if isinstance(self.observation_space, spaces.Dict):
            observation = self._flat(observation, self.observation_space)
        obs, is_batch = self.obs_to_tensor(observation)
        size = len(next(iter(obs.values())) if isinstance(obs, dict) else obs)
        packed = self.core.pack(state, size)
        starts = np.zeros(size) if episode_start is None else np.asarray(episode_start)
        if starts.size != size:
            raise ValueError(f"episode_start has {starts.size} flags, but there are {size} observations.")
        masks = None if action_masks is None else self.check_masks(action_masks, size)
        with th.no_grad():
            chances, _, packed = self.step(obs, packed, starts, masks)
            chosen = self.distribution.mode(chances) if deterministic else self.distribution.sample(chances, None)
        actions = self.for_env(chosen.cpu().numpy())
        parts = self.core.unpack(packed.cpu())
        return actions if is_batch else actions[0, ...], type(parts)(*(part.numpy() for part in parts))

    @staticmethod
    def _flat(observation: Any, space: spaces.Dict) -> dict[str, np.ndarray]:
        parts = (
            observation
            if isinstance(observation, dict) and observation.keys() == space.spaces.keys()
            else flatten(observation)
        )
        if parts.keys() != space.spaces.keys():
            raise ValueError(f"The observation does not have the parts {', '.join(space.keys())}.")
        return parts

    def step(
        self, obs: PyTorchObs, state: Tensor, episode_starts: np.ndarray, action_masks: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """``forward`` for one step of B episodes."""
        starts = th.as_tensor(episode_starts.astype(bool).reshape(1, -1), device=state.device)
        masks = None if action_masks is None else th.as_tensor(action_masks, device=state.device)
        return self(obs, state, starts, masks)

    def check_masks(self, action_masks: Any, batch_size: int) -> np.ndarray | None:
        """As flags, [B, options]. ``Box`` actions have no options to forbid."""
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
        """A batch of flat actions in the shape, the type and the bounds of the action space."""
        space: Any = self.action_space
        actions = actions.reshape(-1, *space.shape)
        return (np.clip(actions, space.low, space.high) if isinstance(space, spaces.Box) else actions).astype(
            space.dtype
        )


MlpPolicy = DncPolicy


class CnnPolicy(DncPolicy):
    """For images."""

    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = NatureCNN


class MultiInputPolicy(DncPolicy):
    """For ``Dict``, ``Tuple`` and nested observations."""
