"""Rewrites the tables and plots of the README and the manual from the published result files."""

from leaderboard.tables import control, games, hierarchy, imitation, memory, untuned
from leaderboard.tables.common import ROOT, Table


def all_tables() -> list[Table]:
    return [table for suite in (control, games, hierarchy, imitation, memory, untuned) for table in suite.tables()]


if __name__ == "__main__":
    for table in all_tables():
        page = ROOT / table.page
        page.write_text(table.put_in(page.read_text(encoding="utf-8")), encoding="utf-8")
    for suite, name in ((control, "leaderboard"), (hierarchy, "hierarchy"), (imitation, "imitation")):
        suite.plot().savefig(ROOT / "docs" / f"{name}.png", dpi=110)
