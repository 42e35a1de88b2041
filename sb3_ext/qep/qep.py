"""QEP: a Double-DQN critic, and an actor that an evolution strategy improves against it."""

from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import obs_as_tensor, update_learning_rate
from torch import Tensor

from sb3_ext.common import buffers, checks
from sb3_ext.common.compat import discounts_of
from sb3_ext.common.evolution import EvolutionStrategy, Noise, Shaping
from sb3_ext.common.losses import double_q_target
from sb3_ext.common.mlp import DirectMlp
from sb3_ext.common.off_policy import Batch, ReplayLearner
from sb3_ext.common.schedules import LinearSchedule, linear, value_at
from sb3_ext.qep import losses
from sb3_ext.qep.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, QEPPolicy

_BUFFER_CLASSES: dict[tuple[bool, bool], type[ReplayBuffer]] = {  # by (prioritized, Dict observations)
    (False, False): buffers.MultiStepReplayBuffer,
    (False, True): buffers.DictMultiStepReplayBuffer,
    (True, False): buffers.PrioritizedReplayBuffer,
    (True, True): buffers.DictPrioritizedReplayBuffer,
}


class QEP(ReplayLearner):
    """Q-Evolutionary Policy: an off-policy actor-critic for discrete actions.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a ``QEPPolicy`` class
    :param env: an environment with ``Discrete`` actions, or its id
    :param learning_rate: the critic's rate, a constant or a schedule
    :param actor_learning_rate: the actor's rate, a constant or a schedule
    :param buffer_size: transitions kept
    :param learning_starts: random steps before the first update
    :param batch_size: transitions in an update
    :param tau: the share of the way that the target moves toward the critic; 1 is a hard copy
    :param gamma: the discount
    :param train_freq: steps of the vectorized environment between trainings, or ``(n, "episode")``
    :param gradient_steps: critic updates in a training. -1 is one for each transition collected. None is one for
        every 8, or -1 if ``train_freq`` counts episodes.
    :param n_steps: rewards in a return before it bootstraps
    :param target_update_interval: critic updates between moves of the target
    :param use_target_network: if false, the critic is its own target
    :param max_grad_value: clamp each element of the critic's gradient to this size; None does not
    :param prioritized_replay: draw transitions by their TD error
    :param priority_alpha: the power of the priorities
    :param priority_beta: the power of the importance weights, a constant or a schedule
    :param es_interval: critic updates between steps of the evolution strategy
    :param population_size: perturbed actors scored in such a step
    :param sigma: the deviation of the perturbations
    :param mirrored: score each perturbation with its negative
    :param es_noise: ``"rank_one"`` or ``"full"`` perturbations of the weight matrices
    :param fitness: the ``"expected"`` value over the actor's actions, or that of one ``"sampled"`` action
    :param fitness_shaping: weigh members by ``"z_score"`` or by ``"rank"``
    :param normalize_advantage: scale each state's Q-values to one size in the fitness
    :param uniformity_weight: the weight of the pull toward the uniform policy
    :param exploration_fraction: the share of training over which ε, the chance of a random action, falls
    :param exploration_initial_eps: ε at first
    :param exploration_final_eps: ε in the end
    :param replay_buffer_class: replaces the buffer that ``prioritized_replay`` and the observations choose
    :param replay_buffer_kwargs: more arguments for the buffer
    :param policy_kwargs: arguments of ``QEPPolicy``
    """

    algorithm_name = "QEP"
    schedule_names = ("learning_rate", "actor_learning_rate", "priority_beta")
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy: QEPPolicy
    action_space: spaces.Discrete
    replay_buffer: ReplayBuffer
    train_freq: TrainFreq  # type: ignore[assignment]

    def __init__(
        self,
        policy: str | type[QEPPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = linear(2e-3),
        actor_learning_rate: float | Schedule = linear(1e-2),
        buffer_size: int = 100_000,
        learning_starts: int = 1000,
        batch_size: int = 128,
        tau: float = 0.02,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 32,
        gradient_steps: int | None = None,
        n_steps: int = 5,
        target_update_interval: int = 1,
        use_target_network: bool = True,
        max_grad_value: float | None = None,
        prioritized_replay: bool = False,
        priority_alpha: float = 0.6,
        priority_beta: float | Schedule = linear(0.4, 1.0),
        es_interval: int = 5,
        population_size: int = 64,
        sigma: float = 0.1,
        mirrored: bool = True,
        es_noise: Noise = "rank_one",
        fitness: Literal["expected", "sampled"] = "expected",
        fitness_shaping: Shaping = "z_score",
        normalize_advantage: bool = True,
        uniformity_weight: float = 0.01,
        exploration_fraction: float = 0.2,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,  # type: ignore[arg-type]  # `_setup_model` replaces None
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=seed,
            sde_support=False,
            support_multi_env=True,
        )
        self.actor_learning_rate = actor_learning_rate
        self.n_steps = n_steps
        self.target_update_interval = target_update_interval
        self.use_target_network = use_target_network
        self.max_grad_value = max_grad_value
        self.prioritized_replay = prioritized_replay
        self.priority_alpha = priority_alpha
        self.priority_beta = priority_beta
        self.es_interval = es_interval
        self.population_size = population_size
        self.sigma = sigma
        self.mirrored = mirrored
        self.es_noise = es_noise
        self.fitness = fitness
        self.fitness_shaping = fitness_shaping
        self.normalize_advantage = normalize_advantage
        self.uniformity_weight = uniformity_weight
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self._check_arguments()
        self._setup_lr_schedule()
        self._setup_generators()
        self._convert_train_freq()
        if self.gradient_steps is None:
            frequency, unit = self.train_freq
            self.gradient_steps = max(frequency * self.n_envs // 8, 1) if unit == TrainFrequencyUnit.STEP else -1
        self.replay_buffer = self._make_replay_buffer()
        self.policy = policy = self._make_policy()
        self._strategy = EvolutionStrategy(
            policy.actor, self.population_size, self.sigma, self.mirrored, self.es_noise, self.fitness_shaping
        )
        self._online_tensors = policy.critic_tensors(target=False)
        self._target_tensors = policy.critic_tensors(target=True)
        direct = not policy.encoder.learns and DirectMlp.supports(policy.q_net)
        self._q, self._q_target, self._actor = (
            DirectMlp(net) if direct else net for net in (policy.q_net, policy.q_net_target, policy.actor)
        )

    def _check_arguments(self) -> None:
        if not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(f"QEP takes Discrete actions, not {self.action_space}. SAC and TD3 take continuous ones.")
        checks.one_of(self, fitness=("expected", "sampled"))
        checks.at_least(self, 1, "buffer_size batch_size n_steps target_update_interval es_interval")
        checks.shares(self, "gamma tau uniformity_weight")
        checks.shares(self, "exploration_fraction exploration_initial_eps exploration_final_eps")
        checks.above_zero_or_none(self, "max_grad_value")

    def _make_replay_buffer(self) -> ReplayBuffer:
        is_dict = isinstance(self.observation_space, spaces.Dict)
        cls = self.replay_buffer_class or _BUFFER_CLASSES[bool(self.prioritized_replay), is_dict]
        kwargs: dict[str, Any] = {"device": self.device, "n_envs": self.n_envs}
        if issubclass(cls, buffers.PrioritizedReplayBuffer):
            kwargs["alpha"] = self.priority_alpha
        elif self.prioritized_replay:
            raise ValueError(f"prioritized_replay needs a PrioritizedReplayBuffer, which {cls.__name__} is not.")
        if issubclass(cls, buffers.MultiStepReplayBuffer):
            kwargs |= {"n_steps": self.n_steps, "gamma": self.gamma, "rng": self._rng}
        elif self.n_steps > 1:
            raise ValueError(
                f"n_steps is {self.n_steps}, but {cls.__name__} does not take it from QEP. Pass n_steps=1."
            )
        if issubclass(cls, buffers.HerReplayBuffer):
            kwargs["env"] = self.env
        return cls(self.buffer_size, self.observation_space, self.action_space, **kwargs | self.replay_buffer_kwargs)

    @property
    def exploration_rate(self) -> float:
        """ε: the chance that collection takes a uniformly random action."""
        if self.exploration_fraction == 0:
            return self.exploration_final_eps
        schedule = LinearSchedule(self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction)
        return schedule(self._current_progress_remaining)

    @th.no_grad()
    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        # The argmax of Gumbel noise plus logits samples from the actor; of the noise alone, uniformly.
        scores = self._rng.gumbel(size=(n_envs, int(self.action_space.n)))
        if self.num_timesteps >= learning_starts:
            features = self.policy.encoder(obs_as_tensor(self._last_obs, self.device))  # type: ignore[arg-type]
            scores += self._actor(features).cpu().numpy() * (self._rng.random((n_envs, 1)) >= self.exploration_rate)
        actions = scores.argmax(axis=1) + self.action_space.start
        return actions, actions

    def train(self, gradient_steps: int, batch_size: int) -> None:
        self.policy.set_training_mode(True)
        progress = max(self._current_progress_remaining, 0.0)  # the last rollout may overshoot the budget
        rate, actor_rate = value_at(self.learning_rate, progress), value_at(self.actor_learning_rate, progress)
        update_learning_rate(self.policy.optimizer, rate)
        update_learning_rate(self.policy.actor_optimizer, actor_rate)
        if isinstance(self.replay_buffer, buffers.PrioritizedReplayBuffer):
            self.replay_buffer.beta = value_at(self.priority_beta, progress)

        with th.no_grad():
            for batch in self._batches(gradient_steps, batch_size):
                errors = self._update_critic(batch)
                self._n_updates += 1
                if self.use_target_network and self._n_updates % self.target_update_interval == 0:
                    th._foreach_lerp_(self._target_tensors, self._online_tensors, self.tau)
                if isinstance(self.replay_buffer, buffers.PrioritizedReplayBuffer):
                    self.replay_buffer.update_priorities(batch.indices, errors.cpu().numpy().ravel())
                if self._n_updates % self.es_interval == 0:
                    self._update_actor(batch)

        self.logger.record("train/critic_loss", losses.critic_loss(errors, batch.weights).item())
        self.logger.record("train/learning_rate", rate)
        self.logger.record("train/actor_learning_rate", actor_rate)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _draw(self, size: int) -> Batch:
        samples: Any = self.replay_buffer.sample(size, env=self._vec_normalize_env)
        encoder, target = self.policy.encoder, self.policy.encoder_target if self.use_target_network else None
        with th.set_grad_enabled(encoder.learns):
            features = encoder(samples.observations, observe=True)
        next_features = encoder(samples.next_observations)
        discounts = discounts_of(samples)
        return Batch(
            features,
            next_features,
            next_features if target is None else target(samples.next_observations),
            samples.actions.long() - int(self.action_space.start),
            samples.rewards,
            (1 - samples.dones) * (self.gamma if discounts is None else discounts),
            samples.observations,
            getattr(samples, "weights", None),
            getattr(samples, "indices", None),
        )

    def _update_critic(self, batch: Batch) -> Tensor:
        """One gradient step. Returns the TD errors, [B, 1]."""
        next_q = self._q(batch.next_features)
        next_target_q = self._q_target(batch.next_target_features) if self.use_target_network else next_q
        target = double_q_target(batch.rewards, batch.discounts, next_q, next_target_q)
        if isinstance(self._q, DirectMlp):
            tape: list[Any] = []
            q = self._q(batch.features, tape)
            errors = q.gather(1, batch.actions) - target
            self._q.backward(tape, losses.critic_loss_gradient(errors, batch.weights, batch.actions, q.shape[1]))
        else:
            self.policy.optimizer.zero_grad()
            with th.enable_grad():
                errors = self._q(batch.features).gather(1, batch.actions) - target
                losses.critic_loss(errors, batch.weights).backward()
        if self.max_grad_value is not None:
            th.nn.utils.clip_grad_value_(self._online_tensors, self.max_grad_value, foreach=True)
        self.policy.optimizer.step()
        return errors.detach()

    def _update_actor(self, batch: Batch) -> None:
        """One step of the evolution strategy."""
        features = batch.features.detach()
        if not self.use_target_network:
            q = self._q(features)
        elif self.policy.encoder_target is not None:
            q = self._q_target(self.policy.encoder_target(batch.observations))
        else:
            q = self._q_target(features)
        if self.normalize_advantage:
            q = losses.unit_advantages(q)
        draws = None
        if self.fitness == "sampled":
            draws = th.rand(self.population_size, len(q), generator=self._torch_generator).to(q.device)
        loss_fn = partial(losses.actor_loss, q=q, uniformity_weight=self.uniformity_weight, draws=draws)
        member_losses = self._strategy.backward(features, loss_fn, self._torch_generator)
        self.policy.actor_optimizer.step()
        self.logger.record("train/actor_loss", member_losses.mean().item())
        agreement = self._actor(features).argmax(dim=1) == q.argmax(dim=1)
        self.logger.record("train/actor_agreement", agreement.float().mean().item())

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "QEP",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def _excluded_save_params(self) -> list[str]:
        rebuilt = ["_strategy", "_q", "_q_target", "_actor", "_online_tensors", "_target_tensors"]
        return [*super()._excluded_save_params(), *rebuilt]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "policy.actor_optimizer"], []
