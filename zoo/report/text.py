"""Formats the leaderboard as Markdown and as CSV."""

import csv
import io
import re
from typing import Any

from zoo.config.sources import format_pairs
from zoo.errors import printable
from zoo.report.board import Leaderboard
from zoo.report.sheets import make_sheets
from zoo.report.verdicts import summarize

_COLUMNS = (
    *("env", "env_kwargs", "match", "given", "metric", "rank", "algo", "variant", "mean", "low", "high"),
    *("too_close_to", "iqm", "std", "worst", "seeds", "steps", "budget_unit", "expert_labels", "train_seconds"),
    *("capped_episodes", "scored_by", "command", "problem", "sampled", "compiled", "is_controller"),
    *("log", "baseline", "estimate", "estimate_low", "estimate_high", "log_return", "uncovered", "held_out"),
    "tuning_trials",
)


def as_markdown(board: Leaderboard) -> str:
    """Write each ranking as a GitHub table with its notes."""
    summaries = [f"- {escaped(f'Given {one.given}. {one.text}')}" for one in summarize(board)]
    blocks = ["### Summary", "\n".join(summaries)] if summaries else []
    for sheet in make_sheets(board):
        head, *rows = ([*map(escaped, row)] for row in (sheet.headings, *([c.text for c in r] for r in sheet.rows)))
        rule = [":--" if heading == "algorithm" else "--:" for heading in sheet.headings]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
        blocks += [f"### {escaped(sheet.title)}", grid, *map(escaped, [sheet.verdict, *sheet.notes])]
    if board.problems:
        blocks += ["### Not ranked", "\n".join(f"- {escaped(str(problem))}" for problem in board.problems)]
    return "\n\n".join(blocks) + "\n"


def escaped(text: str) -> str:
    """Escape Markdown, including GitHub's extensions: bare links, emoji, mentions and mathematics."""
    return re.sub(
        r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.", r"\\\g<0>", printable(text)
    )


def as_csv(board: Leaderboard) -> str:
    """Write a line for each row of each task's and each log's table, and one for each run that has no score."""
    lines: list[dict[str, Any]] = [
        {
            **table.model_dump(include={"env", "given", "metric", "sampled"}),
            **row.model_dump(exclude={"variant", "interval", "too_close_to", "seeds", "curves", "config"}),
            "env_kwargs": format_pairs(table.env_kwargs),
            "match": format_pairs(table.match),
            "rank": rank,
            "variant": format_pairs(row.variant),
            "low": row.interval and row.interval.low,
            "high": row.interval and row.interval.high,
            "too_close_to": " ".join(map(str, row.too_close_to)),
            "worst": min(row.seed_means, default=None),
            "seeds": len(row.seeds) or None,
            **{printable(f"info/{name}"): value for name, value in row.info.items()},
        }
        for table in board.tables
        for rank, row in enumerate(table.rows, 1)
    ]
    lines += [
        {
            **row.model_dump(exclude={"curves", "config"}),
            "log": table.log,
            "metric": "agreement",
            "variant": format_pairs(row.variant),
            "mean": row.agreement,
            "estimate_low": row.interval and row.interval.low,
            "estimate_high": row.interval and row.interval.high,
            "seeds": len(row.seeds),
        }
        for table in board.logs
        for row in table.rows
    ]
    lines += [{"problem": str(problem)} for problem in board.problems]
    text = io.StringIO()
    info = dict.fromkeys(name for line in lines for name in line if name.startswith("info/"))
    writer = csv.DictWriter(text, [*_COLUMNS, *info], extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in line.items()} for line in lines)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """Quote text that starts like a formula, which a spreadsheet would otherwise run."""
    return re.sub(r"^(?=\s*[=+@-])", "'", printable(value)) if isinstance(value, str) else value
