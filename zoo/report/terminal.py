"""The leaderboard in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table

from zoo.errors import printable
from zoo.report.board import Leaderboard
from zoo.report.sheets import make_sheets


def show(board: Leaderboard) -> None:
    # Names and settings are the user's text, never markup.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    for sheet in make_sheets(board):
        console.print(sheet.title, style="bold", soft_wrap=True)
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for heading in sheet.headings:  # folded in a narrow terminal, as a number that is cut short is another number
            grid.add_column(heading, justify="left" if heading == "algorithm" else "right", overflow="fold")
        for row in sheet.rows:
            grid.add_row(*(cell.text for cell in row))
        console.print(grid)
        console.print("\n".join([*sheet.notes, ""]), soft_wrap=True)
    if board.problems:
        console.print("Not ranked", style="bold")
    for problem in board.problems:
        console.print(printable(f" {problem.run}: {problem.status}. {problem.reason}"), soft_wrap=True)
