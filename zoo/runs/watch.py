"""Watches what the training environments return."""

import csv
import json
import time
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_ext.common.checks import find_not_finite
from zoo.errors import RunError


class Watch(VecEnvWrapper):
    """Stops at a NaN before anything learns from it, and lists finished episodes in ``RANK.monitor.csv``."""

    def __init__(self, venv: VecEnv, env_id: str, keywords: list[str]) -> None:
        super().__init__(venv)
        self.env_id = env_id
        self.columns = ["r", "l", "t", *keywords]
        self.steps = 0
        self.file_sizes = [0] * self.num_envs
        self.files: list[Any] = []

    def open_files(self, folder: Path) -> None:
        """On a resume, the episodes after the checkpoint are dropped: they are about to be played again."""
        for rank, size in enumerate(self.file_sizes):
            file = (folder / f"{rank}.monitor.csv").open("a", newline="", encoding="utf-8")
            self.files.append(file)
            file.truncate(min(size, file.tell()))
            if file.seek(0, 2) == 0:
                file.write(f"#{json.dumps({'t_start': time.time(), 'env_id': self.env_id})}\n")
                csv.writer(file).writerow(self.columns)

    def flush(self) -> None:
        for rank, file in enumerate(self.files):
            file.flush()
            self.file_sizes[rank] = file.tell()

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._check("observation", observations)
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.steps += self.num_envs
        self._check("observation", observations)
        self._check("reward", rewards)
        for rank in dones.nonzero()[0].tolist():
            self._check("observation", infos[rank]["terminal_observation"], rank)
            if self.files and "episode" in infos[rank]:
                self._check("return", infos[rank]["episode"]["r"], rank)  # a wrapper may have clipped the rewards
                csv.writer(self.files[rank]).writerow(infos[rank]["episode"].get(column) for column in self.columns)
        return observations, rewards, dones, infos

    def _check(self, what: str, values: Any, rank: int | None = None) -> None:
        """``values`` are those of all the environments, unless ``rank`` is given."""
        if found := find_not_finite(what, values, rank):
            what, rank, value = found
            raise RunError(f"At step {self.steps:,}, the {what} of {self.env_id} (environment {rank}) is {value}.")

    def close(self) -> None:
        super().close()
        for file in self.files:
            file.close()
