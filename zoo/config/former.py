"""Settings that were written under defaults which have changed since."""

from typing import Any

from sb3_ext.common.schedules import LinearSchedule
from zoo.config.arguments import as_mapping
from zoo.config.yaml_file import Located
from zoo.registry import find_algorithm


def former_defaults(settings: Located, model_format: int | None) -> dict[str, Any]:
    """The arguments that a model of that format had besides its ``settings``, and would not get today."""
    algorithm = find_algorithm(str(settings["algo"])).load_class()
    if model_format is None or model_format >= getattr(algorithm, "model_format", 0):
        return {}
    policy_kwargs = as_mapping(
        "policy_kwargs", settings.get("policy_kwargs"), settings.origins.get("policy_kwargs", "")
    )
    return algorithm.former_defaults(model_format, {**settings, "policy_kwargs": policy_kwargs})  # type: ignore[attr-defined]


def with_former_defaults(settings: Located, model_format: int | None) -> Located:
    """The settings that build that model today."""
    completed = settings.copy()
    for name, value in former_defaults(settings, model_format).items():
        plain = f"lin_{value.start}" if isinstance(value, LinearSchedule) else value
        completed.put(name, plain, settings.origins.get(name, f"the default of model format {model_format}"))
    return completed
