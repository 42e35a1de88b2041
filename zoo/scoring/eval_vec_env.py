"""The vectorized environment of evaluation, which plays each seeded episode once."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_ext.common import nests
from sb3_ext.common.compat import has_attribute
from sb3_ext.common.env_checks import EnvError, read_success
from zoo.envs.wrappers import EpisodeMonitor
from zoo.errors import RunError
from zoo.scoring.pool import EnvPool

DEFAULT_CAP = 10_000
"""Steps after which an episode is stopped if its environment has no time limit."""


class EvalVecEnv(VecEnv):
    """A ``VecEnv`` that never resets by itself. Call ``set_episode_seeds``, ``reset``, and ``step`` while any is live.

    Its batches always have ``width`` rows, and those without a running episode are padding. The rounding of a matrix
    product depends on the size of the batch and on the row. With both fixed, an episode comes out the same however many
    are played beside it.

    ``live`` maps the rows of the running episodes to their environments. ``returns``, ``lengths``, ``capped``,
    ``successes`` and ``last_infos``, each [width], describe the latest episode of each row.

    :param make: makes one instance of the environment
    :param cap: the steps after which an episode is stopped. With None, only one without a time limit is stopped.
    """

    def __init__(self, make: Callable[[], EpisodeMonitor], width: int, cap: int | None) -> None:
        self.pool = EnvPool(make)
        self._episode_seeds: dict[int, int] = {}
        self._actions = np.empty(0)
        self._observations: list[Any] = []
        self.live: dict[int, EpisodeMonitor] = {}
        self.returns = np.zeros(width)
        self.lengths = np.zeros(width, dtype=int)
        self.capped = np.zeros(width, dtype=bool)
        self.successes = np.zeros(width)
        self.last_infos: list[dict[str, Any]] = [{}] * width
        self.reports_success = False
        first = self.first
        self.has_masks = has_attribute(first, "action_masks")
        self.cap = cap or (None if first.has_time_limit else DEFAULT_CAP)
        super().__init__(width, first.observation_space, first.action_space)

    @property
    def first(self) -> EpisodeMonitor:
        """The instance that always exists."""
        return self.pool.envs[0]

    @property
    def task(self) -> gym.Env:
        """That instance with the user's wrappers, but without those that fit its spaces to the algorithm."""
        return self.first.task

    def set_episode_seeds(self, seeds: dict[int, int]) -> None:
        """Give a seed for each row to play. The next ``reset`` starts the first of them, one for each instance."""
        self._episode_seeds = seeds

    def copies(self, at_least: int = 0) -> list[EpisodeMonitor]:
        """Return the instances, as ``EnvPool.copies`` does."""
        return self.pool.copies(at_least)

    def reset(self) -> Any:
        started = dict(zip(self._episode_seeds, self.pool.start(list(self._episode_seeds.values())), strict=False))
        self.live = dict(zip(started, self.pool.envs, strict=False))
        padding = next(iter(started.values()))
        self._observations = [started.get(row, padding) for row in range(self.num_envs)]
        self.lengths[:] = 0
        return self._batch()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rewards, dones = np.zeros(self.num_envs, dtype=np.float32), np.zeros(self.num_envs, dtype=bool)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for row, env in list(self.live.items()):
            self.lengths[row] += 1
            try:
                rewards[row], dones[row], infos[row] = self._step(row, env)
            except EnvError as error:
                raise RunError(f"At step {self.lengths[row]:,} of an evaluation episode, {error}.") from error
        return self._batch(), rewards, dones, infos

    def _step(self, row: int, env: EpisodeMonitor) -> tuple[float, bool, dict[str, Any]]:
        """Step one episode. Return the reward, whether it goes on after a reset (as for a lost life), and the info."""
        self._observations[row], reward, terminated, truncated, info = env.step(self._actions[row])
        over = (terminated or truncated) and not env.lost_life
        if over or self.lengths[row] == self.cap:
            self.returns[row], self.capped[row], self.last_infos[row] = env.raw_return, not over, dict(info)
            if env.is_scored_by_success:
                success = read_success(info)
                self.successes[row] = bool(success)
                self.reports_success |= success is not None
            del self.live[row]
        elif terminated or truncated:
            info["terminal_observation"] = self._observations[row]
            self._observations[row], _ = env.reset()
            return reward, True, info
        return reward, False, info

    def action_masks(self) -> np.ndarray:
        masks = {row: np.ravel(env.get_wrapper_attr("action_masks")()) for row, env in self.live.items()}
        padding = next(iter(masks.values()))
        return np.stack([masks.get(row, padding) for row in range(self.num_envs)])

    def _batch(self) -> Any:
        space = self.first.observation_space
        return nests.map_leaves(lambda part, *rows: np.array(rows, part.dtype), space, *self._observations)

    def close(self) -> None:
        self.pool.close()

    def _rows(self, indices: Any) -> list[EpisodeMonitor]:
        return [self.live.get(row, self.first) for row in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [env.get_wrapper_attr(attr_name) for env in self._rows(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        for env in self._rows(indices):
            setattr(env, attr_name, value)

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        return [method(*method_args, **method_kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: Any = None) -> list[bool]:
        return [is_wrapped(env, wrapper_class) for env in self._rows(indices)]
