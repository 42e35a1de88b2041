"""Finds the expert that a run names: a file, a pretrained agent, or one that is trained once and cached."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from zoo.agents.agent_file import Agent
from zoo.agents.loading import load_agent
from zoo.config.request import Request
from zoo.config.run_config import RunConfig, check
from zoo.errors import InputError
from zoo.registry import algorithm_names, find_algorithm
from zoo.runs.folder import RunFolder, model_file
from zoo.scoring.recording import describe_task

Trainer = Callable[[RunConfig, Path], Path]
"""Makes sure that a folder of logs holds a finished run of a configuration, and returns its model's file."""


def find_expert(config: RunConfig, train: Trainer, key: str = "expert") -> Path:
    """The file of the agent in the setting ``key``, which is a path or an algorithm's name."""
    name, origin = str(config.settings[key]), config.settings.origins[key]
    if name.lower().replace("-", "_") not in algorithm_names():
        if name.lower().endswith((".npz", ".csv", ".h5", ".hdf5")):
            raise InputError(f"{origin}: {name} is no agent. If it holds demonstrations, pass it as --demos.")
        return model_file(Path(name).expanduser())
    spec = find_algorithm(name)
    if spec.imitates:
        raise InputError(f"{origin}: {spec.name} needs an expert itself. Name one of its runs, or another algorithm.")
    shipped = RunFolder.pretrained(spec.name, config.env)
    if shipped and not any(describe_task(config).values()):
        return shipped.model
    overrides = config.settings.only("env", "gym_packages", "env_kwargs", "env_wrapper", "eval_max_steps")
    overrides.put("algo", spec.name, origin)
    overrides.put("seed", 0, origin)
    wanted = Request(overrides).resolve()
    logs = cache_folder() / "experts" / hashlib.sha256(wanted.to_yaml().encode()).hexdigest()[:12]
    try:
        logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{logs} cannot be made: {error.strerror}. Set SB3_ZOO_CACHE to another folder.") from error
    with FileLock(logs / ".lock"):  # of runs that start together, one trains and the others wait
        return train(wanted, logs)


def cache_folder() -> Path:
    if chosen := os.environ.get("SB3_ZOO_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sb3-zoo"


def load_expert(path: Path, config: RunConfig) -> tuple[Agent, str | None]:
    """The agent in that file, set to act in the configuration's environment, and the one that it trained on."""
    overrides = config.settings.only("env", "gym_packages", "eval_max_steps", "vecnormalize")
    agent, trained_on = load_agent(path, overrides, device=None)
    if agent.config.env_kwargs != config.env_kwargs:
        print(
            f"The expert trained with the env_kwargs {agent.config.env_kwargs}, but acts with {config.env_kwargs}.",
            file=sys.stderr,
        )
        agent.config.settings.put("env_kwargs", config.env_kwargs, "env_kwargs")
        agent.config = check(agent.config.settings)
    return agent, trained_on


def check_wrappers(agent: Agent, config: RunConfig) -> None:
    """Refuse an agent that is to act in the configuration's task, but has other wrappers."""
    own, wanted = (describe_task(side)["env_wrapper"] for side in (agent.config, config))
    if own != wanted:
        raise InputError(
            f"The expert's env_wrapper is {own or 'empty'}, but this run's is {wanted or 'empty'}. Give both the same."
        )
