"""One file to import: unpacked within limits, and opened as text, a workbook or Parquet only on demand."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from quantml.errors import InputError, require_choice
from quantml.sources.cells import cell_text, is_date
from quantml.sources.options import NotDataError, Options, Reading
from quantml.sources.packing import MAX_SHEET_CELLS, only_member, read_bytes, readable, require_within
from quantml.sources.table import HEAD_ROWS, Grid, Table, find_header, is_note

__all__ = ["NotDataError", "Options", "Reading", "Upload"]

MAX_CELLS = 500_000_000
MAX_COLUMNS = 100_000
_HEAD_BYTES = 1 << 20
_DATED_ROWS = 6  # so many in a row show that the titles and the header are over
_FULL_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}")


@dataclass(frozen=True, eq=False)
class Upload:
    """A file's name and unpacked bytes. Make one with `from_path` or `from_bytes`."""

    name: str
    data: bytes
    path: Path | None = None

    @classmethod
    def from_path(cls, path: Path) -> "Upload":
        """Read a file, unpacking gzip or a zip of one data file."""
        return cls(*only_member(path.name, read_bytes(path)), path)

    @classmethod
    def from_bytes(cls, name: str, data: bytes) -> "Upload":
        """A download, unpacked likewise. `name` stands for the file's name."""
        return cls(*only_member(name, data))

    @property
    def stem(self) -> str:
        """The name without its extensions. For a zip, `name` is that of the data file inside."""
        return re.sub(
            r"(\.(csv|tsv|txt|tab|json|xlsx?|xlsm|xlsb|ods|parquet|pq))+$", "", self.name, flags=re.I
        )

    @cached_property
    def format(self) -> Literal["text", "json", "workbook", "parquet"]:
        """What the first bytes show, whatever the file is called."""
        if self.data.startswith(b"PAR1"):
            return "parquet"
        if self.data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return "workbook"
        return "json" if self.head.lstrip().startswith(("{", "[{", "[\n")) else "text"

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
            rows: Grid = []
            dated = 0
            for row in islice(self._split(self._lines()), HEAD_ROWS if self.format == "text" else 0):
                rows.append(row)
                dated = dated + 1 if len(row) > 1 and any(map(_FULL_DATE.match, row[:3])) else 0
                if dated == _DATED_ROWS:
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
            self._header_rows[sheet] = 0 if self.format == "parquet" else find_header(self.top(sheet))
        return self._header_rows[sheet]

    @cached_property
    def _header_rows(self) -> dict[str | None, int | None]:
        return {}

    def table(
        self,
        options: Options,
        is_header: Callable[[list[str]], bool] | None = None,
        names: list[str] | None = None,
    ) -> Table:
        """The table under the header: the row found below any titles, or the first to pass `is_header`.

        `names` stand in for that row's cells.
        """
        if self.format == "parquet":
            return self._parquet_table(options)
        top = self.top(options.sheet)
        at = (
            self.header_row(options.sheet)
            if is_header is None
            else next((n for n, r in enumerate(top) if is_header(r)), None)
        )
        if at is None:
            raise NotDataError(f"{self.name} has no row that names its columns. Add one, such as date,value.")
        header = names or top[at]
        require_within(self.name, len(header), MAX_COLUMNS, "columns")
        if self.format == "workbook":
            rows = [header, *self._sheet(options.sheet)[at + 1 :]]
            return Table.from_rows(self.name, rows, options, first_row=at + 1)
        self._refuse_open_quote()
        try:
            columns = self._text_columns(at, len(header))
        except pa.ArrowInvalid:
            rows = [header, *self._ragged_rows(at)]
            return Table.from_rows(self.name, rows, options, first_row=at + 1, separator=self.separator)
        return Table.from_columns(
            self.name, header, columns, options, first_row=at + 1, separator=self.separator
        )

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
        if not self.data.endswith((b"\n", b"\r")) and len(rows[-1]) < min(
            filter(None, map(len, rows[:-1])), default=0
        ):
            raise InputError(f"{self.name} stops in the middle of its last row. Download or save it again.")
        return rows[1:]

    def _text_columns(self, at: int, width: int) -> list[pa.ChunkedArray]:
        names = [str(position) for position in range(width)]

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
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=["", " "],
                    strings_can_be_null=True,
                ),
            ).columns
        )

    def _parquet_table(self, options: Options) -> Table:
        with readable(self.name):
            file = pq.ParquetFile(pa.BufferReader(self.data))
            require_within(self.name, file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
            table = file.read()
            table.validate(full=True)
            saved = {
                c.get("field_name"): str(c.get("numpy_type"))
                for c in (table.schema.pandas_metadata or {}).get("columns", [])
            }
        columns = [
            _plain(column, saved.get(name, ""))
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]
        return Table.from_columns(self.name, table.column_names, columns, options, first_row=0, separator=",")


def _plain(column: pa.ChunkedArray, pandas_type: str) -> pa.Array | pa.ChunkedArray:
    """pandas' periods as their last days. Lists and records hold nothing to read."""
    if pandas_type.startswith("period["):
        ordinals = column.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
        return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=pandas_type[7:-1]).end_time.floor("s"))
    unreadable = pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType)
    return pa.nulls(len(column), pa.string()) if unreadable else column
