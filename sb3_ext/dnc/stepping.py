"""One step of a ``DncPolicy`` for all environments, as a rollout takes it, without torch's cost for each call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor, nn

from sb3_ext.common.compat import has_hooks
from sb3_ext.common.compiled.encoder import ArrayEncoder
from sb3_ext.dnc.compiled.function import CompiledStep
from sb3_ext.dnc.cores import DNC, LSTM
from sb3_ext.dnc.policies import LARGEST_FEATURE, DncPolicy

Step = Callable[[Any, Tensor, np.ndarray, np.ndarray | None], tuple[Tensor, Tensor, Tensor]]
"""``DncPolicy.step`` for observations that are arrays. Call it without gradients."""
_Function = Callable[[np.ndarray], np.ndarray]
_ACTIVATIONS: dict[type, _Function] = {nn.Tanh: np.tanh, nn.ReLU: lambda x: np.maximum(x, 0)}


def make_step(policy: DncPolicy, n_envs: int) -> Step:
    """Return the fastest step that applies. It serves for one rollout, in which no parameter is replaced."""
    if _is_supported(policy):
        return _ArrayStep(policy, n_envs)
    return lambda observations, *others: policy.step(obs_as_tensor(observations, policy.device), *others)


def _is_supported(policy: DncPolicy) -> bool:
    core: Any = policy.core
    if type(core) not in (DNC, LSTM) or type(policy.preprocessor) is not nn.Sequential or has_hooks(policy):
        return False
    methods = ("step", "forward", "features")
    return (
        all(getattr(getattr(policy, name), "__func__", None) is getattr(DncPolicy, name) for name in methods)
        and all(type(layer) is nn.Linear or type(layer) in _ACTIVATIONS for layer in policy.preprocessor)
        and all(type(layer) is nn.Linear for layer in (policy.embedding, policy.action_net, policy.value_net))
        and all(layer.compiled for layer, _ in _layers(core))
        and all(weight.is_cpu and weight.dtype == th.float32 for weight in policy.parameters())
    )


def _layers(core: Any) -> list[tuple[Any, nn.Module | None]]:
    """Pair each of a core's layers with the linear map of its output."""
    return list(zip(core.layers, core.outputs, strict=True)) if isinstance(core, DNC) else [(core.layer, None)]


def _on_arrays(layer: nn.Module | None) -> _Function:
    """Return what a layer does, as a function that reads the memory of its parameters."""
    if not isinstance(layer, nn.Linear):
        return _ACTIVATIONS[type(layer)] if layer else lambda x: x
    weight, bias = layer.weight.detach().numpy().T, 0 if layer.bias is None else layer.bias.detach().numpy()
    return lambda x: x @ weight + bias


class _ArrayStep:
    def __init__(self, policy: DncPolicy, n_envs: int) -> None:
        self.distribution, self.encoder = policy.distribution, ArrayEncoder(policy.encoder)
        self.inputs = [*map(_on_arrays, (policy.embedding, *policy.preprocessor))]  # type: ignore[misc]
        self.layers = [
            (CompiledStep(layer.sizes, layer.kernel_weights(), n_envs), _on_arrays(output))
            for layer, output in _layers(policy.core)
        ]
        self.actions, self.values = _on_arrays(policy.action_net), _on_arrays(policy.value_net)

    def __call__(
        self, observations: Any, state: Tensor, starts: np.ndarray, masks: np.ndarray | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        x = self.encoder.standardized(self.encoder.unscaled(observations).clip(-LARGEST_FEATURE, LARGEST_FEATURE))
        before, after = state.numpy(), []
        with np.errstate(all="ignore"):  # weights that have diverged give NaN, as in torch
            for function in self.inputs:
                x = function(x)
            for index, (layer, output) in enumerate(self.layers):
                x, own = layer(x, before[:, index], starts)
                x = output(x)
                after.append(own)
            outputs, values = th.from_numpy(self.actions(x)), th.from_numpy(self.values(x)[:, 0])
        packed = after[0][:, None] if len(after) == 1 else np.stack(after, axis=1)
        return (
            self.distribution(outputs, None if masks is None else th.from_numpy(masks)),
            values,
            th.from_numpy(packed),
        )
