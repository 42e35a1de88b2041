"""Rollouts that are replayed as sequences, each from the one state that is kept for it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor


class Sequences(NamedTuple):
    """B sequences of T steps. All but the first two are [T * B, ...], step by step."""

    state: Tensor
    """[B, layers, state size]: before the first step"""
    episode_starts: Tensor
    """[T, B]"""
    observations: PyTorchObs
    action_masks: Tensor | None
    actions: Tensor
    old_log_prob: Tensor
    advantages: Tensor
    returns: Tensor


class SequenceBuffer(RolloutBuffer):
    """Cuts each environment's steps into sequences of equal length, which may hold the ends of episodes.

    If the length does not divide the rollout, the last sequence overlaps the one before.
    """

    def __init__(self, buffer_size: int, *args: Any, sequence_length: int, **kwargs: Any) -> None:
        self.sequence_length = length = min(sequence_length, buffer_size)
        self.first_steps = [*range(0, buffer_size - length, length), buffer_size - length]
        super().__init__(buffer_size, *args, **kwargs)

    def reset(self) -> None:
        super().reset()
        self.states: list[Tensor] = []
        self.action_masks: list[np.ndarray] = []

    def add_context(self, state: Tensor, action_masks: np.ndarray | None) -> None:
        """What the policy had besides the observation. Call it before ``add``."""
        if self.pos in self.first_steps:
            self.states.append(state)
        if action_masks is not None:
            self.action_masks.append(action_masks)

    def sequences(self, batch_size: int, rng: np.random.Generator) -> Iterator[Sequences]:
        """All sequences in a random order, in even batches of about ``batch_size`` steps."""
        states, masks = th.cat(self.states), np.array(self.action_masks) if self.action_masks else None
        n_batches = round(len(states) * self.sequence_length / batch_size)
        for chosen in np.array_split(rng.permutation(len(states)), np.clip(n_batches, 1, len(states))):
            turns, envs = np.divmod(chosen, self.n_envs)
            steps = np.take(self.first_steps, turns) + np.arange(self.sequence_length)[:, None]
            rows = (steps * self.n_envs + envs).ravel()
            parts = (self.observations, masks, self.actions, self.log_probs, self.advantages, self.returns)
            starts = self._take(self.episode_starts, rows).view(steps.shape).bool()
            yield Sequences(states[chosen], starts, *(self._take(part, rows) for part in parts))

    def _take(self, part: Any, rows: np.ndarray) -> Any:
        if isinstance(part, dict):
            return {key: self._take(array, rows) for key, array in part.items()}
        return None if part is None else th.as_tensor(part.reshape(-1, *part.shape[2:])[rows], device=self.device)


class DictSequenceBuffer(SequenceBuffer, DictRolloutBuffer):
    """For ``Dict`` observations."""
