"""``result.json``. Reading one imports neither torch nor an algorithm."""

import json
import math
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from zoo.errors import InputError, describe, refuse_newer

RESULT_FORMAT = 1
RESULT_FILE = "result.json"


class CurvePoint(BaseModel):
    steps: int
    seconds: float
    mean: FiniteFloat


class Evaluation(BaseModel):
    """Episode i started from ``seed + i``. ``capped`` episodes were stopped at ``max_steps``."""

    seed: int
    deterministic: bool
    max_steps: int | None
    capped: int
    lengths: list[int]


class Given(BaseModel):
    """What the learner had to learn from. A label is an action that an expert showed, or was asked for."""

    environment_steps: int = 0
    demonstrations: int = 0
    demonstrations_return: FiniteFloat | None = None
    demonstrations_fingerprint: str | None = None
    expert_labels: int = 0
    trained_agent: bool = False


class Result(BaseModel):
    """An agent's final score, with all that is needed to judge and repeat it."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    format: int = RESULT_FORMAT
    algo: str
    env: str
    env_kwargs: dict[str, Any] = {}
    seed: int | None
    steps: int
    budget_unit: str = "environment steps"
    train_seconds: FiniteFloat | None
    metric: Literal["return", "success", "match_score"]
    mean: FiniteFloat
    scores: list[FiniteFloat] = Field(min_length=1)
    evaluation: Evaluation | None = None
    curve: list[CurvePoint] = []
    given: Given = Given()
    restarts: list[int] = []
    config: dict[str, Any] = {}
    versions: dict[str, str] = {}
    git_commit: str | None = None
    git_dirty: bool = False

    @model_validator(mode="after")
    def _mean_is_that_of_the_scores(self) -> Self:
        if not math.isclose(self.mean, fmean(self.scores), rel_tol=1e-4, abs_tol=1e-4):
            raise ValueError(f"mean is {self.mean}, but that of the scores is {fmean(self.scores)}")
        return self

    def to_json(self) -> str:
        """A field to a line."""
        fields = json.loads(self.model_dump_json())
        return "{\n" + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items()) + "\n}\n"

    def summary(self) -> str:
        """The score in a sentence or two."""
        count = len(self.scores)
        spread = f" ± {stdev(self.scores):.2f}" if count > 1 else ""
        text = f"{self.algo} on {self.env}: mean {self.metric} {self.mean:.2f}{spread}"
        text += f" over {count} episode{'s' * (count > 1)}, after {self.steps:,} {self.budget_unit}"
        text += "." if self.train_seconds is None else f" in {self.train_seconds:.1f} s."
        if self.evaluation and self.evaluation.capped:
            text += (
                f"\n{self.evaluation.capped} of them were stopped at the cap of {self.evaluation.max_steps:,} steps. "
                "The setting eval_max_steps changes it."
            )
        return text


def read_result(path: Path) -> Result:
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(path.name, content["format"], RESULT_FORMAT)
        return Result.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path.name} is not valid ({where}{': ' * bool(where)}{first['msg']}).") from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path.name} cannot be read ({describe(error)}).") from error
