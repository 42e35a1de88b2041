"""The type that holds demonstrations, whatever format they came from."""

import hashlib
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from sb3_ext.common import nests
from sb3_ext.common.nests import Nest
from sb3_ext.common.symbols import without_text
from sb3_ext.demos.arrays import Growing, chunks, count_rows
from sb3_ext.demos.categories import listed
from sb3_ext.demos.native import ARRAY_FIELDS, write_fields
from sb3_ext.demos.subgoal_labels import match_subgoals, number_subgoals

STATES_ALONE = "AdRIL (--algo adril) learns from states alone"


class DemonstrationError(ValueError):
    """Raised when demonstrations cannot be read or used. The episodes and steps in its message count from 0."""


class Episode(NamedTuple):
    """One episode of T steps.

    :param observations: [T, ...], or [T + 1, ...] if the observation after the last action is known. They may be
        dictionaries and tuples of such arrays.
    :param actions: [T, ...], or None if they are not known. The last observation is then the final one, unless there
        is a reward for it too.
    :param rewards: [T], or None if they are not known
    :param terminated: true if the episode reached a terminal state, and false if it timed out or was stopped
    """

    observations: Nest
    actions: np.ndarray | None = None
    rewards: np.ndarray | None = None
    terminated: bool = False


class Transitions(NamedTuple):
    """N steps, each with the observation that followed it.

    :param observations: [N, ...], the observations in which the actions were taken
    :param actions: [N, ...], or None if they are not known
    :param next_observations: [N, ...], the observations after the actions
    :param terminated: [N], true where a step reached a terminal state
    :param ends: [N], true at each episode's last step, including time-outs
    """

    observations: Nest
    actions: np.ndarray | None
    next_observations: Nest
    terminated: np.ndarray
    ends: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations:
    """E episodes with N steps in all, stored end to end. ``len`` counts the episodes, and a slice selects some.

    :param observations: [N, ...], the observations in which the actions were taken. They may be dictionaries and
        tuples of such arrays. Text under a key becomes numbers, as in ``SymbolObservation``.
    :param actions: [N, ...], or None if only the states are known
    :param lengths: [E], the number of steps in each episode
    :param terminated: [E], true where an episode reached a terminal state, and false where it timed out or was stopped
    :param final_observations: [E, ...], the observation after each episode's last action, or None if they are not known
    :param rewards: [N], or None if they are not known
    :param tells_timeouts: false if ``terminated`` may be true for time-outs too, as in the files of ``imitation``
    :param env_id: the id of the environment that they were recorded in, or None if it is not known
    :param observation_space: that environment's observation space, or None if it is not known
    :param action_space: that environment's action space, or None if it is not known
    :param metadata: any further facts that JSON can hold
    :param source: how messages refer to the demonstrations, such as by their file's name
    :param names: [E], how messages refer to the episodes. None means by their index.
    :param subgoals: [N], each step's index in ``subgoal_names``, or -1 where it names none; or None if no step does.
        ``with_subgoals`` sets both from labels.
    :param subgoal_names: the subgoals' names
    """

    observations: Nest
    actions: np.ndarray | None
    lengths: np.ndarray
    terminated: np.ndarray
    final_observations: Nest = None
    rewards: np.ndarray | None = None
    tells_timeouts: bool = True
    env_id: str | None = None
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    source: str = "The demonstrations"
    names: np.ndarray | None = None
    subgoals: np.ndarray | None = None
    subgoal_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ARRAY_FIELDS:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, nests.map_leaves(np.asarray, getattr(self, name)))
        for name in ("observations", "final_observations", "observation_space"):
            object.__setattr__(self, name, without_text(getattr(self, name)))
        object.__setattr__(self, "subgoal_names", tuple(self.subgoal_names))
        self._check_layout()
        object.__setattr__(self, "lengths", self.lengths.astype(np.int64, copy=False))
        object.__setattr__(self, "terminated", self.terminated.astype(bool, copy=False))
        for what, array, final in self._columns():
            if array.dtype.kind == "f":
                self.refuse_where(lambda part: ~np.isfinite(part), what, array, final, "which is not a finite number")

    def _columns(self) -> Iterator[tuple[str, np.ndarray, bool]]:
        """Yield each array as its name, the array, and whether it has a row for each episode rather than each step."""
        for what, nest, final in (
            ("observation", self.observations, False),
            ("action", self.actions, False),
            ("reward", self.rewards, False),
            ("subgoal", self.subgoals, False),
            ("observation", self.final_observations, True),
        ):
            for path, array in nests.leaves(nest) if nest is not None else ():
                yield what + nests.subscript(path), array, final

    def _check_layout(self) -> None:
        if self.lengths.size == 0 or not list(nests.leaves(self.observations)):
            raise self.error("there is no episode; it is empty")
        if self.lengths.ndim != 1 or self.lengths.dtype.kind not in "iu" or np.shape(self.terminated) != (len(self),):
            raise self.error("lengths must be whole numbers, one an episode, with a flag in terminated for each")
        if (self.lengths < 1).any():
            raise self.error(f"episode {self._name(int(np.argmax(self.lengths < 1)))} is empty")
        if not isinstance(self.actions, np.ndarray | None):
            raise self.error("the actions are dictionaries or tuples, which no learner takes")
        for what, array, final in self._columns():
            if array.dtype.kind not in "biuf" or array.ndim == 0:
                raise self.error(f"the {what}s are not an array of numbers with a row for each step")
            wanted = len(self) if final else self.n_steps
            if len(array) < wanted:
                raise self.error(f"{self.place(len(array), final)} has no {what}; the data are cut off")
            if len(array) > wanted:
                raise self.error(f"there are {len(array):,} {'final ' * final}{what}s, where {wanted:,} are expected")
        if self.rewards is not None and self.rewards.ndim != 1:
            raise self.error(f"a step's reward has the shape {self.rewards.shape[1:]}, but it must be one number")
        if self.subgoals is not None:
            if self.subgoals.ndim != 1 or self.subgoals.dtype.kind not in "iu":
                raise self.error("a step's subgoal must be one index. `with_subgoals` takes other labels")
            count = len(self.subgoal_names)
            why = f"but subgoal_names has {count}. `with_subgoals` takes labels of any kind"
            self.refuse_where(lambda part: (part < -1) | (part >= count), "subgoal", self.subgoals, False, why)
        if self.final_observations is not None and _layout(self.final_observations) != _layout(self.observations):
            raise self.error("the final observations do not have the shape of the others")

    @classmethod
    def from_episodes(cls, episodes: Iterable[Episode], **fields: Any) -> Self:
        """Join episodes into demonstrations.

        If only some have a final observation, the others are treated as ``completed`` treats them, with a warning.

        :param episodes: the episodes, which are read one at a time
        :param fields: any of the constructor's arguments from ``tells_timeouts`` on
        :return: the demonstrations
        """
        source = fields.get("source", cls.source)
        columns: Any = None
        lengths, terminated, has_final, layout = [], [], [], None
        for index, episode in enumerate(episodes):
            parts, is_complete = _episode_fields(episode, f"{source}: episode {index}")
            if _layout(parts) != (layout := layout or _layout(parts)):
                raise DemonstrationError(
                    f"{source}: episode {index}, step 0 has {_describe(_layout(parts))}, but episode 0 has "
                    f"{_describe(layout)}. It may be cut off, or of another environment."
                )
            columns = columns or nests.map_leaves(Growing, parts)
            nests.map_leaves(Growing.add, columns, parts)
            lengths.append(count_rows(parts["observations"]))
            terminated.append(episode.terminated)
            has_final.append(is_complete)
        if columns is None:
            raise DemonstrationError(f"{source}: there is no episode; it is empty.")
        arrays = {"actions": None} | nests.map_leaves(Growing.array, columns)
        if not any(has_final):
            del arrays["final_observations"]
        demos = cls(lengths=np.array(lengths), terminated=np.array(terminated), **arrays, **fields)
        if all(has_final) or not any(has_final):
            return demos
        warnings.warn(
            f"{source}: episode {has_final.index(False)} lacks the observation after its last action, which others "
            f"have. Such an episode loses its last step{', unless it terminated' * (demos.actions is not None)}.",
            stacklevel=2,
        )
        return demos._without_last_steps(demos._needs_final & ~np.array(has_final), demos.final_observations)

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"<Demonstrations of {self.env_id or 'an unnamed environment'}: {self.summary()}>"

    def __getitem__(self, episodes: slice) -> Self:
        """Select consecutive episodes. The result's arrays are views of these."""
        if not isinstance(episodes, slice) or episodes.step not in (None, 1):
            raise TypeError("Demonstrations take a slice such as [:3]. `episodes` gives them one by one.")
        chosen = range(len(self))[episodes]
        if not chosen:
            raise self.error(f"the slice takes none of the {len(self):,} episodes")
        steps = slice(self.ends[chosen[0]] - self.lengths[chosen[0]], self.ends[chosen[-1]])
        return self._select(steps, episodes, self.lengths, self.final_observations)

    def select(self, episodes: np.ndarray) -> Self:
        """Select any of the episodes. The result's arrays are copies.

        :param episodes: [E], true for each episode to keep
        :return: those episodes, in their order. Messages name them as they do here.
        """
        episodes = np.asarray(episodes)
        if episodes.dtype != bool or episodes.shape != (len(self),):
            raise TypeError(f"`select` takes a boolean mask with an entry for each of the {len(self):,} episodes.")
        if not episodes.any():
            raise self.error(f"the mask takes none of the {len(self):,} episodes")
        chosen = self._select(np.repeat(episodes, self.lengths), episodes, self.lengths, self.final_observations)
        return chosen if self.names is not None else replace(chosen, names=np.flatnonzero(episodes))

    def _select(self, steps: Any, episodes: Any, lengths: np.ndarray, final_observations: Nest) -> Self:
        """Index the steps and the episodes, with these ``lengths`` and ``final_observations`` for all E episodes."""
        return replace(
            self,
            observations=nests.rows(self.observations, steps),
            actions=_rows_or_none(self.actions, steps),
            lengths=lengths[episodes],
            terminated=self.terminated[episodes],
            final_observations=_rows_or_none(final_observations, episodes),
            rewards=_rows_or_none(self.rewards, steps),
            names=_rows_or_none(self.names, episodes),
            subgoals=_rows_or_none(self.subgoals, steps),
        )

    def without_actions(self) -> Self:
        """Forget the actions, to learn from the states alone.

        :return: the same episodes, whose ``actions`` are None. The other arrays are not copied.
        """
        return self if self.actions is None else replace(self, actions=None)

    def require_actions(self, user: str) -> np.ndarray:
        """Return the actions, or raise a ``DemonstrationError`` if there are none.

        :param user: what needs them, for the message, such as ``"BC"``
        :return: the actions, [N, ...]
        """
        if self.actions is None:
            raise self.error(f"there are no actions, and {user} needs them. {STATES_ALONE}")
        return self.actions

    def with_subgoals(self, labels: Any, names: Sequence[str] | None = None) -> Self:
        """Name the subgoal that the expert pursued at each step.

        :param labels: a text or a whole number for each step of all episodes, [N]. None, NaN and "" stand for none.
        :param names: all subgoals in their order, which refuses any other label; or None to take them from the labels
        :return: the same episodes with ``subgoals`` and ``subgoal_names``, unless no step has a label
        """
        subgoals, found = number_subgoals(labels)
        labelled = replace(self, subgoals=subgoals, subgoal_names=found)  # which checks their number
        if names is None:
            return labelled if found else self.without_subgoals()
        return replace(self, subgoals=self._renumbered(subgoals, found, names), subgoal_names=tuple(names))

    def without_subgoals(self) -> Self:
        """Forget the subgoals.

        :return: the same episodes, whose ``subgoals`` are None. The other arrays are not copied.
        """
        return self if self.subgoals is None else replace(self, subgoals=None, subgoal_names=())

    def require_subgoals(self, user: str, names: Sequence[str] | None = None) -> np.ndarray:
        """Return the subgoals, or raise a ``DemonstrationError`` that names a step whose subgoal is missing or unknown.

        :param user: what needs them, for the message, such as ``"HgDAgger"``
        :param names: the subgoals that it knows, or None for ``subgoal_names``. Steps may also name them by index.
        :return: each step's index in ``names``, [N]
        """
        if self.subgoals is None:
            raise self.error(f"there are no subgoals, and {user} needs one for each step. Add a column subgoal")
        if (is_missing := self.subgoals < 0).any():
            count = f"{is_missing.sum():,} of {self.n_steps:,}"
            raise self.error(f"{self.place(int(is_missing.argmax()))} has no subgoal ({count} steps). Fill them in")
        return self.subgoals if names is None else self._renumbered(self.subgoals, self.subgoal_names, names)

    def _renumbered(self, subgoals: np.ndarray, own: Sequence[str], names: Sequence[str]) -> np.ndarray:
        """Turn indices into ``own`` into indices into ``names``."""
        indices = np.append(match_subgoals(own, names), -1)[subgoals]
        if (is_unknown := (indices < 0) & (subgoals >= 0)).any():
            row = int(is_unknown.argmax())
            problem = f"the subgoal is {own[subgoals[row]]!r}, which is none of {listed(names)}"
            raise self.error(f"{self.place(row)}: {problem}")
        return indices

    def save(self, path: str | Path) -> None:
        """Save in this project's own format, which keeps the spaces and the metadata and uses no pickle.

        :param path: the ``.npz`` file to write
        """
        write_fields(Path(path), vars(self))

    @cached_property
    def ends(self) -> np.ndarray:
        """The index of the row after each episode's last, [E]."""
        return np.cumsum(self.lengths)

    @property
    def n_steps(self) -> int:
        """The number of steps in all episodes, N."""
        return int(self.ends[-1])

    @property
    def option_starts(self) -> np.ndarray:
        """The rows in which a subgoal is chosen: each episode's first, and wherever it changes. Without any, none."""
        if self.subgoals is None:
            return np.zeros(0, int)
        return np.union1d(self.ends - self.lengths, np.flatnonzero(np.diff(self.subgoals)) + 1)

    @property
    def returns(self) -> np.ndarray | None:
        """The undiscounted return of each episode, [E], or None if the rewards are not known."""
        starts = self.ends - self.lengths
        return None if self.rewards is None else np.add.reduceat(self.rewards, starts, dtype=np.float64)

    def summary(self) -> str:
        """Describe the size of the demonstrations.

        :return: a text such as ``3 episodes, 600 steps, mean return 200.00``, or ``1 episode, 50 steps, no actions``
        """
        unit = "observation" if self.actions is None and self.final_observations is None else "step"
        parts = [f"{len(self):,} episode{'s' * (len(self) > 1)}", f"{self.n_steps:,} {unit}{'s' * (self.n_steps > 1)}"]
        if self.actions is None:
            parts.append("no actions")
        if count := len(self.subgoal_names):
            parts.append(f"{count:,} subgoal{'s' * (count > 1)}")
        if (returns := self.returns) is not None:
            parts.append(f"mean return {returns.mean():.2f}")
        return ", ".join(parts)

    def fingerprint(self) -> str:
        """Hash the observations, the actions and the episodes' lengths.

        :return: 12 hexadecimal digits, which are the same for equal arrays of equal dtypes
        """
        digest = hashlib.sha256()
        actions = () if self.actions is None else self.actions
        for _, array in nests.leaves((self.observations, actions, self.lengths)):
            for _, part in chunks(array):
                digest.update(part.tobytes())
        return digest.hexdigest()[:12]

    def episodes(self) -> Iterator[Episode]:
        """Iterate over the episodes.

        :return: each as an ``Episode``, with its final observation if that is known
        """
        for index, (end, length) in enumerate(zip(self.ends.tolist(), self.lengths.tolist(), strict=True)):
            steps = slice(end - length, end)
            observations = nests.rows(self.observations, steps)
            if self.final_observations is not None:
                final = nests.rows(self.final_observations, slice(index, index + 1))
                observations = nests.concatenate([observations, final])
            actions, rewards = _rows_or_none(self.actions, steps), _rows_or_none(self.rewards, steps)
            yield Episode(observations, actions, rewards, bool(self.terminated[index]))

    def completed(self) -> Self:
        """Supply final observations if there are none, by letting each episode's last observation stand in.

        An episode that terminated keeps its last action, as nothing bootstraps from a terminal state. Any other loses
        it, unless nothing would be left: episodes of one step each are then taken to terminate.

        Without actions, a step is no more than two observations, so T observations become T - 1 steps and a final
        observation. The last of those steps is terminal if the episode terminated.

        :return: demonstrations that have ``final_observations``
        """
        if self.final_observations is not None:
            return self
        if (self.lengths == 1).all() and self.actions is None:
            raise self.error("there are no actions, and no episode has the two observations that make a step")
        if (self.lengths == 1).all() and not self.terminated.any():
            return replace(self, terminated=np.ones(len(self), dtype=bool), final_observations=self.observations)
        return self._without_last_steps(self._needs_final, nests.rows(self.observations, self.ends - 1))

    @property
    def _needs_final(self) -> np.ndarray:
        """True for each episode whose last step is of no use without the observation after it, [E]."""
        return ~self.terminated | (self.actions is None)

    def _without_last_steps(self, shortened: np.ndarray, final_observations: Nest) -> Self:
        """Drop the last step of each episode that ``shortened``, [E], marks, and any episode that is then empty."""
        kept_steps = np.ones(self.n_steps, dtype=bool)
        kept_steps[self.ends - 1] = ~shortened
        lengths = self.lengths - shortened
        return self._select(kept_steps, lengths > 0, lengths, final_observations)

    def transitions(self) -> Transitions:
        """Pair each step with the observation that followed it.

        :return: the transitions of ``completed()``
        """
        whole = self.completed()
        last = whole.ends - 1

        def following(observations: np.ndarray, final: np.ndarray) -> np.ndarray:
            shifted = np.roll(observations, -1, axis=0)
            shifted[last] = final
            return shifted

        terminated, ends = np.zeros((2, whole.n_steps), dtype=bool)
        terminated[last], ends[last] = whole.terminated, True
        after = nests.map_leaves(following, whole.observations, whole.final_observations)
        return Transitions(whole.observations, whole.actions, after, terminated, ends)

    def _name(self, episode: int) -> str:
        return str(episode if self.names is None else self.names[episode])

    def place(self, row: int, final: bool = False) -> str:
        """Say where a row lies, for a message.

        :param row: an index into the steps
        :param final: whether it is an index into ``final_observations`` instead
        :return: a text such as ``episode 3, step 17``
        """
        episode = row if final else int(np.searchsorted(self.ends, row, side="right"))
        step = self.lengths[episode] if final else row - self.ends[episode] + self.lengths[episode]
        return f"episode {self._name(episode)}, step {step}"

    def error(self, problem: str) -> DemonstrationError:
        """Make an error that names the source of these demonstrations.

        :param problem: what is wrong, without a final full stop
        :return: the exception, for the caller to raise
        """
        return DemonstrationError(f"{self.source}: {problem}.")

    def refuse_where(self, is_wrong: Any, what: str, array: np.ndarray, final: bool, why: str) -> None:
        """Raise a ``DemonstrationError`` that names the first wrong number of an array, if there is one.

        :param is_wrong: a function from some rows of the array to a mask of the wrong numbers in them
        :param what: the array's name in the message, such as ``"action"``
        :param array: an array with a row for each step
        :param final: whether it has a row for each episode instead, as ``final_observations`` has
        :param why: the end of the message, such as ``"which is not a finite number"``
        """
        for first, part in chunks(array):
            if (wrong := is_wrong(part)).any():
                row, *index = np.argwhere(wrong)[0].tolist()
                value = part[(row, *index)].item()
                at = f" at index {index}" if part[0].size > 1 else ""
                raise self.error(f"{self.place(first + row, final)}: the {what}{at} is {value:.7g}, {why}")


def _rows_or_none(nest: Nest, index: Any) -> Nest:
    return None if nest is None else nests.rows(nest, index)


def _layout(nest: Nest) -> dict[str, tuple[int, ...]]:
    """Return the shape of a row of each array, by the array's path."""
    return {nests.subscript(path): array.shape[1:] for path, array in nests.leaves(nest)}


def _describe(layout: dict[str, tuple[int, ...]]) -> str:
    names = [re.sub(r"^\['(\w+)'\]", r"\1", path) for path in layout]
    return ", ".join(f"{name} of the shape {shape}" for name, shape in zip(names, layout.values(), strict=True))


def _episode_fields(episode: Episode, where: str) -> tuple[dict[str, Nest], bool]:
    """Check an episode, and return its part of each field and whether it has a final observation.

    If it has none, its last observation stands in.
    """
    if isinstance(episode.actions, dict | tuple):
        raise DemonstrationError(f"{where} has dictionaries or tuples for actions, which no learner takes.")
    given = {"observations": episode.observations} | ({} if episode.actions is None else {"actions": episode.actions})
    try:
        parts = nests.map_leaves(np.asarray, given)
    except ValueError as error:
        raise DemonstrationError(f"{where} has steps of different shapes.") from error
    parts["observations"] = without_text(parts["observations"])
    observations, actions = parts["observations"], parts.get("actions")
    if actions is not None and (actions.size == 0 or actions.ndim == 0):
        raise DemonstrationError(f"{where} is empty.")
    if any(array.dtype.kind not in "biuf" or array.ndim == 0 for _, array in nests.leaves(parts)):
        raise DemonstrationError(f"{where} holds something other than arrays of numbers.")
    counts = {len(array) for _, array in nests.leaves(observations)}
    if actions is not None:
        steps, unit = len(actions), "actions"
    else:
        steps, unit = max(counts, default=0), "steps"
        if steps < 2:
            raise DemonstrationError(f"{where} has no actions, and lacks the two observations that make a step.")
        if episode.rewards is None or np.size(episode.rewards) != steps:
            steps -= 1
    if counts not in ({steps}, {steps + 1}):
        count = min(counts - {steps + 1}, default=0)
        raise DemonstrationError(
            f"{where} has {count:,} observations for {steps:,} {unit}; it is cut off at step {min(count, steps):,}."
        )
    parts["observations"] = nests.rows(observations, slice(steps))
    parts["final_observations"] = nests.rows(observations, slice(-1, None))
    if episode.rewards is not None:
        if np.size(episode.rewards) != steps:
            raise DemonstrationError(f"{where} has {np.size(episode.rewards):,} rewards for {steps:,} {unit}.")
        parts["rewards"] = np.ravel(episode.rewards)
    return parts, counts == {steps + 1}
