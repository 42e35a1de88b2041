"""Behavioral cloning of an expert's choice of subgoal, and of its actions toward each if demonstrations have both."""

import math
import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_ext.common import nests
from sb3_ext.common.checks import check_at_least, check_choice
from sb3_ext.common.compat import first_values
from sb3_ext.common.compiling import CompilingAlgorithm
from sb3_ext.common.offline import OfflineAlgorithm
from sb3_ext.common.schedules import linear
from sb3_ext.demos import Demonstrations
from sb3_ext.demos.learner import DemonstrationLearner
from sb3_ext.demos.reading import Source
from sb3_ext.envs.subgoals import INTERFACE, as_label, has_subgoals
from sb3_ext.envs.subgoals import find_subgoals as _task_of
from sb3_ext.hierarchy import policies
from sb3_ext.hierarchy.buffers import LabelBuffer, read_labels, save_labels
from sb3_ext.hierarchy.discovery import discover_subgoals
from sb3_ext.hierarchy.extractors import DigitsExtractor, DropoutCNN
from sb3_ext.hierarchy.hg_dagger import HgDAgger
from sb3_ext.hierarchy.learner import Learner, Learners, Term
from sb3_ext.hierarchy.losses import LOSSES, choose, macro_accuracy
from sb3_ext.hierarchy.policies import LowLevel, MetaPolicy, predict_with_agents, predict_with_options
from sb3_ext.hierarchy.recordings import Recordings
from sb3_ext.state import stateful

Controllers = HgDAgger | LowLevel | str | Path | Sequence[Any]

_MOST_SUBGOALS = 1000
_CHUNK = 256  # observations that a network reads at once: as floats, a whole history of images would take a gigabyte


@stateful(
    "MetaController",
    "subgoal_names",
    "low_level_arguments",
    "learns_low_level",
    "history",
    first_weights_seed="_first_weights_seed",
    n_new="_n_new",
    order="_order",
    recent="_recent",
)
class MetaController(CompilingAlgorithm, DemonstrationLearner, OfflineAlgorithm):
    """The meta-controller of Le et al. (ICML 2018), which learns to choose subgoals by behavioral cloning.

    It trains on ``demonstrations`` with ``learn``, where a time step is a gradient step, or label by label with
    ``collect``. What it learns depends on what it is given:

    - From demonstrations that name a subgoal at each step, it learns the choice of subgoal, a low-level policy, and
      when a subgoal is reached. It needs nothing else to act.
    - With ``controllers``, it learns only the choice. Unless the demonstrations name the subgoals, their actions stand
      for those, as they also do on an environment with ``Subgoals``.
    - Otherwise the subgoals are the environment's actions. With no environment, spaces or demonstrations, it has four
      subgoals and takes ``uint8`` observations of shape (4, 84, 84), as in the paper.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a subclass of ``MetaPolicy``
    :param env: an environment or its id, which gives the spaces and the subgoals and is never stepped; or None
    :param demonstrations: anything that ``load_demonstrations`` takes, or None
    :param controllers: what acts toward the chosen subgoal, as in ``set_controllers``. Only ``predict`` needs them.
    :param learning_rate: the learning rate, or a function of the remaining progress (from 1 to 0). None means the
        paper's 0.00025, but a rate that falls linearly from 0.003 to 0 if both levels are learned.
    :param batch_size: the minibatch size
    :param loss: ``"cross_entropy"``, or the paper's ``"squared_error"`` between probabilities and one-hot labels
    :param history_size: the number of labels from ``collect`` that are kept. The oldest are dropped first.
    :param train_freq: the number of new labels after which ``collect`` trains for an epoch
    :param observation_space: the space of the observations, if there is no ``env``
    :param action_space: the space of the subgoals, if there is no ``env``
    :param tensorboard_log: the folder for TensorBoard's logs, or None for no such logs
    :param policy_kwargs: further arguments of ``MetaPolicy``. A learned low-level policy has the same network. If there
        is one, the defaults are a hidden layer of 256 and ``DigitsExtractor`` for ``Discrete`` observations, and it
        samples at a ``temperature`` of 1. ``max_subgoal_steps`` is its time-out, by default twice the longest option.
    :param verbose: 0 for no output, 1 for progress tables and whether training is compiled, 2 for debug messages
    :param seed: the seed of the random generators, or None to leave them unseeded
    :param device: the torch device. ``"auto"`` takes a GPU only for a network that is large enough to gain from it.
    :param _init_setup_model: whether to build the networks at once. ``load`` sets it to False.
    :param compiled: whether to train in numba's kernels where they apply. If false, training always runs in torch.
    :param find_subgoals: whether to look for subgoals with ``discover_subgoals`` in demonstrations that name none, and
        to learn both levels if it finds any
    :ivar subgoal_names: the subgoals, which are none if they are the environment's actions
    """

    algorithm_name = "MetaController"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MetaPolicy,
        "CnnPolicy": policies.MetaCnnPolicy,
        "MultiInputPolicy": policies.MetaMultiInputPolicy,
    }
    derived_attributes = ("_recordings",)
    policy: MetaPolicy
    low_level: LowLevel
    _recordings: Recordings | None = None

    def __init__(
        self,
        policy: str | type[MetaPolicy],
        env: GymEnv | str | None = None,
        demonstrations: Source | None = None,
        controllers: Controllers | None = None,
        learning_rate: float | Schedule | None = None,
        batch_size: int = 32,
        loss: Literal["cross_entropy", "squared_error"] = "cross_entropy",
        history_size: int = 10_000,
        train_freq: int = 32,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Discrete | None = None,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        compiled: bool = True,
        find_subgoals: bool = False,
    ) -> None:
        if env is None and demonstrations is None:
            frames = spaces.Box(0, 255, (4, 84, 84), np.uint8)
            observation_space = frames if observation_space is None else observation_space
            action_space = spaces.Discrete(4) if action_space is None else action_space
        super().__init__(
            policy,
            env,
            learning_rate,  # type: ignore[arg-type]
            observation_space,
            action_space,
            policy_kwargs,
            tensorboard_log,
            verbose,
            seed,
            device,
        )
        self.demonstrations, self.controllers = demonstrations, controllers
        self.batch_size, self.loss = batch_size, loss
        self.history_size, self.train_freq = history_size, train_freq
        self.subgoal_names = list(_task_of(self.env).names) if self.env and has_subgoals(self.env) else []
        self.find_subgoals, self.learns_low_level = find_subgoals, False
        self.low_level_arguments: dict[str, Any] | None = None  # with which `load` rebuilds a LowLevel
        self._first_weights_seed: int | None = None  # with which `reset` makes the initial weights again
        self.compiled = compiled
        self._finish_init(_init_setup_model)

    def _check_arguments(self) -> None:
        check_at_least(1, batch_size=self.batch_size, history_size=self.history_size, train_freq=self.train_freq)
        check_choice(tuple(LOSSES), loss=self.loss)

    def _setup_model(self) -> None:
        if self.demonstrations is not None and self._first_weights_seed is None:  # a loaded model has decided
            self._decide_what_to_learn(super()._load_demonstrations(self.demonstrations))
        # Given controllers may have actions of any kind.
        is_driven = self.subgoal_names and not self.learns_low_level
        self._setup_demonstrations(spaces.Space if is_driven else spaces.Discrete)
        if self.learning_rate is None:
            self.learning_rate = linear(3e-3) if self.learns_low_level else 2.5e-4
        self._setup_basics()
        if self._first_weights_seed is None:
            self._first_weights_seed = int(self._rng.integers(2**63))
        self.policy = self._make_initial_policy()
        self.history = LabelBuffer(self.history_size, self.observation_space, 1)
        self._n_new = 0  # the labels collected since the last epoch
        self._order = np.zeros(0, int)  # the rows that the present epoch has yet to train on
        self._recent: list[np.ndarray] = []  # predictions and labels, [2, B], of each batch since the last log
        if self.learns_low_level:
            self.controllers = self.low_level = self._make_initial_low_level()
        elif self.low_level_arguments is not None:
            own: Any = self.observation_space, self.action_space
            self.controllers = LowLevel(*own, **self.low_level_arguments).to(self.device)
        elif self.controllers is not None:
            self.set_controllers(self.controllers)

    def _decide_what_to_learn(self, demos: Demonstrations) -> None:
        """Set ``subgoal_names`` and ``learns_low_level`` by the demonstrations that the model is built with."""
        if not self.subgoal_names and len(demos.subgoal_names) > min(max(demos.n_steps / 2, 10), _MOST_SUBGOALS):
            count = f"{len(demos.subgoal_names):,} different subgoals in {demos.n_steps:,} steps"
            warnings.warn(f"{demos.source}: {count} look like measurements, so they are not used.", stacklevel=4)
            demos = demos.without_subgoals()
        may_find = self.find_subgoals and self.controllers is None and demos.metadata.get("labels") != "subgoals"
        if demos.subgoals is None and may_find:
            demos = discover_subgoals(demos)
            self.subgoal_names = list(demos.subgoal_names)
        if demos.subgoals is not None:
            self.subgoal_names = self.subgoal_names or list(demos.subgoal_names)
            self.learns_low_level = self.controllers is None
        self.demonstrations = demos

    def _load_demonstrations(self, source: Source) -> Demonstrations:
        """Read demonstrations, and give them the actions of ``label_space``."""
        demos = super()._load_demonstrations(source)
        if self.learns_low_level:
            return self.in_own_subgoals(demos)
        if self.subgoal_names and demos.subgoals is not None:
            return replace(demos, actions=self.in_own_subgoals(demos).subgoals, action_space=self.label_space)
        return demos

    def in_own_subgoals(self, demonstrations: Demonstrations) -> Demonstrations:
        """Number the subgoals of further demonstrations as this model does, or raise a ``DemonstrationError``.

        :param demonstrations: episodes that name the model's subgoals, or in which it can find them again
        :return: the same episodes with the model's ``subgoal_names``, or with no subgoals if it has none
        """
        demos = demonstrations
        if not self.subgoal_names or (demos.subgoals is None and not self.learns_low_level):
            return demos.without_subgoals()
        if demos.subgoals is None and self.find_subgoals:
            demos = discover_subgoals(demos)
        subgoals = demos.require_subgoals(self.algorithm_name, self.subgoal_names)
        return replace(demos, subgoals=subgoals, subgoal_names=tuple(self.subgoal_names))

    def _make_initial_low_level(self) -> LowLevel:
        if self.low_level_arguments is None:
            shared = "net_arch activation_fn standardize normalize_images features_extractor_class"
            shared += " features_extractor_kwargs optimizer_class optimizer_kwargs"
            self.low_level_arguments = {name: getattr(self.policy, name) for name in shared.split()}
            steps = self.policy_kwargs.get("max_subgoal_steps", 2 * self._read_recordings().longest_option)
            self.low_level_arguments |= {"n_subgoals": self.n_subgoals, "max_subgoal_steps": steps}
            # Where it cannot see what the expert saw, it must try all that the expert might do.
            self.low_level_arguments["temperature"] = self.policy_kwargs.get("temperature", 1.0)
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed((self._first_weights_seed or 0) + 1)
            own: Any = self.observation_space, self.action_space
            return LowLevel(*own, **self.low_level_arguments).to(self.device)

    def _read_recordings(self) -> Recordings:
        return Recordings(self._given_demonstrations(), self.algorithm_name, self.subgoal_names)

    def _make_initial_policy(self) -> MetaPolicy:
        policy_class: Any = self.policy_class
        arguments = dict(self.policy_kwargs)
        if self.learns_low_level:
            arguments.pop("max_subgoal_steps", None)
            if policy_class.default_extractor is not DropoutCNN:
                arguments.setdefault("net_arch", [256])
            if isinstance(self.observation_space, spaces.Discrete):
                arguments.setdefault("features_extractor_class", DigitsExtractor)
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(self._first_weights_seed or 0)
            policy = policy_class(self.observation_space, self._subgoal_space, self.lr_schedule, **arguments)
        return self._place(policy)

    @property
    def _subgoal_space(self) -> spaces.Space:
        return spaces.Discrete(len(self.subgoal_names)) if self.subgoal_names else self.action_space

    @property
    def label_space(self) -> spaces.Space:
        """The space of the demonstrations' actions, which stand for subgoals unless a low-level policy is learned."""
        return self.action_space if self.learns_low_level else self._subgoal_space

    @property
    def n_subgoals(self) -> int:
        """The number of subgoals that the meta-controller chooses from."""
        return spaces.flatdim(self._subgoal_space)

    def set_controllers(self, controllers: Controllers) -> None:
        """Set what acts toward the chosen subgoal in ``predict``.

        :param controllers: an ``HgDAgger``, its file or its ``LowLevel``, which is copied and saved with this model; or
            a list of agents, one for each subgoal, which is not saved and must be passed to ``load`` again
        """
        if not self.subgoal_names:
            raise ValueError(f"controllers need an environment with subgoals: see {INTERFACE}.")
        if self.learns_low_level:
            raise ValueError("This model learns its own low-level policy. To use controllers, build one with them.")
        if isinstance(controllers, str | Path):
            controllers = HgDAgger.load(controllers, device=self.device)
        given = controllers.policy.low if isinstance(controllers, HgDAgger) else controllers
        if isinstance(given, LowLevel):
            own = self.n_subgoals, self.observation_space, self.action_space
            if (theirs := (given.n_subgoals, given.observation_space, given.action_space)) != own:
                raise ValueError(f"The controllers' subgoals, observations and actions are {theirs}, not {own}.")
            self.controllers, self.low_level_arguments = deepcopy(given).to(self.device), given.arguments
            return
        agents = list(given) if isinstance(given, Sequence) else []
        if len(agents) != self.n_subgoals or not all(hasattr(agent, "predict") for agent in agents):
            raise ValueError(
                f"controllers must be an HgDAgger, or an agent with `predict` for each of {self.subgoal_names}."
            )
        self.controllers, self.low_level_arguments = agents, None

    # Training. `OfflineAlgorithm.learn` calls `_prepare_data`, and then `_update` once for each time step.

    @property
    def _n_demonstrated(self) -> int:
        return 0 if self.demonstrations is None else self.demonstrations.n_steps

    @property
    def _n_labels(self) -> int:
        return self._n_demonstrated + self.history.size()

    def _prepare_data(self) -> None:
        self._refuse_normalized_env()
        if not self.history.size():
            self._given_demonstrations()  # raises if there are none either
        self._recordings = self._read_recordings() if self.learns_low_level and self._n_demonstrated else None
        standardizer = self.policy.encoder.standardizer
        if self.demonstrations is not None and standardizer is not None and standardizer.count < self._n_labels:
            self._update_statistics(self.demonstrations.observations, self._n_demonstrated)
        self._order = np.zeros(0, int)
        self._start_learner()

    @property
    def _levels(self) -> list[Any]:
        """The networks that are trained."""
        return [self.policy, self.low_level] if self.learns_low_level else [self.policy]

    def _unsupported_reason(self) -> str | None:
        from sb3_ext.hierarchy.compiled.learner import unsupported_reason  # a model that only acts needs no numba

        return next(filter(None, map(unsupported_reason, self._levels)), None)

    def _make_learner(self, batch_size: int) -> Learners:
        make: Callable[[Any], Learner] = Learner
        if not self.uncompiled_reason:
            from sb3_ext.hierarchy.compiled.learner import CompiledLearner

            make = partial(CompiledLearner, batch_size=batch_size, capacity=len(self._levels) * batch_size)
        return Learners(make(self.policy), make(self.low_level) if self.learns_low_level else None)

    def _update_statistics(self, observations: nests.Nest, count: int) -> None:
        if self.policy.encoder.standardizer is not None:
            for _, tensors in self._in_chunks(observations, count):
                for level in self._levels:
                    level.encoder.observe(tensors)

    def _update(self) -> None:
        if not len(self._order):
            self._order = self._rng.permutation(self._n_labels)
        rows, self._order = self._order[: self.batch_size].copy(), self._order[self.batch_size :]
        shown, collected = rows[rows < self._n_demonstrated], rows[rows >= self._n_demonstrated] - self._n_demonstrated
        decisions = self._recordings.decisions(shown, self._rng) if self._recordings else shown
        observations, labels = self._get_samples(decisions, collected)
        self._update_learning_rate([level.optimizer for level in self._levels])
        learners = self._current_learner(self.batch_size)
        [(loss, logits)] = learners.meta.update([Term(self.loss, observations, labels)])
        self.logger.record_mean("train/loss", loss)
        self._recent.append(np.array([logits.argmax(axis=1), labels]))
        if self._recordings and len(shown):
            self.low_level.set_training_mode(True)
            terms = self._recordings.low_level_terms(shown, self._rng)
            for name, (loss, _) in zip(terms, learners.low.update(list(terms.values())), strict=True):
                self.logger.record_mean(f"train/{name}", loss)

    def _demonstrated_subgoals(self, rows: Any) -> np.ndarray:
        if self._recordings:
            return self._recordings.subgoals[rows]
        return self.demonstrations.actions[rows] - first_values(self.label_space)

    def _get_samples(self, shown: np.ndarray, collected: np.ndarray) -> tuple[nests.Nest, np.ndarray]:
        """Return the observations and the subgoals, from 0, in some rows of the demonstrations and of the history."""
        observations, labels = [nests.rows(self.history.observations, collected)], [self.history.labels[collected, 0]]
        if len(shown):
            observations.append(nests.rows(self.demonstrations.observations, shown))
            labels.append(self._demonstrated_subgoals(shown))
        return nests.concatenate(observations), np.concatenate(labels)

    def _record_metrics(self) -> None:
        if self._recent:
            self.logger.record("train/macro_accuracy", macro_accuracy(*np.concatenate(self._recent, axis=1)))
            self._recent = []

    def dump_logs(self) -> None:
        """Write the loss, the accuracy and each subgoal's share of the labels to the logger's outputs."""
        labels = [self.history.labels[: self.history.size(), 0]]
        if self.demonstrations is not None:
            labels.append(self._demonstrated_subgoals(slice(None)))
        shares = np.bincount(np.concatenate(labels), minlength=self.n_subgoals) / self._n_labels
        for name, share in zip(self.subgoal_names or range(self.n_subgoals), shares, strict=True):
            self.logger.record(f"share/{name}", share)
        super().dump_logs()

    # Training label by label, for a loop of the user's own.

    def collect(self, observation: Any, subgoal: int) -> None:
        """Add a label to the history. After every ``train_freq`` labels, this calls ``train_epoch``.

        :param observation: a single observation
        :param subgoal: the subgoal that the expert chooses in it
        """
        batch, is_batch = self._as_batch(observation)
        if is_batch:
            raise ValueError(f"collect takes one observation of {self.observation_space} at a time: see {INTERFACE}.")
        self._store_labels(batch, self._as_labels([subgoal])[:, None])
        self._n_new += 1
        if self._n_new >= self.train_freq:
            self.train_epoch()

    def _store_labels(self, observations: nests.Nest, labels: np.ndarray) -> None:
        self.history.add(observations, labels)
        self._update_statistics(observations, len(labels))

    def train_epoch(self) -> None:
        """Make one shuffled pass over the history and the demonstrations, at the initial learning rate."""
        self._setup_learn(0, reset_num_timesteps=False, tb_log_name=self.algorithm_name)
        self._custom_logger = True  # or each epoch would open a log of its own
        self._current_progress_remaining, self._n_new = 1.0, 0
        self.policy.set_training_mode(True)
        for _ in range(math.ceil(self._n_labels / self.batch_size)):
            self._update()
            self.num_timesteps += 1
            self._n_updates += 1
        self.policy.set_training_mode(False)
        self.dump_logs()

    def reset(self) -> None:
        """Restore the initial weights and clear the optimizer's state. The labels are kept."""
        initial = [self._make_initial_policy(), *([self._make_initial_low_level()] if self.learns_low_level else [])]
        for level, first in zip(self._levels, initial, strict=True):
            for own, weights in zip(level.parameters(), first.parameters(), strict=True):
                own.data.copy_(weights.data)
            level.optimizer.state.clear()

    # Prediction.

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Choose a subgoal, and return the low level's action toward it. Without ``subgoal_names``, it is the action.

        :param observation: one observation or a batch
        :param state: what the last call returned as its state, or None at first
        :param episode_start: [B], true where an episode begins, so that a subgoal must be chosen anew
        :param deterministic: whether to take the most likely subgoal and action, and not to sample
        :return: the action, and the next ``OptionState`` (None without ``subgoal_names``)
        """
        if not self.subgoal_names:
            return super().predict(observation, state, episode_start, deterministic)
        if isinstance(self.controllers, LowLevel):
            return predict_with_options(self.policy, self.controllers, observation, state, episode_start, deterministic)
        if isinstance(self.controllers, list):
            return predict_with_agents(self.policy, self.controllers, observation, deterministic)
        raise ValueError(
            "To act, it needs `controllers`: pass them to the constructor or to load. best_subgoal needs none."
        )

    def probabilities(self, observation: Any) -> np.ndarray:
        """Compute the probability of each subgoal, without dropout.

        :param observation: one observation, or a batch of B
        :return: the probabilities, [n_subgoals] or [B, n_subgoals]
        """
        return self._logits(observation).softmax(dim=-1).numpy()

    def best_subgoal(self, observation: Any) -> np.ndarray:
        """Choose the most likely subgoal.

        :param observation: one observation, or a batch of B
        :return: the subgoal, as a scalar or [B]
        """
        return self.sample_subgoal(observation, 0.0)

    def sample_subgoal(self, observation: Any, temperature: float | None = None) -> np.ndarray:
        """Sample a subgoal in proportion to ``probabilities ** (1 / temperature)``.

        :param observation: one observation, or a batch of B
        :param temperature: 0 gives the most likely subgoal. None means the policy's ``temperature``, by default 0.1.
        :return: the subgoal, as a scalar or [B]
        """
        logits = self._logits(observation)
        temperature = self.policy.temperature if temperature is None else temperature
        chosen = choose(logits.reshape(-1, self.n_subgoals), temperature)
        return chosen.reshape(logits.shape[:-1]).numpy() + first_values(self._subgoal_space)

    def macro_accuracy(self, observations: Any, subgoals: Any) -> float:
        """Score ``best_subgoal`` against an expert's labels, so that rare subgoals weigh as much as common ones.

        :param observations: a batch of B observations
        :param subgoals: the expert's subgoals, [B]
        :return: the accuracy on each subgoal that occurs in ``subgoals``, averaged over those
        """
        guesses = np.ravel(self.best_subgoal(observations) - first_values(self._subgoal_space))
        labels = self._as_labels(np.ravel(subgoals))
        if len(guesses) != len(labels):
            raise ValueError(f"There are {len(guesses)} observations, but {len(labels)} subgoals.")
        return macro_accuracy(guesses, labels)

    @th.no_grad()
    def _logits(self, observation: Any) -> th.Tensor:
        batch, is_batch = self._as_batch(observation)
        self.policy.set_training_mode(False)
        count = len(next(nests.leaves(batch))[1])
        logits = th.cat([self.policy(tensors).cpu() for _, tensors in self._in_chunks(batch, count, _CHUNK)])
        return logits if is_batch else logits[0]

    def _as_batch(self, observation: Any) -> tuple[nests.Nest, bool]:
        """Check a user's observation. Return it as a batch in the model's space, and whether it was a batch."""
        space = self.observation_space
        try:
            tensors, is_batch = self.policy.obs_to_tensor(observation)
            return nests.map_leaves(_checked_array, tensors, space), is_batch
        except (ValueError, TypeError, KeyError, AttributeError, AssertionError) as error:
            shapes = nests.map_leaves(lambda part: getattr(part, "shape", ()), observation)
            raise ValueError(
                f"The observation, of shape {shapes}, is not one of {space}: see {INTERFACE}. {error}"
            ) from error

    def _as_labels(self, subgoals: Any) -> np.ndarray:
        """Check a user's subgoals, and number them from 0."""
        first = int(first_values(self._subgoal_space))
        return np.array([as_label(subgoal, self.n_subgoals, "The subgoal", first) for subgoal in subgoals])

    # Saving and loading.

    @classmethod
    def load(cls, *args: Any, controllers: Controllers | None = None, **kwargs: Any) -> Self:
        """Load a model from a zip file.

        :param args: the path, and any other positional arguments of SB3's ``load``
        :param controllers: as in ``set_controllers``. They take the place of those in the file, if it has any.
        :param kwargs: the keyword arguments of SB3's ``load``
        :return: the model
        """
        model = super().load(*args, **kwargs)
        if controllers is not None:
            model.set_controllers(controllers)
        return model

    def save_labels(self, path: str | Path) -> None:
        """Save the history of ``collect``, which ``save`` leaves out as SB3's leaves out the replay buffer.

        :param path: the ``.npz`` file to write
        """
        save_labels(path, {"subgoals": self.history})

    def load_labels(self, path: str | Path) -> None:
        """Add saved labels to the history.

        :param path: a file that ``save_labels`` of this class or of ``HgDAgger`` wrote
        """
        self._store_labels(*read_labels(path, {"subgoals": self.history}, (self.n_subgoals,))["subgoals"])

    def _excluded_save_params(self) -> list[str]:
        own = "controllers", "history", "_n_new", "_order", "_recent", "_recordings"
        return [*super()._excluded_save_params(), *own]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        low = ["low_level", "low_level.optimizer"] if self.learns_low_level else ["controllers"]
        return ["policy", "policy.optimizer", *([] if self.low_level_arguments is None else low)], []


def _checked_array(tensor: th.Tensor, space: spaces.Space) -> np.ndarray:
    """Convert a batch to the space's dtype, refusing values that the space cannot hold."""
    values = tensor.cpu().numpy()
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("It holds NaN or infinity.")
    stored = values.astype(space.dtype, copy=False)
    if stored.dtype.kind != "f" and stored is not values and not np.array_equal(stored, values):
        raise ValueError(f"Its values are not all {stored.dtype}.")
    if not isinstance(space, spaces.Box) and not all(map(space.contains, stored)):
        raise ValueError("A value is out of range.")
    return stored
