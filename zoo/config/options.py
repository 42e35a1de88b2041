"""How a run is carried out and watched, as opposed to what it learns."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, get_type_hints

from zoo.config.yaml_file import read_yaml
from zoo.errors import InputError

EVAL_WIDTH = 25
"""Episodes that are scored side by side."""

FINAL_SEED = 2_000_000_000
"""Episode i of a final score starts from this seed plus i."""

MAX_EPISODES = 100_000

SIMULATIONS = 200
"""A move, for an agent that searches."""

MAX_SIMULATIONS = 1_000_000

TRAINING_TABLE = ("opponent", "seat")
"""Arguments of a game's environment that matter only to an agent that steps it."""

SELECTION_SEED = FINAL_SEED + MAX_EPISODES
"""The same for the evaluations in mid-training, which choose the best model."""

DEMO_SEED = 1_000_000_000
"""Demonstrations are recorded from here on."""

RESERVED_SEEDS = range(FINAL_SEED, SELECTION_SEED + MAX_EPISODES)


@dataclass(frozen=True)
class Options:
    """Stored as a run's ``args.yml``. None leaves the choice to the run.

    Each field is a flag of ``train``, but ``final_seed``, by which tuning keeps away from the final scores' episodes.
    """

    eval_freq: int | None = None
    eval_episodes: int | None = None
    final_episodes: int | None = None
    final_seed: int = FINAL_SEED
    n_eval_envs: int = EVAL_WIDTH
    save_freq: int | None = None
    save_replay_buffer: bool = False
    checkpoint_seconds: float = 30.0
    tensorboard_log: str | None = None
    log_interval: int = -1
    vec_env: str = "dummy"
    device: str = "auto"
    num_threads: int = -1
    verbose: int = 1
    progress: bool = False
    uuid: bool = False
    truncate_last_trajectory: bool = True

    @classmethod
    def pick(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Those of ``values`` that are options and were given."""
        return {field.name: values[field.name] for field in fields(cls) if values.get(field.name) is not None}

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def read_options(path: Path) -> Options:
    """The options in a run's ``args.yml``."""
    content, kinds = read_yaml(path), get_type_hints(Options)
    given = Options.pick(content)
    for name, value in given.items():
        if not isinstance(value, int | float if kinds[name] is float else kinds[name]):
            raise InputError(
                f"{content.origins[name]}: {name} is {value!r}, which --{name.replace('_', '-')} does not take."
            )
    return Options(**given)
