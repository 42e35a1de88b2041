"""SB3's on-policy collection, without its costs for each step."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common.vec_env.dummy import step_function
from sb3_ext.fast.base import FastAlgorithm, does_nothing, reads_locals
from sb3_ext.fast.stepping import write_observations


class FastOnPolicyAlgorithm(FastAlgorithm, OnPolicyAlgorithm):
    """A mixin that collects with the kernels."""

    def _kernels_class(self) -> Any:
        from sb3_ext.fast.compiled.on_policy import ActorCriticKernels

        return ActorCriticKernels

    def _batch_size(self) -> int:
        return self.rollout_buffer.buffer_size * self.n_envs

    def _kernels_for(self, buffer: RolloutBuffer) -> Any:
        """Return the kernels, or None if SB3's own code must fill this buffer and learn from it."""
        kernels = self._current_learner(self._batch_size()).kernels
        return kernels if kernels is not None and kernels.can_fill(buffer) else None

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if (kernels := self._kernels_for(rollout_buffer)) is None:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        # Callbacks read `locals()`, so the variables have the names and types of SB3's.
        rollout_buffer.reset()
        callback.on_rollout_start()
        shows_locals = reads_locals(callback)
        if not does_nothing(callback):  # it may have replaced tensors
            kernels = self._kernels_for(rollout_buffer) or kernels
        step, is_watched, space = step_function(env), not does_nothing(callback), self.action_space
        bounds = (space.low, space.high) if isinstance(space, spaces.Box) else None
        for n_steps, noise in enumerate(kernels.draw_noise(n_rollout_steps)):  # noqa: B007
            actions, values, log_probs = kernels.act(self._last_obs, noise)
            clipped_actions = np.minimum(np.maximum(actions, bounds[0]), bounds[1]) if bounds else actions
            new_obs, rewards, dones, infos = step(clipped_actions)
            self.num_timesteps += env.num_envs
            step_values, step_log_probs = values, log_probs
            if shows_locals:
                obs_tensor = obs_as_tensor(self._last_obs, self.device)  # type: ignore[arg-type]
                values, log_probs = th.from_numpy(values), th.from_numpy(log_probs)
                callback.update_locals(locals())
            if is_watched and not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            for idx, done in enumerate(dones.tolist()):
                if (
                    done
                    and infos[idx].get("TimeLimit.truncated")
                    and infos[idx].get("terminal_observation") is not None
                ):
                    rewards[idx] += self.gamma * kernels.values(infos[idx]["terminal_observation"], 1)[0, 0]
            self._store(rollout_buffer, actions, rewards, step_values, step_log_probs)
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
        n_steps = n_rollout_steps
        values = th.from_numpy(kernels.values(new_obs, env.num_envs))
        kernels.compute_returns_and_advantage(rollout_buffer, values.numpy(), dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _store(
        self, buffer: RolloutBuffer, actions: np.ndarray, rewards: np.ndarray, values: np.ndarray, log_probs: np.ndarray
    ) -> None:
        """Do what the buffer's ``add`` does, without going through tensors."""
        position = buffer.pos
        write_observations(buffer.observations, position, self._last_obs)
        buffer.actions[position] = actions.reshape(buffer.n_envs, -1)
        buffer.rewards[position], buffer.episode_starts[position] = rewards, self._last_episode_starts
        buffer.values[position], buffer.log_probs[position] = values[:, 0], log_probs
        buffer.pos, buffer.full = position + 1, position + 1 == buffer.buffer_size

    def _record_state(self) -> None:
        """Log what PPO and A2C both log after training, apart from the losses."""
        record, buffer = self.logger.record, self.rollout_buffer
        record("train/explained_variance", explained_variance(buffer.values.flatten(), buffer.returns.flatten()))
        if hasattr(self.policy, "log_std"):
            record("train/std", self.policy.log_std.exp().mean().item())
        record("train/n_updates", self._n_updates, exclude="tensorboard")
