"""The one way in which environments are made, for training, scoring and showing alike."""

import time
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped, unwrap_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_ext.common.compat import mend_old_gymnasium
from sb3_ext.common.env_checks import checked_observation, read_success
from sb3_ext.common.extras import MissingExtraError, install_hint
from sb3_ext.envs.game_env import GameEnv
from sb3_ext.games import GameError
from zoo.agents.retired import successor
from zoo.agents.spaces import adapt
from zoo.config.atari import done_twice
from zoo.config.env_ids import import_packages, is_atari
from zoo.config.run_config import RunConfig
from zoo.errors import CannotRenderError, InputError, blame_input

_EXTRAS = {
    "box2d": "box2d",
    "mujoco": "mujoco",
    "ale_py": "atari",
    "minatar": "minatar",
    "montezuma": "atari",
}  # by a word of the entry point


class _QuietMonitor(Monitor):
    """Holds its report back from the user's wrappers: they may end the episode first, or write their own."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        self._report = info.pop("episode") if self.needs_reset else None
        return observation, reward, terminated, truncated, info

    def episode(self) -> dict[str, Any]:
        seconds = round(time.time() - self.t_start, 6)
        return self._report or {"r": round(sum(self.rewards), 6), "l": len(self.rewards), "t": seconds}


class Latest(gym.ObservationWrapper):
    """Keeps the task's last observation, for a teacher whose view of the task is not the learner's."""

    latest_observation: Any = None

    def observation(self, observation: Any) -> Any:
        self.latest_observation = observation
        return observation


class Episodes(gym.Wrapper):
    """Knows the episode as the task defines it: with its own rewards, and going on after a lost Atari life."""

    def __init__(self, env: gym.Env, task: gym.Env, monitor: _QuietMonitor, has_time_limit: bool) -> None:
        """``task`` is the part of ``env`` that has the user's wrappers, but is not yet fitted to an algorithm."""
        super().__init__(env)
        self.task = task
        self.monitor = monitor
        self.has_time_limit = has_time_limit
        self.lives: Any = unwrap_wrapper(env, EpisodicLifeEnv)

    @property
    def raw_return(self) -> float:
        return sum(self.monitor.rewards)

    @property
    def lost_life(self) -> bool:
        """Whether the end that was just reported is only that of a life."""
        return self.lives is not None and not self.lives.was_real_done

    @property
    def is_scored_by_success(self) -> bool:
        return self.task.metadata.get("metric") == "success"

    def start(self, seed: int) -> Any:
        """Begin a new episode, even if the last was left with lives to spare. Returns its first observation."""
        if self.lives is not None:
            self.lives.was_real_done = True
        return self.reset(seed=seed)[0]

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return checked_observation(observation, self.observation_space, "the observation of reset"), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation = checked_observation(observation, self.observation_space, terminal=terminated)
        if (terminated or truncated) and not self.lost_life:
            if self.is_scored_by_success:  # in training too, which would otherwise learn of it only at its end
                read_success(info, required=terminated)  # a time limit's wrapper adds none
            info["episode"] = self.monitor.episode()
        if terminated or truncated:  # SB3 keeps it past the reset, which may write to the same arrays
            observation = deepcopy(observation)
        return observation, reward, terminated, truncated, info


Tap = Callable[[gym.Env], gym.Env]


def make_env(
    config: RunConfig, render_mode: str | None = None, raw_tap: Tap | None = None, task_tap: Tap | None = None
) -> Episodes:
    """One environment with its arguments and wrappers. Unasked, none renders: some are ten times slower if they may.

    :param raw_tap: a wrapper to put under the user's
    :param task_tap: one to put over them
    """
    env = make_bare_env(config, render_mode)
    return wrap_env(raw_tap(env) if raw_tap else env, config, task_tap)


def make_bare_env(config: RunConfig, render_mode: str | None = None) -> gym.Env:
    """What ``gym.make`` gives for the configuration's id and arguments."""
    import_packages(config.gym_packages)
    mend_old_gymnasium()
    kwargs: dict[str, Any] = deepcopy(config.env_kwargs) | ({"render_mode": render_mode} if render_mode else {})
    remedy = "Check its env_kwargs." if config.env_kwargs else ""
    with blame_input(f"{config.env} cannot be made", remedy), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*is out of date", category=DeprecationWarning)
        try:
            env = gym.make(config.env, **kwargs)
        except (GameError, MissingExtraError) as error:
            raise InputError(str(error)) from error
        except TypeError as error:
            if render_mode and "'render_mode'" in str(error):
                raise CannotRenderError(f"{config.env} cannot render: its constructor takes no render_mode.") from error
            raise
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            if newer := successor(config.env):
                raise InputError(
                    f"Gymnasium has dropped {config.env}, which needs mujoco-py. Use {newer} or later."
                ) from error
            entry_point = str(gym.spec(config.env).entry_point)
            for word, extra in _EXTRAS.items():
                if word in entry_point:
                    raise InputError(f"{config.env} needs an extra: {install_hint(extra)}") from error
            raise
    if config.spec.self_play and not isinstance(env.unwrapped, GameEnv):
        games = [name for name, spec in gym.registry.items() if str(spec.entry_point).startswith(GameEnv.__module__)]
        raise InputError(
            f"{config.spec.name} needs a game, and {config.env} is not one. These are: {', '.join(games)}."
        )
    if render_mode and render_mode not in env.metadata.get("render_modes", []):
        raise CannotRenderError(f"{config.env} cannot render: {render_mode} is not among its metadata's render_modes.")
    return env


def wrap_env(env: gym.Env, config: RunConfig, task_tap: Tap | None = None) -> Episodes:
    """Add the user's wrappers, then ``task_tap``, then those that fit the spaces to the algorithm."""
    if "frameskip" in done_twice(config):
        warnings.warn(
            f"Both {config.env} and its wrapper skip frames, as they did when this run was first trained. "
            "A new run, or --env-kwargs frameskip:1, leaves the skipping to the wrapper.",
            stacklevel=1,
        )
    env = monitor = _QuietMonitor(env, **config.monitor_kwargs)
    for wrapper in config.env_wrappers:
        env = wrapper.build(env)
    has_time_limit = is_wrapped(env, TimeLimit) or is_atari(config.env)
    task = task_tap(env) if task_tap else env
    return Episodes(adapt(task, config), task, monitor, has_time_limit)


def wrap_vec_env(env: VecEnv, config: RunConfig) -> VecEnv:
    """Add the vectorized wrappers, in RL Zoo's order where that works."""
    for wrapper in config.vec_env_wrappers:
        env = wrapper.build(env)
    # Replay buffers and demonstrations hold what goes into the normalization, so its frames must already be stacked.
    has_buffer = hasattr(config.spec.load_class(), "save_replay_buffer")
    replays = config.spec.imitates or has_buffer
    env = _normalize(_stack(env, config), config) if replays else _stack(_normalize(env, config), config)
    transposed = BaseAlgorithm._wrap_env(env)  # puts an image's channels first
    if transposed is not env and config.normalize is not None and has_buffer:
        assert isinstance(env, VecNormalize)
        return _normalize(BaseAlgorithm._wrap_env(env.venv), config)  # the buffer takes them with the channels first
    return transposed


def _stack(env: VecEnv, config: RunConfig) -> VecEnv:
    frames = config.settings.get("frame_stack") or 1
    if frames == 1:
        return env
    with blame_input(f"{config.settings.origins['frame_stack']}: {config.env}'s frames cannot be stacked"):
        return VecFrameStack(env, frames)


def _normalize(env: VecEnv, config: RunConfig) -> VecEnv:
    if config.normalize is None:
        return env
    space = env.observation_space
    defaults: dict[str, Any] = {"gamma": config.model_kwargs.get("gamma", 0.99), "norm_obs": _has_real_numbers(space)}
    if isinstance(space, spaces.Dict):
        keys = [key for key, part in space.spaces.items() if _has_real_numbers(part)]
        defaults |= {"norm_obs": bool(keys), "norm_obs_keys": keys}
    with blame_input(f"{config.settings.origins['normalize']}: {config.env} cannot be normalized"):
        return VecNormalize(env, **defaults | config.normalize)


def _has_real_numbers(space: spaces.Space) -> bool:
    """A policy scales an image itself, and would not know a normalized one for an image."""
    return isinstance(space, spaces.Box) and not is_image_space(space)


def vec_wrappers(env: VecEnv) -> Iterator[VecEnvWrapper]:
    """From the outermost in."""
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv
