"""Importing a folder of ticker files, beside polars' bare read; and an add in a store of many names."""

import itertools
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import quantml as qm
from benchmarks.harness import Case

TICKERS, DAYS, NAMES = 500, 5000, 5000


def write_files(folder: Path, tickers: int = TICKERS) -> list[Path]:
    """Daily bars in Yahoo's layout, with six decimals."""
    import polars as pl

    rng, dates = np.random.default_rng(0), pd.bdate_range("2004-01-02", periods=DAYS).strftime("%Y-%m-%d")
    files = [folder / f"T{number:03}.csv" for number in range(tickers)]
    for file in files:
        close = 50 * np.exp(rng.normal(0, 0.015, DAYS).cumsum())
        opening, spread = close * np.exp(rng.normal(0, 0.005, DAYS)), rng.uniform(1, 1.01, DAYS)
        high, low = np.maximum(opening, close) * spread, np.minimum(opening, close) / spread
        bars = {"Open": opening, "High": high, "Low": low, "Close": close, "Adj Close": 0.9 * close}
        table = pl.DataFrame({"Date": list(dates), **bars, "Volume": rng.integers(10**5, 10**7, DAYS)})
        table.write_csv(file, float_precision=6)
    return files


def _importing(folder: Path) -> Case:
    import polars as pl

    files, stores = write_files(folder), (folder / f"store{number}" for number in itertools.count())

    def ours() -> qm.Data:
        data = qm.Data(next(stores))
        data.import_files(*files, name="p")
        return data

    def agree(data: qm.Data, tables: list[pl.DataFrame]) -> None:
        returns = np.concatenate([table["Adj Close"].pct_change().to_numpy()[1:] for table in tables])
        np.testing.assert_allclose(data.facts("p/returns")["value"], returns, atol=1e-12)

    return Case(
        work=f"Import {TICKERS} ticker files of {DAYS:,} daily bars",
        ours=ours,
        peer_name="polars, reading only",
        peer=lambda: [pl.read_csv(file, try_parse_dates=True) for file in files],
        agree=agree,
        target=1 / 3,
    )


def _adding(folder: Path) -> Case:
    returns = pd.Series(0.01, pd.bdate_range("2020-01-01", periods=250))
    full, empty, numbers = qm.Data(folder / "full"), qm.Data(folder / "empty"), itertools.count()
    full.add("my/first", returns, kind="returns")
    for number in range(NAMES):
        shutil.copy(full.path / "facts/my/first.parquet", full.path / f"facts/my/old{number}.parquet")

    def add(data: qm.Data) -> list[int]:
        return [data.add(f"my/new{next(numbers)}", returns, kind="returns").rows for _ in range(20)]

    return Case(
        work=f"20 adds to a store of {NAMES:,} names",
        ours=lambda: add(full),
        peer_name="the same in an empty store",
        peer=lambda: add(empty),
        agree=np.testing.assert_equal,
        target=0.8,
    )


def cases() -> Iterator[Case]:
    for case in (_importing, _adding):
        with tempfile.TemporaryDirectory() as folder:
            yield case(Path(folder))
