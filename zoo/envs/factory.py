"""The one place where environments are made, for training, evaluation and rendering alike.

From the inside out, an environment is:

- what ``gym.make`` returns, inside a ``Monitor``;
- the user's ``env_wrapper``, and ``SymbolObservation`` if there is still text to observe. Up to here, the zoo
  calls it the *task*;
- the wrappers that adapt its spaces to the algorithm, and an ``EpisodeMonitor``;
- once it is vectorized, the user's ``vec_env_wrapper``, normalization, frame stacking and image transposition.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_ext.common import compat
from sb3_ext.common.extras import MissingExtraError, install_hint
from sb3_ext.common.symbols import has_text
from sb3_ext.envs.symbols import SymbolObservation, is_minigrid
from sb3_ext.games import GameError
from zoo.config.env_ids import import_packages, is_atari, is_log
from zoo.config.run_config import RunConfig
from zoo.envs.log_spaces import SpacesOnlyEnv
from zoo.envs.retired import successor
from zoo.envs.spaces import adapt
from zoo.envs.wrappers import EpisodeMonitor, QuietMonitor
from zoo.errors import CannotRenderError, InputError, blame_input

# The extra that an environment needs, by a word in its entry point.
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "ale_py": "atari", "minatar": "minatar", "montezuma": "atari"}

WrapperFactory = Callable[[gym.Env], gym.Env]
"""A wrapper's class, or any function that wraps an environment."""


def make_env(
    config: RunConfig,
    render_mode: str | None = None,
    inner_wrapper: WrapperFactory | None = None,
    outer_wrapper: WrapperFactory | None = None,
) -> EpisodeMonitor:
    """Make one environment with all its wrappers but the vectorized ones.

    :param config: gives the id, the arguments and the wrappers
    :param render_mode: None unless frames are needed, as some environments are ten times slower with a render mode
    :param inner_wrapper: an extra wrapper to apply before the user's
    :param outer_wrapper: an extra wrapper to apply after the user's, and before the spaces are adapted
    """
    env = make_bare_env(config, render_mode)
    return wrap_env(inner_wrapper(env) if inner_wrapper else env, config, outer_wrapper)


def make_bare_env(config: RunConfig, render_mode: str | None = None) -> gym.Env:
    """Call ``gym.make`` with the configuration's id and arguments, and explain its failures."""
    if is_log(config.env):
        if (schema := config.schema) is None:
            raise InputError(f"{config.env} names a log. Pass the id of an environment as --env.")
        return SpacesOnlyEnv(schema)
    import_packages(config.gym_packages)
    compat.mend_old_gymnasium()
    kwargs: dict[str, Any] = config.env_kwargs | ({"render_mode": render_mode} if render_mode else {})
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
                message = f"Gymnasium has dropped {config.env}, which needs mujoco-py. Use {newer} or later."
                raise InputError(message) from error
            for word, extra in _EXTRAS.items():
                if word in str(gym.spec(config.env).entry_point):
                    raise InputError(f"{config.env} needs an extra: {install_hint(extra)}") from error
            raise
    config.spec.source.check_env(env, config.env)
    if render_mode and render_mode not in env.metadata.get("render_modes", []):
        raise CannotRenderError(f"{config.env} cannot render: {render_mode} is not among its metadata's render_modes.")
    return env


def wrap_env(env: gym.Env, config: RunConfig, outer_wrapper: WrapperFactory | None = None) -> EpisodeMonitor:
    """Add a monitor, the user's wrappers, ``outer_wrapper``, and those that adapt the spaces to the algorithm."""
    if config.skips_frames_twice:
        warnings.warn(
            f"Both {config.env} and its wrapper skip frames, as they did when this run was first trained. "
            "A new run, or --env-kwargs frameskip:1, leaves the skipping to the wrapper.",
            stacklevel=1,
        )
    env = monitor = QuietMonitor(env, **config.monitor_kwargs)
    for wrapper in config.env_wrappers:
        env = wrapper.build(env)
    if has_text(env.observation_space):
        env = SymbolObservation(env, one_hot=False)  # demonstrations keep the symbols, which take less room
    has_time_limit = is_wrapped(env, TimeLimit) or is_atari(config.env) or is_minigrid(env)
    task = outer_wrapper(env) if outer_wrapper else env
    return EpisodeMonitor(adapt(task, config), task, monitor, has_time_limit)


def wrap_vec_env(env: VecEnv, config: RunConfig) -> VecEnv:
    """Add the vectorized wrappers. They are in RL Zoo's order, unless a replay buffer needs another."""
    for wrapper in config.vec_env_wrappers:
        env = wrapper.build(env)
    # Replay buffers and demonstrations hold unnormalized observations, so their frames must be stacked first.
    has_buffer = hasattr(config.spec.load_class(), "save_replay_buffer")
    stacks_first = has_buffer or config.spec.source.takes_demonstrations
    env = _normalize(_stack(env, config), config) if stacks_first else _stack(_normalize(env, config), config)
    transposed = compat.wrap_env(env)  # puts an image's channels first
    if transposed is not env and config.normalize is not None and has_buffer:
        assert isinstance(env, VecNormalize)
        return _normalize(compat.wrap_env(env.venv), config)  # the buffer stores images with their channels first
    return transposed


def _stack(env: VecEnv, config: RunConfig) -> VecEnv:
    if config.frame_stack == 1:
        return env
    with blame_input(f"{config.origin('frame_stack')}: {config.env}'s frames cannot be stacked"):
        return VecFrameStack(env, config.frame_stack)


def _normalize(env: VecEnv, config: RunConfig) -> VecEnv:
    if config.normalize is None:
        return env
    space = env.observation_space
    gamma = config.model_kwargs.get("gamma")
    defaults: dict[str, Any] = {"gamma": 0.99 if gamma is None else gamma, "norm_obs": has_real_numbers(space)}
    if isinstance(space, spaces.Dict):
        keys = [key for key, part in space.spaces.items() if has_real_numbers(part)]
        defaults |= {"norm_obs": bool(keys), "norm_obs_keys": keys}
    with blame_input(f"{config.origin('normalize')}: {config.env} cannot be normalized"):
        return VecNormalize(env, **defaults | config.normalize)


def has_real_numbers(space: spaces.Space) -> bool:
    """Whether a space is normalized by default. Images are not, as the policy recognizes and scales them itself."""
    return isinstance(space, spaces.Box) and not is_image_space(space)


def vec_wrappers(env: VecEnv) -> Iterator[VecEnvWrapper]:
    """Yield the wrappers of a ``VecEnv``, from the outermost to the innermost."""
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv
