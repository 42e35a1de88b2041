"""PPO with a Differentiable Neural Computer as its recurrent core."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor
from torch.nn import functional as F

from sb3_ext.common.algorithm import SeededAlgorithm
from sb3_ext.common.checks import check_at_least, check_positive, check_positive_or_none, check_unit_interval
from sb3_ext.common.compat import has_attribute, wrap_env
from sb3_ext.common.nests import FlatDictObservation, VecFlatDictObservation, is_nested, map_leaves, stack
from sb3_ext.common.schedules import linear, value_at
from sb3_ext.common.vec_env import as_vec_env
from sb3_ext.common.vec_env.dummy import step_function
from sb3_ext.dnc import defaults
from sb3_ext.dnc.buffers import DictSequenceBuffer, SequenceBuffer, Sequences
from sb3_ext.dnc.cores import DNC
from sb3_ext.dnc.losses import approximate_kl, clipped_surrogate_loss
from sb3_ext.dnc.policies import CnnPolicy, DncPolicy, MlpPolicy, MultiInputPolicy
from sb3_ext.dnc.signals import Settings, novelty_advantages, reward_noise, settings_for
from sb3_ext.dnc.stepping import make_step
from sb3_ext.state import stateful

_DEFAULT_RATE = linear(3e-3)
_ROLLOUT_STEPS = 1024
_FADING = 0.98  # for each rollout, of the variance by which advantages are scaled


@stateful(
    "DncPPO",
    last_state="_last_state",
    first_reward="_first_reward",
    n_clues="_n_clues",
    reward_noise="_reward_noise",
    advantage_variance="_advantage_variance",
)
class DncPPO(SeededAlgorithm, OnPolicyAlgorithm):
    """Recurrent PPO whose actor and critic share a Differentiable Neural Computer (Graves et al., 2016).

    It trains on sequences by truncated backpropagation through time, and obeys the environment's ``action_masks`` if
    it has such a method. Unlike SB3's ``PPO``, it has no gSDE and no ``clip_range_vf``. Its defaults do not depend
    on the units of observations, rewards or actions.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, or a policy class
    :param env: the environment to learn from, or its id. It is None only while a model is loaded.
    :param learning_rate: the optimizer's learning rate, or a function of the remaining progress (from 1 to 0)
    :param n_steps: the steps of each environment in a rollout. None takes whole sequences, about 1,024 steps in all.
    :param batch_size: the steps in a minibatch, which is made of whole sequences. Multiples of 8 sequences are fastest.
    :param sequence_length: the steps that a gradient goes back through, at most ``n_steps``. It must span what is to be
        remembered. The rollout buffer keeps the core's state only for the first step of each sequence.
    :param n_epochs: the passes over each rollout
    :param gamma: the discount factor. None chooses it from the rewards: 0.99 if they are rare or smooth or the actions
        are a ``Box``, and less the more they jump from step to step, as where each answer is paid at once.
    :param gae_lambda: the λ of generalized advantage estimation, which trades bias (0) against variance (1). None
        chooses it likewise, from 0.95 down.
    :param clip_range: how far the probability ratio may move from 1, or a function of the remaining progress
    :param normalize_advantage: whether to standardize the advantages of each minibatch. None scales them by the
        largest recent deviation instead, so that their noise is not magnified once a task is solved.
    :param ent_coef: the weight of the entropy bonus, or a function of the remaining progress. None is 0.01, and where
        the rewards jump it falls from 0.08 to 0.
    :param vf_coef: the weight of the value loss, which is measured in standard deviations of the returns
    :param max_grad_norm: the norm to which the gradient is clipped
    :param target_kl: a rollout's updates stop once the approximate KL divergence exceeds 1.5 times this. None never
        stops them.
    :param stats_window_size: the number of latest episodes over which the ``rollout/`` metrics are averaged
    :param tensorboard_log: the folder for TensorBoard's logs, or None for no logs
    :param policy_kwargs: more arguments for the policy's constructor: see ``DncPolicy``. Unless they say otherwise,
        ``unit_free`` and ``history`` are on, the optimizer is ``Soap``, and the DNC has 64 cells, 2 read heads,
        ``masked_lookup`` and ``sharpen_links``. A subclass with its own constructor or ``forward`` gets none of this.
    :param verbose: 0 for no output, 1 for the tables of metrics, 2 for debug messages too
    :param seed: the seed of all randomness, or None for a different run each time
    :param device: where the network runs. ``"auto"`` takes a GPU only for a network that gains from it.
    :param _init_setup_model: whether to build the policy now. ``load`` does that later.
    :param explore_until: the agent seeks unusual observations until this many steps have told it something about the
        task, by terminating or by a reward unlike the first. 0 learns from the rewards from the start.
    """

    algorithm_name = "DncPPO"
    model_format = 2
    schedule_names = ("learning_rate", "clip_range", "ent_coef")
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy: DncPolicy  # type: ignore[assignment]
    rollout_buffer: SequenceBuffer
    _last_state: Tensor

    def __init__(
        self,
        policy: str | type[DncPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = _DEFAULT_RATE,
        n_steps: int | None = None,
        batch_size: int = 512,
        sequence_length: int = 64,
        n_epochs: int = 2,
        gamma: float | None = None,
        gae_lambda: float | None = None,
        clip_range: float | Schedule = 0.2,
        normalize_advantage: bool | None = None,
        ent_coef: float | Schedule | None = None,
        vf_coef: float = 0.1,
        max_grad_norm: float = 0.5,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        explore_until: int = 10,
    ) -> None:
        self.explore_until, self._n_clues = explore_until, 0
        self._first_reward: float | None = None
        self._reward_noise = self._advantage_variance = 0.0
        self.batch_size, self.sequence_length, self.n_epochs = batch_size, sequence_length, n_epochs
        self.clip_range, self.normalize_advantage, self.target_kl = clip_range, normalize_advantage, target_kl
        super().__init__(
            # As a class, since SB3 refuses the name "MlpPolicy" for what a Tuple becomes.
            self._get_policy_from_name(policy) if isinstance(policy, str) else policy,  # type: ignore[arg-type]
            env,  # type: ignore[arg-type]
            learning_rate,
            n_steps,  # type: ignore[arg-type]
            gamma,  # type: ignore[arg-type]
            gae_lambda,  # type: ignore[arg-type]
            ent_coef,  # type: ignore[arg-type]
            vf_coef,
            max_grad_norm,
            use_sde=False,
            sde_sample_freq=-1,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=False,
            supported_action_spaces=(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
        )
        self._finish_init(_init_setup_model)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = as_vec_env(env)
        if is_nested(env.observation_space):
            env = VecFlatDictObservation(env) if isinstance(env, VecEnv) else FlatDictObservation(env)
        return wrap_env(env, verbose, monitor_wrapper)

    def _check_arguments(self) -> None:
        check_at_least(1, n_steps=1 if self.n_steps is None else self.n_steps, sequence_length=self.sequence_length)
        check_at_least(1, batch_size=self.batch_size, n_epochs=self.n_epochs)
        check_at_least(0, vf_coef=self.vf_coef, explore_until=self.explore_until)
        check_unit_interval(gamma=self.gamma or 0, gae_lambda=self.gae_lambda or 0)
        check_positive(max_grad_norm=self.max_grad_norm)
        check_positive_or_none(target_kl=self.target_kl)

    def _setup_model(self) -> None:
        self._setup_basics()
        if self.n_steps is None:
            self.n_steps = self.sequence_length * max(round(_ROLLOUT_STEPS / self.n_envs / self.sequence_length), 1)
        arguments = defaults.policy_arguments(self.policy_class, self.policy_kwargs)
        self.policy = self._place(
            self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        )
        kind = DictSequenceBuffer if isinstance(self.observation_space, spaces.Dict) else SequenceBuffer
        # The policy's actions are flat, and not yet clipped to the space.
        flat_actions = spaces.Box(-np.inf, np.inf, (int(np.prod(self.action_space.shape or ())),))
        sizes = {"n_envs": self.n_envs, "sequence_length": self.sequence_length}
        self.rollout_buffer = kind(self.n_steps, self.observation_space, flat_actions, self.device, **sizes)

    @classmethod
    def former_defaults(cls, model_format: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """Give a model of format 1 the defaults that it was made under.

        :param model_format: the format of the stored model
        :param given: the arguments or attributes that were stored
        :return: the arguments to add to those
        """
        return defaults.former_arguments(given) if model_format == 1 else {}

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Save the model without pickle. A memory that was resized is saved with its new number of cells.

        :param args: ``path``, ``exclude`` and ``include``, as SB3's ``save`` takes them
        :param kwargs: the same arguments, by name
        """
        if isinstance(core := self.policy.core, DNC) and core.resized_to is not None:
            arguments = (self.policy_kwargs.get("core_kwargs") or {}) | {"n_cells": core.resized_to}
            self.policy_kwargs = self.policy_kwargs | {"core_kwargs": arguments}
        super().save(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_last_state"]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        blank = self.policy.pack(None, self.n_envs)
        if not hasattr(self, "_last_state") or self._last_state.shape != blank.shape:
            self._last_obs = None  # loaded or resized: the episodes that were under way have lost their memories
        last_obs = self._last_obs
        result = super()._setup_learn(*args, **kwargs)
        if self._last_obs is not last_obs:
            self._last_state = blank
        standardizer = self.policy.encoder.standardizer
        if self.policy.unit_free and standardizer is not None and standardizer.count == 0:
            # Or the first rollout would read the observations in their own units.
            standardizer.update(self.policy.features(obs_as_tensor(self._last_obs, self.device)))  # type: ignore[arg-type]
        return result

    def collect_rollouts(  # type: ignore[override]
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: SequenceBuffer, n_rollout_steps: int
    ) -> bool:
        """Play a rollout with the current policy, and compute its returns and advantages.

        :param env: the training environment
        :param callback: called at each step, and at the start and the end of the rollout
        :param rollout_buffer: the buffer to fill
        :param n_rollout_steps: the steps to take in each environment
        :return: False if the callback stopped training, and otherwise True
        """
        policy, distribution = self.policy, self.policy.distribution
        policy.set_training_mode(False)
        rollout_buffer.reset()
        has_masks = has_attribute(env, "action_masks")
        callback.on_rollout_start()
        step_policy, step_env = make_step(policy, env.num_envs), step_function(env)
        for n_steps in range(n_rollout_steps):  # noqa: B007 (callbacks read it)
            observations: Any = self._last_obs
            starts: Any = self._last_episode_starts
            masks = policy.check_masks(env.env_method("action_masks"), env.num_envs) if has_masks else None
            with th.no_grad():
                obs_tensor = obs_as_tensor(observations, self.device)  # for callbacks, as in SB3
                params, values, state = step_policy(observations, self._last_state, starts, masks)
                sampled = distribution.sample(params, self._torch_generator)
                log_probs, values = distribution.log_prob(params, sampled), policy.return_scale.restore(values)
                policy.remember(state, sampled)
            actions = sampled.cpu().numpy()
            clipped_actions = policy.for_env(actions)
            new_obs, rewards, dones, infos = step_env(clipped_actions)
            self.num_timesteps += env.num_envs
            rollout_buffer.add_context(self._last_state, masks)
            # Before the callback, so that learning can go on from here if it stops.
            self._last_obs, self._last_episode_starts, self._last_state = new_obs, dones, state  # type: ignore[assignment]

            callback.update_locals(locals())
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            if self._n_clues < self.explore_until:
                self._count_clues(rewards, dones, infos)
            bootstrapped = self._bootstrap_truncated(rewards, dones, infos)
            rollout_buffer.add(observations, actions, bootstrapped, starts, values, log_probs)

        self._compute_advantages(rollout_buffer, self._values(new_obs, state, dones), dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _count_clues(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        """Count the steps that tell something about the task: those that terminate, or pay unlike the first."""
        if self._first_reward is None:
            self._first_reward = float(rewards[0])
        terminated = [done and not info.get("TimeLimit.truncated") for done, info in zip(dones, infos, strict=True)]
        self._n_clues += int(np.count_nonzero((rewards != self._first_reward) | terminated))

    def _settings(self) -> Settings:
        """Return the present values of the arguments that the rewards decide unless they were given."""
        remaining = self._current_progress_remaining
        given = {name: value for name in Settings._fields if (value := getattr(self, name)) is not None}
        chosen = settings_for(self._reward_noise, remaining)
        return chosen._replace(**{name: value_at(value, remaining) for name, value in given.items()})

    @th.no_grad()
    def _compute_advantages(self, buffer: SequenceBuffer, last_values: Tensor, dones: np.ndarray) -> None:
        if not isinstance(self.action_space, spaces.Box):  # where noise is the cost of forces, and no answer's pay
            # The most that was ever seen, since the noise fades once most answers are right, and its harm does not.
            self._reward_noise = max(self._reward_noise, reward_noise(buffer.rewards, buffer.episode_starts))
        buffer.gamma, buffer.gae_lambda, _ = self._settings()
        buffer.compute_returns_and_advantage(last_values, dones)
        if self._n_clues < self.explore_until:  # the advantages would be the critic's errors and nothing else
            flat = map_leaves(lambda part: part.reshape(-1, *part.shape[2:]), buffer.observations)
            features = self.policy.features(obs_as_tensor(flat, self.device))
            buffer.advantages = novelty_advantages(features, buffer.episode_starts)
            self._advantage_variance = 0.0
        if self.normalize_advantage is None:
            variance = float(buffer.advantages.var(dtype=float))
            self._advantage_variance = max(variance, _FADING * self._advantage_variance)
            buffer.advantages = (buffer.advantages - buffer.advantages.mean()) / (self._advantage_variance**0.5 + 1e-20)

    @th.no_grad()
    def _values(self, observations: Any, state: Tensor, starts: np.ndarray) -> Tensor:
        """Return the critic's values of a batch of observations, ``[B]``, in the units of the rewards."""
        _, values, _ = self.policy.step(obs_as_tensor(observations, self.device), state, starts)
        return self.policy.return_scale.restore(values)

    def _bootstrap_truncated(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        """Add the discounted value of a truncated episode's last observation, seen with that episode's memory."""
        cut = [i for i in np.flatnonzero(dones).tolist() if infos[i].get("TimeLimit.truncated")]
        cut = [i for i in cut if infos[i].get("terminal_observation") is not None]
        if not cut:
            return rewards
        last, rewards = stack([infos[i]["terminal_observation"] for i in cut]), rewards.copy()
        values = self._values(last, self._last_state[cut], np.zeros(len(cut)))
        rewards[cut] += self._settings().gamma * values.cpu().numpy()
        return rewards

    def train(self) -> None:
        """Update the policy for ``n_epochs`` on the sequences in the rollout buffer."""
        policy, buffer = self.policy, self.rollout_buffer
        policy.set_training_mode(True)
        self._update_learning_rate(policy.optimizer)
        policy.return_scale.update(th.as_tensor(buffer.returns, device=self.device).view(-1, 1))
        clip_range = value_at(self.clip_range, self._current_progress_remaining)
        settings = self._settings()
        parameters, metrics = list(policy.parameters()), defaultdict(list)
        for batch in (batch for _ in range(self.n_epochs) for batch in buffer.sequences(self.batch_size, self._rng)):
            terms = self._losses(batch, clip_range)
            loss = terms["policy_gradient_loss"] + settings.ent_coef * terms["entropy_loss"]
            loss = loss + self.vf_coef * terms["value_loss"]
            for name, term in (terms | {"loss": loss}).items():
                metrics[name].append(term.item())
            if self.target_kl is not None and metrics["approx_kl"][-1] > 1.5 * self.target_kl:
                break
            policy.optimizer.zero_grad()
            loss.backward()
            th.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, foreach=True)
            policy.optimizer.step()
            self._n_updates += 1
        # The statistics change only now, so that the epochs saw the features as the rollout did.
        for batch in buffer.sequences(self.n_steps * self.n_envs, self._rng) if policy.has_statistics else ():
            policy.observe(batch.observations, batch.state, batch.episode_starts)

        for name, values in metrics.items():
            self.logger.record(f"train/{name}", np.mean(values))
        explained = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        self.logger.record("train/explained_variance", explained)
        self.logger.record("train/clip_range", clip_range)
        for name, value in settings._asdict().items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _losses(self, batch: Sequences, clip_range: float) -> dict[str, Tensor]:
        """Replay a minibatch, and return PPO's loss terms and diagnostics under their logged names."""
        policy, advantages = self.policy, batch.advantages
        taken = [batch.actions] if policy.history else []  # a subclass without one need not take them
        params, values, _ = policy(batch.observations, batch.state, batch.episode_starts, batch.action_masks, *taken)
        log_ratio = policy.distribution.log_prob(params, batch.actions) - batch.old_log_prob
        if self.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        return {
            "policy_gradient_loss": clipped_surrogate_loss(log_ratio, advantages, clip_range),
            "value_loss": F.mse_loss(values, policy.return_scale(batch.returns)),
            "entropy_loss": -policy.distribution.entropy(params).mean(),
            "approx_kl": approximate_kl(log_ratio.detach()),
            "clip_fraction": (log_ratio.detach().expm1().abs() > clip_range).float().mean(),
        }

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
        :return: the actions, and the state for the next call: a named tuple of arrays, with the parts of the core's
            state, such as those of ``DncState``, and ``history``
        """
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "DncPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
