"""One file to import: unpacked within limits, and opened as text, a workbook or typed columns on demand."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from quantml.errors import InputError, require_choice
from quantml.sources import frames
from quantml.sources.blocks import Block, split
from quantml.sources.cells import cell_text, is_date
from quantml.sources.options import NotDataError, Options, Reading
from quantml.sources.packing import MAX_SHEET_CELLS, only_member, read_bytes, readable, require_within
from quantml.sources.table import HEAD_ROWS, Column, Grid, Table, find_header, is_note, key, to_columns

__all__ = ["NotDataError", "Options", "Reading", "Upload"]

MAX_COLUMNS = 100_000
_HEAD_BYTES = 1 << 20
HeaderTest = Callable[[list[str]], bool]
_DATED_ROWS = 6  # so many in a row show that the titles and the header are over
# Parsed as numbers straight away, which saves a fifth of the time on files of prices.
_BAR_COLUMNS = {"open", "high", "low", "close", "adjclose", "volume"}
_PLAIN_BARS = re.compile(
    rb"date(,(open|high|low|close|adj[ _]?close|volume|dividends|stock splits)){2,}\r?\n\d{4}-\d\d-\d\d", re.I
)
_FULL_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}")


@dataclass(frozen=True, eq=False)
class Upload:
    """A file's name and unpacked bytes, or a frame that stands for a file."""

    name: str
    data: bytes
    path: Path | None = None
    frame: pd.DataFrame | None = None

    @classmethod
    def from_path(cls, path: Path) -> "Upload":
        """Read a file, unpacking gzip or a zip of one data file."""
        return cls(*only_member(path.name, read_bytes(path)), path)

    @classmethod
    def from_bytes(cls, name: str, data: bytes) -> "Upload":
        """A download, unpacked likewise. `name` stands for the file's name."""
        return cls(*only_member(name, data))

    @classmethod
    def from_frame(cls, name: str, frame: pd.DataFrame | pd.Series) -> "Upload":
        """A pandas object, to be read as the file that it would be saved to."""
        return cls(name, b"", frame=frames.flat(frame))

    @property
    def stem(self) -> str:
        """The name without its extensions. For a zip, `name` is that of the data file inside."""
        return re.sub(
            r"(\.(csv|tsv|txt|tab|json|xlsx?|xlsm|xlsb|ods|parquet|pq|dta|sas7bdat|xpt))+$",
            "",
            self.name,
            flags=re.I,
        )

    @cached_property
    def format(self) -> Literal["text", "json", "workbook", "parquet", "frame"]:
        """What the first bytes show, whatever the file is called. Stata and SAS files become frames."""
        if self.frame is not None or frames.is_stata_or_sas(self.name):
            return "frame"
        if self.data.startswith(b"PAR1"):
            return "parquet"
        if self.data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return "workbook"
        if self.is_plain_bars:
            return "text"
        return "json" if self.head.lstrip().startswith(("{", "[{", "[\n")) else "text"

    @property
    def is_typed(self) -> bool:
        """Whether the columns come with their names and types, so that no header has to be found."""
        return self.format in ("parquet", "frame")

    @cached_property
    def is_plain_bars(self) -> bool:
        """Whether this is one ticker's CSV under the usual headings. They come by the thousand."""
        return _PLAIN_BARS.match(self.data) is not None

    @cached_property
    def _typed_columns(self) -> tuple[list[str], list[Column]]:
        if self.format == "parquet":
            return frames.parquet_columns(self.name, self.data)
        frame = (
            frames.flat(frames.read_stata_or_sas(self.name, self.data)) if self.frame is None else self.frame
        )
        require_within(self.name, frame.shape[1], MAX_COLUMNS, "columns")
        return frames.frame_columns(frame)

    def _typed_rows(self, count: int | None = None) -> Grid:
        names, columns = self._typed_columns
        texts = (map(cell_text, column[:count].to_pylist()) for column in columns)
        return [names, *map(list, zip(*texts, strict=True))]

    @cached_property
    def head(self) -> str:
        """The first megabyte, as text."""
        return self.data[:_HEAD_BYTES].decode("utf-8-sig", errors="replace")

    @property
    def text(self) -> str:
        """The whole file, as text."""
        return self.data.decode("utf-8-sig", errors="replace")

    @cached_property
    def separator(self) -> str:
        """The character that parts most of the first lines into equal numbers of cells."""
        if self.format != "text" or self.is_plain_bars:
            return ","
        if not any(other in self.data for other in (b"\t", b";", b"|")):
            return ","
        lines = ["".join(line.split('"')[::2]) for line in islice(self._lines(), HEAD_ROWS)]

        def agreement(separator: str) -> int:
            counts = Counter(line.count(separator) for line in lines if separator in line)
            return max(counts.values(), default=0)

        return max("\t;|,", key=agreement)

    def _lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self.data), "utf-8-sig", errors="replace", newline="")

    @cached_property
    def sheets(self) -> dict[str, Grid]:
        """Every sheet as rows of cells, "" where empty. A text file is one ragged sheet, named ""."""
        with readable(self.name):
            if self.format == "workbook":
                book = CalamineWorkbook.from_filelike(io.BytesIO(self.data))
                return {
                    name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
                    for name in book.sheet_names
                }
            if self.format == "frame":
                return {"": self._typed_rows()}
            return {"": list(self._split(self._lines()))} if self.format == "text" else {}

    def _split(self, lines: Iterable[str]) -> Iterator[list[str]]:
        rows = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        return ([cell.strip() for cell in row] for row in rows)

    def top(self, sheet: str | None = None) -> Grid:
        """The first rows as text, cheaply. The sheet is by default the first that holds a dated table."""
        if self.format == "workbook":
            return [[cell_text(cell) for cell in row] for row in self._sheet(sheet)[:HEAD_ROWS]]
        return self._top

    @cached_property
    def _top(self) -> Grid:
        with readable(self.name):
            if self.format == "parquet":
                return [pq.read_schema(pa.BufferReader(self.data)).names]
            if self.format == "frame":
                return self._typed_rows(_DATED_ROWS)
            rows: Grid = []
            dated = 0
            for row in islice(self._split(self._lines()), HEAD_ROWS if self.format == "text" else 0):
                rows.append(row)
                dated = dated + 1 if len(row) > 1 and any(map(_FULL_DATE.match, row[:3])) else 0
                if dated == (1 if self.is_plain_bars else _DATED_ROWS):
                    break
            return rows

    def _sheet(self, name: str | None) -> Grid:
        if name is not None:
            require_choice("sheet", name, self.sheets)
            return self.sheets[name]
        tables = (name for name, rows in self.sheets.items() if find_header(rows) is not None)
        best = min(tables, key=lambda name: not self._is_dated(name), default=None)
        return [] if best is None else self.sheets[best]

    def _is_dated(self, sheet: str) -> bool:
        rows = self.sheets[sheet]
        below = rows[(find_header(rows) or 0) + 1 :][:3]
        return not re.search("read ?me|notes", sheet, flags=re.I) and any(
            is_date(c) for row in below for c in row[:20]
        )

    def header(self, options: Options) -> list[str]:
        """The names of the columns, without reading the rest; empty if the file holds no table."""
        at = self.header_row(options.sheet)
        return [] if at is None else self.top(options.sheet)[at]

    def header_row(self, sheet: str | None) -> int | None:
        """The position of the row that names the columns; None if the file holds no table."""
        if sheet not in self._header_rows:
            is_first = self.is_typed or self.is_plain_bars
            self._header_rows[sheet] = 0 if is_first else find_header(self.top(sheet))
        return self._header_rows[sheet]

    @cached_property
    def _header_rows(self) -> dict[str | None, int | None]:
        return {}

    def table(
        self, options: Options, is_header: HeaderTest | None = None, names: list[str] | None = None
    ) -> Table:
        """Return the one table under the header: the row below any titles, or the first to pass `is_header`.

        `names` stand in for that row's cells. If more tables lie below, `options.table` must choose.
        """
        table = self.first_table(options, is_header, names)
        if table.remarks:
            raise InputError(f"{self.name} holds several tables. Choose one, as with --table 1.")
        return table

    def first_table(
        self, options: Options, is_header: HeaderTest | None = None, names: list[str] | None = None
    ) -> Table:
        """Return `table`, which is by default the first of several, with a remark on the others."""
        found = self.blocks(options, is_header, names)
        number = options.table or 1
        if number > len(found):
            raise InputError(f"{self.name} has no table {number}, only {len(found)}. Correct --table.")
        table = found[number - 1].table(self.name, options, self.separator)
        if options.table or len(found) == 1:
            return table
        remark = f"Only the first of {len(found)} tables was read. For the next one, pass --table 2."
        return replace(table, remarks=(remark,))

    def blocks(
        self, options: Options, is_header: HeaderTest | None = None, names: list[str] | None = None
    ) -> list[Block]:
        """Return the cells of each table, from the header down."""
        if self.is_typed:
            header, columns = self._typed_columns
            if not columns:
                raise NotDataError(f"{self.name} has no columns. Give dates and values.")
            return [Block(header, columns, np.arange(1, len(columns[0]) + 1, dtype=np.int32))]
        top = self.top(options.sheet)
        at = self.header_row(options.sheet)
        if is_header is not None:
            at = next((position for position, row in enumerate(top) if is_header(row)), None)
        if at is None:
            raise NotDataError(f"{self.name} has no row that names its columns. Add one, such as date,value.")
        header = names or top[at]
        require_within(self.name, len(header), MAX_COLUMNS, "columns")
        columns = self._columns_below(at, header, options)
        rows = np.arange(at + 2, at + 2 + len(columns[0]), dtype=np.int32)
        return split(Block(header, columns, rows))

    def _columns_below(self, at: int, header: list[str], options: Options) -> list[Column]:
        if self.format == "workbook":
            return to_columns([header, *self._sheet(options.sheet)[at + 1 :]])
        self._refuse_open_quote()
        is_plain = self.separator == "," and options.decimal != "," and b'"' not in self.data
        attempts = [[pa.string()] * len(header)]
        if is_plain and not _BAR_COLUMNS.isdisjoint(map(key, header)):
            attempts.insert(
                0, [pa.float64() if key(name) in _BAR_COLUMNS else pa.string() for name in header]
            )
        for types in attempts:
            with suppress(pa.ArrowInvalid):
                return self._parsed_columns(at, types)
        return to_columns([header, *self._ragged_rows(at)])

    def _refuse_open_quote(self) -> None:
        """A quote that opens a cell and is never closed would swallow every later row."""
        at = self.data.rfind(b'"')
        if at > 0 and self.data[at - 1] in f"{self.separator}\n".encode() and self.data.count(b'"') % 2:
            row = self.data.count(b"\n", 0, at) + 1
            raise InputError(
                f"{self.name}, row {row} opens a quote that is never closed. Close or remove it."
            )

    def _ragged_rows(self, at: int) -> Grid:
        """People leave off empty cells at the end of a row. A lone short last row is a cut."""
        rows = self.sheets[""][at:]
        require_within(self.name, len(rows) * max(map(len, rows)), MAX_SHEET_CELLS, "cells in uneven rows")
        is_short = len(rows[-1]) < min(filter(None, map(len, rows[:-1])), default=0)
        if is_short and not self.data.endswith((b"\n", b"\r")) and not is_note(rows[-1]):
            raise InputError(f"{self.name} stops in the middle of its last row. Download or save it again.")
        return rows[1:]

    def _parsed_columns(self, at: int, types: list[pa.DataType]) -> list[Column]:
        names = [str(position) for position in range(len(types))]

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            return "skip" if all(map(is_note, self._split([row.text]))) else "error"

        return list(
            pyarrow.csv.read_csv(
                pa.BufferReader(self.data if self.data.isascii() else self.text.encode()),
                # A reader thread that still holds the Python handler after an error aborts the exit.
                pyarrow.csv.ReadOptions(
                    use_threads=False, column_names=names, skip_rows=at + 1, block_size=8 << 20
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, ignore_empty_lines=False, invalid_row_handler=on_ragged
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict(zip(names, types, strict=True)),
                    null_values=["", " "],
                    strings_can_be_null=True,
                ),
            ).columns
        )
