"""The leaderboard's data model, which ``leaderboard --json`` prints as it is."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from zoo.report.statistics import Interval
from zoo.scoring.result import Compiled

LEADERBOARD_FORMAT = 1


class Problem(BaseModel):
    """A run that has no score."""

    run: str
    status: Literal["unfinished", "failed", "broken", "unscored"]
    reason: str

    def __str__(self) -> str:
        return f"{self.status}: {self.run}. {self.reason}"


class Band(BaseModel):
    """A curve ``y`` over ``x``, with a band from ``low`` to ``high`` around it."""

    x: list[float]
    y: list[float]
    low: list[float]
    high: list[float]
    seeds: int | None = None  # how many a learning curve is the mean of


class Row(BaseModel):
    """One algorithm with one configuration. The statistics are over its seeds' mean scores.

    A user's own controller has its name as ``algo``, and no seeds, steps, labels or time.
    """

    algo: str
    variant: dict[str, Any]  # the settings that differ from the algorithm's other rows, and those always shown
    settings: dict[str, Any] = Field(exclude=True)  # all the settings that its runs share
    mean: float
    interval: Interval | None  # cut to the scores that the table's episodes and evaluations span
    iqm: float
    std: float | None
    too_close_to: list[int] = []  # the ranks above it whose lead is not significant
    seeds: list[int | None]
    seed_means: list[float]
    steps: float | None
    budget_unit: str  # what the steps count
    expert_labels: float
    train_seconds: float | None  # None if it is not known, or if the runs were partly compiled
    compiled: Compiled  # the path that its runs took; None if none of the algorithm's runs in the table says
    capped_episodes: int
    scored_by: str | None  # how another program computed the score; None if this zoo did
    curves: dict[str, Band]  # by "steps" and by "seconds"
    command: str
    config: dict[str, Any]
    runs: list[str]
    is_controller: bool = False
    tuning_trials: int = 0  # by which `tune` chose its settings
    info: dict[str, float] = {}  # the means of the values that --info-keywords named, if all its runs have them
    scores: list[float] = Field(default=[], exclude=True)  # those of a controller's episodes


class Table(BaseModel):
    """The ranking on one task of the agents that learned from the same kind of input."""

    env: str
    env_kwargs: dict[str, Any]
    metric: str
    match: dict[str, Any]  # for a game: the opponent and the opening moves
    given: str  # the kind of input that its agents learned from, or "controller" if it has only controllers
    sampled: bool = False  # whether its agents were scored with sampled actions
    scale: tuple[float, float]  # the scores that count as 0 and 1 over several tasks
    rows: list[Row]


class LogRow(BaseModel):
    """One algorithm with one configuration, as judged on a log. The figures are means over its seeds."""

    algo: str
    variant: dict[str, Any]
    agreement: float
    baseline: float  # the agreement of the commonest or the mean action
    estimate: float | None  # of the return; None if the log has no rewards
    interval: Interval | None  # from the lowest bound of its seeds' intervals to the highest
    log_return: float | None
    uncovered: int  # the seeds whose policy leaves what the log covers
    held_out: int  # episodes
    seeds: list[int | None]
    steps: float
    budget_unit: str
    train_seconds: float | None
    curves: dict[str, Band]  # of the agreement
    command: str
    config: dict[str, Any]
    runs: list[str]


class LogTable(BaseModel):
    """The agents that were judged on one log, without a simulator. They are in order of name, and not ranked."""

    log: str
    fingerprint: str
    episodes: int
    rows: list[LogRow]


class Standing(BaseModel):
    """One algorithm's aggregate over several tasks, computed from its scaled scores."""

    algo: str
    variant: dict[str, Any]
    iqm: float
    interval: Interval | None
    beats_next: float | None = None  # the probability of improvement over the next in the list
    beats_next_interval: Interval | None = None
    profile: Band


class Overall(BaseModel):
    """The ranking over a set of tasks of the algorithms that ran on all of them."""

    given: str
    tables: list[int]  # indices into the leaderboard's tables
    rows: list[Standing]


class Leaderboard(BaseModel):
    """A table for each task and each log, the comparisons across tasks, and the runs that could not be ranked."""

    format: int = LEADERBOARD_FORMAT
    tables: list[Table]
    overall: list[Overall]
    problems: list[Problem]
    logs: list[LogTable] = []
