"""Chooses the episodes that a policy is judged on."""

from dataclasses import replace

import numpy as np

from sb3_ext.common import nests
from sb3_ext.demos import Demonstrations

LONGEST_WINDOW = 1000
_MAX_NUMBERS = 2**27  # in the observations of a sample, which bounds one of images


def hold_out(log: Demonstrations, fraction: float = 0.2) -> np.ndarray:
    """Choose whole episodes to keep out of training. The choice depends only on the number of episodes.

    The log is divided into equal stretches, and one episode is drawn from each. So a log that drifts, or that repeats a
    pattern of shifts, is held out evenly.

    :param log: the episodes
    :param fraction: the share of them to hold out, above 0 and below 1
    :return: [E], true for the held-out episodes. Each side gets at least one, and a lone episode is not held out.
    """
    if not 0 < fraction < 1:
        raise ValueError(f"fraction is {fraction}, but the share to hold out must be above 0 and below 1.")
    held_out = np.zeros(len(log), dtype=bool)
    count = min(max(round(fraction * len(log)), 1), len(log) - 1)
    if count:
        edges = np.arange(count + 1) * len(log) // count
        held_out[np.random.default_rng(0).integers(edges[:-1], edges[1:])] = True
    return held_out


def count_windows(lengths: np.ndarray, longest: int) -> np.ndarray:
    """Return how many windows each episode is cut into, [E]."""
    return -(-lengths // longest)


def sample_windows(
    log: Demonstrations, chosen: np.ndarray, max_steps: int, rng: np.random.Generator, longest: int = LONGEST_WINDOW
) -> tuple[Demonstrations, np.ndarray]:
    """Cut the ``chosen`` episodes, [E], into windows, and draw windows until they have ``max_steps``.

    An episode of up to ``longest`` steps is one window, and a longer one is cut into equal parts.

    :return: the W windows as episodes, in the log's order, and the index of each one's episode in the log, [W]
    """
    counts = count_windows(log.lengths, longest) * chosen
    episodes = np.repeat(np.arange(len(log)), counts)
    parts, whole, count = positions(counts), log.lengths[episodes], counts[episodes]
    firsts = parts * whole // count
    lengths = (parts + 1) * whole // count - firsts

    max_steps = min(max_steps, _MAX_NUMBERS // observation_size(log))
    order = rng.permutation(len(episodes))
    kept = np.sort(order[: np.searchsorted(np.cumsum(lengths[order]), max_steps) + 1])
    starts = log.ends[episodes] - whole + firsts
    steps = np.repeat(starts[kept], lengths[kept]) + positions(lengths[kept])
    windows = replace(
        log,
        observations=nests.rows(log.observations, steps),
        actions=logged_actions(log)[steps],
        rewards=None if log.rewards is None else log.rewards[steps],
        lengths=lengths[kept],
        terminated=(log.terminated[episodes] & (parts == count - 1))[kept],
        final_observations=None,
        names=None,
        subgoals=None,
    )
    return windows, episodes[kept]


def logged_actions(log: Demonstrations) -> np.ndarray:
    """Return the log's actions, [N, ...], or refuse a log that has none."""
    return log.require_actions("judging a policy on a log")


def observation_size(log: Demonstrations) -> int:
    """Count the numbers in one observation."""
    return sum(array[0].size for _, array in nests.leaves(log.observations))


def positions(lengths: np.ndarray) -> np.ndarray:
    """Number the steps of each episode from 0. The lengths [2, 3] give [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
