"""The options of a run, which decide how it is executed and evaluated but not what it learns, and the fixed seeds."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_type_hints

from zoo.config.yaml_file import read_yaml
from zoo.errors import InputError

N_EVAL_ENVS = 25
"""The most evaluation episodes that are played in parallel."""

MAX_EPISODES = 100_000

SIMULATIONS = 200
"""The default number of tree-search simulations per move in evaluation."""

MAX_SIMULATIONS = 1_000_000

MAX_SEED = 2**32 - 1

FINAL_SEED = 2_000_000_000
"""Episode i of the final evaluation is reset with this seed plus i."""

SELECTION_SEED = FINAL_SEED + MAX_EPISODES
"""The first seed of the evaluations during training, which choose the best model."""

DEMO_SEED = 1_000_000_000
"""The first seed of recorded demonstrations."""

RESERVED_SEEDS = range(FINAL_SEED, SELECTION_SEED + MAX_EPISODES)
"""The seeds of evaluation episodes, which training and recording must not use."""


@dataclass(frozen=True)
class Options:
    """The options that a run stores in its ``args.yml``. Where one is None, the run chooses a value that suits it.

    Each field is the flag of ``train`` with the same name, except ``final_seed``, which tuning sets so that it never
    selects on the episodes of the final evaluation.
    """

    eval_freq: int | None = None
    eval_episodes: int | None = None
    final_episodes: int | None = None
    final_seed: int = FINAL_SEED
    n_eval_envs: int = N_EVAL_ENVS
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
    info_keywords: list | None = None
    track: list | None = None
    wandb_project_name: str = "sb3"
    wandb_entity: str | None = None
    wandb_group: str | None = None
    wandb_tags: list | None = None
    mlflow_experiment: str = "sb3"


def pick_fields(cls: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Return those of ``values`` that are fields of a dataclass and are not None."""
    return {field.name: values[field.name] for field in fields(cls) if values.get(field.name) is not None}


def as_flag(name: str) -> str:
    """Return the flag that gives an option, such as ``--eval-freq`` for ``eval_freq``."""
    return f"--{name.replace('_', '-')}"


def read_options(path: Path) -> Options:
    """Read and check the options in a run's ``args.yml``."""
    content, kinds = read_yaml(path), get_type_hints(Options)
    given = pick_fields(Options, content)
    for name, value in given.items():
        if not isinstance(value, int | float if kinds[name] is float else kinds[name]):
            raise InputError(f"{content.origins[name]}: {name} is {value!r}, which {as_flag(name)} does not take.")
    return Options(**given)
