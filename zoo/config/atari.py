"""Keeps the Atari emulator from doing again what a wrapper does."""

import inspect
from typing import Any

import gymnasium as gym

from zoo.config.env_ids import is_atari
from zoo.config.run_config import RunConfig, check

_EMULATOR_DEFAULTS = {"frameskip": 4, "repeat_action_probability": 0.25}
_OFF = {"frameskip": 1, "repeat_action_probability": 0.0}
# The same by the names that SB3's and Gymnasium's wrappers give it.
_OF_WRAPPERS = {
    "frame_skip": "frameskip",
    "skip": "frameskip",
    "action_repeat_probability": "repeat_action_probability",
}


def done_twice(config: RunConfig) -> dict[str, Any]:
    """The ``env_kwargs`` that switch off the emulator's frame skip and sticky actions, where a wrapper has them too.

    An argument that the configuration gives the emulator itself is taken as meant.
    """
    if not is_atari(config.env):
        return {}
    emulator, found = _EMULATOR_DEFAULTS | gym.spec(config.env).kwargs, {}
    for wrapper in config.env_wrappers:
        defaults = {name: parameter.default for name, parameter in inspect.signature(wrapper.cls).parameters.items()}
        for name, value in (defaults | wrapper.kwargs).items():
            key = _OF_WRAPPERS.get(name)
            if key and key not in config.env_kwargs and _OFF[key] not in (value, emulator[key]):
                found[key] = _OFF[key]
    return found


def without_double_skip(config: RunConfig) -> RunConfig:
    """For a task that is new to the agent. A stored agent's settings say how it was trained, and stay as they are."""
    if not (arguments := done_twice(config)):
        return config
    settings = config.settings.copy()
    settings.put("env_kwargs", config.env_kwargs | arguments, settings.origins["env_wrapper"])
    if evaluated := settings.get("eval_env_kwargs"):
        settings["eval_env_kwargs"] = arguments | evaluated
    return check(settings)
