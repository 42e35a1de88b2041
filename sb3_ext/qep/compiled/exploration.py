"""The actions that collection takes, on either path. This is plain Python, and so its own twin.

A random action is held for a random time, as in Dabney et al., "Temporally-Extended ε-Greedy Exploration" (2021).
"""

import math
from typing import NamedTuple

import numpy as np

from sb3_ext.compiled.cache import jit
from sb3_ext.compiled.lanes import kernel

N_DRAWS = 5


class Exploration(NamedTuple):
    """The present ε, QEP's arguments of these names, and the attributes of its ``Branches``."""

    rate: float
    max_action_repeat: int
    action_sigma: float
    starts: np.ndarray
    continuous: bool


@jit
def explore(
    settings: Exploration,
    turns: np.ndarray,
    holds: np.ndarray,
    horizon: int,
    greedy: np.ndarray,
    outputs: np.ndarray,
    masks: np.ndarray,
    draws: np.ndarray,
    held: np.ndarray,
    actions: np.ndarray,
    explored: np.ndarray,
) -> None:
    """Set ``actions``, [n_envs, N], and ``explored``, [n_envs], which marks those that ``horizon`` would not take.

    turns: [n_envs], the horizon that each follows, or -1 for the actor. holds: [n_envs], whether it holds its
    random actions. greedy: [H, n_envs, N], the critic's actions.
    outputs: the actor's. masks: [n_envs, O]. draws: [n_envs, N, N_DRAWS], uniform. held: [n_envs, N, 2], each
    branch's random action and the steps for which it is still held.
    """
    # A run lasts k steps or more with the chance 1 / k. Runs start so often that a share ε of all steps is random.
    mean_run = 0.0
    for k in range(1, settings.max_action_repeat + 1):
        mean_run += 1 / k
    for env in range(len(actions)):
        explored[env] = False
        start_chance = settings.rate / (settings.rate + mean_run * (1 - settings.rate)) if holds[env] else settings.rate
        for branch in range(actions.shape[1]):
            first, end, draw, run = (
                settings.starts[branch],
                settings.starts[branch + 1],
                draws[env, branch],
                held[env, branch],
            )
            if not settings.continuous and not masks[env, first + int(run[0])]:
                run[1] = 0
            if not run[1] and draw[0] < start_chance:
                run[0] = (
                    2 * draw[1] - 1
                    if settings.continuous
                    else _sample(outputs[env], masks[env], first, end, 0.0, draw[1])
                )
                run[1] = min(int(1 / (1 - draw[2])), settings.max_action_repeat) if holds[env] else 1
            action = 1.0 * greedy[turns[env], env, branch]
            if run[1]:
                action = run[0]
            elif settings.continuous:
                action = min(max(outputs[env, branch], -1.0), 1.0) if turns[env] < 0 else action
                noise = math.sqrt(-2 * math.log(1 - draw[3])) * math.cos(2 * math.pi * draw[4])
                action = min(max(action + settings.action_sigma * noise, -1.0), 1.0)
            elif turns[env] < 0:
                action = _sample(outputs[env], masks[env], first, end, 1.0, draw[1])
            actions[env, branch] = action
            if settings.continuous:  # no action is exactly the best, but those of the first horizon are near it
                explored[env] |= run[1] > 0 or turns[env] > 0
            else:
                explored[env] |= action != greedy[horizon, env, branch]
            run[1] = max(run[1] - 1, 0)


@kernel
def _sample(logits: np.ndarray, masks: np.ndarray, first: int, end: int, sharpness: float, draw: float) -> float:
    """An allowed option of one branch, by the softmax of ``sharpness`` times its logits."""
    top, mass, chosen = -math.inf, 0.0, 0.0
    for j in range(first, end):
        top = max(top, logits[j]) if masks[j] else top
    for j in range(first, end):
        mass += math.exp(sharpness * (logits[j] - top)) if masks[j] else 0.0
    mass *= draw
    for j in range(first, end):
        if masks[j] and not mass < 0:
            chosen, mass = j - first, mass - math.exp(sharpness * (logits[j] - top))
    return chosen
