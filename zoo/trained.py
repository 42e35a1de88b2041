"""A stored agent in Python, with all that the zoo put between it and its environment."""

from functools import partial
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from zoo.agents.envs import make_env, wrap_vec_env
from zoo.agents.loading import load_agent
from zoo.agents.normalization import apply_statistics
from zoo.config.bundled_code import guarding_imports
from zoo.config.yaml_file import Located
from zoo.runs.folder import model_file


def load_run(path: str | Path, n_envs: int = 1, device: str | None = None) -> tuple[BaseAlgorithm, VecEnv]:
    """The model of a run's folder or zip, ready to act, and its environments with frozen statistics.

    :param device: by default the CPU
    """
    with guarding_imports():
        agent, _ = load_agent(model_file(Path(path).expanduser()), Located(), device)
        env = wrap_vec_env(DummyVecEnv([partial(make_env, agent.config)] * n_envs), agent.config)
    apply_statistics(env, agent.statistics, frozen=True)
    return agent.model, env
