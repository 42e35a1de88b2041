"""One step of a ``DncPolicy`` for all environments, as a rollout takes it, without torch's cost for each call."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor, nn

from sb3_ext.common.compat import has_hooks
from sb3_ext.common.compiled.encoder import ArrayEncoder
from sb3_ext.common.mlp import RunningStandardizer
from sb3_ext.dnc.compiled.function import CompiledStep
from sb3_ext.dnc.cores import DNC, LSTM
from sb3_ext.dnc.history import History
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


def _standardizing(standardizer: RunningStandardizer | None) -> _Function:
    if standardizer is None:
        return lambda x: x
    shift, scale = (part.numpy() for part in standardizer.affine())
    return lambda x: ((x - shift) * scale).clip(-standardizer.CLIP, standardizer.CLIP)


class _ArrayHistory:
    """The twin of ``History`` for one step. It changes the flat state, ``[B, size]``, in place."""

    def __init__(self, history: History) -> None:
        self.history, self.context = history, _on_arrays(history.context)
        self.frequencies, self.phases = history.frequencies.numpy(), history.phases.numpy()
        self.oldest = history.oldest.numpy()
        self.places = [slice(*bounds) for bounds in pairwise(accumulate(map(prod, history.shapes), initial=0))]
        if history.window:
            self.summary, self.recalled = _on_arrays(history.summary), _on_arrays(history.recalled)
            self.lag_weights = history.lag_weights().detach().numpy()
        if history.seen is not None:
            self.slots, self.seen_scale = history.seen.slots.numpy(), _standardizing(history.seen.scale)
            self.seen_embedding = _on_arrays(history.seen.embedding)
        if history.outcome_size:
            self.outcome, self.query = _on_arrays(history.outcome), _on_arrays(history.query)

    def _parts(self, past: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self.places, self.history.shapes, strict=True)
        return [past[:, place].reshape(len(past), *shape) for place, shape in pairs]

    def recall(self, features: np.ndarray, x: np.ndarray, past: np.ndarray, starts: np.ndarray) -> np.ndarray:
        past[starts.astype(bool)] = 0
        steps, last_action, recent, _, seen = self._parts(past)
        clock = np.cos(steps * self.frequencies - self.phases) * (steps <= self.oldest)
        x = x + self.context(np.concatenate([last_action, clock], axis=1))
        steps += 1
        if self.history.seen is not None:
            now = (features[:, self.slots] == 1) & (self.slots >= 0)
            x += self.seen_embedding(self.seen_scale(np.concatenate([now, np.maximum(seen, now, out=seen)], axis=1)))
        if self.history.window:
            reads = (self.lag_weights @ recent).reshape(len(x), -1)
            recent[:, :-1], recent[:, -1] = recent[:, 1:], self.summary(x)
            x += self.recalled(reads)
        return x

    def score(self, outputs: np.ndarray, past: np.ndarray) -> np.ndarray | float:
        if not self.history.outcome_size:
            return 0.0
        _, last_action, _, outcomes, _ = self._parts(past)
        rows, options = last_action.nonzero()
        outcomes[rows, options] = self.outcome(outputs)[rows]
        return (outcomes @ self.query(outputs)[:, :, None])[:, :, 0]


class _ArrayStep:
    def __init__(self, policy: DncPolicy, n_envs: int) -> None:
        self.distribution, self.encoder = policy.distribution, ArrayEncoder(policy.encoder)
        self.standardize, self.embedding = _standardizing(policy.encoder.standardizer), _on_arrays(policy.embedding)
        self.history = None if policy.history_net is None else _ArrayHistory(policy.history_net)
        self.preprocessor = [*map(_on_arrays, policy.preprocessor)]  # type: ignore[call-overload]
        self.layers = [
            (CompiledStep(layer.sizes, layer.kernel_weights(), n_envs), _on_arrays(output))
            for layer, output in _layers(policy.core)
        ]
        self.own = policy.core.state_size
        self.actions, self.values = _on_arrays(policy.action_net), _on_arrays(policy.value_net)

    def __call__(
        self, observations: Any, state: Tensor, starts: np.ndarray, masks: np.ndarray | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        features = self.encoder.unscaled(observations).clip(-LARGEST_FEATURE, LARGEST_FEATURE)
        before, history, after = state.numpy(), self.history, []
        past = before[:, 0, self.own :].copy()
        with np.errstate(all="ignore"):  # weights that have diverged give NaN, as in torch
            x = self.embedding(self.standardize(features))
            x = x if history is None else history.recall(features, x, past, starts)
            for function in self.preprocessor:
                x = function(x)
            for index, (layer, output) in enumerate(self.layers):
                x, own = layer(x, before[:, index], starts)
                x = output(x)
                after.append(own)
            logits = self.actions(x) if history is None else self.actions(x) + history.score(x, past)
            values = self.values(x)[:, 0]
        packed = after[0][:, None] if len(after) == 1 else np.stack(after, axis=1)
        packed[:, :, self.own :] = past[:, None]
        params = self.distribution(th.from_numpy(logits), None if masks is None else th.from_numpy(masks))
        return params, th.from_numpy(values), th.from_numpy(packed)
