"""Splits a table's text into cells with pyarrow, and keeps the line of each row. What cells mean is not known here."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sb3_ext.demos.formats.table_header import Header

BLOCK_SIZE = 2**22  # characters


@dataclass(frozen=True)
class Cells:
    """N rows of a table. A file's are text, and a data frame's have their types. A boolean mask selects rows.

    :param table: a column for each of the header's names, and a last one for whatever a row has beyond them.
        Empty cells are null.
    :param lines: [N], the line of the file on which each row starts, or its position in a data frame
    :param widths: [N], the number of cells that each row has in the file
    :param multiline: the columns in which some quoted cell holds a line break
    """

    table: pa.Table
    lines: np.ndarray
    widths: np.ndarray
    multiline: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, mask: np.ndarray) -> "Cells":
        if mask.all():
            return self
        return replace(self, table=self.table.filter(mask), lines=self.lines[mask], widths=self.widths[mask])

    @classmethod
    def join(cls, blocks: Sequence["Cells"]) -> "Cells":
        """Join blocks of rows, without copying their cells."""
        lines, widths = (np.concatenate([getattr(block, name) for block in blocks]) for name in ("lines", "widths"))
        return cls(pa.concat_tables(block.table for block in blocks), lines, widths)

    def only(self, columns: Container[int]) -> "Cells":
        """Empty all other columns, which frees their memory."""
        empty = pa.nulls(len(self))
        kept = [cells if index in columns else empty for index, cells in enumerate(self.table.columns)]
        return replace(self, table=pa.table(kept, names=self.table.column_names))

    def text(self, column: int) -> pa.ChunkedArray:
        """Return a column's cells without the white space around them."""
        return as_text(self.table[column])

    def filled(self, column: int) -> np.ndarray:
        """Return which of a column's cells hold more than white space, [N]."""
        if self.table[column].type != pa.string():
            return ~self.table[column].is_null(nan_is_null=True).to_numpy()
        return pc.binary_length(self.text(column)).to_numpy() > 0

    def are_empty(self, columns: Iterable[int]) -> np.ndarray:
        """Return which rows have no text in any of the columns, [N]."""
        is_empty = np.ones(len(self), dtype=bool)
        for column in columns:
            if is_empty.any():
                is_empty &= ~self.filled(column)
        return is_empty

    def count(self, column: int, pattern: str) -> np.ndarray:
        """Return how often a regular expression matches in each of a column's cells, [N]."""
        return pc.count_substring_regex(self.table[column].fill_null(""), pattern).to_numpy()


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return cells as text without the white space around it. Those without a value are empty."""
    return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))


def first_text(cells: pa.ChunkedArray) -> str:
    """Return the text of the first cell that has a value."""
    row = pc.index(cells.is_valid(), True).as_py()
    return "" if row < 0 else str(cells[row].as_py()).strip()


def is_numeric(cells: pa.ChunkedArray) -> bool:
    """Return whether cells have a type of numbers."""
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def blanked(cells: pa.ChunkedArray, words: Iterable[str]) -> pa.ChunkedArray:
    """Return cells as text, and as null where that is one of the words."""
    text = as_text(cells)
    is_word = pc.is_in(text, pa.array(words, pa.string()))
    return pc.if_else(is_word, None, text) if pc.any(is_word).as_py() else text


def distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the values in the order in which they first come, and each cell's index among them, or -1 for null."""
    values = cells.unique().drop_null()
    return values, pc.index_in(cells, values).fill_null(-1).to_numpy()


def as_labels(cells: pa.ChunkedArray, missing: Iterable[str] = ()) -> np.ndarray:
    """Return cells as texts that share their memory where they are equal. Lists and missing cells are empty texts."""
    if pa.types.is_nested(cells.type):
        return np.full(len(cells), "", object)
    texts, codes = distinct(blanked(cells, missing))
    return np.array([*texts.to_pylist(), ""], object)[codes]


class CellReader:
    """Iterates over the rows below the header in blocks, however many cells each has.

    Afterwards, ``tail`` is the text of the last block.

    :param header: the table's header
    :param start: the text below the header that has already been read from ``file``
    :param file: the rest of the text
    """

    def __init__(self, header: Header, start: str, file: TextIO) -> None:
        self.delimiter, self.width, self.file = header.delimiter, len(header.names), file
        self.tail, self.line = start, header.line + 1

    def __iter__(self) -> Iterator[Cells]:
        """Yield the blocks, parsing the next in a thread while the caller works on this one."""
        blocks = self._blocks()
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(next, blocks, None)
            while (cells := coming.result()) is not None:
                coming = thread.submit(next, blocks, None)
                yield cells

    def _blocks(self) -> Iterator[Cells]:
        # Blocks end at a line break. A wide table gets longer ones, as each column of a block has a fixed cost.
        size, text = max(BLOCK_SIZE, self.width * (BLOCK_SIZE >> 11)), self.tail
        while text := "".join([text, self.file.read(max(size, len(text))), self.file.readline()]):
            following = self.file.readline()
            cells, self.tail = self._cells(text), text
            if following and '"' in text:  # the last row may go on in the next block
                following = text.split("\n", cells.lines[-1] - self.line)[-1] + following
                self.line, cells = cells.lines[-1], cells[cells.lines < cells.lines[-1]]
            else:
                self.line += len(cells)
            yield cells
            text = following

    def _cells(self, text: str) -> Cells:
        # pyarrow would take spaces that align the columns for cells, or miss a quote behind them.
        if self.delimiter == " ":
            while "  " in text:
                text = text.replace("  ", " ")
            text = text.replace("\n ", "\n").lstrip(" ")
        elif '"' in text and ' "' in text:
            text = re.sub(rf'([{self.delimiter}\n]) +"', r'\1"', text.lstrip(" "))
        # Rows of the expected width are parsed fastest. They may all end in a delimiter, or all leave out a cell.
        first = text[: text.find("\n")]
        expected = first.count(self.delimiter) + 1 if self.delimiter in first and '"' not in first else self.width
        table, others = self._parse(text, expected)
        widths, by_width = np.full(len(table) + len(others), expected), defaultdict(list)
        for row in others:
            widths[row.number - 1] = row.actual_columns
            by_width[row.actual_columns].append(row.text)
        if others:  # pyarrow parses rows of one width at a time
            tables = {width: self._parse("\n".join(rows), width)[0] for width, rows in by_width.items()}
            table = pa.concat_tables(part for _, part in sorted((tables | {expected: table}).items()))
            table = table.take(np.argsort(np.argsort(widths, kind="stable")))
        cells = Cells(table, self.line + np.arange(len(table)), widths)
        if '"' not in text or (text.count("\n", 0, -1) < len(table) and text.count('"') % 2 == 0):
            return cells  # no quoted cell holds a line break
        breaks = np.array([pc.count_substring(column, "\n").fill_null(0) for column in table.columns])
        lines = cells.lines + np.cumsum(breaks.sum(axis=0)) - breaks.sum(axis=0)
        return replace(cells, lines=lines, multiline=tuple(np.flatnonzero(breaks.any(axis=1)).tolist()))

    def _parse(self, text: str, width: int) -> tuple[pa.Table, list[Any]]:
        """Return the rows that have ``width`` cells, laid out as ``Cells.table``, and the others as ``InvalidRow``."""
        data, names, others = text.encode() or b"\n", list(map(str, range(width))), []

        def keep(row: Any) -> str:
            others.append(row)
            return "skip"

        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        columns = table.columns[: self.width]
        if beyond := table.columns[self.width :]:
            columns.append(pc.binary_join_element_wise(*beyond, "", null_handling="replace"))
        columns += [pa.nulls(len(table), pa.string())] * (self.width + 1 - len(columns))
        return pa.table(columns, names=list(map(str, range(self.width + 1)))), others
