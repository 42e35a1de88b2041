"""Applies a run's preprocessing to observations from elsewhere, such as demonstrations or another run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext.common import nests
from sb3_ext.common.compat import first_values
from sb3_ext.demos import Demonstrations, Episode
from sb3_ext.demos.arrays import count_rows
from zoo.config.run_config import RunConfig
from zoo.envs.factory import wrap_vec_env
from zoo.envs.log_spaces import InLogSpaces
from zoo.envs.spaces import adapt


class _StubEnv(gym.Env):
    """An environment with a task's spaces, which returns whatever observation it was last given."""

    def __init__(self, task: gym.Env) -> None:
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.observation: Any = None
        self.is_new_episode = False

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.observation, 0.0, self.is_new_episode, False, {}


class ObservationPipeline:
    """All the wrappers that a configuration puts between a task and the model, without the task.

    :param config: gives the wrappers
    :param task: gives the spaces, and is never stepped
    :param n_envs: the number of episodes that are processed side by side
    """

    def __init__(self, config: RunConfig, task: gym.Env, n_envs: int) -> None:
        self.stubs = [_StubEnv(task) for _ in range(n_envs)]
        inner = DummyVecEnv([partial(adapt, stub, config) for stub in self.stubs])
        self.env, self.adapted = wrap_vec_env(inner, config), inner.envs
        self._actions = np.zeros((n_envs, *(self.env.action_space.shape or ())), self.env.action_space.dtype)

    def process(self, observations: Sequence[Any], starts: Sequence[bool]) -> Any:
        """Return the batch that the model sees for one step's observations. ``starts`` marks new episodes."""
        for stub, observation, start in zip(self.stubs, observations, starts, strict=True):
            stub.observation, stub.is_new_episode = observation, bool(start)
        return self.env.reset() if all(starts) else self.env.step(self._actions)[0]

    def plain_actions(self, actions: np.ndarray) -> np.ndarray:
        """Convert the model's actions to the plain form of the task's. They differ if it has the spaces of a log."""
        in_log_spaces: Any = unwrap_wrapper(self.adapted[0], InLogSpaces)
        if in_log_spaces is None:
            return actions
        raw = [in_log_spaces.action(action + first_values(in_log_spaces.action_space)) for action in actions]
        return np.array(raw) - first_values(self.stubs[0].action_space)


def is_unchanged(config: RunConfig, task: gym.Env) -> bool:
    """Tell whether the model has the task's observations and actions as they are, apart from normalization."""
    stub = _StubEnv(task)
    return adapt(stub, config) is stub and config.frame_stack == 1 and not config.vec_env_wrappers


def preprocess_demonstrations(
    demos: Demonstrations, config: RunConfig, task: gym.Env, of_actions: bool = True
) -> Demonstrations:
    """Convert demonstrations of ``task`` to the model's spaces, with frames stacked but not normalized.

    :param of_actions: False if their actions are subgoals, which are left as they are
    """
    if is_unchanged(config, task):
        return demos
    pipeline = ObservationPipeline(config.replace(normalize=False), task, 1)
    parts = [part for _, part in nests.leaves(task.observation_space)]
    if is_unchanged(config.replace(frame_stack=1), task) and not any(map(is_image_space, parts)):
        return _stack_frames(demos, config.frame_stack, pipeline.env.observation_space)
    labels: Any = pipeline.env.action_space if of_actions else demos.action_space
    first = first_values(task.action_space) if of_actions else 0
    if demos.actions is None:  # as from_episodes would, but an episode of one observation is dropped and not refused
        demos = demos.completed()

    def convert(episode: Episode) -> Episode:
        steps = range(count_rows(episode.observations))
        seen = [pipeline.process([nests.rows(episode.observations, step)], [step == 0]) for step in steps]
        actions = None if episode.actions is None else (episode.actions - first).reshape(-1, *(labels.shape or ()))
        return episode._replace(observations=nests.concatenate(seen), actions=actions)

    fields = ("tells_timeouts", "env_id", "source", "names", "subgoals", "subgoal_names")
    kept = {name: getattr(demos, name) for name in fields}
    spaces = {"observation_space": pipeline.env.observation_space, "action_space": labels}
    return Demonstrations.from_episodes(map(convert, demos.episodes()), **kept, **spaces)


def _stack_frames(demos: Demonstrations, n_frames: int, space: gym.Space) -> Demonstrations:
    """Do what ``VecFrameStack`` does to vectors, for all steps at once, as a log may have millions."""
    starts = np.repeat(demos.ends - demos.lengths, demos.lengths)

    def stack(array: np.ndarray) -> np.ndarray:
        width, steps = array.shape[-1], np.arange(len(array))
        stacked = np.zeros((*array.shape[:-1], n_frames * width), array.dtype)
        for frame, lag in enumerate(reversed(range(n_frames))):
            rows = steps[steps - lag >= starts]
            stacked[rows, ..., frame * width : (frame + 1) * width] = array[rows - lag]
        return stacked

    def push(stacked: np.ndarray, final: np.ndarray) -> np.ndarray:
        return np.concatenate([stacked[demos.ends - 1, ..., final.shape[-1] :], final], axis=-1)

    observations, finals = nests.map_leaves(stack, demos.observations), demos.final_observations
    finals = None if finals is None else nests.map_leaves(push, observations, finals)
    return replace(demos, observations=observations, final_observations=finals, observation_space=space)
