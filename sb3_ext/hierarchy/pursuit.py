"""Acting on two levels, from observations alone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch as th

from sb3_ext.common.compat import first_values
from sb3_ext.hierarchy.losses import choose

if TYPE_CHECKING:
    from sb3_ext.hierarchy.policies import LowLevel, MetaPolicy


class Pursuit(NamedTuple):
    """The ``state`` of ``predict``. Each part is [B]."""

    subgoal: np.ndarray
    steps: np.ndarray
    """taken toward it so far"""


@th.no_grad()
def pursue(
    meta: "MetaPolicy", low: "LowLevel", observation: Any, state: Any, episode_start: Any, deterministic: bool
) -> tuple[np.ndarray, Pursuit]:
    """As ``predict``. A new subgoal follows an episode's start, a time-out, or the low level's word that it is over."""
    meta.set_training_mode(False)
    low.set_training_mode(False)
    tensors, is_batch = meta.obs_to_tensor(observation)
    scores, endings = low(tensors)
    rows, temperature = np.arange(len(scores)), 0.0 if deterministic else meta.temperature
    subgoal, steps = _checked(state, *endings.shape)
    is_over = (endings.cpu().numpy()[rows, subgoal] > 0) | (steps >= low.max_subgoal_steps) | (steps == 0)
    if episode_start is not None:
        if np.size(episode_start) not in (1, len(rows)):
            raise ValueError(
                f"episode_start has {np.size(episode_start)} flags, but there are {len(rows)} observations."
            )
        is_over |= np.asarray(episode_start, bool)
    if is_over.any():
        subgoal = np.where(is_over, choose(meta(tensors), temperature).cpu().numpy(), subgoal)
    actions = choose(scores[rows, subgoal], temperature).cpu().numpy() + first_values(low.action_space)
    return actions if is_batch else actions.squeeze(0), Pursuit(subgoal, np.where(is_over, 0, steps) + 1)


def delegate(
    meta: "MetaPolicy", controllers: Sequence[Any], observation: Any, deterministic: bool
) -> tuple[np.ndarray, Pursuit]:
    """As ``predict``, with an agent for each subgoal. These cannot say when theirs is over, so each step chooses."""
    subgoal = meta.predict(observation, deterministic=deterministic)[0]
    offers = {one: controllers[one].predict(observation, deterministic=deterministic)[0] for one in np.unique(subgoal)}
    actions = np.array([offers[one][row] for row, one in np.ndenumerate(subgoal)])
    return actions if subgoal.ndim else actions.squeeze(0), Pursuit(subgoal.reshape(-1), np.ones(subgoal.size, int))


def _checked(state: Any, batch: int, n_subgoals: int) -> Pursuit:
    if state is None:
        return Pursuit(np.zeros(batch, int), np.zeros(batch, int))
    parts = [np.asarray(part) for part in state]
    if [(part.shape, part.dtype.kind) for part in parts] != [((batch,), "i")] * 2 or not np.isin(
        parts[0], range(n_subgoals)
    ).all():
        raise ValueError(
            f"state is not that of this model for {batch} observation{'s' * (batch > 1)}. "
            "Pass what the last call of predict returned, or None."
        )
    return Pursuit(*parts)
