"""Fetching a daily stock file a year at a time, and keeping finished years in case the fetch breaks off."""

import shutil
import time
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path

import pandas as pd

from quantml.facts.files import atomic
from quantml.sources.wrds.server import Server

_KEPT_SECONDS = 7 * 86_400  # after that, WRDS may have updated the table


def by_year(
    server: Server, table: str, columns: Sequence[str], dated_by: str, kept: Path
) -> Iterator[pd.DataFrame]:
    """These columns, a year to a query. Finished years stay in a folder under `kept` until all have come."""
    span = server.span(table, dated_by)
    # A table that has grown since the last try is another edition, whose years must not be mixed with these.
    edition = sha256(repr((server.address, columns, span[-1:])).encode()).hexdigest()[:16]
    for year in range(span[0].year, span[-1].year + 1) if span else ():
        file = kept / table / f"{year}-{edition}.parquet"
        if file.is_file() and time.time() - file.stat().st_mtime < _KEPT_SECONDS:
            yield pd.read_parquet(file)
            continue
        rows = pd.concat(server.stream(table, columns, dated_by, year), ignore_index=True)
        with atomic(file) as scratch:
            rows.to_parquet(scratch, use_dictionary=False)
        yield rows
    if not span:
        yield from server.stream(table, columns, dated_by)  # no rows, in the right shape
    shutil.rmtree(kept / table, ignore_errors=True)
