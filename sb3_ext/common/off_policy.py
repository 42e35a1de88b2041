"""What the algorithms that train a critic from n-step replay share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback
from torch import Tensor, nn

from sb3_ext.common import buffers
from sb3_ext.common.algorithm import SeededAlgorithm
from sb3_ext.common.encoder import Encoder

_DRAW_FEATURES = 2**18  # the most that are drawn at once


class Batch(NamedTuple):
    """Features are [B, F], actions [B, A] or indices from 0, [B, 1], ``indices`` [B], and the rest [B, 1]."""

    features: Tensor
    next_features: Tensor
    next_target_features: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor  # 0 after termination
    # Only a batch that was drawn alone has these.
    observations: Any = None
    weights: Tensor | None = None
    indices: Any = None


def followed_tensors(encoder: Encoder | None, head: nn.Module) -> list[Tensor]:
    """What a target network follows: weights, and such statistics as a batch norm keeps."""
    modules = [encoder, head] if encoder is not None and encoder.learns else [head]
    return [t for module in modules for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()]


class ReplayLearner(SeededAlgorithm, OffPolicyAlgorithm):
    """Its policy has an ``encoder``. A return never runs on from an episode that a reset or a load cut short."""

    replay_buffer: ReplayBuffer

    @abstractmethod
    def _draw(self, size: int) -> Batch:
        """So many transitions, encoded."""

    def _split(self, column: Tensor, parts: int) -> Sequence[Tensor]:
        return column.chunk(parts)

    def _batches(self, count: int, size: int) -> Iterator[Batch]:
        """Unless an update changes the next batch, by priorities or a learned encoder, many are drawn at once."""
        encoder: Any = self.policy.encoder
        uniform = type(self.replay_buffer) in (buffers.MultiStepReplayBuffer, buffers.DictMultiStepReplayBuffer)
        together = max(_DRAW_FEATURES // (size * encoder.size), 1) if uniform and not encoder.learns else 1
        for done in range(0, count, together):
            parts = min(together, count - done)
            drawn = self._draw(parts * size)
            yield from map(Batch, *(self._split(column, parts) for column in drawn[:6])) if parts > 1 else [drawn]

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if reset_num_timesteps or self._last_obs is None:  # the environments are about to be reset
            buffers.cut_open_episodes(self.replay_buffer)
        setup = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
        return setup

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        super().load_replay_buffer(path, truncate_last_traj)
        if isinstance(self.replay_buffer, buffers.MultiStepReplayBuffer):
            self.replay_buffer.rng = self._rng
            if truncate_last_traj:
                buffers.cut_open_episodes(self.replay_buffer)
