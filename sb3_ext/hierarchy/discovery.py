"""Finds subgoals in demonstrations that name none. E is the number of episodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sb3_ext.common import nests
from sb3_ext.demos import Demonstrations

MIN_EPISODES = 5
_MOST_TIMES = 4  # that something may happen in an episode and still be a milestone
_SHARE = 0.9  # of the episodes, in which it must happen equally often, and in the same order with the others
_MIN_STEPS = 2  # that an option takes, in the median
_MOST_ENTRIES = 4096  # of a part of the observation. One with more is an image, whose pixels mark nothing.
_ORDINALS = ("first", "second", "third", "fourth")


class _Milestone(NamedTuple):
    name: str
    steps: np.ndarray  # [E]: the steps that each episode has taken when it has happened, or NaN if it never does


def discover_subgoals(demonstrations: Demonstrations) -> Demonstrations:
    """Name each step's subgoal after the next milestone of its episode.

    A milestone is an action, or a change of one entry of the observation, that happens equally often in nine episodes
    of ten, at most four times, and in the same order with the other milestones. Picking up a key is one, and a step to
    the left is not. Of milestones that coincide, an action is preferred.

    :param demonstrations: at least five episodes. Their actions count only if each is one whole number.
    :return: the same episodes with ``subgoals`` and ``subgoal_names``, such as ``until action 3`` and ``until the
        end``. If there is no milestone, they are returned as they are.
    """
    demos = demonstrations
    if len(demos) < MIN_EPISODES:
        return demos
    chain = [_Milestone("the start", np.zeros(len(demos))), _Milestone("the end", demos.lengths.astype(float))]
    for milestone in _candidates(demos):
        for place in range(1, len(chain)):
            if _precedes(chain[place - 1], milestone) and _precedes(milestone, chain[place]):
                chain.insert(place, milestone)
                break
    if len(chain) == 2:
        return demos
    # In an episode that skips a milestone, the steps go toward the next one that it has.
    steps = np.array([milestone.steps for milestone in chain[1:]]).T
    subgoals = [
        (np.arange(length)[:, None] < own).argmax(axis=1) for length, own in zip(demos.lengths, steps, strict=True)
    ]
    names = tuple(f"until {milestone.name}" for milestone in chain[1:])
    return replace(demos, subgoals=np.concatenate(subgoals), subgoal_names=names)


def _precedes(first: _Milestone, second: _Milestone) -> bool:
    gaps = second.steps - first.steps
    return np.mean(gaps > 0) >= _SHARE and np.nanmedian(gaps) >= _MIN_STEPS


def _candidates(demos: Demonstrations) -> Iterator[_Milestone]:
    """Yield the milestones among the actions, and then those among the observation's entries."""
    firsts = demos.ends - demos.lengths
    if (actions := demos.actions) is not None and actions.size == demos.n_steps and not (actions % 1).any():
        for action in np.unique(actions).astype(int):
            yield from _regular(demos, actions.ravel() == action, f"action {action}")
    for path, array in nests.leaves(demos.observations):
        entries = array.reshape(demos.n_steps, -1)
        for index in range(entries.shape[1] if entries.shape[1] <= _MOST_ENTRIES else 0):
            changes = entries[:, index] != np.roll(entries[:, index], -1)
            changes[firsts - 1] = False
            place = f"[{', '.join(map(str, np.unravel_index(index, array.shape[1:])))}]" if array.ndim > 1 else ""
            yield from _regular(demos, changes, f"change of observation{nests.subscript(path)}{place}")


def _regular(demos: Demonstrations, happens: np.ndarray, name: str) -> Iterator[_Milestone]:
    """Yield a milestone for each time that something happens in an episode, if it is as often in nearly all."""
    firsts = demos.ends - demos.lengths
    counts = np.add.reduceat(happens, firsts, dtype=int)
    usual = np.bincount(counts).argmax()
    if not 0 < usual <= _MOST_TIMES or np.mean(counts == usual) < _SHARE:
        return
    rows = np.flatnonzero(happens)
    for time in range(usual):
        own = rows.take(np.cumsum(counts) - counts + time, mode="clip")
        yield _Milestone(
            name if usual == 1 else f"the {_ORDINALS[time]} {name}", np.where(counts > time, own + 1 - firsts, np.nan)
        )
