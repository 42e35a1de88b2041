"""The leaderboard as one HTML page that needs no other file. ``page.js`` sorts, filters and draws."""

import base64
import gzip
from collections import Counter
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from zoo.errors import printable
from zoo.report.board import Band, Leaderboard, LogRow, LogTable, Overall, Row, Standing
from zoo.report.colours import colours_of
from zoo.report.labels import settings_text
from zoo.report.sheets import Sheet, make_sheets
from zoo.report.verdicts import summarize

_FILTERS = ("task", "algorithm", "family")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")


def as_html(board: Leaderboard) -> str:
    """Render the page. Plotly is in it, compressed, if there is anything to draw."""
    loader = FileSystemLoader(Path(__file__).parent)
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"printable": printable, "settings": settings_text}
    sheets = make_sheets(board)
    colours = colours_of(row.algo for sheet in sheets for row in sheet.source.rows)
    sections: list[dict[str, Any]] = [
        {"sheet": sheet, "chart": _chart(sheet, colours), "keys": _keys(sheet, board)} for sheet in sheets
    ]
    numbers = {id(sheet.source): number for number, sheet in enumerate(sheets, 1)}
    has_charts = any(section["chart"] for section in sections)
    return templates.get_template("page.html").render(
        summaries=[(summary, numbers.get(id(summary.overall))) for summary in summarize(board)],
        sections=sections,
        choices={name: sorted({key for one in sections for key in one["keys"][name]}) for name in _FILTERS},
        problems=board.problems,
        colours=colours,
        plotly=base64.b64encode(gzip.compress(get_plotlyjs().encode(), 6, mtime=0)).decode() if has_charts else "",
    )


def _keys(sheet: Sheet, board: Leaderboard) -> dict[str, list[str]]:
    """Return the values of each filter under which a sheet is shown."""
    match source := sheet.source:
        case LogTable():
            tasks, family = [source.log], "a log"
        case Overall():
            tasks, family = [board.tables[index].env for index in source.tables], source.given
        case _:
            tasks, family = [source.env], source.given
    keys = tasks, [row.algo for row in source.rows], [family]
    return {name: [*map(printable, own)] for name, own in zip(_FILTERS, keys, strict=True)}


def _chart(sheet: Sheet, colours: dict[str, str]) -> dict[str, Any] | None:
    """Return what ``page.js`` draws for a sheet, or None if none of its rows has a curve."""
    lines, earlier = [], Counter[str]()
    rows: list[Row | LogRow | Standing] = [*sheet.source.rows]
    for rank, (row, label) in enumerate(zip(rows, sheet.labels, strict=True), 1):
        line: dict[str, Any] = {"name": printable(f"{rank}. {row.algo}"), "label": f"{rank}. {label}"}
        line |= {"colour": colours[row.algo], "dash": _DASHES[earlier[row.algo] % len(_DASHES)]}
        if isinstance(row, Standing):
            line["curves"] = {"scaled score": _rounded(row.profile)}
        elif isinstance(row, Row) and row.is_controller:
            line |= {"curves": {}, "level": row.mean, "dash": "dash"}
        elif row.curves:
            line["curves"] = {axis: _rounded(band) for axis, band in row.curves.items()}
            final = row.mean if isinstance(row, Row) else row.agreement
            line["final"] = {"steps": row.steps, "seconds": row.train_seconds, "y": final}
            drawn = next(iter(row.curves.values())).seeds
            line["label"] += f", {drawn} of {len(row.seeds)} seeds" * (drawn != len(row.seeds))
        else:
            continue
        earlier[row.algo] += 1
        lines.append(line)
    if not (axes := [*dict.fromkeys(axis for line in lines for axis in line["curves"])]):
        return None
    is_profile = isinstance(sheet.source, Overall)
    y = "share of runs above" if is_profile else sheet.headings[2]
    return {"axes": axes, "y": y, "lines": lines, "is_profile": is_profile, "undrawn": len(rows) - len(lines)}


def _rounded(band: Band) -> dict[str, list[float]]:
    return {name: [float(f"{value:.7g}") for value in getattr(band, name)] for name in ("x", "y", "low", "high")}
