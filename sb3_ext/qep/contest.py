"""Chooses among the trees that evolution finds, by the returns of their own episodes.

A small tree cannot take the critic's action everywhere, and two that lose as little by the critic's values may do very
differently once their errors add up. So the actor's episodes are a contest between the best tree and a newer one.
"""

from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch as th
from torch import Tensor

from sb3_ext.qep.actors import Search
from sb3_ext.qep.branches import Branches
from sb3_ext.qep.losses import Lesson
from sb3_ext.qep.tree import Tree

_UNCOUNTED, _CHAMPION, _CHALLENGER = range(3)
_PROOF_STEPS = 300  # for which a challenger must stay ahead: one long episode, or several short ones


class ChampionTree(Tree):
    """Acts as the best tree so far. Its ``draft`` is the one that evolves, and its ``challenger`` a copy of a draft."""

    record: Tensor

    def __init__(self, max_leaves: int, branches: Branches) -> None:
        super().__init__(max_leaves, branches)
        self.draft, self.challenger = Tree(max_leaves, branches), Tree(max_leaves, branches)
        self.register_buffer("record", th.zeros(2, dtype=th.float64))  # its episodes, and the sum of their returns

    def evolve(self, inputs: Tensor, lesson: Lesson, loss_fn: Callable[[Tensor], Tensor], search: Search) -> float:
        loss = self.draft.evolve(inputs, lesson, loss_fn, search)
        self.masked.copy_(self.draft.masked)
        if not self.record[0]:
            self.become(self.draft)
        return loss


class Contest:
    """Which tree each environment plays in the actor's turns. They play without exploration."""

    def __init__(self, n_envs: int) -> None:
        self.entrants = [_UNCOUNTED] * n_envs
        self.scores: list[float] = []  # the challenger's
        self.steps = 0  # that it has played

    def begin_turn(self, env: int, tree: ChampionTree, rng: np.random.Generator) -> None:
        # The champion plays on, so that a lucky first episode does not keep it in place.
        challenges = _CHALLENGER not in self.entrants and (not tree.record[0] or rng.random() < 0.7)
        self.entrants[env] = _CHALLENGER if challenges else _CHAMPION if tree.record[0] else _UNCOUNTED
        if challenges and not self.scores:
            tree.challenger.become(tree.draft)
            self.steps = 0

    def end_turn(self, env: int, tree: ChampionTree, score: float) -> None:
        entrant, self.entrants[env] = self.entrants[env], _UNCOUNTED
        count, total = tree.record.tolist()
        if entrant == _CHALLENGER:
            self.scores.append(score)
            if count and fmean(self.scores) <= total / count:
                self.scores = []
            elif not count or self.steps >= _PROOF_STEPS:
                tree.become(tree.challenger)
                tree.record[0], tree.record[1] = len(self.scores), sum(self.scores)
                self.scores = []
                self.entrants = [_UNCOUNTED] * len(self.entrants)  # the open turns began under another champion
        elif entrant == _CHAMPION:
            tree.record[0], tree.record[1] = count + 1, total + score

    @th.no_grad()
    def act(self, envs: list[int], tree: ChampionTree, inputs: Tensor, masks: np.ndarray) -> np.ndarray:
        """The actions of those environments, [envs, N], from the ``inputs`` and ``masks`` of all."""
        challenging = [self.entrants[env] == _CHALLENGER for env in envs]
        self.steps += any(challenging)
        outputs = (tree.challenger if all(challenging) else tree)(inputs[envs])
        if any(challenging) and not all(challenging):
            outputs[challenging] = tree.challenger(inputs[envs][challenging])
        if tree.branches.continuous:
            return outputs.cpu().numpy()
        scores, starts = np.where(masks[envs], outputs.cpu().numpy(), -np.inf), tree.branches.starts
        return np.stack([part.argmax(axis=1) for part in np.split(scores, starts[1:-1], axis=1)], axis=1)
