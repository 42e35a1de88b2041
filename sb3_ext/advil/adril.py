"""AdRIL: off-policy RL on a reward for behaving as the expert does.

Collection is here, the batches are in ``replay``, the learned reward in ``discriminator``, the start in ``cloning``,
and the updates in ``adril_learner``. Of the bases, ``ReplayLearner`` is SB3's ``OffPolicyAlgorithm`` with checks for
NaN, generators of its own and saving without pickle.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import update_learning_rate

from sb3_ext.advil.adril_learner import Learner, Rollout
from sb3_ext.advil.adril_policies import AdRILCnnPolicy, AdRILMultiInputPolicy, AdRILPolicy, with_defaults
from sb3_ext.advil.cloning import clone_expert
from sb3_ext.advil.inverse_dynamics import InverseModel
from sb3_ext.advil.replay import MixedReplay
from sb3_ext.advil.supervised import SupervisedMlp
from sb3_ext.common import buffers
from sb3_ext.common.checks import ArgumentError, check_at_least, check_unit_interval
from sb3_ext.common.compat import first_values
from sb3_ext.common.compiling import CompilingAlgorithm
from sb3_ext.common.off_policy import ReplayLearner
from sb3_ext.common.schedules import constants, linear, value_at
from sb3_ext.demos.demonstrations import Demonstrations
from sb3_ext.demos.learner import DemonstrationLearner
from sb3_ext.demos.reading import Source
from sb3_ext.state import stateful

_FORMAT_1_DEFAULTS = {
    "gamma": 0.99,
    "ent_coef": 0.2,
    "reward_type": "paper",
    "bc_steps": 0,
    "bc_coef": 0.0,
    "expert_fraction": 0.5,
}


@stateful(
    "AdRIL",
    first_ent_coef="_first_ent_coef",
    round_size="_round_size",
    learner_episodes="_learner_episodes",
    episode_steps="_episode_steps",
    earliest_termination="_earliest_termination",
    longest_episode="_longest_episode",
)
class AdRIL(CompilingAlgorithm, DemonstrationLearner, ReplayLearner):
    """Adversarial Reward-moment Imitation Learning (Swamy et al., ICML 2021). It never sees the environment's reward.

    It starts from a clone of the expert, and then learns as SAC does for ``Box`` actions, and as Double DQN does for
    ``Discrete`` ones.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or an ``AdRILPolicy`` class
    :param env: the environment to collect in, or its Gymnasium id
    :param demonstrations: the expert's episodes, in any form that ``load_demonstrations`` takes. They may lack
        actions. With None, call ``set_demonstrations`` before ``learn``.
    :param learning_rate: the learning rate of all networks, a constant or a schedule. The default falls from 1e-3 to 0.
    :param round_steps: the number of environment steps in a round. The paper's reward penalizes the learner's steps
        once their round is over.
    :param buffer_size: the capacity of the learner's replay buffer, in transitions
    :param learning_starts: the number of steps with random actions before the first update
    :param batch_size: the number of transitions in an update, the expert's included
    :param tau: the Polyak coefficient of the target update, which follows every gradient step
    :param gamma: the discount factor
    :param train_freq: the number of steps of the vectorized environment in a rollout, or ``(n, "episode")``
    :param gradient_steps: the number of updates after each rollout. -1 is one for each transition collected.
    :param n_steps: the number of rewards in a return before it bootstraps
    :param absorbing: whether a terminal step leads to an absorbing state that earns its reward for ever. Without this,
        ending an episode gives up all later reward, even where the expert hurries to end it. It needs
        ``gamma`` below 1.
    :param ent_coef: SAC's entropy coefficient, as a fraction of the highest reward that a step can earn. A
        number fixes it, ``"auto"`` tunes it from 1, and ``"auto_X"`` from X.
    :param exploration_eps: the probability of a random discrete action, a constant or a schedule
    :param stats_window_size: the number of recent episodes that the ``rollout/`` means are taken over
    :param tensorboard_log: the folder for TensorBoard logs, or None for no such logs
    :param policy_kwargs: keyword arguments of the policy; see ``AdRILPolicy``
    :param verbose: 0 prints nothing, and 1 prints the logged metrics and whether training is compiled
    :param seed: the seed of the initial weights, the environment and the model's own generators. None leaves them
        unseeded.
    :param device: the torch device. ``"auto"`` takes a GPU only for convolutions or a million parameters.
    :param _init_setup_model: whether to build the networks in the constructor. ``load`` passes False.
    :param compiled: whether to train in numba's kernels where they apply. If false, training always runs in torch.
    :param reward_type: ``"discriminator"`` rewards the steps that a classifier takes for the expert's. ``"paper"``
        rewards the expert's own steps and penalizes the learner's older ones, and needs the expert's actions.
        A saved model keeps the one that it was made with.
    :param bc_steps: the number of updates of behavioral cloning that come before the first update of RL
    :param bc_coef: the weight of the cloning loss on the expert's steps in every later update
    :param expert_fraction: the share of each batch that is the expert's. Each side has at least one transition.
    :param goal_bonus: what a terminal state earns besides the discriminator's reward, of 0 to 1, while ending the
        episode appears to be the goal: all of the expert's episodes terminate, one of the learner's has outlasted them,
        and none has terminated in under a quarter of the steps of the shortest, or half if it began with random
        actions. It makes the learner hurry. 0 turns it off.
    """

    algorithm_name = "AdRIL"
    model_format = 2
    needs_actions = False
    infers_terminations = True
    schedule_names = ("learning_rate", "exploration_eps")
    derived_attributes = ("_replay", "_online_tensors", "_target_tensors")
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": AdRILPolicy,
        "CnnPolicy": AdRILCnnPolicy,
        "MultiInputPolicy": AdRILMultiInputPolicy,
    }
    policy: AdRILPolicy
    replay_buffer: buffers.MultiStepReplayBuffer
    discriminator: SupervisedMlp | None = None
    inverse_model: InverseModel | None = None

    def __init__(
        self,
        policy: str | type[AdRILPolicy],
        env: GymEnv | str,
        demonstrations: Source | None = None,
        learning_rate: float | Schedule = linear(1e-3),
        round_steps: int = 1000,
        buffer_size: int = 100_000,
        learning_starts: int = 500,
        batch_size: int = 128,
        tau: float = 0.02,
        gamma: float = 0.98,
        train_freq: int | tuple[int, str] = 8,
        gradient_steps: int = 4,
        n_steps: int = 3,
        absorbing: bool = True,
        ent_coef: str | float = 0.01,
        exploration_eps: float | Schedule = 0.05,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        compiled: bool = True,
        reward_type: str = "discriminator",
        bc_steps: int = 2000,
        bc_coef: float = 3.0,
        expert_fraction: float = 0.25,
        goal_bonus: float = 5.0,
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
            gradient_steps,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=seed,
            sde_support=False,
            support_multi_env=True,
        )
        self.demonstrations = demonstrations
        self.round_steps = round_steps
        self.n_steps = n_steps
        self.absorbing = absorbing
        self.ent_coef = ent_coef
        self.exploration_eps = exploration_eps
        self.compiled = compiled
        self.reward_type = reward_type
        self.bc_steps = bc_steps
        self.bc_coef = bc_coef
        self.expert_fraction = expert_fraction
        self.goal_bonus = goal_bonus
        self._earliest_termination: int | None = None  # the learner's shortest; a trained one's steps count double
        self._longest_episode = 0
        self._finish_init(_init_setup_model)

    def _setup_model(self) -> None:
        self._setup_demonstrations(spaces.Box, spaces.Discrete)
        self._first_ent_coef = _parse_ent_coef(self.ent_coef)
        self._setup_basics()
        self._convert_train_freq()
        policy_class: Any = self.policy_class
        arguments = with_defaults(policy_class, self.policy_kwargs, width=128, layer_norm=True)
        self.policy = self._place(
            policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        )
        if self.reward_type == "discriminator":
            n_features = self.policy.encoder.size
            self.discriminator = SupervisedMlp(1 + 2 * n_features + spaces.flatdim(self.action_space), 1)
            self.inverse_model = InverseModel(n_features, self.action_space)
        buffer_class = buffers.BUFFER_CLASSES[False, isinstance(self.observation_space, spaces.Dict)]
        layout = self.buffer_size, self.observation_space, self.action_space, self.device, self.n_envs
        self.replay_buffer = buffer_class(*layout, n_steps=self.n_steps, gamma=self.gamma)
        self._round_size = self._learner_episodes = 0  # the steps of the current round, and all episodes so far

    def _check_arguments(self) -> None:
        check_at_least(1, round_steps=self.round_steps, buffer_size=self.buffer_size, n_steps=self.n_steps)
        check_at_least(2, batch_size=self.batch_size)
        check_unit_interval(gamma=self.gamma, tau=self.tau, **constants(exploration_eps=self.exploration_eps))
        check_at_least(0, bc_steps=self.bc_steps, bc_coef=self.bc_coef, goal_bonus=self.goal_bonus)
        check_unit_interval(expert_fraction=self.expert_fraction)
        _parse_ent_coef(self.ent_coef)
        if self.reward_type not in ("discriminator", "paper"):
            message = f"reward_type is {self.reward_type!r}, but it must be 'discriminator' or 'paper'."
            raise ArgumentError("reward_type", message)
        if self.absorbing and self.gamma == 1:
            raise ArgumentError("gamma", "An absorbing state needs gamma below 1. Lower it, or pass absorbing=False.")

    def _load_demonstrations(self, source: Source) -> Demonstrations:
        demos = super()._load_demonstrations(source)
        if demos.actions is None and self.reward_type == "paper":
            raise demos.error("there are no actions, which reward_type 'paper' needs. A new model's default does not")
        return demos

    def _supervised_networks(self) -> list[SupervisedMlp]:
        return [net for net in (self.discriminator, self.inverse_model) if net is not None]

    def _unsupported_reason(self) -> str | None:
        from sb3_ext.advil.adril_compiled import unsupported_reason  # a model that only acts needs no numba

        return unsupported_reason(self)

    def _make_learner(self, batch_size: int) -> Learner:
        if self.uncompiled_reason:
            return Learner(self)
        from sb3_ext.advil.adril_compiled import CompiledLearner

        return CompiledLearner(self, batch_size)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        policy = self.policy
        outputs = self._current_learner(self.batch_size).outputs(self._last_obs)
        at_random = self.num_timesteps < learning_starts
        if policy.squash_output:
            (mean, log_std), rng = outputs, self._rng
            unit = rng.uniform(-1, 1, mean.shape) if at_random else np.tanh(rng.normal(mean, np.exp(log_std)))
            unit = unit.astype(np.float32).reshape(n_envs, *(self.action_space.shape or ()))
            return policy.unscale_action(unit), unit
        eps = 1 if at_random else value_at(self.exploration_eps, max(self._current_progress_remaining, 0))
        best, size = outputs.argmax(axis=1), outputs.shape[1]
        indices = np.where(self._rng.random(n_envs) < eps, self._rng.integers(size, size=n_envs), best)
        return indices + first_values(self.action_space), indices

    def _store_transition(
        self,
        replay_buffer: Any,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        super()._store_transition(replay_buffer, buffer_action, new_obs, np.zeros_like(reward), dones, infos)
        replay_buffer.rewards[replay_buffer.pos - 1] = 1  # a return then counts discounted steps, whatever they earn
        self._episode_steps += 1
        self._longest_episode = max(self._longest_episode, *self._episode_steps.tolist())
        for env in dones.nonzero()[0].tolist():
            length, self._episode_steps[env] = int(self._episode_steps[env]), 0
            self._learner_episodes += 1
            if not infos[env].get("TimeLimit.truncated"):
                # A trained learner may well be twice as quick as one slow demonstration, so its steps count double.
                if self.num_timesteps - length * self.n_envs >= max(self.learning_starts, 1):
                    length *= 2
                self._earliest_termination = min(length, self._earliest_termination or length)
        self._round_size = self.n_envs + (self._round_size if self._round_size < self.round_steps else 0)

    def _ending_is_goal(self) -> bool:
        """Guess whether termination is success, which does not come by itself, nor far sooner than to the expert."""
        lengths = self._replay.lengths_if_all_terminate
        if lengths is None or self._longest_episode <= lengths.max():
            return False
        return self._earliest_termination is None or bool(2 * self._earliest_termination >= lengths.min())

    def _is_untrained(self) -> bool:
        """Whether no update has been made, here or by the model whose parameters were copied into this one."""
        return not self._n_updates and not any(state.get("step", 1) for state in self.policy.optimizer.state.values())

    def train(self, gradient_steps: int, batch_size: int) -> None:
        policy = self.policy
        rate = value_at(self.learning_rate, max(self._current_progress_remaining, 0))
        for optimizer in (policy.optimizer, *(network.optimizer for network in self._supervised_networks())):
            update_learning_rate(optimizer, rate)
        replay, own = self._replay, self.replay_buffer
        if (own.obs_shape, own.action_dim) != (replay.expert.obs_shape, replay.expert.action_dim):
            raise ValueError("The replay buffer holds other observations or actions than the model takes.")
        if self.bc_steps and self._is_untrained():
            clone_expert(self, self._current_learner(self.batch_size), replay, self._rng)
        entropy_weight = self._first_ent_coef / (replay.n_episodes if self.discriminator is None else 1)
        counts, bonus = (self._round_size, self._learner_episodes), self.goal_bonus * self._ending_is_goal()
        rollout = Rollout(replay, *counts, entropy_weight, bonus, self._rng, self._torch_generator)
        for name, value in self._current_learner(batch_size).train(gradient_steps, batch_size, rollout).items():
            self.logger.record(f"train/{name}", value)
        self._n_updates += gradient_steps
        if self.discriminator is not None:
            self.logger.record("train/goal_bonus", bonus)
        if policy.squash_output:
            self.logger.record("train/ent_coef", self._first_ent_coef * policy.log_ent_ratio.exp().item())
        self.logger.record("train/learning_rate", rate)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "AdRIL",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        return super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._replay = MixedReplay(self._given_demonstrations(), self.replay_buffer, self.absorbing)
        self._start_learner()
        last_obs, setup = self._last_obs, super()._setup_learn(*args, **kwargs)
        if self._last_obs is not last_obs or not hasattr(self, "_episode_steps"):  # the environments were reset
            self._episode_steps = np.zeros(self.n_envs, np.int64)
        return setup

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        super().load_replay_buffer(path, truncate_last_traj)
        self._round_size, self._learner_episodes = 0, int(self.replay_buffer.dones.sum())

    @classmethod
    def former_defaults(cls, model_format: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """Give a model of format 1 the defaults that it was made under.

        :param model_format: the format of the stored model
        :param given: the arguments or attributes that were stored
        :return: the arguments to add to those
        """
        if model_format > 1:
            return {}
        policy = given.get("policy_class") or cls.policy_aliases.get(given.get("policy", ""), AdRILPolicy)
        missing = {name: value for name, value in _FORMAT_1_DEFAULTS.items() if name not in given}
        return missing | {"policy_kwargs": with_defaults(policy, given.get("policy_kwargs") or {}, 64, False)}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        names = ["policy"] if self.discriminator is None else ["policy", "discriminator", "inverse_model"]
        return [part for name in names for part in (name, f"{name}.optimizer")], []


def _parse_ent_coef(ent_coef: str | float) -> float:
    """Return the initial entropy coefficient from any of SB3's forms: a number, ``"auto"`` or ``"auto_X"``."""
    try:
        value = float("1" if ent_coef == "auto" else str(ent_coef).removeprefix("auto_"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf or (isinstance(ent_coef, str) and not (ent_coef.startswith("auto") and value > 0)):
        message = f"ent_coef is {ent_coef!r}, but it must be a number from 0 up, 'auto', or such as 'auto_0.1'."
        raise ArgumentError("ent_coef", message)
    return value
