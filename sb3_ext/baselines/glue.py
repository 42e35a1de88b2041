"""What stands between ``imitation``'s trainers and SB3's interface."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_ext.common.compat import first_values


class Relay(Logger):
    """The logger that a trainer writes to. It passes the numbers on, and leaves dumping them to the adapter."""

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__(None, [])
        self.model = model

    def record(self, key: str, value: Any, exclude: Any = None) -> None:
        group, _, name = key.rpartition("/")
        if value is not None and group in ("", "bc", "train") and name not in _OF_ONE_CALL:
            self.model.logger.record(f"train/{name}", value, exclude)

    def accumulate_means(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()


# A trainer counts these from 0 each time that it is called.
_OF_ONE_CALL = ("batch", "epoch", "samples_so_far", "global_step", "batch_size")


class Batches:
    """An endless source of batches, which a trainer takes in place of a data loader, whose place cannot be saved."""

    def __init__(self, draw: Callable[[], dict[str, Any]]) -> None:
        self.draw = draw

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while True:
            yield self.draw()


class Counted(VecEnvWrapper):
    """The model's environment, which counts the steps that a trainer takes in it and tells the callback of each."""

    def __init__(self, model: BaseAlgorithm, callback: BaseCallback) -> None:
        assert model.env is not None
        super().__init__(model.env)
        self.model, self.callback = model, callback
        self.going = True

    def reset(self) -> Any:
        """Episodes go on from one round to the next."""
        return self.model._last_obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        model = self.model
        model._last_obs, model._last_episode_starts = observations, dones  # type: ignore[assignment]
        model.num_timesteps += self.num_envs
        model._update_info_buffer(infos, dones)
        self.callback.update_locals(
            {"new_obs": observations, "actions": self._actions, "rewards": rewards, "dones": dones, "infos": infos}
        )
        self.going = self.callback.on_step() and self.going
        return observations, rewards, dones, infos


def refuse_offset_actions(model: Any) -> None:
    if np.any(first_values(model.action_space)):
        raise ValueError(
            f"imitation's {model.algorithm_name} takes actions that count from 0, not {model.action_space}. "
            "Shift them with an ActionWrapper."
        )


def refuse_dictionaries(model: Any) -> None:
    if isinstance(model.observation_space, spaces.Dict):
        raise ValueError(
            f"imitation's {model.algorithm_name} takes no Dict observations. Flatten them with FlattenObservation."
        )
