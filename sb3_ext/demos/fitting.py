"""Checks demonstrations against an environment, and converts them to its shapes and dtypes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ext.common.compat import first_values
from sb3_ext.common.nests import Nest
from sb3_ext.common.symbols import minigrid_space
from sb3_ext.demos.demonstrations import Demonstrations
from sb3_ext.demos.tasks import split_at_time_limit, warn_of_other_kwargs

# How far outside a Box a value may lie, as a fraction of its width. A log rounds its actions, and environments do not
# keep strictly to the bounds that they declare for observations.
SLACK = {"action": 1e-4, "observation": 0.25}


def fit_demonstrations(
    demos: Demonstrations,
    observation_space: spaces.Space,
    action_space: spaces.Space | None,
    spec: EnvSpec | None = None,
) -> Demonstrations:
    """Check demonstrations against two spaces, and convert them to the spaces' shapes and dtypes.

    Every learner does this with the demonstrations that it is given. What does not fit raises ``DemonstrationError``.

    :param demos: the demonstrations to check
    :param observation_space: the space that the observations must lie in
    :param action_space: the space that the actions must lie in. Those just outside it, by rounding, are clipped. It may
        be None if there are no actions.
    :param spec: the environment's ``EnvSpec``, or None. Its id and arguments are compared with those of the
        demonstrations, and its time limit tells time-outs from terminal states where they do not.
    :return: demonstrations in these spaces. Arrays that already fit are not copied.
    """
    if spec is not None:
        if demos.env_id is not None and _task(spec.id) != _task(demos.env_id):
            raise demos.error(f"they are of {demos.env_id}, not of {spec.id}")
        warn_of_other_kwargs(demos, spec)
    demos = split_at_time_limit(demos, spec)
    trusted = (spec is not None and demos.env_id is not None) or demos.observation_space == observation_space
    fields = {"observations": _fit(demos, "observation", demos.observations, observation_space, False, trusted)}
    if demos.actions is not None:
        fields["actions"] = _fit_actions(demos, action_space)
    if demos.final_observations is not None:
        final = demos.final_observations
        fields["final_observations"] = _fit(demos, "observation", final, observation_space, True, trusted)
    if not demos.tells_timeouts and spec is not None and spec.max_episode_steps:
        fields |= {"terminated": demos.terminated & (demos.lengths < spec.max_episode_steps), "tells_timeouts": True}
    return replace(demos, observation_space=observation_space, action_space=action_space, **fields)


def _fit_actions(demos: Demonstrations, space: Any) -> np.ndarray:
    actions = _fit(demos, "action", demos.actions, space, False, False)
    if demos.action_space is not None and not (_same_actions(demos.action_space, space) or _are_raw(demos)):
        remedy = ". Pass the environment's spaces to load_demonstrations" * ("columns" in demos.metadata)
        raise demos.error(f"they were made with the actions {demos.action_space}, not with {space}{remedy}")
    return actions


def _task(env_id: str) -> str:
    """Strip an id of its package, namespace and version, so that seals/CartPole-v0 becomes CartPole."""
    return env_id.rpartition(":")[2].rpartition("/")[2].rsplit("-v", 1)[0]


def _same_actions(first: spaces.Space, second: spaces.Space) -> bool:
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return all(np.allclose(getattr(first, end).ravel(), getattr(second, end).ravel()) for end in ("low", "high"))
    return type(first) is type(second) and spaces.flatdim(first) == spaces.flatdim(second)


def _are_raw(demos: Demonstrations) -> bool:
    """Return whether the actions are a log's own numbers, whose space is no more than what that log happens to have."""
    columns = demos.metadata.get("columns")
    if not isinstance(columns, dict) or "actions" not in columns or "given_spaces" in columns:
        return False
    choices = [columns.get("values", {}).get(name) for name in columns["actions"]]
    return not any(choices) or all(values and values == list(range(len(values))) for values in choices)


def _fit(demos: Demonstrations, what: str, nest: Nest, space: spaces.Space, final: bool, trusted: bool) -> Nest:
    """Check and convert the observations or the actions, which messages call ``what``.

    ``final`` says that they have a row for each episode. ``trusted`` values are known to come from this space's
    environment, so the bounds of a ``Box`` of floats are not checked.
    """
    if isinstance(space, spaces.Dict) and isinstance(nest, dict) and nest.keys() == space.spaces.keys():
        return {key: _fit(demos, f"{what}[{key!r}]", nest[key], part, final, trusted) for key, part in space.items()}
    if isinstance(space, spaces.Tuple) and isinstance(nest, tuple) and len(nest) == len(space):
        return tuple(_fit(demos, f"{what}[{i}]", nest[i], part, final, trusted) for i, part in enumerate(space))
    if isinstance(space, spaces.MultiBinary) and getattr(nest, "shape", ())[3:] == (3,):
        grid = minigrid_space(nest.shape[1:])  # which `SymbolObservation` may have made one-hot
        if spaces.flatdim(grid) == space.n:
            nest = np.array([*map(grid.one_hot, _fit(demos, what, nest, grid, final, trusted))])
    array = _shaped(nest, space) if isinstance(nest, np.ndarray) else None
    if array is None:
        raise demos.error(
            f"{demos.place(0, final)}: the {what} has {_describe(nest)}, but the environment's is {brief(space)}. "
            "They may be of another environment, or of other env_kwargs or wrappers"
        )
    low, high = space_bounds(space)
    outside = f"which is outside {brief(space)}"
    if np.dtype(space.dtype).kind != "f":
        demos.refuse_where(lambda x: (x < low) | (x > high) | (x % 1 != 0), what, array, final, outside)
        return array.astype(space.dtype, copy=False)
    is_action = what == "action"
    if is_action and array.dtype.kind != "f" and demos.action_space is None:
        raise demos.error(
            f"{demos.place(0)}: the action is of the type {array.dtype}, but the environment's is {brief(space)}. "
            "They may be of another environment; if not, save the actions as floats"
        )
    if not trusted:
        width = np.where(np.isfinite(high - low), high - low, 1.0 if is_action else np.inf)
        slack = SLACK["action" if is_action else "observation"] * width
        hint = "" if is_action else ". They may be of another environment, or normalized"
        demos.refuse_where(lambda x: (x < low - slack) | (x > high + slack), what, array, final, outside + hint)
    if array.dtype != space.dtype:
        largest = np.finfo(space.dtype).max
        demos.refuse_where(lambda x: np.abs(x) > largest, what, array, final, f"which {space.dtype} cannot hold")
    if is_action and ((array.min(axis=0) < low).any() or (array.max(axis=0) > high).any()):
        array = array.clip(low, high)
    return array.astype(space.dtype, copy=False)


def _shaped(array: np.ndarray, space: spaces.Space) -> np.ndarray | None:
    """Give the rows the space's shape, or return None if they cannot have it.

    They may differ from it by axes of length 1, by being flat, or by having their channels last.
    """
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return None
    own, wanted = array.shape[1:], space.shape or ()
    if own != wanted and len(own) == 3 and is_image_space(space) and (own[2], *own[:2]) == wanted:
        return array.transpose(0, 3, 1, 2)
    flat = own == (math.prod(wanted),) and not is_image_space(space)
    if flat or [n for n in own if n != 1] == [n for n in wanted if n != 1]:
        return array.reshape(len(array), *wanted)
    return None


def space_bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a space's lowest and highest values."""
    if isinstance(space, spaces.Box):
        return space.low.astype(np.float64), space.high.astype(np.float64)
    if isinstance(space, spaces.MultiBinary):
        return np.array(0), np.array(1)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return first_values(space), first_values(space) + counts - 1


def _describe(nest: Nest) -> str:
    if isinstance(nest, dict):
        return f"the keys {list(nest)}"
    return f"{len(nest)} parts" if isinstance(nest, tuple) else f"the shape {nest.shape[1:]}"


def brief(space: spaces.Space) -> str:
    """Describe a space in one short line."""
    text = " ".join(str(space).split())
    if len(text) <= 100:
        return text
    if isinstance(space, spaces.Dict):
        return f"a Dict with the keys {list(space)}"
    return f"a {type(space).__name__}" + (f" of the shape {space.shape}" if space.shape else "")
