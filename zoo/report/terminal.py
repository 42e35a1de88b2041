"""Prints the leaderboard in a terminal."""

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from zoo.errors import printable
from zoo.report.board import Leaderboard, LogRow, LogTable, Row, Standing
from zoo.report.sheets import Sheet, make_sheets
from zoo.report.verdicts import summarize


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # on which a command ends quietly. Rich would exit, and that counts as a failure.


def show(board: Leaderboard) -> None:
    """Print a summary, each ranking, and then the runs that are not ranked."""
    # Names and settings are the user's text, never markup.
    console = _Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    if summaries := summarize(board):
        console.print("Summary", style="bold")
        console.print(*(printable(f"Given {one.given}. {one.text}") for one in summaries), "", sep="\n", soft_wrap=True)
    for sheet in make_sheets(board):
        console.print(sheet.title, style="bold", soft_wrap=True)
        _show_grid(sheet, console)
        console.print("\n".join([sheet.verdict, *sheet.notes, ""]), soft_wrap=True)
    if board.problems:
        console.print("Not ranked", style="bold")
    for problem in board.problems:
        console.print(printable(f" {problem.run}: {problem.status}. {problem.reason}"), soft_wrap=True)


def _show_grid(sheet: Sheet, console: Console) -> None:
    """Print one table. If it is too wide, first the settings move below it, and then minor columns are dropped.

    Cells are never truncated, as a truncated number would read as a different one.
    """
    rows = [[cell.text for cell in row] for row in sheet.rows]
    columns = dict(zip(sheet.headings, zip(*rows, strict=True), strict=True))

    def width() -> int:
        return sum(max(map(cell_len, [heading, *cells])) + 2 for heading, cells in columns.items()) + 1

    below = []
    if width() > console.width:
        named: list[Row | Standing | LogRow] = [*sheet.source.rows]
        columns["algorithm"] = tuple(printable(row.algo) for row in named)
        below = [f"{rank}: {label}" for rank, label in enumerate(sheet.labels, 1) if label not in columns["algorithm"]]
    for heading in ("held out", "seeds", "covered") if isinstance(sheet.source, LogTable) else ("worst",):
        if width() > console.width:
            columns.pop(heading, None)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for heading in columns:
        grid.add_column(heading, justify="left" if heading == "algorithm" else "right", no_wrap=True)
    for cells in zip(*columns.values(), strict=True):
        grid.add_row(*cells)
    narrow, console.width = console.width, max(console.width, width())
    console.print(grid)
    console.width = narrow
    for line in below:
        console.print(printable(f" {line}"), soft_wrap=True)
