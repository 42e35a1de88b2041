"""QEP: a Double-DQN critic, and an actor that an evolution strategy improves against it."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self, get_args

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn, Schedule, TrainFreq
from stable_baselines3.common.utils import obs_as_tensor, update_learning_rate

from sb3_ext.common import buffers
from sb3_ext.common.checks import check_at_least, check_choice, check_positive_or_none, check_unit_interval
from sb3_ext.common.compat import has_attribute
from sb3_ext.common.compiling import CompilingAlgorithm
from sb3_ext.common.evolution import Noise, Shaping, check_population
from sb3_ext.common.off_policy import ReplayLearner
from sb3_ext.common.schedules import LinearSchedule, constants, linear, value_at
from sb3_ext.qep import former
from sb3_ext.qep.exploration import ACTOR, LONG, Explorer, add_return, leading_horizon
from sb3_ext.qep.learner import Learner
from sb3_ext.qep.losses import Fitness
from sb3_ext.qep.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, QEPPolicy, TreePolicy
from sb3_ext.state import stateful

_STEPS_PER_TRAINING, _STEPS_PER_UPDATE = 32, 4  # defaults, in steps of all the environments together
_MAX_TREE_SHARE = 0.5  # the greatest fraction of episodes that a tree collects, since it does not explore


@stateful("QEP", "horizon", tallies="_tallies", explorer="_explorer")
class QEP(CompilingAlgorithm, ReplayLearner):
    """Q-Evolutionary Policy: an off-policy actor-critic whose actor is evolved against a Double-DQN critic.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"``, ``"TreePolicy"`` or a ``QEPPolicy`` class
    :param env: the environment to learn from, or its Gymnasium id
    :param learning_rate: the critic's learning rate, a constant or a schedule. The default falls from 3e-3 to 0.
    :param actor_learning_rate: the actor's learning rate, a constant or a schedule. The default falls from 1e-2 to 0.
    :param buffer_size: the capacity of the replay buffer, in transitions
    :param learning_starts: the number of steps with random actions before the first update
    :param batch_size: the number of transitions in an update
    :param tau: the Polyak coefficient of the target update. 1 is a hard copy.
    :param gamma: the discount factor
    :param train_freq: the number of steps of the vectorized environment in a rollout, or ``(n, "episode")``. None is as
        many steps as make 32 transitions.
    :param gradient_steps: the number of critic updates after each rollout. -1 is one for each transition collected.
        None is one for every 4 transitions, or -1 if ``train_freq`` counts episodes.
    :param n_steps: the number of rewards in a return before it bootstraps
    :param target_update_interval: the number of critic updates between target updates. DQN's counts environment steps.
    :param use_target_network: if false, the critic bootstraps from itself
    :param max_grad_value: the bound to which each element of the critic's gradient is clamped, or None for no clamping
    :param prioritized_replay: whether to sample transitions in proportion to their TD error
    :param priority_alpha: the exponent of the priorities. 0 is uniform sampling.
    :param priority_beta: the exponent of the importance weights, a constant or a schedule. The default rises from 0.4
        to 1.
    :param es_interval: the number of critic updates between steps of the evolution strategy
    :param population_size: the number of perturbed actors in such a step, which must be even if ``mirrored``. None is 4
        with node noise, or 32 if the actor has over 128 inputs; 256 mutants for a tree; and otherwise 64.
    :param sigma: the standard deviation of the perturbations
    :param mirrored: whether to score each perturbation together with its negative
    :param es_noise: how an MLP actor is perturbed. ``"node"`` perturbs its biases, anew in each state. ``"rank_one"``
        adds σ·u·vᵀ to each weight matrix, and ``"full"`` independent noise to each weight. With discrete actions and a
        fitness other than ``"greedy"``, node noise would saturate, so rank-one noise replaces it.
    :param fitness: how a perturbed actor is scored. ``"greedy"`` is how close it is to the critic's best action,
        weighted by how much the choice matters. ``"expected"`` is the critic's expected value of its actions, and
        ``"sampled"`` the value of one sampled action. None is ``"greedy"`` for an MLP with discrete actions, and
        otherwise ``"expected"``.
    :param fitness_shaping: whether members are weighted by the ``"z_score"`` or by the ``"rank"`` of their fitness
    :param normalize_advantage: whether to scale each state's Q-values to the same size in the fitness
    :param uniformity_weight: the weight, from 0 to 1, of the fitness term that pulls toward the uniform policy
    :param exploration_fraction: the fraction of training over which ε, the probability of a random action, falls
    :param exploration_initial_eps: the initial value of ε
    :param exploration_final_eps: the final value of ε
    :param replay_buffer_class: the replay buffer's class. None chooses by ``prioritized_replay`` and the observations.
    :param replay_buffer_kwargs: further keyword arguments of the replay buffer
    :param stats_window_size: the number of recent episodes that the ``rollout/`` means are taken over
    :param tensorboard_log: the folder for TensorBoard logs, or None for no such logs
    :param policy_kwargs: keyword arguments of the policy; see ``QEPPolicy`` and ``TreePolicy``
    :param verbose: 0 prints nothing, and 1 prints the logged metrics and whether training is compiled
    :param seed: the seed of the initial weights, the environment and the model's own generators. None leaves them
        unseeded.
    :param device: the torch device. ``"auto"`` takes a GPU only for convolutions or a million parameters. Only the CPU
        has compiled kernels, and for vector observations it is the faster device.
    :param _init_setup_model: whether to build the networks in the constructor. ``load`` passes False.
    :param short_gamma: a second discount factor that the critic learns. The actor is trained against it while episodes
        that follow it have clearly higher returns. It has no effect unless it is below ``gamma``.
    :param advantage_learning: the fraction of an action's gap to the best action by which its target is lowered. 0 is
        plain Q-learning.
    :param cut_returns: whether an n-step return stops before an action that the critic would not have taken
    :param actor_share: the fraction of episodes that the actor collects, at most a half for a tree. The critic's greedy
        policy collects the rest.
    :param max_action_repeat: the greatest number of steps for which a random action is repeated
    :param action_sigma: the standard deviation of the exploration noise on ``Box`` actions, after scaling them to ±1
    :param use_masking: whether to obey the environment's ``action_masks`` method, if it has one, and the masks given to
        ``predict``
    :param compiled: whether to train in numba's kernels where they apply. If false, training always runs in torch.
    """

    algorithm_name = "QEP"
    schedule_names = ("learning_rate", "actor_learning_rate", "priority_beta")
    derived_attributes = ("_masks", "_masked")
    model_format = 2
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
        "TreePolicy": TreePolicy,
    }
    policy: QEPPolicy
    replay_buffer: ReplayBuffer
    train_freq: TrainFreq  # type: ignore[assignment]

    def __init__(
        self,
        policy: str | type[QEPPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = linear(3e-3),
        actor_learning_rate: float | Schedule = linear(1e-2),
        buffer_size: int = 100_000,
        learning_starts: int = 1000,
        batch_size: int = 128,
        tau: float = 0.05,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        n_steps: int = 3,
        target_update_interval: int = 1,
        use_target_network: bool = True,
        max_grad_value: float | None = None,
        prioritized_replay: bool = False,
        priority_alpha: float = 0.6,
        priority_beta: float | Schedule = linear(0.4, 1.0),
        es_interval: int = 2,
        population_size: int | None = None,
        sigma: float = 0.1,
        mirrored: bool = True,
        es_noise: Noise = "node",
        fitness: Fitness | None = None,
        fitness_shaping: Shaping = "z_score",
        normalize_advantage: bool = False,
        uniformity_weight: float = 0.0,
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
        *,
        short_gamma: float = 0.9,
        advantage_learning: float = 0.7,
        cut_returns: bool = True,
        actor_share: float = 0.25,
        max_action_repeat: int = 100,
        action_sigma: float = 0.2,
        use_masking: bool = True,
        compiled: bool = True,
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
            train_freq,  # type: ignore[arg-type]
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
        self.short_gamma = short_gamma
        self.advantage_learning = advantage_learning
        self.cut_returns = cut_returns
        self.actor_share = actor_share
        self.max_action_repeat = max_action_repeat
        self.action_sigma = action_sigma
        self.use_masking = use_masking
        self.compiled = compiled
        self.horizon = LONG
        """The critic's horizon that the actor is trained against: 0 for ``gamma``, or 1 for ``short_gamma``."""
        self._tallies = [[0.0] * 5 for _ in range(2)]  # statistics of each horizon's returns; see `add_return`
        self._explorer: Explorer | None = None
        self._finish_init(_init_setup_model)

    def _setup_model(self) -> None:
        self._setup_basics()
        if self.train_freq is None:
            self.train_freq = max(_STEPS_PER_TRAINING // self.n_envs, 1)
        self._convert_train_freq()
        if self.gradient_steps is None:
            frequency, unit = self.train_freq
            in_steps = unit.value == "step"
            self.gradient_steps = max(frequency * self.n_envs // _STEPS_PER_UPDATE, 1) if in_steps else -1
        self.policy = self._make_policy()
        self.replay_buffer = self._make_replay_buffer()
        self._learner = Learner(self)

    def _check_arguments(self) -> None:
        check_choice((*get_args(Fitness), None), fitness=self.fitness)
        check_choice(get_args(Noise), es_noise=self.es_noise)
        check_choice(get_args(Shaping), fitness_shaping=self.fitness_shaping)
        check_population(2 if self.population_size is None else self.population_size, self.sigma, self.mirrored)
        check_at_least(1, buffer_size=self.buffer_size, batch_size=self.batch_size, n_steps=self.n_steps)
        check_at_least(1, target_update_interval=self.target_update_interval, es_interval=self.es_interval)
        check_at_least(1, max_action_repeat=self.max_action_repeat)
        check_at_least(0, action_sigma=self.action_sigma, priority_alpha=self.priority_alpha)
        check_at_least(0, **constants(actor_learning_rate=self.actor_learning_rate, priority_beta=self.priority_beta))
        check_unit_interval(gamma=self.gamma, short_gamma=self.short_gamma, tau=self.tau, actor_share=self.actor_share)
        check_unit_interval(uniformity_weight=self.uniformity_weight, advantage_learning=self.advantage_learning)
        check_unit_interval(
            exploration_fraction=self.exploration_fraction,
            exploration_initial_eps=self.exploration_initial_eps,
            exploration_final_eps=self.exploration_final_eps,
        )
        check_positive_or_none(max_grad_value=self.max_grad_value)

    def _make_replay_buffer(self) -> ReplayBuffer:
        is_dict = isinstance(self.observation_space, spaces.Dict)
        cls = self.replay_buffer_class or buffers.BUFFER_CLASSES[bool(self.prioritized_replay), is_dict]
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
        """The current ε, the probability of a uniformly random action in a rollout."""
        if self.exploration_fraction == 0:
            return self.exploration_final_eps
        schedule = LinearSchedule(self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction)
        return schedule(self._current_progress_remaining)

    def _unsupported_reason(self) -> str | None:
        from sb3_ext.qep.compiled_learner import unsupported_reason

        return unsupported_reason(self)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        is_new_env, setup = self._last_obs is None, super()._setup_learn(*args, **kwargs)
        assert self.env is not None
        if self._explorer is None or is_new_env or self.num_timesteps == 0:  # the environments were just reset
            self._check_finite("observation", self._last_obs)
            self._explorer = Explorer(self.n_envs, len(self.policy.branches))
        is_discrete = not self.policy.branches.continuous
        self._masked = self.use_masking and is_discrete and has_attribute(self.env, "action_masks")
        if self._masked and not isinstance(self.replay_buffer, buffers.MultiStepReplayBuffer):
            name = type(self.replay_buffer).__name__
            warnings.warn(f"{name} keeps no action masks, so the targets ignore them.", stacklevel=4)
        self._start_learner()
        return setup

    def _make_learner(self, batch_size: int) -> Learner:
        from sb3_ext.qep.compiled_learner import CompiledLearner

        if isinstance(buffer := self.replay_buffer, buffers.MultiStepReplayBuffer):
            if self.cut_returns:
                buffer.keep_explored()
            if self._masked:
                buffer.keep_masks(self.policy.branches.n_options)
        return Learner(self) if self.uncompiled_reason else CompiledLearner(self, batch_size)

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        """Collect a rollout as SB3 does, starting from freshly read action masks.

        :param args: the positional arguments of SB3's ``OffPolicyAlgorithm.collect_rollouts``
        :param kwargs: its keyword arguments
        :return: the numbers of steps and episodes collected, and whether training goes on
        """
        self._masks: np.ndarray | None = None  # a callback may have changed the environments since they were read
        return super().collect_rollouts(*args, **kwargs)

    def _read_masks(self) -> np.ndarray:
        """Return the environments' action masks, [n_envs, options], which allow everything if there are none."""
        assert self.env is not None
        if not self._masked:
            return np.ones((self.n_envs, self.policy.branches.n_options), bool)
        return self.policy.branches.read_masks([np.ravel(own) for own in self.env.env_method("action_masks")])

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._explorer is not None
        if self._masks is None:  # a rollout's first step
            self._masks = self._read_masks()
            self._current_learner(self.batch_size)
        explorer, policy, branches = self._explorer, self.policy, self.policy.branches
        rate = 1.0 if self.num_timesteps < learning_starts else self.exploration_rate
        actor_envs, is_tree = explorer.actor_envs, isinstance(policy, TreePolicy)
        greedy, outputs = self._learner.evaluate(self._last_obs, self._masks, bool(actor_envs) and not is_tree)
        noise = float(rate), int(self.max_action_repeat), float(self.action_sigma)
        settings = *noise, branches.starts, branches.continuous
        actions = explorer.choose(settings, self.horizon, greedy, outputs, self._masks, self._rng)
        if isinstance(policy, TreePolicy) and actor_envs and self._n_updates:
            inputs = policy.actor_inputs(obs_as_tensor(self._last_obs, self.device))  # type: ignore[arg-type]
            features = inputs.cpu().numpy()
            for env in actor_envs:
                actions[env] = explorer.contest.act(env, policy.actor, features[env], self._masks[env])
            explorer.explored[actor_envs] = (actions != greedy[self.horizon]).any(axis=1)[actor_envs]
        actions = branches.to_space(actions)
        return policy.fit_to_space(actions), actions

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        explorer, masks = self._explorer, self._masks
        assert explorer is not None
        assert masks is not None
        self._masks = next_masks = self._read_masks() if self._masked else masks
        if isinstance(replay_buffer, buffers.MultiStepReplayBuffer):
            if replay_buffer.explored is not None:
                replay_buffer.explored[replay_buffer.pos] = explorer.explored if self.cut_returns else False
            if replay_buffer.action_masks is not None and replay_buffer.next_action_masks is not None:
                replay_buffer.action_masks[replay_buffer.pos] = masks
                # An environment that timed out is already reset, so its last mask has to stand for the one after it.
                replay_buffer.next_action_masks[replay_buffer.pos] = np.where(dones[:, None], masks, next_masks)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        for env in explorer.count(reward, dones):
            self._end_turn(explorer, env)

    def _end_turn(self, explorer: Explorer, env: int) -> None:
        """Credit an environment's return to the policy that collected it, and choose the policy that collects next."""
        competes, score = self.policy.short_horizon and self.short_gamma < self.gamma, float(explorer.returns[env])
        if competes and explorer.turns[env] != ACTOR and self._n_updates:
            add_return(self._tallies[explorer.turns[env]], score, self.num_timesteps)
            self.horizon = leading_horizon(self._tallies[0], self._tallies[1], self.horizon)
        tree = self.policy.actor if isinstance(self.policy, TreePolicy) and self._n_updates else None
        if tree is not None:
            explorer.contest.end_turn(env, tree, score)
        share = self.actor_share if tree is None else min(self.actor_share, _MAX_TREE_SHARE)
        explorer.begin_turn(env, share, self.horizon if competes else None, self._rng)
        if tree is not None and explorer.turns[env] == ACTOR:
            explorer.contest.begin_turn(env, tree, self._rng)

    def train(self, gradient_steps: int, batch_size: int) -> None:
        self.policy.set_training_mode(True)
        progress = max(self._current_progress_remaining, 0.0)  # the last rollout may overshoot the budget
        rate, actor_rate = value_at(self.learning_rate, progress), value_at(self.actor_learning_rate, progress)
        update_learning_rate(self.policy.optimizer, rate)
        update_learning_rate(self.policy.actor_optimizer, actor_rate)
        if isinstance(self.replay_buffer, buffers.PrioritizedReplayBuffer):
            self.replay_buffer.beta = value_at(self.priority_beta, progress)
        self._current_learner(batch_size).train(gradient_steps, batch_size, self._n_updates, self._torch_generator)
        self._n_updates += gradient_steps
        self.logger.record("train/gamma", self._learner.gammas(self.gamma)[self.horizon])
        self.logger.record("train/learning_rate", rate)
        self.logger.record("train/actor_learning_rate", actor_rate)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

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

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Choose actions with the evolved actor. The critic plays no part.

        :param observation: one observation, or a batch of them
        :param state: unused, as the policy is not recurrent, and returned as it is
        :param episode_start: unused, as the policy is not recurrent
        :param deterministic: whether to take the most likely discrete action instead of sampling. ``Box`` actions are
            always deterministic.
        :param action_masks: true for each allowed option, with the options of all choices concatenated, as
            ``MaskablePPO`` takes them. None allows all.
        :return: the action or the batch of actions, and ``state``
        """
        masks = {"action_masks": action_masks} if self.use_masking and action_masks is not None else {}
        return self.policy.predict(observation, state, episode_start, deterministic, **masks)

    @classmethod
    def former_defaults(cls, model_format: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """Give a model of format 1 the defaults that it was made under.

        :param model_format: the format of the stored model
        :param given: the arguments or attributes that were stored
        :return: the arguments to add to those
        """
        if model_format > 1:
            return {}
        policy = given.get("policy_class") or cls.policy_aliases.get(given.get("policy", ""), QEPPolicy)
        is_default = getattr(policy, "default_net_arch", None) is QEPPolicy.default_net_arch
        policy_kwargs = former.policy_arguments(given.get("policy_kwargs") or {}, is_default)
        missing = {name: value for name, value in former.ARGUMENTS.items() if name not in given}
        return missing | {"policy_kwargs": policy_kwargs}

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_explorer"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "policy.actor_optimizer"], []
