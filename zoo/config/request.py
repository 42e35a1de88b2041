"""Gathers a new run's settings from the hyperparameter file, the agent that it starts from, and the command line."""

import warnings
from contextlib import suppress
from pathlib import Path

from sb3_ext.common.extras import MissingExtraError
from sb3_ext.demos import DemonstrationError, load_demonstrations
from sb3_ext.demos.reading import recorded_env_id
from zoo.config.arguments import as_mapping
from zoo.config.defaults import without_defaults
from zoo.config.env_ids import find_env, is_log, log_name, without_version
from zoo.config.log_schema import LogSchema
from zoo.config.run_config import LOG_SETTINGS, RunConfig, check_new_run
from zoo.config.sources import choose_entry, is_one_run, read_conf
from zoo.config.yaml_file import Located
from zoo.errors import InputError
from zoo.learning_source import DEMO_SETTINGS
from zoo.registry import find_algorithm

DEFAULT_ENV = "CartPole-v1"
UNTUNED = Path("default")

# What a model's weights depend on, so a run that starts from those weights must keep it.
_STRUCTURE = (
    *("policy", "policy_kwargs", "use_sde", "reward_type", "find_subgoals"),
    *("normalize", "frame_stack", "frames_as_channels", "env_wrapper", "vec_env_wrapper"),
)


def configure_run(overrides: Located, conf: Path | None = None, inherited: Located | None = None) -> RunConfig:
    """Merge the sources of a new run's settings, and return the checked configuration.

    :param overrides: settings from the command line, which win over the others
    :param conf: the YAML file, None for the algorithm's own, or ``UNTUNED`` for the ``default`` entry of that
    :param inherited: the settings of the agent that training starts from, if there is one
    """
    settings = _from_file(conf, inherited or Located(), overrides)
    settings.pop("log_schema", None)  # a run that is repeated reads its log anew
    if inherited is not None:
        _inherit(settings, inherited, has_conf=conf is not None)
    replaced = find_algorithm(settings["algo"]).source.replaced_settings(overrides)
    for key in (*replaced, *LOG_SETTINGS * ("demos" in replaced)):
        settings.pop(key, None)
    found = settings.only("env", "gym_packages")  # in full, with the package that the id named
    merge(settings, overrides)
    settings.absorb(found)
    if "n_timesteps" not in settings:
        raise InputError(f"{conf or settings['algo']} gives no n_timesteps. Add it there, or pass -n.")
    config = check_new_run(settings)
    # An agent that is trained on, and a run that is repeated, keep the frame skip that they had.
    if "format" not in settings and (inherited or Located()).get("env") != config.env:
        return config.without_double_skip()
    return config


def _inherit(settings: Located, inherited: Located, has_conf: bool) -> None:
    """Put what the starting agent depends on into the file's ``settings``."""
    is_same_env = inherited["env"] == settings["env"]
    is_same_source = len({find_algorithm(side["algo"]).source.name for side in (settings, inherited)}) == 1
    conf_has_data = has_conf and settings.only("demos", "expert")
    # An imitator goes on learning from its own data, and not from the default expert.
    if is_same_env and is_same_source and inherited.only("demos", "expert") and not conf_has_data:
        _take(settings, inherited, (*DEMO_SETTINGS, *LOG_SETTINGS))
        settings.absorb(inherited.only("controllers"))
        if _has_spaces_of_data(inherited) and not is_log(settings["env"]):  # it has an environment at last
            _take(settings, Located(), ("log_schema", "holdout"))
    # Another algorithm's agent gives no weights, only its behaviour in the same task.
    _take(settings, inherited, _STRUCTURE if inherited["algo"] == settings["algo"] else ("env_wrapper",))
    if is_same_env:
        merge(settings, inherited.only("env_kwargs"))


def _has_spaces_of_data(settings: Located) -> bool:
    text = settings.get("log_schema")
    return text is not None and LogSchema.from_json(text, settings.origin("log_schema")).is_from_data


def _from_file(conf: Path | None, inherited: Located, overrides: Located) -> Located:
    """Return the file's settings for the algorithm and the environment, and the full names of those two."""
    is_untuned = conf == UNTUNED and not UNTUNED.is_file()
    conf = None if is_untuned else conf
    content = read_conf(conf) if conf else Located()
    if "scores" in content and isinstance(stored := content.get("config"), Located) and "algo" in stored:
        content = without_defaults(_as_trained(stored, content.get("trained_with")))  # the file is a run's result.json
    repeated = content if is_one_run(content) else Located()
    known = {"algo": "ppo"} | inherited | repeated | overrides
    spec = find_algorithm(str(known["algo"]))
    if "env" not in known or (is_log(str(known["env"])) and "env" not in inherited | overrides):
        demos = str(known.get("demos") or "")
        has_only_a_log = demos and (known.get("columns") or (spec.source.is_offline and not _is_of_default_env(demos)))
        known["env"] = log_name(demos) if has_only_a_log else DEFAULT_ENV
    if "algo" in repeated and find_algorithm(str(repeated["algo"])) != spec:
        raise InputError(f"{conf} configures {repeated['algo']}, but --algo is {spec.name}. Drop --algo.")
    path = conf or spec.hyperparams_file
    content = content or read_conf(path)
    if is_untuned:
        content = content.only("default")
    names = (known["env"], without_version(str(known["env"])), "default")
    entry = next(filter(None, map(content.get, names)), None)  # its packages may be what registers the id
    listed = _as_list(entry.get("gym_packages")) if isinstance(entry, dict) else []
    env, packages = find_env(str(known["env"]), [*_as_list(known.get("gym_packages")), *listed])
    settings = choose_entry(content, path, env, str(known["env"]))
    settings.put("algo", spec.name, "--algo")
    packages = list(dict.fromkeys([*_as_list(settings.get("gym_packages")), *packages]))
    settings.put("env", env, "--env")
    if packages:
        settings.put("gym_packages", packages, "--gym-packages")
    return settings


def _as_trained(settings: Located, trained_with: object) -> Located:
    """Undo the changes that ``evaluate`` made to the settings of a result."""
    if isinstance(trained_with, Located):
        changed = [key for key in trained_with if key != "deterministic"]
        _take(settings, trained_with.only(*(key for key in changed if trained_with[key] is not None)), (*changed,))
    return settings


def _is_of_default_env(demos: str) -> bool:
    """Tell whether a recording or a Minari data set says that it is of the environment that --env defaults to."""
    if (path := Path(demos).expanduser()).is_file():
        return recorded_env_id(path) == DEFAULT_ENV
    with warnings.catch_warnings(action="ignore"), suppress(DemonstrationError, MissingExtraError):  # the run reports
        return load_demonstrations(demos).env_id == DEFAULT_ENV
    return False


def merge(settings: Located, overrides: Located) -> None:
    """Lay ``overrides`` over ``settings``, in place. Their ``env_kwargs`` are joined, and all else is replaced."""
    before = as_mapping("env_kwargs", settings.get("env_kwargs"), settings.origin("env_kwargs"))
    settings.absorb(overrides)
    if isinstance(before, dict) and isinstance(overrides.get("env_kwargs"), dict):
        settings["env_kwargs"] = before | overrides["env_kwargs"]


def _take(settings: Located, source: Located, keys: tuple[str, ...]) -> None:
    """Make ``settings`` agree with ``source`` on those keys, also where ``source`` lacks one."""
    for key in keys:
        settings.pop(key, None)
    settings.absorb(source.only(*keys))


def _as_list(packages: object) -> list[str]:
    return [str(package) for package in packages] if isinstance(packages, list) else [str(packages)] if packages else []
