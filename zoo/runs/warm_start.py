"""Starts a new run from a trained agent."""

import sys
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from zoo.agents.loading import check_spaces, load_agent
from zoo.agents.models import copy_weights
from zoo.agents.normalization import apply_statistics
from zoo.config.run_config import RunConfig
from zoo.errors import InputError, blame_input


def warm_start(config: RunConfig, model: BaseAlgorithm) -> None:
    """If the configuration has a ``trained_agent``, take its weights, statistics and any saved replay buffer."""
    if not config.settings.get("trained_agent"):
        return
    path = Path(config.settings["trained_agent"])
    agent, trained_on = load_agent(path, config.settings.only("algo", "env", "gym_packages"), device=None)
    assert model.env is not None
    check_spaces(agent.model, trained_on, model.env, config.env)
    with blame_input(f"The agent in {path} does not fit this run", "Keep its policy_kwargs and normalize."):
        copy_weights(agent.model, model)
        apply_statistics(model.env, agent.statistics, frozen=False)
    replay = path.with_name("replay_buffer.pkl")
    if isinstance(model, OffPolicyAlgorithm) and replay.exists():
        wanted = _build_of(model.replay_buffer)
        with blame_input(f"{replay} cannot be loaded", "Move it away to start with an empty buffer."):
            model.load_replay_buffer(replay)
        for key, value in _build_of(model.replay_buffer).items():
            if value != wanted[key]:
                raise InputError(
                    f"The {key} of {replay} is {value}, but this run's is {wanted[key]}. "
                    "Use the settings that made it, or move it away to start with an empty buffer."
                )
        print(f"The replay buffer starts as {replay}.", file=sys.stderr)
    model.set_random_seed(config.seed)  # loading the agent seeded the generators with its seed


def _build_of(buffer: object) -> dict[str, object]:
    """What a buffer keeps of the settings that made it."""
    settings = {name: getattr(buffer, name, None) for name in ("n_envs", "buffer_size", "n_steps", "gamma", "alpha")}
    return {"class": type(buffer).__name__} | settings
