"""Finds the expert that a run names: a file, a controller, a pretrained agent, or one trained once and cached."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from zoo.agents.agent_file import Agent
from zoo.agents.controller import load_controller
from zoo.agents.loading import load_agent
from zoo.config.controller_names import check_name, is_controller
from zoo.config.request import configure_run
from zoo.config.run_config import RunConfig
from zoo.config.trust import check_controller
from zoo.errors import InputError
from zoo.registry import algorithm_names, canonical_name, find_algorithm
from zoo.runs.cache import cache_folder
from zoo.runs.folder import RunFolder, model_file

ExpertTrainer = Callable[[RunConfig, Path, RunFolder | None], RunFolder]
"""Trains a configuration under a folder of logs, or finishes the unfinished run there if one is given."""


def find_expert(config: RunConfig, setting: str, train: ExpertTrainer) -> Path | str:
    """Return the model file of the agent that a setting names by its path or its algorithm, or a controller's name."""
    name, origin = str(config.settings[setting]), config.origin(setting)
    if is_controller(name):
        check_controller(check_name(name, origin), origin)
        return name
    if canonical_name(name) not in algorithm_names():
        if name.lower().endswith((".npz", ".csv", ".h5", ".hdf5")):
            raise InputError(f"{origin}: {name} is no agent. If it holds demonstrations, pass it as --demos.")
        return model_file(Path(name).expanduser())
    spec = find_algorithm(name)
    if spec.source.takes_demonstrations:
        raise InputError(f"{origin}: {spec.name} needs an expert itself. Name one of its runs, or another algorithm.")
    pretrained = RunFolder.pretrained(spec.name, config.env)
    if pretrained and not any(config.describe_task().values()):
        return pretrained.model
    overrides = config.select("env", "gym_packages", "env_kwargs", "env_wrapper", "eval_max_steps")
    overrides.put("algo", spec.name, origin)
    overrides.put("seed", 0, origin)
    return _cached_run(configure_run(overrides), train).model


def _cached_run(config: RunConfig, train: ExpertTrainer) -> RunFolder:
    """Return the finished run of a configuration from the cache, after training it if it is not there."""
    logs = cache_folder() / "experts" / hashlib.sha256(config.to_yaml().encode()).hexdigest()[:12]
    try:
        logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{logs} cannot be made: {error.strerror}. Set SB3_ZOO_CACHE to another folder.") from error
    with FileLock(logs / ".lock"):  # of runs that start together, one trains the expert and the others wait
        found = next(filter(None, map(RunFolder.find, sorted(logs.glob("*/*")))), None)
        return found if found and found.result.exists() else train(config, logs, found)


def load_expert(found: Path | str, config: RunConfig) -> Agent:
    """Load what ``find_expert`` found, and configure it to act in the environment of the run that learns from it."""
    if isinstance(found, str):
        return load_controller(
            found, config.select("env", "gym_packages", "env_kwargs", "env_wrapper", "eval_max_steps")
        )
    agent = load_agent(found, config.select("env", "gym_packages", "eval_max_steps", "vecnormalize"), device=None)
    if (own := agent.config.env_kwargs) != (wanted := config.env_kwargs):
        print(f"The expert trained with the env_kwargs {own}, but acts with {wanted}.", file=sys.stderr)
        agent.config = agent.config.replace(env_kwargs=wanted)
    return agent


def check_wrappers(agent: Agent, config: RunConfig) -> None:
    """Refuse an agent that must act in the run's environment, but was trained with another ``env_wrapper``."""
    own, wanted = (side.describe_task()["env_wrapper"] for side in (agent.config, config))
    if own != wanted:
        raise InputError(
            f"The expert's env_wrapper is {own or 'empty'}, but this run's is {wanted or 'empty'}. Give both the same."
        )
