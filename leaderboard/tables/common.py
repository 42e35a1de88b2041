"""Reading published results, and writing Markdown tables."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from zoo.report.statistics import differ, mean_interval
from zoo.scoring.result import RESULT_FILE, Result, read_result

ROOT = Path(__file__).resolve().parents[2]


class Table(NamedTuple):
    """``head`` is the columns' names between bars, by which the table is found on its page."""

    page: str
    head: str
    rows: list[list[str]]

    def put_in(self, text: str) -> str:
        body = "".join(f"| {' | '.join(row)} |\n" for row in self.rows)
        body = re.sub(r"(?<=[ (*])-(?=\d)", "−", body)
        table = f"| {self.head} |\n{'|---' * len(self.rows[0])}|\n{body}"
        text, count = re.subn(rf"^\| {re.escape(self.head)} \|\n(\|.*\n)*", lambda _: table, text, flags=re.MULTILINE)
        if count != 1:
            raise ValueError(f"{self.page} has {count} tables with the head {self.head}")
        return text


@cache
def published(folders: str) -> list[Result]:
    """By seed, from the folders that match this ``SUITE/ALGO``."""
    paths = sorted((ROOT / "leaderboard").glob(f"{folders}/*/{RESULT_FILE}"))
    return sorted(map(read_result, paths), key=lambda result: result.seed)


def select(folders: str, env: str, **settings: Any) -> list[Result]:
    """Those of an environment that have these settings."""
    results = (result for result in published(folders) if result.env == env)
    return [result for result in results if all(result.config.get(key) == settings[key] for key in settings)]


def grouped(results: Iterable[Result], key: Callable[[Result], Hashable]) -> dict[Any, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def means(results: list[Result]) -> list[float]:
    return [result.mean for result in results]


def score(results: list[Result]) -> float:
    return fmean(means(results))


def listed(numbers: Iterable[float], form: str = ".2f") -> str:
    return ", ".join(format(number, form) for number in numbers)


def ranged(numbers: list[float], form: str = "z.2f") -> str:
    return f"{min(numbers):{form}} to {max(numbers):{form}}"


def score_form(results: list[Result]) -> str:
    """The format that shows their mean to three or four digits."""
    size = abs(score(results))
    return ".2f" if size < 10 else ",.1f" if size < 1000 else ",.0f"


def with_interval(results: list[Result], form: str = "") -> str:
    """The mean, and half the width of its 95% t-interval."""
    low, high = mean_interval(means(results))
    form = form or score_form(results)
    return f"{score(results):{form}} ± {(high - low) / 2:{form}}"


def side_by_side(runs: list[list[Result]]) -> list[str]:
    """A cell for each learner, which is bold if it leads all the others significantly and empty without results."""
    best, *others = sorted(filter(None, runs), key=score, reverse=True)
    mark = "**" * all(differ(means(best), means(other)) for other in others)
    return [f"{mark}{with_interval(own)}{mark}" if own is best else with_interval(own) if own else "" for own in runs]


def slowest(results: list[Result]) -> str:
    seconds = max(result.train_seconds for result in results)
    return f"{seconds:,.0f} s" if seconds >= 1 else "under 1 s"
