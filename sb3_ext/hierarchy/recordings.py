"""The labels of both levels in demonstrations that name a subgoal at each step. N is the number of steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sb3_ext.common import nests
from sb3_ext.common.compat import first_values
from sb3_ext.demos import Demonstrations
from sb3_ext.hierarchy.learner import Term
from sb3_ext.hierarchy.options import Option


class Recordings:
    """Cuts demonstrations into options: the runs of an episode's steps that have the same subgoal.

    :param demos: demonstrations that fit the model's spaces, with ``Discrete`` actions
    :param user: the algorithm's name, for messages
    :param names: the model's subgoals
    """

    def __init__(self, demos: Demonstrations, user: str, names: Sequence[str]) -> None:
        assert demos.action_space is not None
        self.subgoals = demos.require_subgoals(user, names)
        self.demos = replace(demos, subgoals=self.subgoals, subgoal_names=tuple(names))
        self.actions = demos.require_actions(user) - first_values(demos.action_space)
        self.before = np.roll(self.subgoals, 1)  # the subgoal of the step before
        self.starts = self.demos.option_starts
        # The rows that show that `before` has been reached, and those that show that it has not.
        self.reached = np.setdiff1d(self.starts, demos.ends - demos.lengths)
        self.going_on = np.setdiff1d(np.arange(demos.n_steps), self.starts)

    @property
    def longest_option(self) -> int:
        """The most steps that the expert spent on a subgoal."""
        return int(np.diff(self.starts, append=self.demos.n_steps).max())

    def observations(self, rows: np.ndarray | int) -> nests.Nest:
        return nests.rows(self.demos.observations, rows)

    def decisions(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Replace most of a batch's rows with ones in which the expert chose a subgoal.

        Later in an option, the expert may pursue what it chose for a reason that is now out of sight. Those rows are
        only a guide for where an option has gone astray.
        """
        n_kept = len(rows) // 5
        return np.concatenate([rows[:n_kept], rng.choice(self.starts, len(rows) - n_kept)])

    def low_level_terms(self, rows: np.ndarray, rng: np.random.Generator) -> dict[str, Term]:
        """Return the low level's losses: of the actions in some rows, and of as many sampled terminations.

        Half of those are of reached subgoals, rare as these are. An option that ends too early is only chosen again,
        whereas one that fails to end holds the agent up until it times out.
        """
        terms = {"action_loss": Term("cross_entropy", self.observations(rows), self.actions[rows], self.subgoals[rows])}
        if pools := [pool for pool in (self.reached, self.going_on) if len(pool)]:
            drawn = np.concatenate([rng.choice(pool, max(len(rows) // 2, 1)) for pool in pools])[: len(rows)]
            is_reached = self.subgoals[drawn] != self.before[drawn]
            terms["ending_loss"] = Term("ending", self.observations(drawn), is_reached.astype(int), self.before[drawn])
        return terms

    def options(self) -> Iterator[Option]:
        """Yield the options whose final observation is known. An episode's last is reached if that terminated."""
        demos = self.demos
        for start, stop in zip(self.starts, [*self.starts[1:], demos.n_steps], strict=True):
            episode = np.searchsorted(demos.ends, start, side="right")
            is_last = stop == demos.ends[episode]
            if is_last and demos.final_observations is None:
                continue
            seen = [self.observations(row) for row in np.arange(start, stop)]
            option = Option(int(self.subgoals[start]), seen, actions=self.actions[start:stop].tolist())
            final = nests.rows(demos.final_observations, episode) if is_last else self.observations(stop)
            option.terminate("timed out" if is_last and not demos.terminated[episode] else "reached", final)
            yield option
