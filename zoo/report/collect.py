"""Finds the runs in some folders. A run that this zoo finished is read from its ``result.json`` alone."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from zoo.errors import InputError
from zoo.report.board import Problem
from zoo.report.rl_zoo import RUN_NAME, read_foreign_run
from zoo.runs.folder import RunFolder
from zoo.runs.hub import local_path
from zoo.scoring.result import RESULT_FILE, Result, read_result

_HOW = "`train` makes a run, and `sweep` several, as in: sb3-zoo sweep --algos qep ppo --envs CartPole-v1"


def collect(folders: Sequence[Path]) -> tuple[dict[Path, Result], list[Problem]]:
    """Return the results under ``folders`` by run folder, and the runs that have none."""
    results, problems = {}, []
    for run in find_runs(folders):
        try:
            found = read_result(run / RESULT_FILE) if (run / RESULT_FILE).exists() else _without_result(run)
        except InputError as error:
            found = Problem(run=str(run), status="broken", reason=str(error))
        if isinstance(found, Result) and found.metric == "agreement" and not found.log:
            found = Problem(run=str(run), status="broken", reason=f"{RESULT_FILE} has an agreement, but no log.")
        if isinstance(found, Problem):
            problems.append(found)
        else:
            results[run] = found
    return results, problems


def find_runs(folders: Sequence[Path]) -> list[Path]:
    """Return the run folders under ``folders``. A run counts once, even if several folders or links lead to it."""
    roots = [root.parent if root.name == RESULT_FILE and root.exists() else root for root in map(local_path, folders)]
    for root in roots:
        if not root.exists():
            raise InputError(f"{root} does not exist. Name a folder that holds runs. {_HOW}")
    visited: set[Path] = set()
    if not (runs := [run for root in roots for run in _runs(root, visited)]):
        raise InputError(f"There is no run in {', '.join(map(str, folders))}. {_HOW}")
    return runs


def _runs(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the run folders under ``folder`` in natural order, skipping those already ``visited``."""
    if folder.resolve() in visited or not os.access(folder, os.R_OK | os.X_OK) or not folder.is_dir():
        return
    visited.add(folder.resolve())
    if (folder / RESULT_FILE).exists() or _looks_like_a_run(folder):
        yield folder
        return
    for child in sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name)):
        if not child.name.startswith("."):
            yield from _runs(child, visited)


def _looks_like_a_run(folder: Path) -> bool:
    named_so = RUN_NAME.fullmatch(folder.resolve().name)
    if named_so and not any(folder.glob("*/*_[0-9]*/")):  # else it is a folder of runs that has such a name
        return True
    return _is_flat_run(folder) or any(
        config.with_name("args.yml").exists() and not _is_flat_run(config.parent)
        for config in folder.glob("*/config.yml")
    )


def _is_flat_run(folder: Path) -> bool:
    """Whether the settings lie beside the model, as in an agent that RL Zoo publishes."""
    has_model = any(path.name != "expert.zip" for path in folder.glob("*.zip"))
    return has_model and (folder / "config.yml").exists() and (folder / "args.yml").exists()


def _without_result(path: Path) -> Problem | Result:
    """Read a score from RL Zoo's logs if the run has them, or else say why it has no score."""
    run, folder = str(path), RunFolder(path, "")
    if folder.failure.is_file():
        reason = folder.failure.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
        return Problem(run=run, status="failed", reason=reason)
    if folder.checkpoint.exists():
        return Problem(run=run, status="unfinished", reason="It is running, or `train --resume` will finish it.")
    if result := read_foreign_run(path):
        return result
    found = RunFolder.find(path)
    if found.model.exists() if found else any(path.glob("*.zip")):
        reason = f"It has a model but no {RESULT_FILE}; `evaluate` scores it."
        return Problem(run=run, status="unscored", reason=reason)
    return Problem(run=run, status="unfinished", reason=f"It has no {RESULT_FILE}.")
