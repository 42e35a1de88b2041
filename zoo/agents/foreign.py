"""Gathers what a zip of RL Zoo or plain SB3 trained with. Unlike this zoo's, it holds little more than the model."""

import math
import warnings
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from zoo.agents.normalization import Statistics, read_statistics
from zoo.agents.sidecars import find_config, read_settings
from zoo.agents.statistics_file import (
    find_statistics,
    is_off_policy,
    missing_statistics,
    read_normalizer,
    shows_normalization,
    was_saved_with,
)
from zoo.agents.unpickling import read_attribute
from zoo.config.arguments import as_mapping
from zoo.config.yaml_file import Located
from zoo.errors import blame_input

_OF_REWARDS = ("norm_reward", "clip_reward")


def find_settings(model: Path, env_id: str | None) -> tuple[Path, Path | None, Located]:
    """Where the zip's companions are, which for a link may be beside its target; its ``config.yml``; its settings."""
    env_name = env_id and env_id.rpartition(":")[2].replace("/", "-")
    if model.is_symlink() and not (find_config(model, env_name) or any(model.parent.glob("*norm*.pkl"))):
        model = model.resolve()
    config = find_config(model, env_name)
    return model, config, read_settings(config) if config else Located()


def add_normalization(
    settings: Located, model: Path, data: dict[str, Any], config: Path | None, given: str | bool | None
) -> Statistics:
    """The zip's statistics. ``settings`` get the ``normalize`` that goes with them.

    :param given: the user's word: a file, or False for none
    """
    configured = as_mapping("normalize", settings.pop("normalize", None), settings.origins.get("normalize", ""))
    if given is False:
        return []
    path = Path(given).expanduser() if isinstance(given, str) else _choose_file(model, data, config, configured)
    if path is None:
        return []
    layer, options = read_normalizer(path)
    if configured:  # a file that was saved for evaluation has its rewards' normalization turned off
        options = {name: value for name, value in options.items() if name not in _OF_REWARDS}
    settings.put("normalize", (configured if isinstance(configured, dict) else {}) | options, str(path))
    with blame_input(f"The agent's statistics cannot be loaded from {path}"):
        _stack_first_if_it_was(settings, layer, read_attribute(data, "observation_space"))
        return read_statistics([layer])


def _choose_file(model: Path, data: dict[str, Any], config: Path | None, configured: Any) -> Path | None:
    """None if the zip needs no statistics. ``configured`` is the ``normalize`` of its ``config``."""
    found, shown = find_statistics(model, config), shows_normalization(data)
    if configured:
        if not found and (not isinstance(configured, dict) or configured.get("norm_obs", True)):
            raise missing_statistics(model, config)
        return found
    if shown is False or (config and not found and is_off_policy(data)):  # the settings say more than a guess
        return None
    if shown and not found:
        raise missing_statistics(model, config)
    is_open = shown is None and not config and data.get("_last_original_obs") is not None
    if is_open and not (found and was_saved_with(data, read_normalizer(found)[0])):
        warnings.warn(
            f"{model} does not show whether it trained under VecNormalize, and is run with {found or 'no statistics'}. "
            "--vecnormalize FILE or --no-vecnormalize settles that.",
            stacklevel=1,
        )
    return found


def _stack_first_if_it_was(settings: Located, layer: VecNormalize, seen: spaces.Space) -> None:
    """RL Zoo stacks normalized frames. A script may normalize the stack, whose statistics then have its size."""
    frames = settings.get("frame_stack")
    if not frames or frames == 1 or not isinstance(seen, spaces.Box):
        return
    if math.prod(layer.observation_space.shape or ()) == math.prod(seen.shape):
        inner = settings.get("vec_env_wrapper") or []
        stack = {f"{VecFrameStack.__module__}.VecFrameStack": {"n_stack": settings.pop("frame_stack")}}
        wrappers = [*(inner if isinstance(inner, list) else [inner]), stack]
        settings.put("vec_env_wrapper", wrappers, settings.origins["frame_stack"])
