"""``imitation``'s SQIL, on SB3's DQN or SAC."""

from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from imitation.algorithms import sqil
from imitation.data.types import Transitions
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, ReplayBufferSamples, Schedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.baselines.glue import Relay, refuse_dictionaries, refuse_offset_actions
from sb3_ext.common.compat import FitsQOptimizer
from sb3_ext.common.offline import stand_in_env
from sb3_ext.common.saving import PathOrFile
from sb3_ext.demos.learner import DemonstrationLearner, unit_actions
from sb3_ext.demos.reading import Source

_OF_BOTH = "learning_rate buffer_size learning_starts batch_size tau gamma train_freq gradient_steps"
_OF_DQN = "target_update_interval exploration_fraction exploration_final_eps"
# The adapter and its learner each need these. Whichever last changed them hands them to the other.
_SHARED = "num_timesteps _episode_num _n_updates _last_obs _last_original_obs _last_episode_starts"


class SQIL(FitsQOptimizer, DemonstrationLearner):
    """Soft Q Imitation Learning (Reddy, Dragan and Levine, ICLR 2020): a reward of 1 for the expert's steps, else 0.

    It trains DQN for ``Discrete`` actions and SAC for ``Box`` ones, and the other arguments are theirs. SAC reads
    ``ent_coef``, and DQN ``target_update_interval`` and the two of exploration.

    :param demonstrations: anything that ``load_demonstrations`` takes
    :param tau: by default 1 for DQN and 0.005 for SAC, as in SB3
    """

    algorithm_name = "SQIL"
    # An alias stands for DQN's policy, or for SAC's of the same name.
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        name: DQN.policy_aliases[name] for name in ("MlpPolicy", "CnnPolicy")
    }

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        demonstrations: Source | None = None,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 100_000,
        learning_starts: int = 500,
        batch_size: int = 128,
        tau: float | None = None,
        gamma: float = 0.98,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        ent_coef: str | float = "auto_0.1",
        target_update_interval: int = 250,
        exploration_fraction: float = 0.1,
        exploration_final_eps: float = 0.05,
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
            policy_kwargs,
            stats_window_size,
            tensorboard_log,
            verbose,
            device,
            support_multi_env=True,
            seed=seed,
        )
        self.demonstrations = demonstrations
        self.buffer_size = buffer_size
        self.learning_starts = learning_starts
        self.batch_size = batch_size
        self.tau = tau
        self.gamma = gamma
        self.train_freq = train_freq
        self.gradient_steps = gradient_steps
        self.ent_coef = ent_coef
        self.target_update_interval = target_update_interval
        self.exploration_fraction = exploration_fraction
        self.exploration_final_eps = exploration_final_eps
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self._setup_demonstrations(spaces.Box, spaces.Discrete)
        refuse_dictionaries(self)
        refuse_offset_actions(self)
        self._setup_lr_schedule()
        self._setup_generators()
        continuous = isinstance(self.action_space, spaces.Box)
        learner_class = SAC if continuous else DQN
        names = f"{_OF_BOTH} {'ent_coef' if continuous else _OF_DQN}".split()
        arguments = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        alias = next((name for name, cls in self.policy_aliases.items() if cls is self.policy_class), None)
        # The trainer wants demonstrations at once, but a model that is loaded has none: `learn` gives the real ones.
        observation, action = (
            np.zeros((1, *(s.shape or ())), s.dtype) for s in (self.observation_space, self.action_space)
        )
        self._trainer = sqil.SQIL(
            venv=stand_in_env(self),
            demonstrations=_transitions(observation, action, observation, np.zeros(1, dtype=bool)),
            policy=alias or self.policy_class,
            custom_logger=Relay(self),
            rl_algo_class=lambda **given: learner_class(**given | {"replay_buffer_class": _Buffer}),
            rl_kwargs=arguments | {"policy_kwargs": dict(self.policy_kwargs), "device": self.device},
        )
        self.learner = self._trainer.rl_algo
        self.policy = self.learner.policy
        self.replay_buffer = self.learner.replay_buffer

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "SQIL",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        expert = self._given_demonstrations().transitions()
        actions = expert.actions
        if isinstance(self.action_space, spaces.Box):  # SAC's buffer holds scaled actions, but imitation scales none
            actions = unit_actions(actions, self.action_space)
        self._trainer.set_demonstrations(
            _transitions(expert.observations, actions, expert.next_observations, expert.terminated)
        )
        self.replay_buffer.expert_buffer.device = self.device
        _, callback = self._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self.learner.set_env(self.env)
        self.learner.set_logger(self.logger)
        self.learner.ep_info_buffer, self.learner.ep_success_buffer = self.ep_info_buffer, self.ep_success_buffer
        _hand_over(self, self.learner)
        self._trainer.train(
            total_timesteps=total_timesteps,
            callback=_Forward(self, callback),
            log_interval=log_interval,
            reset_num_timesteps=False,
        )
        return self

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """Pickle the replay buffer, as SB3's off-policy algorithms do."""
        self.learner.save_replay_buffer(path)

    def load_replay_buffer(self, path: PathOrFile) -> None:
        """Load a pickled buffer. ``learn`` replaces its expert's steps by those of ``demonstrations``."""
        self.learner.load_replay_buffer(path)
        self.replay_buffer = self.learner.replay_buffer

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_trainer", "learner"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = self.learner._get_torch_save_params()
        inner = [name if name.startswith("policy") else f"learner.{name}" for name in state_dicts]
        return inner, [f"learner.{name}" for name in variables]


def _transitions(before: np.ndarray, actions: np.ndarray, after: np.ndarray, dones: np.ndarray) -> Transitions:
    # Views, as `Transitions` makes its arrays read-only.
    return Transitions(before.view(), actions.view(), np.full(len(actions), None), after.view(), dones.view())


def _hand_over(source: Any, target: Any) -> None:
    for name in _SHARED.split():
        setattr(target, name, getattr(source, name))


class _Buffer(sqil.SQILReplayBuffer):
    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """As inherited, but for the ``discounts=None`` of newer samples, which it cannot join."""
        own = ReplayBuffer.sample(self, batch_size // 2, env)
        expert = self.expert_buffer.sample(batch_size - batch_size // 2, env)
        # VecNormalize would scale the 1 by the environment's rewards, which the learner must not see.
        expert = expert._replace(rewards=th.ones_like(expert.rewards))
        return ReplayBufferSamples(*(th.cat(pair) for pair in zip(own[:5], expert[:5], strict=True)))


class _Forward(BaseCallback):
    """Passes the learner's events to the adapter's callback."""

    def __init__(self, adapter: SQIL, callback: BaseCallback) -> None:
        super().__init__()
        self.adapter, self.callback = adapter, callback

    def _on_training_start(self) -> None:
        self.callback.on_training_start(self.locals, self.globals)
        _hand_over(self.adapter, self.model)  # a callback may have resumed a run

    def _on_rollout_start(self) -> None:
        _hand_over(self.model, self.adapter)
        self.callback.on_rollout_start()

    def _on_step(self) -> bool:
        self.adapter.num_timesteps = self.num_timesteps
        self.adapter._current_progress_remaining = self.model._current_progress_remaining
        self.callback.update_locals(self.locals)
        return self.callback.on_step()

    def _on_rollout_end(self) -> None:
        self.callback.on_rollout_end()

    def _on_training_end(self) -> None:
        _hand_over(self.model, self.adapter)
        self.callback.on_training_end()
