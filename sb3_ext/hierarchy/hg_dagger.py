"""Hierarchically guided DAgger (hg-DAgger)."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from sb3_ext.common import nests
from sb3_ext.common.checks import check_at_least, check_choice, check_positive_or_none, check_unit_interval
from sb3_ext.common.compat import first_values
from sb3_ext.common.compiling import CompilingAlgorithm
from sb3_ext.common.env_checks import read_success
from sb3_ext.demos.learner import DemonstrationLearner
from sb3_ext.demos.reading import Source
from sb3_ext.envs.subgoals import INTERFACE, Subgoals, as_label, check_situation, find_subgoals, situations
from sb3_ext.hierarchy.buffers import LabelBuffer, read_labels, save_labels
from sb3_ext.hierarchy.learner import Learner, Learners, Term
from sb3_ext.hierarchy.options import Option, Trajectory, last_outcome
from sb3_ext.hierarchy.policies import HierarchicalCnnPolicy, HierarchicalMultiInputPolicy, HierarchicalPolicy
from sb3_ext.hierarchy.q_learning import QLearner
from sb3_ext.hierarchy.recordings import Recordings
from sb3_ext.state import stateful

_MAX_TERMINATION_LABELS = 10_000  # every step gives one, so the newest are enough
_EPOCHS, _MOST_ROUNDS = 30, 500  # of training on demonstrations, before the first rollout


class _NoLabelsLeftError(Exception):
    """Ends a rollout at the query that would exceed ``max_labels``."""


@stateful(
    "HgDAgger",
    "subgoal_names",
    "expert_labels",
    "histories",
    "q_learner",
    n_begun="_n_episodes_begun",
    trails="_trajectories",
    meta_is_stale="_meta_is_stale",
)
class HgDAgger(CompilingAlgorithm, DemonstrationLearner):
    """Hierarchically guided DAgger, from Le et al., "Hierarchical Imitation and Reinforcement Learning" (ICML 2018).

    A meta-controller chooses a subgoal, and a low-level policy acts until that option terminates. The expert, which
    the environment's ``Subgoals`` provide, labels only episodes that fail: each choice of subgoal, and the actions of
    the first option whose subgoal was right but was not reached. ``expert_labels`` counts the labels of each level.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a subclass of ``HierarchicalPolicy``
    :param env: an environment with ``Subgoals`` and ``Discrete`` actions, or its id
    :param learning_rate: the learning rate of both levels, or a function of the remaining progress (from 1 to 0)
    :param mode: ``"dagger"``, or ``"cloning"`` for hierarchical behavioral cloning, in which the expert leads and
        labels every episode
    :param low_level: how the low-level policy learns: by ``"imitation"``, or by ``"q"``-learning from pseudo-rewards,
        which asks the expert for no action (the paper's hg-DAgger/Q)
    :param max_labels: training stops at exactly this many labels; None for no limit. Schedules run by labels or by
        time steps, whichever has used more of its budget.
    :param warm_episodes: the number of initial episodes that the expert leads and labels
    :param train_freq: the steps that each environment takes in a round
    :param gradient_steps: the gradient steps of the low-level policy after each round
    :param meta_gradient_steps: the gradient steps of the meta-controller after each round that brought it new labels
    :param batch_size: the minibatch size of both levels
    :param history_size: the number of labels that each level keeps. The oldest are dropped first.
    :param buffer_size: the capacity of Q-learning's replay buffer, in transitions
    :param gamma: Q-learning's discount factor
    :param n_steps: the length of Q-learning's n-step returns
    :param tau: the Polyak coefficient of Q-learning's target update
    :param exploration_steps: the number of a subgoal's own transitions over which its ε falls in Q-learning
    :param exploration_initial_eps: the initial probability ε of a random action in Q-learning
    :param exploration_final_eps: the final value of ε
    :param stats_window_size: the number of recent episodes that the logged rollout statistics average
    :param tensorboard_log: the folder for TensorBoard's logs, or None for no such logs
    :param policy_kwargs: further arguments of ``HierarchicalPolicy``
    :param verbose: 0 for no output, 1 for progress tables and whether training is compiled, 2 for debug messages
    :param seed: the seed of the random generators, or None to leave them unseeded
    :param device: the torch device. ``"auto"`` takes a GPU only for a network that is large enough to gain from it.
    :param _init_setup_model: whether to build the networks at once. ``load`` sets it to False.
    :param compiled: whether to train in numba's kernels where they apply. If false, training always runs in torch.
    :param demonstrations: episodes to start from, which name a subgoal at each step, as anything that
        ``load_demonstrations`` takes; or None. They take the place of ``warm_episodes``, and do not count toward
        ``max_labels``.
    """

    algorithm_name = "HgDAgger"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": HierarchicalPolicy,
        "CnnPolicy": HierarchicalCnnPolicy,
        "MultiInputPolicy": HierarchicalMultiInputPolicy,
    }
    derived_attributes = ("_task",)
    policy: HierarchicalPolicy

    def __init__(
        self,
        policy: str | type[HierarchicalPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 3e-3,
        mode: Literal["dagger", "cloning"] = "dagger",
        low_level: Literal["imitation", "q"] = "imitation",
        max_labels: int | None = None,
        warm_episodes: int = 0,
        train_freq: int = 32,
        gradient_steps: int = 16,
        meta_gradient_steps: int = 16,
        batch_size: int = 64,
        history_size: int = 100_000,
        buffer_size: int = 100_000,
        gamma: float = 0.9,
        n_steps: int = 1,
        tau: float = 0.05,
        exploration_steps: int = 5000,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.01,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        compiled: bool = True,
        demonstrations: Source | None = None,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate,
            policy_kwargs,
            stats_window_size,
            tensorboard_log,
            verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
        )
        self.mode, self.low_level = mode, low_level
        self.max_labels, self.warm_episodes = max_labels, warm_episodes
        self.train_freq, self.batch_size = train_freq, batch_size
        self.gradient_steps, self.meta_gradient_steps = gradient_steps, meta_gradient_steps
        self.history_size, self.buffer_size = history_size, buffer_size
        self.gamma, self.n_steps, self.tau = gamma, n_steps, tau
        self.exploration_steps = exploration_steps
        self.exploration_initial_eps, self.exploration_final_eps = exploration_initial_eps, exploration_final_eps
        self.subgoal_names: list[str] = []
        self.expert_labels = {"subgoals": 0, "actions": 0}
        self._n_episodes_begun = 0  # the first `warm_episodes` of them are guided
        self.compiled, self.demonstrations = compiled, demonstrations
        self._finish_init(_init_setup_model)

    def _check_arguments(self) -> None:
        check_choice(("dagger", "cloning"), mode=self.mode)
        check_choice(("imitation", "q"), low_level=self.low_level)
        check_positive_or_none(max_labels=self.max_labels)
        check_at_least(0, warm_episodes=self.warm_episodes, exploration_steps=self.exploration_steps)
        check_at_least(1, train_freq=self.train_freq, batch_size=self.batch_size, history_size=self.history_size)
        check_at_least(1, gradient_steps=self.gradient_steps, meta_gradient_steps=self.meta_gradient_steps)
        check_at_least(1, buffer_size=self.buffer_size)
        check_unit_interval(gamma=self.gamma, tau=self.tau, exploration_final_eps=self.exploration_final_eps)
        check_unit_interval(exploration_initial_eps=self.exploration_initial_eps)

    def _setup_model(self) -> None:
        if self.env is not None or not self.subgoal_names:
            self.subgoal_names = list(self._find_task().names)
        if not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(f"HgDAgger takes Discrete actions, not {self.action_space}.")
        self._refuse_normalized_env()
        self._setup_basics()
        self.policy = self._make_policy(n_subgoals=len(self.subgoal_names))
        # An observation's labels are (subgoal), (subgoal, action toward it), and (subgoal, whether it is reached).
        space, size = self.observation_space, self.history_size
        self.histories = {
            "subgoals": LabelBuffer(size, space, 1, self.device),
            "actions": LabelBuffer(size, space, 2, self.device),
            "endings": LabelBuffer(min(size, _MAX_TERMINATION_LABELS), space, 2, self.device),
        }
        self.q_learner = None
        if self.low_level == "q":
            self.q_learner = QLearner(self.policy.low, self.buffer_size, self.n_steps, self.gamma, self._rng)
        self._trajectories: dict[int, Trajectory] = {}  # by the environment's index
        self._meta_is_stale = False  # whether there are subgoal labels that it has not been trained on
        if self.demonstrations is not None:
            self.set_demonstrations(self.demonstrations)

    def set_demonstrations(self, demonstrations: Source) -> None:
        """Add the labels of episodes that name a subgoal at each step, as if the expert had led them.

        :param demonstrations: anything that ``load_demonstrations`` takes
        """
        super().set_demonstrations(demonstrations)
        shown = Recordings(self.demonstrations, self.algorithm_name, self.subgoal_names)
        later = np.union1d(shown.reached, shown.going_on)
        for name, rows, columns in (
            ("subgoals", shown.starts, [shown.subgoals]),
            ("actions", np.arange(len(shown.actions)), [shown.subgoals, shown.actions]),
            ("endings", later, [shown.before, shown.subgoals != shown.before]),
        ):
            self.histories[name].add(shown.observations(rows), np.column_stack(columns)[rows])
        for level in (self.policy.meta, self.policy.low):
            for _, tensors in self._in_chunks(self.demonstrations.observations, len(shown.actions), 1024):
                level.encoder.observe(tensors)
        if self.q_learner is not None:
            for option in shown.options():
                self.q_learner.add(option)
        self._meta_is_stale, self._n_episodes_begun = True, self._n_episodes_begun + self.warm_episodes

    def _find_task(self) -> Subgoals:
        """Return the environment's subgoals, after checking that this model can learn them."""
        if self.env is None:
            raise ValueError(f"HgDAgger needs an environment with subgoals: see {INTERFACE}.")
        task = find_subgoals(self.env)
        if self.subgoal_names and list(task.names) != self.subgoal_names:
            raise ValueError(f"The model has the subgoals {self.subgoal_names}, but the environment has {task.names}.")
        if self.low_level == "imitation" and not task.knows_actions:
            raise ValueError(f"{type(task).__name__} has no expert_action: see {INTERFACE}. Or set low_level to 'q'.")
        return task

    def _unsupported_reason(self) -> str | None:
        from sb3_ext.hierarchy.compiled.learner import unsupported_reason  # a model that only acts needs no numba

        return unsupported_reason(self.policy.meta) or unsupported_reason(self.policy.low)

    def _make_learner(self, batch_size: int) -> Learners:
        make: Callable[[Any], Learner] = Learner
        if not self.uncompiled_reason:
            from sb3_ext.hierarchy.compiled.learner import CompiledLearner

            make = partial(CompiledLearner, batch_size=batch_size, capacity=max(2 * batch_size, self.n_envs))
        target = None if self.q_learner is None else make(self.q_learner.target)
        return Learners(make(self.policy.meta), make(self.policy.low), target)

    @property
    def n_labels(self) -> int:
        """The number of labels that the expert has given, on both levels together."""
        return sum(self.expert_labels.values())

    @property
    def _label_budget_remaining(self) -> float:
        """The fraction of ``max_labels`` that is left, from 1 to 0."""
        return 1 - self.n_labels / (self.max_labels or np.inf)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 10,
        tb_log_name: str = "HgDAgger",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train in rounds, each a rollout and then the updates of both levels.

        :param total_timesteps: the number of environment steps. Training stops earlier if ``max_labels`` is reached.
        :param callback: called at every step, as in SB3
        :param log_interval: the number of rounds between logs
        :param tb_log_name: the run's name in TensorBoard
        :param reset_num_timesteps: whether to count the time steps from 0 again
        :param progress_bar: whether to show a progress bar
        :return: the trained model
        """
        self._task = self._find_task()
        self._refuse_normalized_env()
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        check_situation(self.env)
        self._start_learner()
        if self._label_budget_remaining <= 0:
            warnings.warn(f"All {self.max_labels:,} labels are spent. Raise max_labels to continue.", stacklevel=2)
        callback.on_training_start(locals(), globals())
        if self.demonstrations is not None and not self._n_updates:
            self._train_on_demonstrations()
        continue_training, rounds = True, 0
        while continue_training and self.num_timesteps < total_timesteps and self._label_budget_remaining > 0:
            callback.on_rollout_start()
            continue_training = self._collect_rollout(callback, total_timesteps)
            callback.on_rollout_end()
            if continue_training:
                self.train()
            rounds += 1
            if log_interval and rounds % log_interval == 0:
                self.dump_logs()
        self._record_labels()
        callback.on_training_end()
        return self

    def _train_on_demonstrations(self) -> None:
        """Train before the first rollout, whose failures would cost labels that the demonstrations already have."""
        n_rounds = math.ceil(_EPOCHS * self.demonstrations.n_steps / (self.batch_size * self.gradient_steps))
        for _ in range(min(n_rounds, _MOST_ROUNDS)):
            self._meta_is_stale = True
            self.train()

    def _collect_rollout(self, callback: BaseCallback, total_timesteps: int) -> bool:
        """Take up to ``train_freq`` steps in each environment. Return False if the callback stops training."""
        self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
        self._current_progress_remaining = min(self._current_progress_remaining, self._label_budget_remaining)
        self.policy.set_training_mode(False)
        n_steps = math.ceil(min(self.train_freq, (total_timesteps - self.num_timesteps) / self.n_envs))
        try:
            return all(self._step(callback) for _ in range(n_steps))
        except _NoLabelsLeftError:
            self._trajectories.clear()  # one may be halfway through a step
            return True

    def _step(self, callback: BaseCallback) -> bool:
        """Step each environment once, and label the episodes that end. Return False if the callback stops training."""
        assert self.env is not None
        observations = [nests.copy_rows(self._last_obs, index) for index in range(self.n_envs)]
        now = situations(self.env)
        learners = self._current_learner(self.batch_size)
        options = self._select_options(learners.meta, observations, now)
        choices = self._select_actions(learners, options, observations, now)
        for option, *step in zip(options, observations, now, choices.tolist(), strict=True):
            option.add(*step)

        actions = choices + first_values(self.action_space)
        new_obs, rewards, dones, infos = self.env.step(actions)
        self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
        self.num_timesteps += self.n_envs
        self._update_info_buffer(infos, dones)
        callback.update_locals(locals())
        continue_training = callback.on_step()

        for index in np.flatnonzero(dones).tolist():
            info = infos[index]
            options[index].terminate(last_outcome(info), nests.map_leaves(np.array, info["terminal_observation"]))
            self._episode_num += 1
            if "is_success" not in info:
                warnings.warn(
                    f"An episode's last info has no is_success, so it counts as failed: see {INTERFACE}.", stacklevel=1
                )
            self._label_episode(self._trajectories.pop(index), bool(read_success(info)))
        return continue_training

    def _select_options(self, meta: Learner, observations: list[Any], now: list[Any]) -> list[Option]:
        """Return each environment's active option, choosing a new subgoal wherever the last option has terminated.

        In training it is the task, and not the low-level policy, that decides on termination.
        """
        assert self._last_episode_starts is not None
        options, subgoals = [], None
        for index, (observation, situation) in enumerate(zip(observations, now, strict=True)):
            if self._last_episode_starts[index] or index not in self._trajectories:
                guided = self.mode == "cloning" or self._n_episodes_begun < self.warm_episodes
                self._trajectories[index] = Trajectory(guided)
                self._n_episodes_begun += 1
            trajectory = self._trajectories[index]
            option = trajectory.active_option
            if option and (outcome := option.outcome_at(situation, self._task, self.policy.low.max_subgoal_steps)):
                option.terminate(outcome, observation)
            if trajectory.active_option is None and trajectory.guided:
                trajectory.options.append(Option(self._query_subgoal(observation, situation)))
            elif trajectory.active_option is None:
                if subgoals is None:  # one prediction serves all environments
                    self.policy.meta.set_training_mode(False)
                    subgoals = meta.scores(self._last_obs).argmax(axis=1)
                trajectory.options.append(Option(int(subgoals[index])))
            options.append(trajectory.options[-1])
        return options

    def _select_actions(
        self, learners: Learners, options: list[Option], observations: list[Any], now: list[Any]
    ) -> np.ndarray:
        """Return an action from 0 for each environment: ε-greedy in Q-learning, else greedy or the expert's."""
        subgoals = np.array([option.subgoal for option in options])
        learners.meta.observe(self._last_obs)
        learners.low.observe(self._last_obs)
        self.policy.low.set_training_mode(False)
        actions = learners.low.scores(self._last_obs, subgoals).argmax(axis=1)
        if self.q_learner is not None:
            schedule = self.exploration_steps, self.exploration_initial_eps, self.exploration_final_eps
            return self.q_learner.explore(actions, subgoals, *schedule)
        for index, option in enumerate(options):
            if self._trajectories[index].guided:
                actions[index] = self._query_action(observations[index], now[index], option.subgoal)
        return actions

    def _label_episode(self, trajectory: Trajectory, succeeded: bool) -> None:
        """Store what a finished episode teaches. This is the hierarchical guidance that saves labels.

        Only if the episode failed does the expert label each choice of subgoal. An option with a wrong subgoal teaches
        the low-level policy no action. Of the others, the expert labels the actions of the first that failed.
        """
        needs_subgoals = needs_actions = not (succeeded or trajectory.guided)
        for option in trajectory.options:
            self._label_terminations(option, is_last=option is trajectory.options[-1])
            if needs_subgoals and self._query_subgoal(option.observations[0], option.situations[0]) != option.subgoal:
                continue
            if self.q_learner is not None:
                self.q_learner.add(option)
            elif needs_actions and option.outcome != "reached":
                needs_actions = False  # an agent that is stuck fails again in the same way
                for observation, situation in zip(option.observations, option.situations, strict=False):
                    self._query_action(observation, situation, option.subgoal)

    def _label_terminations(self, option: Option, is_last: bool) -> None:
        """Store whether the subgoal was reached after each step of an option. This needs no expert."""
        # No termination is ever predicted for an episode's final observation.
        if observations := option.observations[1 : -1 if is_last else None]:
            labels = np.tile([option.subgoal, 0], (len(observations), 1))
            labels[-1, 1] = option.outcome == "reached" and not is_last
            self.histories["endings"].add(nests.stack(observations), labels)

    def _query_subgoal(self, observation: Any, situation: Any) -> int:
        """Ask the expert for a subgoal, and store the label."""
        self._count_label("subgoals")
        subgoal = as_label(self._task.expert_subgoal(situation), len(self.subgoal_names), "The expert's subgoal")
        self.histories["subgoals"].add(nests.stack([observation]), [[subgoal]])
        self._meta_is_stale = True
        return subgoal

    def _query_action(self, observation: Any, situation: Any, subgoal: int) -> int:
        """Ask the expert for the action toward a subgoal, and store the label."""
        self._count_label("actions")
        n_actions = spaces.flatdim(self.action_space)
        action = as_label(self._task.expert_action(situation, subgoal), n_actions, "The expert's action")
        self.histories["actions"].add(nests.stack([observation]), [[subgoal, action]])
        return action

    def _count_label(self, level: str) -> None:
        if self._label_budget_remaining <= 0:
            raise _NoLabelsLeftError
        self.expert_labels[level] += 1

    def train(self) -> None:
        """Make a round's gradient steps on all labels so far. The meta-controller's are skipped if none is new."""
        learners = self._current_learner(self.batch_size)
        self.policy.set_training_mode(True)
        self._update_learning_rate([self.policy.meta.optimizer, self.policy.low.optimizer])
        for _ in range(self.meta_gradient_steps if self._meta_is_stale else 0):
            observations, subgoals = self.histories["subgoals"].draw(self.batch_size, self._rng)
            self._gradient_step(learners.meta, {"meta_loss": Term("cross_entropy", observations, subgoals)})
        self._meta_is_stale = False
        for _ in range(self.gradient_steps):
            self._train_low_level(learners)
        self.policy.set_training_mode(False)

    def _train_low_level(self, learners: Learners) -> None:
        """Make a gradient step on the losses for which there are data."""
        terms = {}
        if self.histories["endings"].size():
            observations, subgoals, reached = self.histories["endings"].draw(self.batch_size, self._rng)
            terms["ending_loss"] = Term("ending", observations, reached, subgoals)
        if self.q_learner is not None and self.q_learner.replay.size():
            self.q_learner.update_target(self.tau)
            terms["q_loss"], indices = self.q_learner.sample(self.batch_size, learners)
        elif self.q_learner is None and self.histories["actions"].size():
            observations, subgoals, actions = self.histories["actions"].draw(self.batch_size, self._rng)
            terms["action_loss"] = Term("cross_entropy", observations, actions, subgoals)
        outputs = self._gradient_step(learners.low, terms) if terms else {}
        if self.q_learner is not None and "q_loss" in outputs:
            self.q_learner.update_priorities(indices, terms["q_loss"], outputs["q_loss"])

    def _gradient_step(self, learner: Learner, terms: dict[str, Term]) -> dict[str, np.ndarray]:
        """Descend the sum of the terms, and log each under its name. Return the outputs that each read."""
        losses, outputs = zip(*learner.update(list(terms.values())), strict=True)
        self._n_updates += 1
        for name, loss in zip(terms, losses, strict=True):
            self.logger.record_mean(f"train/{name}", loss)
        return dict(zip(terms, outputs, strict=True))

    def _record_labels(self) -> None:
        for level, count in (self.expert_labels | {"total": self.n_labels}).items():
            self.logger.record(f"labels/{level}", count)

    def dump_logs(self) -> None:
        """Write the label counts, the losses and the rollout statistics to the logger's outputs."""
        self._record_labels()
        self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        self._dump_progress()

    def save_labels(self, path: str | Path) -> None:
        """Save the expert's labels, which ``save`` leaves out as SB3's leaves out the replay buffer.

        :param path: the ``.npz`` file to write
        """
        save_labels(path, {level: self.histories[level] for level in self.expert_labels})

    def load_labels(self, path: str | Path) -> None:
        """Add saved labels. They do not count toward ``max_labels``, and they take the place of ``warm_episodes``.

        If the saved model began with the same demonstrations as this one, their labels are not added again.

        :param path: a file that ``save_labels`` wrote
        """
        limits = len(self.subgoal_names), spaces.flatdim(self.action_space)
        for name, (observations, labels) in read_labels(path, self.histories, limits).items():
            self.histories[name].extend(observations, labels)
        self._meta_is_stale = self.histories["subgoals"].size() > 0
        self._n_episodes_begun += self.warm_episodes if self._meta_is_stale else 0

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "histories", "q_learner", "_trajectories", "_meta_is_stale"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        target = ["q_learner.target"] if self.low_level == "q" else []
        return ["policy", "policy.meta.optimizer", "policy.low.optimizer", *target], []
