"""Training environments in processes of their own."""

import multiprocessing
import sys
from contextlib import suppress
from typing import Any

from stable_baselines3.common.vec_env import SubprocVecEnv

_FILES_A_WORKER = 3  # its pipe, and the two by which it and its parent notice each other's end
_OTHER_FILES = 64


class Workers(SubprocVecEnv):
    """Leaves no process behind, whatever has gone wrong."""

    def __init__(self, env_fns: list[Any]) -> None:
        if "forkserver" in multiprocessing.get_all_start_methods():
            multiprocessing.set_forkserver_preload(["stable_baselines3"])  # one import of torch serves them all
        self.remotes, self.processes = (), []
        try:
            super().__init__(env_fns)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        # SB3's version waits for ever if a step was interrupted or a worker is stuck.
        for remote in self.remotes:
            with suppress(OSError):
                remote.send(("close", None))
        for process in self.processes:
            process.join(timeout=2 / len(self.processes))
            process.kill()


def allow_files_for(n_workers: int) -> bool:
    """Raise the limit on open files to what they need. Returns whether the system allows that."""
    if sys.platform == "win32":  # a pipe is not among the files that it counts
        return True
    import resource

    needed, (soft, hard) = n_workers * _FILES_A_WORKER + _OTHER_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < needed:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        except (ValueError, OSError):
            return False
    return True
