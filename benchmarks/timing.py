"""The two ways to take times: of calls in turns, and of a whole command."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


def parser_with_device(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", help="for all sides")
    return parser


def in_turns(ways: Mapping[str, Callable[[], object]], rounds: int, warm: bool = False) -> dict[str, float]:
    """Each way's median seconds on one thread. They take turns, so that a slow spell of the machine hits them all.

    A first round, which compiles, does not count. With ``warm``, each timed call follows one that fills the caches.
    """
    import torch as th  # not above: a child's peak memory starts from its parent's

    def clock() -> float:
        if th.cuda.is_initialized():
            th.cuda.synchronize()
        return time.perf_counter()

    th.set_num_threads(1)
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds + 1):
        for name, way in ways.items():
            if warm:
                way()
            began = clock()
            way()
            times[name].append(clock() - began)
    return {name: median(seconds[1:]) for name, seconds in times.items()}


class Command(NamedTuple):
    seconds: float
    peak_mib: float
    output: str


def run_python(*arguments: object, cwd: str | None = None) -> Command:
    """From start to exit. Needs Linux or macOS."""
    line = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(line, stdout=output, stderr=errors, cwd=cwd)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{line} failed:\n{errors.read()[-2000:]}")
        return Command(seconds, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10), output.read())


def run_zoo(command: str, *flags: object, cwd: str | None = None) -> Command:
    return run_python(ROOT / "zoo" / f"{command}.py", *flags, cwd=cwd)
