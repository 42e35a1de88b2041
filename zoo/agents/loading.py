"""Loads an agent from a zip that this zoo, RL Zoo or plain SB3 wrote."""

import json
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ext.common.compat import load_from_either_pair
from sb3_ext.common.devices import build_on
from sb3_ext.common.storage.names import name_of
from zoo.agents.agent_file import Agent, History, open_zip, read_record, read_trained_episodes
from zoo.agents.foreign.old_models import FromOldRelease, is_old_model
from zoo.agents.foreign.old_observations import restore_observations
from zoo.agents.foreign.settings import check_for_acting, find_settings
from zoo.agents.foreign.unpickling import attributes_for_acting
from zoo.agents.foreign.vecnormalize import add_normalization
from zoo.agents.idle_optimizers import WithIdleOptimizers
from zoo.agents.models import check_device, set_threads
from zoo.config.arguments import convert
from zoo.config.defaults import default_arguments, with_former_path
from zoo.config.env_ids import import_packages, without_package
from zoo.config.request import merge
from zoo.config.run_config import MATCH_SETTINGS, check
from zoo.config.trust import distrust
from zoo.config.values import ClassName
from zoo.config.yaml_file import Located
from zoo.envs.retired import find_playable_env, task_name
from zoo.errors import InputError, blame_input
from zoo.registry import AlgoSpec, all_algorithms, find_algorithm

_OF_SCORING = ("env", "env_kwargs", "env_wrapper", "eval_max_steps", *MATCH_SETTINGS)


def load_agent(
    path: Path,
    overrides: Located,
    device: str | None = "auto",
    num_threads: int = -1,
    any_imitator: bool = False,
    with_optimizers: bool = False,
) -> Agent:
    """Load an agent. Its stored settings and ``overrides`` are merged, and then checked and frozen as its ``config``.

    :param path: the zip
    :param overrides: settings from the command line or from a run, which win over the stored ones. ``vecnormalize``
        names the statistics of a zip that another program wrote, or is False for none.
    :param device: where the model runs. With None it stays on the CPU, and torch's number of threads is left alone.
    :param num_threads: as ``set_threads`` takes it
    :param any_imitator: whether to accept an imitation learner in place of the ``algo`` of ``overrides``
    :param with_optimizers: whether the model needs optimizers that can step, which makes loading slower
    """
    import_packages(overrides.get("gym_packages") or [])  # before the guard, as the user named these
    distrust(path)
    with open_zip(path) as archive:
        data = json.loads(archive.read("data"))
        if not isinstance(data, dict):
            raise KeyError("data")
        record, trained_episodes = read_record(archive), read_trained_episodes(archive)
        candidates = [find_algorithm(record[0]["algo"])] if record else _identify(data)
        is_old = not record and is_old_model(archive)

    if record:
        settings, statistics, history = record
    else:  # another program's zip, whose settings and statistics are in other files
        home, config_file, settings = find_settings(path, overrides.get("env"))
    overrides = overrides.copy()
    statistics_file = overrides.pop("vecnormalize", None)
    spec = _choose_algorithm(path, candidates, settings, overrides, any_imitator)
    stored = deepcopy(settings.only(*_OF_SCORING))
    trained_on = _apply_overrides(path, settings, overrides)
    settings.put("algo", spec.name, str(path))

    mixins = [FromOldRelease] * is_old + [WithIdleOptimizers] * (not with_optimizers)
    model = build_on(check_device(device or "cpu"), partial(_load_model, spec, mixins, path, data))
    if device:
        set_threads(model.observation_space, num_threads)

    if record:
        if statistics_file is not None and overrides.origins["vecnormalize"].startswith("-"):
            warnings.warn(f"{path} holds its own statistics, so --vecnormalize does not apply to it.", stacklevel=1)
        config = check(settings)
    else:
        statistics, history = add_normalization(settings, home, data, config_file, statistics_file), History()
        restore_observations(settings, statistics, data, trained_on or overrides["env"])
        if is_old or "policy" not in settings:  # only the model knows how its policy is built
            settings.put("policy_kwargs", _as_setting(model.policy_kwargs), str(path))
            if model.use_sde:
                settings.put("use_sde", True, str(path))
        config = check_for_acting(with_former_path(settings, data), overrides, config_file or path)
    if trained_on not in (None, config.env):
        config = config.without_double_skip()
    now = config.select(*_OF_SCORING) if record else stored
    changed = {key: stored.get(key) for key in _OF_SCORING if stored.get(key) != now.get(key)}
    return Agent(model, config, statistics, history, trained_on, trained_episodes, changed)


def _choose_algorithm(
    path: Path, candidates: list[AlgoSpec], settings: Located, overrides: Located, any_imitator: bool
) -> AlgoSpec:
    """Choose among the ``candidates`` that could have written the zip, going by ``--algo`` and then the settings."""
    wanted = find_algorithm(overrides["algo"]) if "algo" in overrides else None
    if not candidates:  # a policy class of the user's own
        if not (wanted or "algo" in settings):
            raise InputError(f"{path} does not say which algorithm it is for. Pass --algo.")
        candidates = [wanted or find_algorithm(settings["algo"])]
    if any_imitator and candidates[0].source.takes_demonstrations:
        wanted = None
    if wanted and wanted not in candidates:
        name = candidates[0].name
        raise InputError(f"{path} holds a model of {name}, not of {wanted.name}. Pass --algo {name}.")
    return wanted or next((spec for spec in candidates if spec.name == settings.get("algo")), candidates[0])


def _apply_overrides(path: Path, settings: Located, overrides: Located) -> str | None:
    """Merge ``overrides`` into ``settings``, and return the environment that the agent trained on, if known.

    A version of the environment that can no longer be made is replaced by the next.
    """
    trained_on = settings.get("env") and without_package(str(settings["env"]))
    if trained_on is None and "env" not in overrides:
        raise InputError(f"{path} does not say which environment it is for. Pass --env.")
    own_kwargs = settings.only("env_kwargs")
    merge(settings, overrides)
    packages = convert("gym_packages", settings.get("gym_packages") or [], list[str], str(path))
    env, packages = find_playable_env(str(settings["env"]), packages)
    settings["env"] = env
    if packages:
        settings.put("gym_packages", packages, settings.origins.get("gym_packages", settings.origins["env"]))
    if trained_on and task_name(env) != task_name(trained_on) and own_kwargs:  # they were for another task
        settings.pop("env_kwargs")
        settings.absorb(overrides.only("env_kwargs"))
    return trained_on


def _load_model(spec: AlgoSpec, mixins: list[Any], path: Path, data: dict[str, Any], device: Any) -> BaseAlgorithm:
    """Call the algorithm's ``load`` through a subclass with ``mixins``, and return a model of the plain class."""
    cls = spec.load_class()
    with blame_input(f"{path} cannot be loaded as {spec.name}"):
        loader = type(cls.__name__, (*mixins, cls), {})
        model = load_from_either_pair(loader, path, device=device, custom_objects=attributes_for_acting(data, path))
    model.__class__ = cls
    return model


def _identify(data: dict[str, Any]) -> list[AlgoSpec]:
    """Return the algorithms that could have written this ``data`` entry of a zip, the likeliest first."""
    if "sb3_ext" in data:
        return [spec for spec in all_algorithms() if spec.target.endswith(f":{data['sb3_ext']['algorithm']}")]
    policy = data.get("policy_class", {})
    package = policy.get("__module__", policy.get("name", "")).partition(":")[0].removesuffix(".policies")
    fitting = [
        spec for spec in all_algorithms() if spec.zip_marks[:1] == (package,) and data.keys() >= {*spec.zip_marks[1:]}
    ]
    best = [spec for spec in fitting if len(spec.zip_marks) == max(len(other.zip_marks) for other in fitting)]
    # DDPG's zip has the attributes of TD3's, but not its defaults for them.
    return sorted(best, key=lambda spec: -sum(data.get(key) == own for key, own in default_arguments(spec).items()))


def _as_setting(value: Any) -> Any:
    """Convert an argument to the form that a YAML file would give, with classes by name."""
    if isinstance(value, dict):
        return {key: _as_setting(item) for key, item in value.items()}
    return ClassName(name_of(value).replace(":", ".")) if isinstance(value, type) else value
