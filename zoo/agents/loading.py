"""Opens an agent from a zip that this zoo, RL Zoo or plain SB3 wrote."""

import json
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.common.compat import load_from_either_pair
from sb3_ext.common.names import name_of
from sb3_ext.common.optim import without_compiler
from zoo.agents.agent_file import Agent, History, open_zip, read_record
from zoo.agents.models import choose_device, set_threads
from zoo.agents.normalization import Statistics, read_statistics
from zoo.agents.unpickling import attributes_for_acting, read_pickle
from zoo.config.bundled_code import distrust
from zoo.config.env_ids import find_env, import_packages
from zoo.config.request import override
from zoo.config.run_config import check
from zoo.config.sources import read_conf
from zoo.config.values import ClassName
from zoo.config.yaml_file import Located
from zoo.errors import InputError, blame_input
from zoo.registry import AlgoSpec, all_algorithms, find_algorithm


def load_agent(
    path: Path, overrides: Located, device: str | None = "auto", num_threads: int = -1, any_imitator: bool = False
) -> tuple[Agent, str | None]:
    """The agent, configured with ``overrides``, and the environment that it trained on if that is known.

    With no ``device``, for an agent that is not going to act, it stays on the CPU and torch's threads are not set.
    With ``any_imitator``, an agent that learned by imitation need not be of the algorithm that ``overrides`` name.
    """
    import_packages(overrides.get("gym_packages") or [])  # the user's own word
    distrust(path)
    with open_zip(path) as archive:
        data = json.loads(archive.read("data"))
        if not isinstance(data, dict):
            raise KeyError("data")
        record = read_record(archive)
        held = [find_algorithm(record[0]["algo"])] if record else _identify(data)
    wanted = find_algorithm(overrides["algo"]) if "algo" in overrides else None
    settings, statistics, history = record or _beside(path)
    if not held:  # a policy class of the user's own
        if not (wanted or "algo" in settings):
            raise InputError(f"{path} does not say which algorithm it is for. Pass --algo.")
        held = [wanted or find_algorithm(settings["algo"])]
    if any_imitator and held[0].imitates:
        wanted = None
    if wanted and wanted not in held:
        raise InputError(f"{path} holds a model of {held[0].name}, not of {wanted.name}. Pass --algo {held[0].name}.")
    spec = wanted or next((spec for spec in held if spec.name == settings.get("algo")), held[0])
    trained_on = settings.get("env")
    if trained_on is None and "env" not in overrides:
        raise InputError(f"{path} does not say which environment it is for. Pass --env.")
    if _is_another_task(settings, overrides):
        settings.pop("env_kwargs", None)
    override(settings, overrides)
    settings.put("algo", spec.name, str(path))

    config = check(settings)  # before loading, as it imports the user's packages
    model = _load_model(spec, path, data, "cpu")
    if device:
        set_threads(model.observation_space, num_threads)
        if (chosen := choose_device(device, model.policy)).type != "cpu":
            model = _load_model(spec, path, data, str(chosen))
    if record is None and "policy" not in settings:
        settings.put("policy_kwargs", _named(model.policy_kwargs), str(path))
        if model.use_sde:
            settings.put("use_sde", True, str(path))
        config = check(settings)
    return Agent(model, config, statistics, history), trained_on


def _load_model(spec: AlgoSpec, path: Path, data: dict[str, Any], device: str) -> BaseAlgorithm:
    with blame_input(f"{path} cannot be loaded as {spec.name}"), without_compiler():
        return load_from_either_pair(
            spec.load_class(), path, device=device, custom_objects=attributes_for_acting(data, path)
        )


def _is_another_task(settings: Located, overrides: Located) -> bool:
    """Whether the environments differ by more than their version."""
    if "env" not in overrides or "env" not in settings:
        return False
    env, _ = find_env(overrides["env"], overrides.get("gym_packages") or settings.get("gym_packages") or [])
    return env.rpartition("-v")[0] != settings["env"].rpartition(":")[2].rpartition("-v")[0]


def _identify(data: dict[str, Any]) -> list[AlgoSpec]:
    """The algorithms that could have written this ``data`` entry."""
    if "sb3_ext" in data:
        return [spec for spec in all_algorithms() if spec.target.endswith(f":{data['sb3_ext']['algorithm']}")]
    policy = data.get("policy_class", {})
    package = policy.get("__module__", policy.get("name", "")).partition(":")[0].removesuffix(".policies")
    fitting = [
        spec for spec in all_algorithms() if spec.zip_marks[:1] == (package,) and data.keys() >= {*spec.zip_marks[1:]}
    ]
    return [spec for spec in fitting if len(spec.zip_marks) == max(len(other.zip_marks) for other in fitting)]


def _beside(path: Path) -> tuple[Located, Statistics, History]:
    """What RL Zoo keeps in the run's folder."""
    files = sorted(path.parent.glob("*/config.yml"))
    if len(files) != 1 or not path.parent.resolve().name.startswith(f"{files[0].parent.name}_"):
        return Located(), [], History()
    settings, statistics = read_conf(files[0]), []
    if settings.get("normalize"):
        saved = files[0].with_name("vecnormalize.pkl")
        with blame_input(f"The agent needs its statistics, but {saved} cannot be loaded"):
            layer = read_pickle(saved, (VecNormalize, RunningMeanStd), leave=("old_obs", "old_reward"))
            statistics = read_statistics([layer])
    return settings, statistics, History()


def _named(value: Any) -> Any:
    """Arguments as a configuration would give them."""
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    return ClassName(name_of(value).replace(":", ".")) if isinstance(value, type) else value


def check_spaces(model: BaseAlgorithm, trained_on: str | None, env: Any, env_id: str) -> None:
    """Refuse an environment that does not fit. For its own, whose bounds vary by version, only shapes count."""
    for what in ("observation", "action"):
        own, given = (getattr(side, f"{what}_space") for side in (model, env))
        if _layout(own) != _layout(given) or (trained_on not in (None, env_id) and own != given):
            own_text, given_text = (" ".join(str(space).split()) for space in (own, given))
            raise InputError(
                f"The agent trained on {trained_on or 'an environment'} with the {what}s {own_text}, "
                f"but {env_id} has {given_text}. Use the environment and wrappers that it trained with."
            )


def _layout(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _layout(part) for key, part in space.spaces.items()}
    return space.shape if isinstance(space, spaces.Box) else space
