"""SB3's off-policy collection, without its costs for each step."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_ext.common.compat import dump_logs
from sb3_ext.common.vec_env.dummy import step_function
from sb3_ext.fast.base import FastAlgorithm, does_nothing, reads_locals
from sb3_ext.fast.stepping import write_observations


class FastOffPolicyAlgorithm(FastAlgorithm, OffPolicyAlgorithm):
    """A mixin that collects with the kernels. It calls the same methods as SB3 does, which a subclass may override."""

    _inherited_predict = BaseAlgorithm.predict  # what the kernels stand in for, unless a subclass overrides `predict`

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        counts_steps, n_envs = train_freq.unit is TrainFrequencyUnit.STEP, env.num_envs
        is_refused = train_freq.frequency <= 0 or (n_envs > 1 and not counts_steps)  # with SB3's own message
        # To look for replaced tensors both here and in `train` would slow small networks down.
        if (learner := self._learner) is None or not learner.was_just_checked:
            learner = self._current_learner(self.batch_size)
        learner.was_just_checked = False
        if is_refused or learner.kernels is None:
            arguments = env, callback, train_freq, replay_buffer, action_noise, learning_starts, log_interval
            return super().collect_rollouts(*arguments)
        # Callbacks read `locals()`, so the variables have the names and types of SB3's.
        num_collected_steps = num_collected_episodes = 0
        callback.on_rollout_start()
        step, is_watched, continue_training = step_function(env), not does_nothing(callback), True
        shows_locals = reads_locals(callback)
        while (num_collected_steps if counts_steps else num_collected_episodes) < train_freq.frequency:
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, n_envs)
            new_obs, rewards, dones, infos = step(actions)
            self.num_timesteps += n_envs
            num_collected_steps += 1
            if shows_locals:
                callback.update_locals(locals())
            if is_watched and not callback.on_step():
                return RolloutReturn(num_collected_steps * n_envs, num_collected_episodes, False)
            self._update_info_buffer(infos, dones)
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for idx, done in enumerate(dones.tolist()):
                if done:
                    num_collected_episodes += 1
                    self._episode_num += 1
                    if action_noise is not None:
                        action_noise.reset(**({"indices": [idx]} if n_envs > 1 else {}))
                    if log_interval is not None and self._episode_num % log_interval == 0:
                        dump_logs(self)
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * n_envs, num_collected_episodes, continue_training)

    def train(self, gradient_steps: int, batch_size: int) -> None:
        learner = self._current_learner(batch_size)
        kernels, learner.was_just_checked = learner.kernels, True
        if kernels is None:
            return super().train(gradient_steps, batch_size)
        self._update_learning_rate(self._optimizers())
        means = kernels.train(self, gradient_steps, self._n_updates)
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, mean in means.items():
            self.logger.record(name, mean)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        kernels = self._learner and self._learner.kernels
        if kernels is None or self.num_timesteps < learning_starts or self.predict != self._inherited_predict:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        return self._compiled_action(kernels, action_noise)

    def _compiled_action(self, kernels: Any, action_noise: ActionNoise | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions for the environment, and those for the buffer, which lie in [-1, 1]."""
        scaled = kernels.act(self._last_obs)
        if action_noise is not None:
            scaled = np.clip(scaled + action_noise(), -1, 1)
        return self.policy.unscale_action(scaled), scaled

    def _store_transition(
        self,
        replay_buffer: Any,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        is_plain = type(replay_buffer) in (ReplayBuffer, DictReplayBuffer) and not replay_buffer.optimize_memory_usage
        if not (is_plain and self._learner and self._learner.kernels):
            return super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        original, normalizer, position = new_obs, self._vec_normalize_env, replay_buffer.pos
        if normalizer is None:
            self._last_original_obs = self._last_obs
        else:
            original, reward = normalizer.get_original_obs(), normalizer.get_original_reward()
        write_observations(replay_buffer.observations, position, self._last_original_obs)
        write_observations(replay_buffer.next_observations, position, original)
        replay_buffer.actions[position] = buffer_action.reshape(replay_buffer.n_envs, -1)
        replay_buffer.rewards[position] = reward
        replay_buffer.dones[position] = replay_buffer.timeouts[position] = 0
        for index, done in enumerate(dones.tolist()):
            if done:
                _store_ending(replay_buffer, index, infos[index], normalizer)
        replay_buffer.pos = (position + 1) % replay_buffer.buffer_size
        replay_buffer.full |= replay_buffer.pos == 0
        self._last_obs = new_obs
        if normalizer is not None:
            self._last_original_obs = original


def _store_ending(buffer: Any, index: int, info: dict[str, Any], normalizer: VecNormalize | None) -> None:
    """Mark the transition being written as an episode's last, and give it that episode's last observation."""
    place = buffer.pos, index
    buffer.dones[place] = 1
    buffer.timeouts[place] = buffer.handle_timeout_termination and info.get("TimeLimit.truncated", False)
    if (last := info.get("terminal_observation")) is not None:
        write_observations(
            buffer.next_observations, place, last if normalizer is None else normalizer.unnormalize_obs(last)
        )
