"""Reading WRDS's PostgreSQL server. The password is left to libpq, which takes it from .pgpass."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from quantml.clock import periods
from quantml.errors import FetchError
from quantml.sources.offline import require_online
from quantml.sources.wrds.columns import DATES, TEXTS

try:
    import psycopg
    from psycopg import sql
except ImportError as error:
    raise FetchError(
        "WRDS needs psycopg. Install quantml with its wrds extra: pip install '.[wrds]' in its folder."
    ) from error

BATCH_BYTES = 2**25
_DEFAULTS = {
    "HOST": "wrds-pgdata.wharton.upenn.edu",
    "PORT": "9737",
    "DATABASE": "wrds",
    "SSLMODE": "require",
}
_DUO_SECONDS = 120  # logging in can wait for the user to answer a push message


class Server:
    """An open, read-only connection. Tables are named as schema.table."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def numeric_columns(self, table: str) -> list[str]:
        """The columns of a table that hold numbers."""
        query = sql.SQL("select * from {} limit 0").format(sql.Identifier(*table.split(".")))
        numeric = {
            psycopg.postgres.types[name].oid for name in ("numeric", "float8", "float4", "int4", "int2")
        }
        described = self._connection.execute(query).description or []
        return [column.name for column in described if column.type_code in numeric]

    def read(self, table: str, columns: Sequence[str]) -> pd.DataFrame:
        """These columns of a small table."""
        return pd.concat(self.stream(table, columns), ignore_index=True)

    @property
    def address(self) -> tuple[str, int, str]:
        """The host, port and database."""
        info = self._connection.info
        return info.host, info.port, info.dbname

    def span(self, table: str, dated_by: str) -> list[date]:
        """The first and the last date of a table, from QUANTML_WRDS_START on; nothing if it has none."""
        ends = sql.SQL("min({0}), max({0})").format(sql.Identifier(dated_by))
        return list(filter(None, self._connection.execute(_select(ends, table, dated_by)).fetchall()[0]))

    def stream(
        self, table: str, columns: Sequence[str], dated_by: str | None = None, year: int | None = None
    ) -> Iterator[pd.DataFrame]:
        """These columns in batches. If a column dates them: of one `year`, else from QUANTML_WRDS_START."""
        query = _select(sql.SQL(", ").join(map(sql.Identifier, columns)), table, dated_by, year)
        batch = bytearray()
        with self._connection.cursor().copy(
            sql.SQL("copy ({}) to stdout (format csv)").format(query)
        ) as rows:
            for row in rows:
                batch += row
                if len(batch) >= BATCH_BYTES:
                    yield _parsed(batch, columns)
                    batch = bytearray()
        yield _parsed(batch, columns)


def _select(what: sql.Composed, table: str, dated_by: str | None, year: int | None = None) -> sql.Composed:
    query = sql.SQL("select {} from {}").format(what, sql.Identifier(*table.split(".")))
    if dated_by and year:
        within = sql.SQL(" where {0} >= {1} and {0} < {2}")
        return query + within.format(sql.Identifier(dated_by), date(year, 1, 1), date(year + 1, 1, 1))
    if dated_by and (start := os.environ.get("QUANTML_WRDS_START")):
        first = periods.day_text(periods.start_of(periods.to_day(start, "QUANTML_WRDS_START"), "Y"))
        return query + sql.SQL(" where {} >= {}").format(sql.Identifier(dated_by), first)
    return query


@contextmanager
def connect() -> Iterator[Server]:
    """The server that the QUANTML_WRDS_* settings name."""
    require_online("WRDS")
    host, port, database, sslmode = (os.environ.get(f"QUANTML_WRDS_{k}") or v for k, v in _DEFAULTS.items())
    user = os.environ.get("QUANTML_WRDS_USER") or os.environ.get("PGUSER")
    if not user:
        raise FetchError("WRDS needs your user name. Set QUANTML_WRDS_USER, and put the password in .pgpass.")
    try:
        connection = psycopg.connect(
            host=host, port=port, dbname=database, user=user, sslmode=sslmode, connect_timeout=_DUO_SECONDS
        )
    except psycopg.Error as error:
        raise FetchError(
            f"Could not log in to {host}:{port} as {user} ({_reason(error)}). Check the QUANTML_WRDS_* "
            f"settings, answer any Duo prompt, and keep the line {host}:{port}:{database}:{user}:PASSWORD in "
            r"~/.pgpass, readable only by you (on Windows, in %APPDATA%\postgresql\pgpass.conf)."
        ) from None
    try:
        connection.read_only = True
        connection.execute("set datestyle = iso; set extra_float_digits = 3")
        yield Server(connection)
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.UndefinedTable) as error:
        raise FetchError(f"WRDS refused: {_reason(error)}. Check that your subscription covers it.") from None
    except psycopg.Error as error:
        raise FetchError(
            f"The WRDS query failed ({_reason(error)}). Nothing is stored; try again. A daily stock file "
            "resumes at the year in which it stopped."
        ) from None
    finally:
        connection.close()


def _reason(error: psycopg.Error) -> str:
    return str(error).strip().partition("\n")[0]


def _parsed(batch: bytearray, columns: Sequence[str]) -> pd.DataFrame:
    types = {c: pa.date32() if c in DATES else pa.string() if c in TEXTS else pa.float64() for c in columns}
    table = pa.schema(types).empty_table()
    if batch:
        options = (
            csv.ReadOptions(column_names=list(columns), use_threads=False),
            None,
            csv.ConvertOptions(column_types=types),
        )
        table = csv.read_csv(pa.BufferReader(batch), *options)
    for place, column in enumerate(columns):
        if column in DATES:
            table = table.set_column(place, column, table[column].cast(pa.int32()).fill_null(periods.NEVER))
    return table.to_pandas()
