"""What a policy keeps of an episode beside its core's state. These few things are slow for a core to learn to keep.

T is the number of steps, B of sequences, A the width of an encoded action, and K the length of the window.
"""

import math
from typing import Generic, NamedTuple

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.dnc.layout import Shape, T
from sb3_ext.dnc.seen import SeenFlags

_PERIODS = [2**k for k in range(2, 10)]  # of the waves that tell the time, in steps
_LAG_HEADS, _SUMMARY_SIZE = 4, 8
_LAG_GAIN = 10.0  # so that Adam's small steps can single out one lag within a few hundred updates


class Past(NamedTuple, Generic[T]):
    """The state of a ``History``."""

    steps: T  # [1]: how many the episode has had
    last_action: T  # [A]
    recent: T  # [K, summary size]: a summary of each of the latest steps, the oldest first
    outcomes: T  # [A, outcome size]: what followed when each option was last chosen
    seen: T  # [slots]: 1 for each flag that has been on


class History(nn.Module):
    """Adds an episode's past to a core's input, and scores the options of an action by their last outcomes.

    :param action_size: the width of an encoded action, A
    :param input_size: the width of the embedded observation
    :param output_size: the width of the core's output
    :param window: the number of earlier steps that can be read by their lag, K
    :param outcome_size: the numbers that are kept for each option. 0 keeps none.
    :param n_features: the number of features, if it is to keep which of them have been 1, and otherwise 0
    """

    frequencies: Tensor
    phases: Tensor

    def __init__(
        self, action_size: int, input_size: int, output_size: int, window: int, outcome_size: int, n_features: int
    ) -> None:
        super().__init__()
        self.seen = SeenFlags(n_features, input_size) if n_features else None
        n_flags = 0 if self.seen is None else self.seen.size
        self.shapes: Past[Shape] = Past(
            (1,), (action_size,), (window, _SUMMARY_SIZE), (action_size, outcome_size), (n_flags,)
        )
        self.window, self.outcome_size = window, outcome_size
        # A cosine and a sine for each period, and one wave that tells odd steps from even ones.
        waves = [(math.pi, 0.0), *((math.tau / period, phase) for period in _PERIODS for phase in (0, math.pi / 2))]
        for name, values in zip(("frequencies", "phases"), zip(*waves, strict=True), strict=True):
            self.register_buffer(name, th.tensor(values), persistent=False)
        # What starts at zero cannot disturb a task that has no use for it.
        self.context = nn.Linear(action_size + len(waves), input_size, bias=False)
        nn.init.zeros_(self.context.weight)
        if window:
            self.summary = nn.Linear(input_size, _SUMMARY_SIZE)
            self.lag_logits = nn.Parameter(th.zeros(_LAG_HEADS, window))
            self.recalled = nn.Linear(_LAG_HEADS * _SUMMARY_SIZE, input_size, bias=False)
            nn.init.normal_(self.summary.weight, std=3 * input_size**-0.5)
            nn.init.zeros_(self.summary.bias)
            nn.init.zeros_(self.recalled.weight)
        if outcome_size:
            self.outcome, self.query = nn.Linear(output_size, outcome_size), nn.Linear(output_size, outcome_size)
            nn.init.constant_(self.outcome.bias, 0.5)  # which marks an option as tried
            nn.init.zeros_(self.query.weight)
            nn.init.zeros_(self.query.bias)

    def lag_weights(self) -> Tensor:
        """Return each head's weighting of the window, ``[heads, K]``, the oldest step first."""
        return (_LAG_GAIN * self.lag_logits).softmax(dim=1)

    def recall(
        self, features: Tensor, x: Tensor, past: Past[Tensor], starts: Tensor, taken: Tensor
    ) -> tuple[Tensor, "Steps"]:
        """Add the past to embedded observations.

        :param features: those of the observations before standardization, ``[T, B, features]``
        :param x: the embedded observations, ``[T, B, input_size]``
        :param past: the state before the first step
        :param starts: booleans, ``[T, B]``, true at an episode's first step
        :param taken: the encoded action that was taken after each observation, ``[T, B, A]``
        :return: the sum, and what ``score`` needs
        """
        times = th.arange(len(x), dtype=x.dtype, device=x.device)[:, None]
        ages = times - _running_maximum(th.where(starts, times, -past.steps[:, 0]))
        last_actions = th.cat([past.last_action[None], taken[:-1]]) * (ages > 0)[:, :, None]
        clock = (ages[:, :, None] * self.frequencies - self.phases).cos()
        x = x + self.context(th.cat([last_actions, clock], dim=2))
        recent, seen = past.recent, past.seen
        if self.seen is not None:
            embedded, seen = self.seen(features, seen, starts)
            x = x + embedded
        if self.window:
            summaries = th.cat([recent, self.summary(x).transpose(0, 1)], dim=1)  # [B, K + T, summary size]
            x = x + self.recalled(self._read_by_lag(summaries, ages))
            in_episode = th.arange(self.window - 1, -1, -1, device=x.device) <= ages[-1, :, None]
            recent = summaries[:, -self.window :] * in_episode[:, :, None]
        return x, Steps(ages, last_actions, Past(ages[-1, :, None] + 1, taken[-1], recent, past.outcomes, seen))

    def _read_by_lag(self, summaries: Tensor, ages: Tensor) -> Tensor:
        """Weigh the K summaries before each step, as far as they are of its episode: ``[T, B, heads * size]``."""
        places = th.arange(summaries.shape[1], device=ages.device) - th.arange(len(ages), device=ages.device)[:, None]
        weights = F.pad(self.lag_weights(), (1, 1))[:, places.clamp(-1, self.window) + 1]  # [heads, T, K + T]
        in_episode = (self.window - places <= ages.T[:, :, None]).to(weights.dtype)  # [B, T, K + T]
        reads = (weights * in_episode[:, None]).flatten(1, 2) @ summaries
        return reads.unflatten(1, (_LAG_HEADS, -1)).permute(2, 0, 1, 3).flatten(2)

    def score(self, outputs: Tensor, steps: "Steps") -> tuple[Tensor | float, Past[Tensor]]:
        """Store each step's outcome under the options that led to it, and score all options by what they hold.

        :param outputs: the core's outputs, ``[T, B, output_size]``
        :param steps: what ``recall`` returned
        :return: a term for each logit, ``[T, B, A]``, and the state after the last step
        """
        ages, last_actions, past = steps
        if not self.outcome_size:
            return 0.0, past
        outcomes, queries = self.outcome(outputs).transpose(0, 1), self.query(outputs).transpose(0, 1)
        times = th.arange(len(ages), dtype=ages.dtype, device=ages.device)[:, None, None]
        latest = _running_maximum(last_actions * (times + 1)) - 1  # when each option was last stored, or -1
        in_episode = (latest >= times - ages[:, :, None]).transpose(0, 1)
        # Rows of a table that has the state's outcomes first and then those of the steps, [B, T, A].
        options = th.arange(last_actions.shape[2], device=ages.device)
        rows = th.where(latest < 0, options, latest.long() + len(options)).transpose(0, 1)
        table = th.cat([past.outcomes, outcomes], dim=1)
        scores = (queries @ table.mT).gather(2, rows) * in_episode
        kept = table.gather(1, rows[:, -1, :, None].expand(-1, -1, self.outcome_size)) * in_episode[:, -1, :, None]
        return scores.transpose(0, 1), past._replace(outcomes=kept)


class Steps(NamedTuple):
    """What ``History.recall`` hands to ``History.score``."""

    ages: Tensor  # [T, B]: the steps of the episode before each step
    last_actions: Tensor  # [T, B, A]
    past: Past[Tensor]  # after the last step, but for the outcomes


def _running_maximum(x: Tensor) -> Tensor:
    return x.cummax(dim=0).values if len(x) > 1 else x  # ONNX, which takes single steps, has no cummax
