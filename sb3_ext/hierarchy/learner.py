"""Runs and trains the network of either level in torch. It defines the losses, and serves GPUs and images.

B is the batch size, G the number of subgoals and A that of actions.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch as th
from torch import Tensor
from torch.nn import functional as F

from sb3_ext.common import nests
from sb3_ext.hierarchy.losses import LOSSES
from sb3_ext.hierarchy.policies import LowLevel, MetaPolicy


class Term(NamedTuple):
    """A batch, and the loss that it adds to a gradient step. All but the observations are [B]."""

    loss: Literal["cross_entropy", "squared_error", "ending", "td"]
    observations: nests.Nest
    labels: np.ndarray  # the expert's choices; for "ending" whether the subgoal is reached; for "td" the actions taken
    subgoals: np.ndarray | None = None  # whose outputs the loss reads, in the low-level policy
    targets: np.ndarray | None = None  # this and the importance weights are for "td"
    weights: np.ndarray | None = None


class Learner:
    """The passes and the optimizer's steps of one level, with NumPy arrays as arguments and results."""

    def __init__(self, level: MetaPolicy | LowLevel) -> None:
        self.level = level

    def is_current(self, batch_size: int) -> bool:
        return True

    def observe(self, observations: nests.Nest) -> None:
        """Add a batch to the statistics by which observations are standardized."""
        self.level.encoder.observe(self._tensors(observations))

    @th.no_grad()
    def scores(self, observations: nests.Nest, subgoals: np.ndarray | None = None) -> np.ndarray:
        """Return the meta-controller's logits, [B, G], or the low level's scores of actions for subgoals, [B, A]."""
        return self._outputs(observations, subgoals).cpu().numpy()

    def update(self, terms: Sequence[Term]) -> list[tuple[float, np.ndarray]]:
        """Make a gradient step on the terms' sum. Return each one's loss and the outputs that it read, [B, n]."""
        outputs = [self._outputs(term.observations, term.subgoals, term.loss == "ending") for term in terms]
        losses = [self._loss(*pair) for pair in zip(terms, outputs, strict=True)]
        self.level.optimizer.zero_grad()
        th.stack(losses).sum().backward()
        self.level.optimizer.step()
        return [(loss.item(), own.detach().cpu().numpy()) for loss, own in zip(losses, outputs, strict=True)]

    def _outputs(self, observations: nests.Nest, subgoals: np.ndarray | None, endings: bool = False) -> Tensor:
        outputs = self.level(self._tensors(observations))
        if subgoals is None:
            return outputs
        return (outputs[1][..., None] if endings else outputs[0])[np.arange(len(subgoals)), subgoals]

    def _loss(self, term: Term, outputs: Tensor) -> Tensor:
        labels = self._tensors(term.labels)
        if term.loss == "ending":
            return F.binary_cross_entropy_with_logits(outputs[:, 0], labels.float())
        if term.loss == "td":
            errors = outputs.gather(1, labels[:, None])[:, 0] - self._tensors(term.targets)
            return (self._tensors(term.weights) * errors.square()).mean()
        return LOSSES[term.loss](outputs, labels)

    def _tensors(self, arrays: nests.Nest) -> Any:
        device = self.level.device
        return nests.map_leaves(lambda array: th.as_tensor(array, device=device), arrays)


class Learners(NamedTuple):
    """The learners of a model's networks."""

    meta: Learner
    low: Any  # a `Learner`, or None where only the meta-controller learns
    target: Learner | None = None  # of Q-learning, which only runs it

    def is_current(self, batch_size: int) -> bool:
        return all(learner is None or learner.is_current(batch_size) for learner in self)
