"""The environments that a run trains on."""

import multiprocessing
import signal
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from zoo.agents.envs import Latest, make_env, wrap_vec_env
from zoo.agents.randomness import global_states, set_global_states
from zoo.config.run_config import RunConfig
from zoo.runs.snapshot import MismatchError, Snapshot, capture, restore
from zoo.runs.watch import Watch


class Resumable(gym.Wrapper):
    """Saves and restores the state of an environment and its wrappers, in whichever process they live."""

    def __init__(self, env: gym.Env, own_process: bool) -> None:
        super().__init__(env)
        self.own_process = own_process

    @property
    def latest_observation(self) -> Any:
        """``Latest``'s. Older Gymnasium warns if a wrapper is asked for an attribute of one below it."""
        return self.env.get_wrapper_attr("latest_observation")

    def capture_state(self) -> Snapshot:
        snapshot = capture({"env": self.env, "generators": self.own_process and global_states()}, leave=(EnvSpec,))
        return Snapshot(missing=snapshot.missing) if snapshot.missing else snapshot

    def restore_state(self, snapshot: Snapshot) -> str | None:
        """Returns why it could not, if it could not."""
        if snapshot.missing:
            return f"it holds {snapshot.missing[0]}"
        try:
            generators = restore(snapshot, {"env": self.env}, prune=True)["generators"]
        except MismatchError as error:
            return str(error)
        if generators:
            set_global_states(generators)
        return None


def _make(config: RunConfig, rank: int, own_process: bool) -> gym.Env:
    if own_process:
        # A terminal or a scheduler signals the whole group, and the run needs its workers in order to save.
        for signum in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, signal.SIG_IGN)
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
