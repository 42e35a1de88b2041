"""Steps a ``DummyVecEnv`` without the deep copies that cost more than a small task's step."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs

_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int32, np.int64, np.float32, np.float64})


class QuickDummyVecEnv(DummyVecEnv):
    """A ``DummyVecEnv`` that steps by ``step_dummy``, also below wrappers."""

    def step_wait(self) -> VecEnvStepReturn:
        return step_dummy(self, self.actions)


def step_function(env: VecEnv) -> Callable[[np.ndarray], VecEnvStepReturn]:
    """Return the quickest function that does what ``env.step`` does."""
    is_plain = type(env) is DummyVecEnv and vars(env).keys().isdisjoint(("step", "step_async", "step_wait"))
    return partial(step_dummy, env) if is_plain else env.step


def step_dummy(env: Any, actions: np.ndarray) -> VecEnvStepReturn:
    """Do what ``DummyVecEnv.step`` does."""
    env.actions, stored, infos = actions, env.buf_obs, []
    flat = stored.get(None)  # where observations that are no dictionaries go
    for index, single in enumerate(env.envs):
        observation, env.buf_rews[index], terminated, truncated, info = single.step(actions[index])
        env.buf_dones[index] = done = terminated or truncated
        info["TimeLimit.truncated"] = truncated and not terminated
        if done:
            info["terminal_observation"] = observation
            observation, env.reset_infos[index] = single.reset()
        if flat is None:
            for key, part in stored.items():
                part[index] = observation[key]
        else:
            flat[index] = observation
        env.buf_infos[index] = info
        infos.append(_copied(info))
    if flat is None:
        observations = dict_to_obs(
            env.observation_space, type(stored)((key, part.copy()) for key, part in stored.items())
        )
    else:
        observations = flat.copy()
    return observations, env.buf_rews.copy(), env.buf_dones.copy(), infos


def _copied(value: Any) -> Any:
    """Return a deep copy, by a short way for what infos usually hold."""
    if type(value) is dict:
        if _IMMUTABLE.issuperset(map(type, value.values())):
            return value.copy()
        return {key: part if type(part) in _IMMUTABLE else _copied(part) for key, part in value.items()}
    return value.copy("K") if type(value) is np.ndarray and not value.dtype.hasobject else deepcopy(value)
