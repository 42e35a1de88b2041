"""Makes batched environments, and lets algorithms take them as they are."""

from difflib import get_close_matches
from importlib import import_module
from typing import Any, Literal

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.common import compat
from sb3_ext.common.checks import check_at_least
from sb3_ext.common.extras import require
from sb3_ext.common.symbols import has_text
from sb3_ext.common.vec_env.base import BatchedVecEnv
from sb3_ext.common.vec_env.envpool_env import EnvPoolVecEnv, is_envpool
from sb3_ext.common.vec_env.gymnasium_env import GymnasiumVecEnv


def make_batched_env(
    env_id: str,
    n_envs: int = 1,
    backend: Literal["gymnasium", "envpool"] = "gymnasium",
    seed: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    monitor_dir: str | None = None,
) -> BatchedVecEnv:
    """Make a ``VecEnv`` that steps all its copies in one call. It is the counterpart of SB3's ``make_vec_env``.

    :param env_id: the id of the task in the backend's registry
    :param n_envs: the number of copies
    :param backend: ``"gymnasium"`` for the id's ``vector_entry_point``, or ``"envpool"``, which needs that extra
    :param seed: the seed of the first reset; None for a random one
    :param env_kwargs: arguments of the environment
    :param monitor_dir: a folder for ``batch.monitor.csv``, the log of all the copies' episodes
    :return: the environment, which reports its episodes as SB3's ``Monitor`` does
    """
    if backend not in ("gymnasium", "envpool"):
        raise ValueError(f"backend is {backend!r}, but it must be 'gymnasium' or 'envpool'.")
    check_at_least(1, n_envs=n_envs)
    make, adapter = (_make_pool, EnvPoolVecEnv) if backend == "envpool" else (_make_vector_env, GymnasiumVecEnv)
    env = adapter(make(env_id, n_envs, env_kwargs or {}), monitor_dir and f"{monitor_dir}/batch")
    env.seed(seed)
    return env


def _make_vector_env(env_id: str, n_envs: int, kwargs: dict[str, Any]) -> Any:
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    if (spec := gym.spec(name)).vector_entry_point is None:
        raise ValueError(f"{env_id} has no batched form in Gymnasium, as it is registered with no vector_entry_point.")
    return compat.make_native_vector_env(spec, n_envs, kwargs)


def _make_pool(env_id: str, n_envs: int, kwargs: dict[str, Any]) -> Any:
    envpool = require("envpool", "envpool", "A pool of environments")
    if env_id not in (known := envpool.list_all_envs()):
        similar = get_close_matches(env_id, known, n=1, cutoff=0.7)
        raise ValueError(f"EnvPool has no {env_id}." + (f" Its nearest id is {similar[0]}." if similar else ""))
    return envpool.make_gymnasium(env_id, num_envs=n_envs, **kwargs)


def as_vec_env(env: Any) -> Any:
    """Adapt a Gymnasium vector environment or an EnvPool for any SB3 algorithm.

    :param env: any environment
    :return: a ``BatchedVecEnv``, or ``env`` itself if it is of another kind
    """
    if has_text(getattr(env, "observation_space", None)):
        raise ValueError("The observations have text. Wrap the environment in sb3_ext.envs.SymbolObservation.")
    if is_envpool(env):
        return EnvPoolVecEnv(env)
    return GymnasiumVecEnv(env) if compat.is_vector_env(env) else env


class AcceptsBatchedEnvs(BaseAlgorithm):
    """A mixin whose constructor, ``load`` and ``set_env`` take what ``as_vec_env`` does. List it before SB3's class."""

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return compat.wrap_env(as_vec_env(env), verbose, monitor_wrapper)
