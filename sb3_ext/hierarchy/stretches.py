"""An episode, cut into the stretches in which one subgoal was pursued."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sb3_ext.envs.subgoals import Subgoals

Outcome = Literal["reached", "missed", "timed out"]


@dataclass
class Stretch:
    """Each list has an item for each step. Once there is an ``outcome``, the observations have one more."""

    subgoal: int
    observations: list[Any] = field(default_factory=list)
    situations: list[Any] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)
    outcome: Outcome | None = None

    def add(self, observation: Any, situation: Any, action: int) -> None:
        self.observations.append(observation)
        self.situations.append(situation)
        self.actions.append(action)

    def judge(self, task: Subgoals, now: Any, max_steps: int) -> Outcome | None:
        """How it ends in the situation ``now``, if it does."""
        if task.is_reached(self.subgoal, self.situations[0], now):
            return "reached"
        if task.is_missed(self.subgoal, self.situations[0], now):
            return "missed"
        return "timed out" if len(self.actions) >= max_steps else None

    def end(self, outcome: Outcome, observation: Any) -> None:
        self.outcome = outcome
        self.observations.append(observation)


@dataclass
class Trail:
    """:param guided: whether the expert leads this episode"""

    guided: bool
    stretches: list[Stretch] = field(default_factory=list)

    @property
    def open_stretch(self) -> Stretch | None:
        return self.stretches[-1] if self.stretches and self.stretches[-1].outcome is None else None


def last_outcome(info: dict[str, Any]) -> Outcome:
    """Of an episode's last stretch. A vectorized environment has moved on by then, so its situation is gone."""
    return "reached" if info.get("is_success") else "timed out" if info.get("TimeLimit.truncated") else "missed"
