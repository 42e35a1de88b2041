"""Tells a table's steps from its other rows, and looks for signs that steps were lost although it parses.

What is almost surely damage is refused. What a sound file may have too gets a warning.
"""

import re
import warnings

import numpy as np
import pyarrow.compute as pc

from sb3_ext.demos.demonstrations import DemonstrationError
from sb3_ext.demos.formats.table_cells import Cells
from sb3_ext.demos.formats.table_header import Columns, Header
from sb3_ext.demos.formats.table_numbers import VECTOR


class RowFilter:
    def __init__(self, header: Header, columns: Columns, source: str) -> None:
        self.header, self.source, self.episode = header, source, columns.singles["episode"]
        self.width, self.gap = len(header.names), f"[{header.delimiter}\n]"
        self.number = rf"""(?i){self.gap}[ "(\[]*(?:[-+−]?[.,]?\d|true|false)"""
        # Text with this many numbers, and gaps between cells, may be a step's row.
        self.row_numbers, self.row_gaps = len(columns.obs) + 1, max(columns.obs + columns.action)
        self.last_line, self.first_comment, self.steps_have_hash = header.line, 0, False

    def steps(self, cells: Cells) -> Cells:
        """Without empty rows, comments, and the repeated names of logs that were joined."""
        self.last_line = cells.lines.max(initial=self.last_line)
        self._refuse_open_quotes(cells)
        cells = cells[~self._is_empty_or_comment(cells)]
        wide = cells[cells.filled(self.width)]
        for line, width in zip(wide.lines, wide.widths, strict=True):
            raise self._error(
                line,
                f"the row has {width} cells, but line {self.header.line} names {self.width}. If it has decimal "
                "commas, or vectors or notes with commas, save it with semicolons between the cells",
            )
        for line in cells.lines[~cells.filled(self.episode)]:
            raise self._error(line, "the row has no episode. Fill it in, or delete the row")
        is_header = self._is_name(cells, self.episode)
        headers = cells[is_header]
        for column in range(self.width) if headers else ():
            for line in headers.lines[~self._is_name(headers, column)]:
                raise self._error(line, f"this row of names is not that of line {self.header.line}")
        return cells[~is_header]

    def _is_name(self, cells: Cells, column: int) -> np.ndarray:
        text = pc.utf8_lower(pc.utf8_ltrim(cells.text(column), "\N{BYTE ORDER MARK}"))
        return pc.equal(text, self.header.names[column].lower()).to_numpy()

    def _is_empty_or_comment(self, cells: Cells) -> np.ndarray:
        has_hash = pc.starts_with(cells.text(0), "#").to_numpy()
        is_other = has_hash | ~cells.filled(self.episode)
        if doubtful := cells[is_other]:
            filled = sum(doubtful.filled(column) for column in range(self.width + 1))
            # A full row that begins with #N/A, or with the episode #1, is no comment.
            is_comment = has_hash[is_other] & ((filled < 3) | (doubtful.count(0, r"^\s*#([# ]|$)") > 0))
            self.first_comment = self.first_comment or next(iter(doubtful.lines[is_comment]), 0)
            self.steps_have_hash |= (has_hash[is_other] & ~is_comment).any()
            is_other[is_other.copy()] = is_comment | (filled == 0)
        return is_other

    def _refuse_open_quotes(self, cells: Cells) -> None:
        """A cell may hold line breaks. Its quote is a slip if it holds a row, overfills one, or is in a comment."""
        is_open = np.zeros(len(cells), dtype=bool)
        for column in cells.multiline:
            holds_row = cells.count(column, self.number) >= self.row_numbers
            holds_row &= cells.count(column, self.gap) > self.row_gaps
            is_wrapped_array = (cells.count(column, VECTOR) > 0) & (cells.count(column, "\n[^ \n]") == 0)
            is_slip = holds_row | cells.filled(self.width) | (cells.count(0, "^# ") > 0)
            is_open |= (cells.count(column, "\n") > 0) & is_slip & ~is_wrapped_array
        for line in cells.lines[is_open]:
            raise self._error(
                line,
                'a cell begins with a quote (") that is not closed on this line, so the rows after it would be lost '
                "in that cell. Close the quote, or delete it",
            )

    def check_widths(self, lines: np.ndarray, widths: np.ndarray, is_final: np.ndarray, tail: str) -> None:
        """Of all the rows that were read. Those of final observations may be short."""
        is_unfinished = lines[-1] == self.last_line and not tail.endswith("\n") and not is_final[-1]
        if is_unfinished and widths[-1] < min(widths[~is_final][-2:][0], self.width):
            raise self._cut_off("has fewer cells than the others")
        counts = np.bincount(widths[~is_final])
        usual = np.flatnonzero(counts == counts.max())[-1]
        is_odd = (widths != usual) & (widths != self.width)
        if is_final.sum() > 1:  # a lone one may be a step that lost a delimiter
            is_odd &= ~is_final
        for row in np.flatnonzero(is_odd)[:1]:
            self._warn(lines[row], f"the row has {widths[row]} cells, but most have {usual}. Check its separators")

    def check_text(self, head: list[str], tail: str) -> None:
        """``head`` is the lines down to the header, and ``tail`` the end of the text."""
        for line, text in enumerate(head, start=1):
            if (
                len(re.findall(self.number, text)) >= self.row_numbers
                and text.count(self.header.delimiter) >= self.row_gaps
            ):
                self._warn(line, f"it seems to hold a step, but only the rows below line {self.header.line} are read")
                break
        if self.first_comment and self.steps_have_hash:
            self._warn(self.first_comment, "it is taken for a comment, although steps begin with # too")
        if not tail.endswith("\n"):
            bare_point = rf"{self.gap} *[-+]?\d+\."
            if re.search(f"{bare_point}$", tail[-99:]) and not re.search(f"{bare_point} *{self.gap}", tail):
                raise self._cut_off("stops in the middle of a number")
            self._warn(
                self.last_line, "the file ends without a line break, so it may be cut off. If it is whole, add one"
            )

    def _cut_off(self, sign: str) -> DemonstrationError:
        remedy = "Copy it again. If it is whole, add a line break at its end"
        return self._error(self.last_line, f"the last row {sign}, so the file may be cut off. {remedy}")

    def _error(self, line: int, problem: str) -> DemonstrationError:
        return DemonstrationError(f"{self.source}:{line}: {problem}.")

    def _warn(self, line: int, problem: str) -> None:
        warnings.warn(f"{self.source}:{line}: {problem}.", stacklevel=2)
