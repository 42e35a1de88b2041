"""What a policy keeps of an episode beside its core's state. These few things are slow for a core to learn to keep.

T is the number of steps, B of sequences, A the width of an encoded action, and K the length of the window.
"""

import math
from typing import Any, Generic, NamedTuple

import torch as th
from torch import Tensor, nn
from torch.nn import functional as F

from sb3_ext.compiled.lanes import WIDTH
from sb3_ext.dnc.compiled import can_compile
from sb3_ext.dnc.compiled.lags import N_HEADS, ReadByLag
from sb3_ext.dnc.layout import Shape, T
from sb3_ext.dnc.seen import SeenFlags

_PERIODS = [2**k for k in range(2, 10)]  # of the waves that tell the time, in steps
_SUMMARY_SIZE = WIDTH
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
    :param compiled: whether a kernel reads by lag on the CPU
    """

    frequencies: Tensor
    phases: Tensor
    oldest: Tensor  # the greatest age in training. The clock is blank past it, as its slow waves would be new there.

    def __init__(
        self,
        action_size: int,
        input_size: int,
        output_size: int,
        window: int,
        outcome_size: int,
        n_features: int,
        compiled: bool = True,
    ) -> None:
        super().__init__()
        self.seen = SeenFlags(n_features, input_size) if n_features else None
        n_flags = 0 if self.seen is None else self.seen.size
        self.shapes: Past[Shape] = Past(
            (1,), (action_size,), (window, _SUMMARY_SIZE), (action_size, outcome_size), (n_flags,)
        )
        self.window, self.outcome_size, self.compiled = window, outcome_size, compiled
        # A cosine and a sine for each period, and one wave that tells odd steps from even ones.
        waves = [(math.pi, 0.0), *((math.tau / period, phase) for period in _PERIODS for phase in (0, math.pi / 2))]
        for name, values in zip(("frequencies", "phases"), zip(*waves, strict=True), strict=True):
            self.register_buffer(name, th.tensor(values), persistent=False)
        self.register_buffer("oldest", th.tensor(math.inf))
        # What starts at zero cannot disturb a task that has no use for it.
        self.context = nn.Linear(action_size + len(waves), input_size, bias=False)
        nn.init.zeros_(self.context.weight)
        if window:
            self.summary = nn.Linear(input_size, _SUMMARY_SIZE)
            self.lag_logits = nn.Parameter(th.zeros(N_HEADS, window))
            self.recalled = nn.Linear(N_HEADS * _SUMMARY_SIZE, input_size, bias=False)
            nn.init.normal_(self.summary.weight, std=3 * input_size**-0.5)
            nn.init.zeros_(self.summary.bias)
            nn.init.zeros_(self.recalled.weight)
        if outcome_size:
            self.outcome, self.query = nn.Linear(output_size, outcome_size), nn.Linear(output_size, outcome_size)
            nn.init.constant_(self.outcome.bias, 0.5)  # which marks an option as tried
            nn.init.zeros_(self.query.weight)
            nn.init.zeros_(self.query.bias)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict.setdefault(f"{prefix}oldest", th.tensor(math.inf))  # not in every file of model format 2
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def observe(self, past: Past[Tensor], starts: Tensor) -> None:
        """Raise ``oldest`` to the ages of these steps of training. The arguments are those of ``recall``."""
        self.oldest.nan_to_num_(posinf=0).clamp_(min=_ages(past, starts).max())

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
        ages = _ages(past, starts)
        last_actions = th.cat([past.last_action[None], taken[:-1]]) * (ages > 0)[:, :, None]
        clock = (ages[:, :, None] * self.frequencies - self.phases).cos() * (ages <= self.oldest)[:, :, None]
        x = x + self.context(th.cat([last_actions, clock], dim=2))
        recent, seen = past.recent, past.seen
        if self.seen is not None:
            embedded, seen = self.seen(features, seen, starts)
            x = x + embedded
        if self.window:
            summaries = th.cat([recent, self.summary(x).transpose(0, 1)], dim=1)  # [B, K + T, summary size]
            read = ReadByLag.apply if self.compiled and can_compile(summaries) else read_by_lag
            x = x + self.recalled(read(self.lag_weights(), summaries, ages))
            in_episode = th.arange(self.window - 1, -1, -1, device=x.device) <= ages[-1, :, None]
            recent = summaries[:, -self.window :] * in_episode[:, :, None]
        return x, Steps(ages, last_actions, Past(ages[-1, :, None] + 1, taken[-1], recent, past.outcomes, seen))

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


def read_by_lag(weights: Tensor, summaries: Tensor, ages: Tensor) -> Tensor:
    """Weigh the K summaries before each step, as far as they are of its episode: ``[T, B, heads * size]``."""
    heads, window = weights.shape
    places = th.arange(summaries.shape[1], device=ages.device) - th.arange(len(ages), device=ages.device)[:, None]
    weights = F.pad(weights, (1, 1))[:, places.clamp(-1, window) + 1]  # [heads, T, K + T]
    in_episode = (window - places <= ages.T[:, :, None]).to(weights.dtype)  # [B, T, K + T]
    reads = (weights * in_episode[:, None]).flatten(1, 2) @ summaries
    return reads.unflatten(1, (heads, -1)).permute(2, 0, 1, 3).flatten(2)


def _ages(past: Past[Tensor], starts: Tensor) -> Tensor:
    """Count the steps of the episode before each step, ``[T, B]``."""
    times = th.arange(len(starts), dtype=past.steps.dtype, device=starts.device)[:, None]
    return times - _running_maximum(th.where(starts, times, -past.steps[:, 0]))


def _running_maximum(x: Tensor) -> Tensor:
    return x.cummax(dim=0).values if len(x) > 1 else x  # ONNX, which takes single steps, has no cummax
