"""``RunConfig``: everything that decides what a run learns, merged once, checked once and then frozen.

Settings travel one way. Flags and files are read as ``Located`` mappings, ``zoo.config.request`` merges them, and
``check`` turns the outcome into a ``RunConfig``. The rest of the zoo reads its fields, and derives a variant of it with
``RunConfig.replace``.
"""

import json
import math
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import MISSING, dataclass, fields
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnvWrapper

from sb3_ext.common.checks import ArgumentError
from sb3_ext.common.storage.formats import check_format
from sb3_ext.demos.demonstrations import STATES_ALONE
from zoo.config.arguments import (
    FLAG_ARGUMENTS,
    SUPPLIED,
    convert,
    convert_all,
    parameters_of,
    read_mapping,
    with_integers,
)
from zoo.config.atari import emulator_overrides
from zoo.config.components import Component, read_components, read_monitor_kwargs, read_normalize, read_policy
from zoo.config.env_ids import find_env, is_log
from zoo.config.limits import check_between
from zoo.config.log_schema import LogSchema
from zoo.config.options import DEMO_SEED, MAX_SEED, RESERVED_SEEDS, as_flag
from zoo.config.sources import as_text
from zoo.config.yaml_file import Located, dump_yaml, origin_in
from zoo.errors import InputError, located
from zoo.learning_source import DEMO_SETTINGS
from zoo.registry import AlgoSpec, all_algorithms, find_algorithm

CONFIG_FORMAT = 1

SCRIPTED = "scripted"
"""The value of ``expert`` that selects the scripted expert of an environment with subgoals."""
MATCH_SETTINGS = ("eval_opponent", "eval_simulations", "eval_opening_moves")
"""The settings that apply only to games."""
LOG_SETTINGS = ("columns", "holdout", "log_schema")
"""The settings that say how the file of ``demos`` is read, and how a run is judged on it."""

_NESTED = (
    *("env_kwargs", "eval_env_kwargs", "monitor_kwargs", "normalize"),
    *("env_wrapper", "vec_env_wrapper", "callback", "policy_kwargs"),
)


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The checked configuration of a run or of a stored agent. Only ``check`` makes one.

    Most fields are the settings of the same name, which ``docs/configuration.md`` describes. One that was not given
    has the default below: an agent from another program may lack even ``seed`` and ``n_timesteps``. Each dict or list
    that is read from it is a copy, so no environment, wrapper or model can change the configuration in place.

    :param spec: the algorithm
    :param env_wrappers: the setting ``env_wrapper`` as classes; likewise ``vec_env_wrappers`` and ``callbacks``
    :param normalize: the arguments of ``VecNormalize``, or None if the run does not normalize
    :param policy: the policy's name, which is empty until the zoo has chosen one for the observation space
    :param model_kwargs: every setting that is not the zoo's own, as an argument of the algorithm
    """

    _settings: Located
    spec: AlgoSpec
    seed: int = 0
    n_timesteps: int = 0
    tuning_trials: int = 0

    # The environment
    env: str
    gym_packages: list[str]
    n_envs: int = 1
    vec_env: Literal["batched", "envpool"] | None = None
    env_kwargs: dict[str, Any]
    monitor_kwargs: dict[str, Any]
    env_wrappers: list[Component]
    vec_env_wrappers: list[Component]
    normalize: dict[str, Any] | None
    frame_stack: int = 1
    frames_as_channels: bool | None = None

    # The model
    policy: str = ""
    model_kwargs: dict[str, Any]
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = None
    noise_std: float | None = None
    callbacks: list[Component]

    # What it starts from and learns from
    trained_agent: str | None = None
    vecnormalize: str | bool | None = None
    demos: str | None = None
    expert: str | None = None
    n_demos: int | None = None
    no_actions: bool = False
    controllers: str | None = None
    columns: str | None = None
    holdout: float | None = None
    log_schema: str | None = None

    # Evaluation
    eval_env_kwargs: dict[str, Any]
    eval_max_steps: int | None = None
    eval_opponent: str | None = None
    eval_simulations: int | None = None
    eval_opening_moves: int | None = None

    if not TYPE_CHECKING:  # or mypy would accept any attribute's name

        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            return deepcopy(value) if isinstance(value, dict | list) and not name.startswith("_") else value

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings that were given, read-only and in the plain form that ``config.yml`` holds."""
        return MappingProxyType(self.select())

    @property
    def policy_kwargs(self) -> dict[str, Any]:
        """The policy's arguments as they were given. ``policy_class_and_kwargs`` checks them, once it is chosen."""
        return read_mapping(self._settings, "policy_kwargs")

    @property
    def schema(self) -> LogSchema | None:
        """The spaces and columns of the run's log, if it has a columns file or no environment and has read it."""
        return LogSchema.from_json(self.log_schema, self.origin("log_schema")) if self.log_schema else None

    def origin(self, name: str) -> str:
        """Return the ``file:line`` or the flag that gave a setting, for the start of a message."""
        return self._settings.origin(name)

    def select(self, *names: str) -> Located:
        """Return an editable copy of the named settings with their origins, or of all settings if none is named."""
        return deepcopy(self._settings.only(*names or self._settings))

    def replace(self, origin: str | None = None, /, **changes: Any) -> "RunConfig":
        """Return a new configuration in which some settings differ.

        :param origin: what messages name as the source of the changes; by default each setting's name
        :param changes: the new values, in the plain form that a file would give
        """
        settings = self.select()
        for name, value in changes.items():
            settings.put(name, value, origin or name)
        return check(settings, self.spec)

    def for_evaluation(self) -> "RunConfig":
        """Return the configuration for evaluations in training, where ``eval_env_kwargs`` replaces ``env_kwargs``."""
        if not self.eval_env_kwargs:
            return self
        return self.replace(self.origin("eval_env_kwargs"), env_kwargs=self.eval_env_kwargs)

    def without_double_skip(self) -> "RunConfig":
        """Return a configuration in which the Atari emulator leaves frame skip and sticky actions to the wrappers.

        Use it only for an environment that is new to the agent, as a stored agent must see what it was trained on.
        """
        if not (overrides := emulator_overrides(self.env, self.env_wrappers, self.env_kwargs)):
            return self
        config = self.replace(self.origin("env_wrapper"), env_kwargs=self.env_kwargs | overrides)
        if not self.eval_env_kwargs:
            return config
        return config.replace(self.origin("eval_env_kwargs"), eval_env_kwargs=overrides | self.eval_env_kwargs)

    @property
    def skips_frames_twice(self) -> bool:
        """Whether both the Atari emulator and a wrapper skip frames, without the user having asked for that."""
        return "frameskip" in emulator_overrides(self.env, self.env_wrappers, self.env_kwargs)

    @property
    def demo_seed(self) -> int:
        """The seed of the first recorded demonstration. Learners with the same seed get the same episodes."""
        return DEMO_SEED + self.seed % 900_000 * 1000

    def describe(self) -> str:
        """Name the run for a message, as in ``ppo on CartPole-v1 with seed 3``."""
        return f"{self.spec.name} on {self.env} with seed {self.seed}"

    def identity(self) -> dict[str, Any]:
        """Return the fields that identify the run in ``result.json``. Another program's agent may have no seed."""
        seed = self._settings.get("seed")
        return {"algo": self.spec.name, "env": self.env, "env_kwargs": self.env_kwargs, "seed": seed}

    def has_same_env(self, other: "RunConfig") -> bool:
        """Tell whether ``gym.make`` gets the same id and arguments from both configurations."""
        return (self.env, self.env_kwargs) == (other.env, other.env_kwargs)

    def describe_task(self) -> dict[str, Any]:
        """Return the environment's arguments and wrappers as JSON data that can be stored and compared."""
        wrappers = [{wrapper.cls.__name__: wrapper.kwargs} for wrapper in self.env_wrappers]
        return json.loads(json.dumps({"env_kwargs": self.env_kwargs, "env_wrapper": wrappers or None}, default=repr))

    def to_yaml(self) -> str:
        """Return the text of the run's ``config.yml``."""
        return dump_yaml({"format": CONFIG_FORMAT} | self.select("algo", "env", "seed") | self._settings)

    def policy_class_and_kwargs(self, name: str) -> tuple[type[BasePolicy], dict[str, Any]]:
        """Find a policy by its alias or dotted name, and convert ``policy_kwargs`` to that class's arguments."""
        return read_policy(self.select(), self.spec, name)

    @contextmanager
    def locating_arguments(self) -> Iterator[None]:
        """Report an ``ArgumentError`` from the block as bad input, with the file and line that gave the argument."""
        try:
            yield
        except ArgumentError as error:
            raise InputError(f"{self._origin_of_argument(error.name)}: {error}") from error

    def _origin_of_argument(self, name: str) -> str:
        """Find an argument among the settings, or else within one such as ``policy_kwargs``."""
        if name in self._settings:
            return self.origin(name)
        for key, arguments in (self.model_kwargs | {"policy_kwargs": self.policy_kwargs}).items():
            if isinstance(arguments, dict) and name in arguments:
                return origin_in(self._settings[key], name, self.origin(key))
        return self.spec.name


# The zoo's own settings that hold a single value, and their types. Any other key is an argument of the algorithm.
_OPTIONAL = {field.name: field.type for field in fields(RunConfig) if field.default is not MISSING}
_OWN = _OPTIONAL | {"format": int, "algo": str, "env": str, "gym_packages": list[str], "frame_stack": int | None}


def check(given: Located, spec: AlgoSpec | None = None) -> RunConfig:
    """Check and freeze settings that hold at least ``algo`` and ``env``. The first mistake raises ``InputError``.

    :param spec: stands in for ``algo``, for an agent of no registered algorithm
    """
    settings = deepcopy(given)
    version = convert("format", settings.pop("format", CONFIG_FORMAT), int, settings.origin("format"))
    check_format(f"{settings.origin('format')}: the configuration", version, CONFIG_FORMAT, InputError)
    for key in settings.only(*FLAG_ARGUMENTS):
        raise InputError(f"{settings.origin(key)}: {key} is not a hyperparameter. Pass {as_flag(key)}.")
    spec = spec or find_algorithm(str(settings["algo"]))
    annotations = parameters_of(spec.load_class(), without=(*FLAG_ARGUMENTS, *SUPPLIED))
    annotations = {key: kind for key, kind in annotations.items() if not key.startswith("_")}
    flat = settings.only(*(key for key in settings if key not in _NESTED))
    values = convert_all(flat, annotations | _OWN | dict.fromkeys(_NESTED), "", spec.name)
    with located(settings.origin("seed")):
        check_between(0, MAX_SEED, seed=values.get("seed", 0))
    with located(settings.origin("tuning_trials")):
        check_between(0, math.inf, tuning_trials=values.get("tuning_trials", 0))
    env, packages = find_env(values["env"], values.get("gym_packages", []))

    # The stored form is canonical, so that 1e5 and 100_000 make the same run.
    settings.update({key: value for key, value in values.items() if isinstance(value, int | float | None)})
    settings.update(algo=spec.name, env=env)
    if values.get("vec_env") is None:
        settings.pop("vec_env", None)
    if packages:
        settings.put("gym_packages", packages, settings.origins.get("gym_packages", "the environment's id"))
    for key in settings.only("env_kwargs", "eval_env_kwargs"):
        settings[key] = with_integers(as_text(read_mapping(settings, key)), {"max_episode_steps": int})

    config = RunConfig(
        _settings=settings,
        spec=spec,
        env=env,
        gym_packages=packages,
        env_kwargs=settings.get("env_kwargs", {}),
        eval_env_kwargs=settings.get("eval_env_kwargs", {}),
        monitor_kwargs=read_monitor_kwargs(settings),
        env_wrappers=read_components(settings, "env_wrapper", gym.Wrapper),
        vec_env_wrappers=read_components(settings, "vec_env_wrapper", VecEnvWrapper),
        normalize=read_normalize(settings),
        model_kwargs={key: value for key, value in values.items() if key not in _OWN},
        callbacks=read_components(settings, "callback", BaseCallback),
        **{key: values[key] for key in _OPTIONAL if values.get(key) is not None},
    )
    _check_combinations(config, takes_noise="action_noise" in annotations)
    _check_learning_source(config)
    return config


def check_new_run(given: Located) -> RunConfig:
    """Do as ``check``, and add what holds only for a run that is yet to start. Without a seed, it gets a random one."""
    settings = given.copy()
    if "seed" not in settings:
        settings.put("seed", secrets.randbelow(1_000_000), "a random seed")
    config = check(settings)
    check_seed(config.seed, config.n_envs, config.origin("seed"))
    config.spec.source.check_env_kwargs(config.env_kwargs, config.origin("env_kwargs"))
    _check_log(config)
    # This project's constructors check their own arguments, and can do so without an environment, as in `load`.
    # So a mistake is found before an expert is trained for the run. Any other failure is left to the real build.
    if config.spec.target.startswith("sb3_ext."):
        algorithm: Any = config.spec.load_class()
        policy = config.spec.policies["vector"]
        with suppress(ValueError, TypeError, AssertionError), config.locating_arguments():
            algorithm(policy, None, device="cpu", _init_setup_model=False, **config.model_kwargs)
    return config


def check_seed(seed: int, n_envs: int, origin: str) -> None:
    """Refuse a training seed with which one of the ``n_envs`` environments would play an evaluation episode."""
    with located(origin):
        check_between(0, MAX_SEED, seed=seed)
    if seed + n_envs > RESERVED_SEEDS.start and seed < RESERVED_SEEDS.stop:
        raise InputError(
            f"{origin}: the seeds from {RESERVED_SEEDS.start} to {RESERVED_SEEDS.stop} are kept for evaluation. "
            "Choose another."
        )


def _check_combinations(config: RunConfig, takes_noise: bool) -> None:
    origin = config.origin
    if config.noise_type and not takes_noise:
        raise InputError(f"{origin('noise_type')}: {config.spec.name} takes no action noise. Remove noise_type.")
    if config.noise_type and config.noise_std is None:
        raise InputError(f"{origin('noise_type')}: noise_type needs noise_std beside it, such as 0.1.")
    if config.vecnormalize is not None and not (config.trained_agent or config.expert):
        raise InputError(
            f"{origin('vecnormalize')} is for an agent given as -i or --expert. "
            "To normalize a run, set normalize: true."
        )
    match config.model_kwargs.get("train_freq"):
        case (_, unit) if unit not in ("step", "episode"):
            raise InputError(f"{origin('train_freq')}: train_freq counts {unit!r}, but it must count step or episode.")
        case (_, "episode") if config.n_envs > 1:
            raise InputError(f"{origin('train_freq')}: train_freq can count episodes only if n_envs is 1.")


def _check_log(config: RunConfig) -> None:
    """Refuse the settings of a log where there is none, and those of an environment where there is only a log."""
    origin, name = config.origin, config.spec.name
    for key in ("columns", "holdout"):
        if getattr(config, key) is not None and not config.demos:
            raise InputError(f"{origin(key)}: {key} is for a log, and the run has none. Pass --demos LOG.")
    if config.holdout is not None and not 0 <= config.holdout < 1:
        problem = f"holdout is {config.holdout:g}, but it must be a fraction of the episodes from 0 to below 1"
        raise InputError(f"{origin('holdout')}: {problem}, such as 0.2.")
    if not config.spec.source.is_offline:
        able = ", ".join(other.name for other in all_algorithms() if other.source.is_offline)
        if is_log(config.env):
            raise InputError(f"{name} needs an environment to step. Pass --env. These learn from a log alone: {able}.")
        if config.holdout is not None:
            raise InputError(f"{origin('holdout')}: {name} is scored in its environment. These take holdout: {able}.")
    if is_log(config.env):
        if not config.demos:
            raise InputError(f"{config.env} is no environment, so {name} needs its log. Pass --demos LOG, or --env.")
        for key in ("env_kwargs", "eval_env_kwargs", "env_wrapper", "vec_env"):
            if config.settings.get(key):
                raise InputError(f"{origin(key)}: {key} is for an environment, and the run has none. Pass --env.")


def _check_learning_source(config: RunConfig) -> None:
    source = config.spec.source
    if config.no_actions and config.spec.needs_actions:
        raise InputError(
            f"{config.origin('no_actions')}: {config.spec.name} cannot learn from demonstrations that have no actions. "
            f"{STATES_ALONE}."
        )
    for key in (*DEMO_SETTINGS, "controllers"):
        if getattr(config, key) and key not in source.settings:
            able = ", ".join(other.name for other in all_algorithms() if key in other.source.settings)
            raise InputError(
                f"{config.origin(key)}: {config.spec.name} learns from {source.name}, so it takes no {key}. "
                f"These do: {able}."
            )
    settings = config.select()
    source.check_settings(settings, settings.origins)
