"""The leaderboard in a terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from zoo.report.ranking import Leaderboard, Row


def show(board: Leaderboard) -> None:
    # Names and settings are the user's text, never markup.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    for table in board.tables:
        title = f"{table.env} {_pairs(table.env_kwargs)}".strip()
        if table.match:
            title += ", against {opponent}, after {opening_moves} opening moves".format(**table.match)
        console.print(_printable(title), style="bold")
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False)
        grid.add_column("algorithm", overflow="fold")
        for heading in (table.metric, "± over seeds", "worst seed", "seeds", "steps", "training"):
            grid.add_column(heading, justify="right", no_wrap=True)
        for row in table.rows:
            grid.add_row(*_cells(row))
        console.print(grid)
        if any(row.capped_episodes for row in table.rows):
            console.print(
                f"* Some episodes were stopped at the cap of {'max_moves' if table.match else 'eval_max_steps'}."
            )
        console.print()
    if board.problems:
        console.print("Not ranked", style="bold")
    for problem in board.problems:
        console.print(_printable(f" {problem.run}: {problem.status}. {problem.reason}"), soft_wrap=True)


def _cells(row: Row) -> list[str]:
    return [
        _printable(f"{row.algo} {_pairs(row.variant)}".strip()),
        _number(row.mean, row.mean) + "*" * bool(row.capped_episodes),
        "" if row.std is None else _number(row.std, row.mean),
        "" if row.std is None else _number(min(row.seed_means), row.mean),
        str(len(row.seeds)),
        f"{row.steps:,.0f}" + ("" if row.budget_unit == "environment steps" else _printable(f" {row.budget_unit}")),
        "" if row.train_seconds is None else f"{row.train_seconds:.1f} s",
    ]


def _number(value: float, scale: float) -> str:
    return f"{value:.{1 if abs(scale) >= 10 else 3}f}"


def _pairs(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}:{value}" for key, value in settings.items())


def _printable(text: str) -> str:
    """Control characters are spelt out, so that a file cannot drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
