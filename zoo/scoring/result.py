"""The schema of ``result.json``. Reading one imports neither torch nor an algorithm."""

import json
import math
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, computed_field, model_validator

from sb3_ext.common.storage.formats import check_format
from zoo.errors import InputError, describe
from zoo.learning_source import CONTROLLER

RESULT_FORMAT = 1
RESULT_FILE = "result.json"

Metric = Literal["return", "success", "match_score", "agreement"]
Compiled = bool | Literal["partly"] | None
Count = Annotated[int, Field(ge=0, lt=2**63)]


class CurvePoint(BaseModel):
    """One evaluation during training, with the steps, training time and expert labels that had been used by then."""

    steps: Count
    seconds: FiniteFloat
    mean: FiniteFloat
    expert_labels: int = 0


class CodePath(BaseModel):
    """The code that trained from ``steps`` on: compiled kernels, or else torch, for that ``reason``."""

    steps: Count
    compiled: bool
    reason: str | None = None


class Evaluation(BaseModel):
    """How the final score was made. Episode i started from ``seed + i``, and ``capped`` hit ``max_steps``."""

    seed: int
    deterministic: bool
    max_steps: int | None
    capped: int
    lengths: list[int]


class Tally(BaseModel):
    """The outcomes of some games, with their mean match ``score`` and its 95% interval from ``low`` to ``high``."""

    wins: int
    draws: int
    losses: int
    score: FiniteFloat
    low: FiniteFloat
    high: FiniteFloat

    def line(self, label: str) -> str:
        counts = "".join(f"{count:>8}" for count in (self.wins, self.draws, self.losses))
        return f"{label:<12}{counts}   {self.score:.3f} ({self.low:.3f} to {self.high:.3f})"


class MatchRecord(BaseModel):
    """A match. ``seats`` has the agent's results by seat, and ``opponents`` theirs, from the one that moves next."""

    opponent: str
    simulations: int
    opening_moves: int
    total: Tally
    seats: list[Tally]
    opponents: list[Tally]
    forfeits: int
    opponents_forfeits: int = 0

    def table(self) -> str:
        """Format the match for a terminal."""
        rows = [(f"in seat {seat}", tally) for seat, tally in enumerate(self.seats, 1)] + [("in all", self.total)]
        if len(self.opponents) > 1:
            rows += [(f"opponent {number}", tally) for number, tally in enumerate(self.opponents, 1)]
        head = f"{'':<12}{'wins':>8}{'draws':>8}{'losses':>8}   score (95% interval)"
        forfeits = [f"{self.forfeits} of the losses were by an illegal move."] * bool(self.forfeits)
        if self.opponents_forfeits:
            forfeits.append(f"{self.opponents_forfeits} of the wins were by an opponent's illegal move.")
        return "\n".join([head, *(tally.line(label) for label, tally in rows), *forfeits])


class LogEvaluation(BaseModel):
    """An agent as judged on a log, without a simulator. ``docs/offline-evaluation.md`` explains the figures.

    :param fingerprint: that of the whole log
    :param episodes: the number of the log's episodes
    :param held_out: how many of them the agent did not train on. With none, ``agreement`` is on all of them.
    :param baseline: the agreement of the commonest or the mean action
    :param estimate: the agent's return by fitted Q evaluation, within ``interval``; None without rewards
    :param log_return: the mean return of the log's own episodes
    :param is_covered: false if the agent leaves what the log covers, so that ``estimate`` cannot be trusted
    :param summary: all this in plain sentences
    """

    fingerprint: str
    episodes: Count
    held_out: Count
    agreement: FiniteFloat
    baseline: FiniteFloat
    estimate: FiniteFloat | None = None
    interval: tuple[FiniteFloat, FiniteFloat] | None = None
    log_return: FiniteFloat | None = None
    coverage: FiniteFloat
    is_covered: bool
    summary: str = ""


class Given(BaseModel):
    """What the learner had to learn from. A label is an action or a subgoal that an expert showed or gave."""

    kind: str | None = None
    environment_steps: int = 0
    demonstrations: int = 0
    demonstrations_return: FiniteFloat | None = None
    demonstrations_fingerprint: str | None = None
    no_actions: bool = False  # whether the demonstrations had only states
    expert_labels: Count = 0
    labels_by_level: dict[str, int] = {}
    trained_agent: bool = False


class Result(BaseModel):
    """An agent's final score, with all that is needed to judge and repeat it."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    format: int = RESULT_FORMAT
    algo: str
    env: str
    env_kwargs: dict[str, Any] = {}
    seed: int | None
    steps: Count
    budget_unit: str = "environment steps"
    train_seconds: FiniteFloat | None
    metric: Metric
    mean: FiniteFloat
    scores: list[FiniteFloat] = Field(min_length=1)
    scored_by: str | None = Field(default=None, exclude=True)  # how another program scored it; not stored
    evaluation: Evaluation | None = None
    match: MatchRecord | None = None
    log: LogEvaluation | None = None
    info: dict[str, FiniteFloat] = {}
    curve: list[CurvePoint] = []
    given: Given = Given()
    restarts: list[int] = []
    paths: list[CodePath] = []
    config: dict[str, Any] = {}
    trained_with: dict[str, Any] = {}  # the settings that `evaluate` changed, as they were in training
    versions: dict[str, str] = {}
    git_commit: str | None = None
    git_dirty: bool = False

    @model_validator(mode="after")
    def _mean_is_that_of_the_scores(self) -> Self:
        if not math.isclose(self.mean, fmean(self.scores), rel_tol=1e-4, abs_tol=1e-4):
            raise ValueError(f"mean is {self.mean}, but that of the scores is {fmean(self.scores)}")
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def compiled(self) -> Compiled:
        """Whether it trained in compiled kernels. Without ``paths`` this is the setting, or None if there is none."""
        taken = {path.compiled for path in self.paths}
        if not taken:
            return bool(self.config["compiled"]) if "compiled" in self.config else None
        return taken.pop() if len(taken) == 1 else "partly"

    @property
    def is_controller(self) -> bool:
        """Whether the agent is a user's own function, which has neither a seed nor training steps."""
        return self.given.kind == CONTROLLER

    def to_json(self) -> str:
        """Return the text of the file, with one field on each line."""
        fields = json.loads(self.model_dump_json())
        return "{\n" + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items()) + "\n}\n"

    def summary(self) -> str:
        """Describe the score in a sentence or two, with a table for a match."""
        count, match = len(self.scores), self.match
        text = f"{self.algo} on {self.env}: "
        if match:
            text += f"match score {self.mean:.3f} over {count} game{'s' * (count > 1)} against {match.opponent}"
            text += f", searching {match.simulations} simulations a move" * bool(match.simulations)
        elif self.metric == "agreement":
            text += "judged without a simulator"
        elif self.metric == "success":
            text += f"success in {self.mean:.1%} of {count} episode{'s' * (count > 1)}"
        else:
            spread = f" ± {stdev(self.scores):.2f}" if count > 1 else ""
            text += f"mean {self.metric} {self.mean:.2f}{spread} over {count} episode{'s' * (count > 1)}"
        text += f", after {self.steps:,} {self.budget_unit}" * (not self.is_controller)
        text += f" and {self.given.expert_labels:,} expert labels" * bool(self.given.labels_by_level)
        text += "." if self.train_seconds is None else f" in {self.train_seconds:.1f} s."
        if self.info:
            text += (
                f"\nAt the ends of the episodes: {', '.join(f'{key} {mean:,.6g}' for key, mean in self.info.items())}."
            )
        if self.evaluation and self.evaluation.capped:
            unit, setting = ("moves", "argument max_moves") if match else ("steps", "setting eval_max_steps")
            text += (
                f"\n{self.evaluation.capped} of them were stopped at the cap of {self.evaluation.max_steps:,} {unit}. "
                f"The {setting} changes it."
            )
        if self.log:
            return f"{text}\n{self.log.summary}"
        return f"{text}\n{match.table()}" if match else text


def read_result(path: Path) -> Result:
    """Read a ``result.json``, and raise ``InputError`` if it is damaged or of a newer format."""
    try:
        content = json.loads(path.read_bytes())
        check_format(path.name, content["format"], RESULT_FORMAT, InputError)
        return Result.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path.name} is not valid ({where}{': ' * bool(where)}{first['msg']}).") from error
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path.name} cannot be read ({describe(error)}).") from error
