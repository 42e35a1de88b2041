"""The environments that a run trains on."""

import multiprocessing
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from zoo.agents.envs import Latest, make_env, wrap_vec_env
from zoo.config.run_config import RunConfig
from zoo.runs.resumable import Resumable, prepare_worker
from zoo.runs.watch import Watch


def _make(config: RunConfig, rank: int, own_process: bool) -> gym.Env:
    if own_process:
        prepare_worker()
        set_random_seed((config.seed + rank) % 2**32)
    may_be_taught = config.spec.learns_from == "expert" or config.settings.get("trained_agent")
    env = make_env(config, task_tap=Latest if may_be_taught else None)
    env.action_space.seed(config.seed + rank)
    return Resumable(env, own_process)


class _Workers(SubprocVecEnv):
    def __init__(self, env_fns: list[Any]) -> None:
        if "forkserver" in multiprocessing.get_all_start_methods():
            multiprocessing.set_forkserver_preload(["stable_baselines3"])  # one import of torch serves them all
        super().__init__(env_fns)

    def close(self) -> None:
        # SB3's version waits for ever if a step was interrupted or a worker is stuck.
        for remote in self.remotes:
            with suppress(OSError):
                remote.send(("close", None))
        for process in self.processes:
            process.join(timeout=2 / len(self.processes))
            process.kill()


def make_training_env(config: RunConfig, subprocesses: bool) -> tuple[VecEnv, Watch]:
    """The environments with all their wrappers, and the watch that is innermost among those."""
    set_random_seed(config.seed)  # for an environment that draws from the global generators as it is made
    makers: list[Any] = [partial(_make, config, rank, subprocesses) for rank in range(config.n_envs)]
    keywords = [word for words in config.monitor_kwargs.values() for word in words]
    watch = Watch((_Workers if subprocesses else DummyVecEnv)(makers), config.env, keywords)
    try:
        return wrap_vec_env(watch, config), watch
    except BaseException:
        watch.close()
        raise
