"""What a leaderboard holds. ``leaderboard --json`` prints just this."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from zoo.report.statistics import Interval

LEADERBOARD_FORMAT = 1


class Problem(BaseModel):
    """A run that has no score."""

    run: str
    status: Literal["unfinished", "failed", "broken", "unscored"]
    reason: str


class Band(BaseModel):
    """A line over ``x``, in a band from ``low`` to ``high``."""

    x: list[float]
    y: list[float]
    low: list[float]
    high: list[float]


class Row(BaseModel):
    """One algorithm with one configuration. The statistics are over its seeds' mean scores."""

    algo: str
    variant: dict[str, Any]  # the settings that tell it from the algorithm's other rows, and those that always show
    settings: dict[str, Any] = Field(exclude=True)  # all that its runs share
    mean: float
    interval: Interval | None
    iqm: float
    std: float | None
    too_close_to: list[int] = []  # of the first row and the one above, those that it cannot be told from
    seeds: list[int | None]
    seed_means: list[float]
    steps: float
    budget_unit: str  # what the steps count
    expert_labels: float
    train_seconds: float | None
    capped_episodes: int
    scored_by: str | None  # another program's way, if not by this zoo
    curves: dict[str, Band]  # by "steps" and by "seconds"
    command: str
    config: dict[str, Any]
    runs: list[str]


class Table(BaseModel):
    env: str
    env_kwargs: dict[str, Any]
    metric: str
    match: dict[str, Any]  # for a game: the opponent and the opening moves
    given: str  # the kind of input that its agents learned from
    sampled: bool = False  # whether its agents were scored with sampled actions
    scale: tuple[float, float]  # the scores that count as 0 and 1 over several tasks
    rows: list[Row]


class Standing(BaseModel):
    """One algorithm over several tasks, by its scaled scores."""

    algo: str
    variant: dict[str, Any]
    iqm: float
    interval: Interval | None
    beats_next: float | None = None  # the probability of improvement over the next in the list
    beats_next_interval: Interval | None = None
    profile: Band


class Overall(BaseModel):
    given: str
    tables: list[int]  # their places among the leaderboard's, from 0
    rows: list[Standing]


class Leaderboard(BaseModel):
    format: int = LEADERBOARD_FORMAT
    tables: list[Table]
    overall: list[Overall]
    problems: list[Problem]
