"""Finds runs. Of a finished one, only ``result.json`` is read."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from zoo.errors import InputError
from zoo.runs.folder import RunFolder
from zoo.scoring.result import RESULT_FILE, Result, read_result


class Problem(BaseModel):
    """A run that has no score."""

    run: str
    status: Literal["unfinished", "failed", "broken", "unscored"]
    reason: str


def collect(folders: Sequence[Path]) -> tuple[dict[Path, Result], list[Problem]]:
    """The results under ``folders`` by their run, and the runs without one. Each counts once, however it is reached."""
    for folder in folders:
        if not folder.exists():
            raise InputError(f"{folder} does not exist. Name a folder that holds runs, or train one first.")
    visited: set[Path] = set()
    results, problems = {}, []
    for run in (
        run for folder in folders for run in _runs(folder.parent if folder.name == RESULT_FILE else folder, visited)
    ):
        if not (run / RESULT_FILE).exists():
            problems.append(_without_result(RunFolder(run, "")))
            continue
        try:
            results[run] = read_result(run / RESULT_FILE)
        except InputError as error:
            problems.append(Problem(run=str(run), status="broken", reason=str(error)))
    if not results and not problems:
        raise InputError(f"There is no run in {', '.join(map(str, folders))}. Train one first.")
    return results, problems


def _runs(folder: Path, visited: set[Path]) -> Iterator[Path]:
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
    named_so = re.fullmatch(r".+-v\d+_\d+", folder.resolve().name)
    if named_so and not any(folder.glob("*/*_[0-9]*/")):  # else it is a folder of runs that has such a name
        return True
    return any(config.with_name("args.yml").exists() for config in folder.glob("*/config.yml"))


def _without_result(folder: RunFolder) -> Problem:
    run = str(folder.path)
    if folder.failure.is_file():
        reason = folder.failure.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
        return Problem(run=run, status="failed", reason=reason)
    if folder.checkpoint.exists():
        return Problem(run=run, status="unfinished", reason="It is running, or `train --resume` will finish it.")
    if (found := RunFolder.find(folder.path)) and found.model.exists():
        return Problem(run=run, status="unscored", reason=f"It has a model but no {RESULT_FILE}; `evaluate` scores it.")
    return Problem(run=run, status="unfinished", reason=f"It has no {RESULT_FILE}.")
