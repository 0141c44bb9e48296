"""The expression engine: Alpha158 beside its peers, and the cases in which a small change could be costly.

For one thread each, set POLARS_MAX_THREADS=1.
"""

import importlib.util
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import quantml as qm
from benchmarks import alpha158_peers as peers
from benchmarks.harness import Case

STOCKS, DAYS = 500, 2520


def cases() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        yield from cliffs(qm.Data(folder))
        yield from alpha158(Path(folder))


def random_bars(stocks: int, days: int) -> pd.DataFrame:
    """Bars by (entity, date), with prices in 32 bits, as Qlib stores them."""
    rng, shape = np.random.default_rng(0), (stocks, days)
    close = 50 * np.exp(rng.normal(0, 0.015, shape).cumsum(axis=1))
    open_ = close * np.exp(rng.normal(0, 0.008, shape))
    high = np.maximum(open_, close) * (1 + rng.exponential(0.005, shape))
    low = np.minimum(open_, close) * (1 - rng.exponential(0.005, shape))
    values = open_, high, low, close, rng.lognormal(14, 0.5, shape).round(), (high + low + close) / 3
    levels = [f"S{i:03}" for i in range(stocks)], pd.bdate_range("2010-01-04", periods=days)
    index = pd.MultiIndex.from_product(levels, names=["ticker", "date"])
    columns = {name: x.astype(np.float32).ravel() for name, x in zip(peers.FIELDS, values, strict=True)}
    return pd.DataFrame(columns, index, dtype=float)


def alpha158(folder: Path) -> Iterator[Case]:
    bars = random_bars(STOCKS, DAYS)
    dates = bars.index.unique(1)
    qm.Data(folder).import_files(bars.assign(adj_close=bars["close"]).reset_index(), name="bars")

    def ours(dtype: str = "float64") -> pd.DataFrame:
        return qm.library.alpha158(qm.Data(folder), "bars").at(dates, dtype=dtype)

    def agrees(by_entity: bool, share: float = 0.999) -> object:
        def agree(table: pd.DataFrame, peer: pd.DataFrame) -> None:
            names = [name for name in table if name in peer]
            close = []
            for name in names:
                own, other = table[name].to_numpy().reshape(DAYS, STOCKS), np.asarray(peer[name])
                other = other.reshape(STOCKS, DAYS).T if by_entity else np.hstack(other)[:, :STOCKS]
                close.append(np.isclose(own[62::7], other[62::7], rtol=2e-3, atol=2e-4).mean() > share)
            assert len(names) == 158 and sum(close) >= (158 if by_entity else 140), sum(close)

        return agree

    for dtype in ("float64", "float32"):
        tracemalloc.start()
        size = ours(dtype).to_numpy().nbytes
        print(
            f"Peak memory, {dtype}: {tracemalloc.get_traced_memory()[1] / size:.2f} matrices", file=sys.stderr
        )
        tracemalloc.stop()
    work = f"Alpha158 on {STOCKS} stocks x {DAYS:,} days, from store to matrix"
    polars = peers.with_polars(bars.rename_axis(["entity", "date"]), folder)
    yield Case(work, ours, agrees(True), "polars", polars, target=2)
    if importlib.util.find_spec("qlib"):
        yield Case(work, ours, agrees(True), "Qlib", peers.with_qlib(bars, folder / "qlib"), target=8)
    if importlib.util.find_spec("KunQuant"):  # a few of its formulas are not Qlib's
        limit = "KunQuant, compiled, in memory", peers.with_kunquant(bars)
        yield Case(f"{work}, 32-bit", lambda: ours("float32"), agrees(False, 0.95), *limit)


def cliffs(data: qm.Data) -> Iterator[Case]:
    """Each case beside an easier one of our own. A target of 0.67 means at most 1.5 times as long."""
    rng = np.random.default_rng(0)
    days = pd.bdate_range("2000-01-03", periods=5000)
    wide = pd.DataFrame(rng.normal(size=(5000, 1000)), days)
    clean = wide.stack().rename_axis(["period", "entity"]).rename("value").reset_index()
    clean["known_at"] = clean["period"]
    fixes = clean.sample(250, random_state=0).eval("value = value + 1")
    fixes["known_at"] += pd.to_timedelta(rng.integers(1, 30, 250), "D")
    data.add("bench/clean", clean, "D")
    data.add("bench/corrected", pd.concat([clean, fixes]), "D")
    means = [data[f"bench/{name}"].rolling(20).mean() for name in ("corrected", "clean")]

    def mostly_equal(ours: pd.DataFrame, peer: pd.DataFrame) -> None:
        assert 0.99 < (ours.iloc[19:] == peer.iloc[19:]).to_numpy().mean() < 1

    work = "A rolling mean on 1,000 x 5,000 with 250 corrected cells"
    yield Case(work, lambda: means[0].at(days), mostly_equal, "with none", lambda: means[1].at(days), 0.67)

    x = data["bench/clean"]
    both = x.rolling(60).corr(x.lag() + x)

    def same_end(ours: pd.DataFrame, peer: pd.DataFrame) -> None:
        np.testing.assert_array_equal(ours, peer.tail(1))

    work = "One date of a rolling correlation on the same"
    yield Case(work, lambda: both.at(days[-1:]), same_end, "all 5,000", lambda: both.at(days), 20)

    def have_values(ours: object, peer: object) -> None:
        assert min(np.isfinite(np.asarray(side, float)).mean() for side in (ours, peer)) > 0.8

    dates = pd.date_range("1999-12-31", periods=300, freq="ME")
    for number in range(126):
        data.add(f"bench/macro{number}", _vintages(rng, dates), "M")
    series = [data[f"bench/macro{number}"] for number in range(126)]
    yield Case(
        "`resample` on 126 series x 300 vintages",
        lambda: [one.resample("Q").mean().at(dates) for one in series],
        have_values,
        "`rolling`",
        lambda: [one.rolling(3).mean().at(dates) for one in series],
        0.33,
    )
    data.add("bench/filings", _filings(rng), "Q")
    filings = data["bench/filings"]
    yield Case(
        "`ewm` on 2,000 firms' restated filings at 300 dates",
        lambda: filings.ewm(span=4).mean().at(dates),
        have_values,
        "`rolling`",
        lambda: filings.rolling(4).mean().at(dates),
        0.33,
    )


def _vintages(rng: np.random.Generator, dates: pd.DatetimeIndex) -> pd.DataFrame:
    """Forty years of history, then monthly vintages that revise three months, or each year sixty."""
    months = pd.period_range("1960-01", dates[-1], freq="M")
    depth = np.where(np.arange(len(dates)) % 12, 4, 60)
    depth[0] = len(months) - len(dates)
    last = np.arange(len(months) - len(dates), len(months))
    period = np.concatenate([np.arange(stop - n, stop) for stop, n in zip(last, depth, strict=True)])
    columns = {
        "period": months[period],
        "known_at": dates.repeat(depth),
        "value": rng.normal(size=len(period)),
    }
    return pd.DataFrame(columns)


def _filings(rng: np.random.Generator) -> pd.DataFrame:
    """2,000 firms file 120 quarters, and restate a third of them within two years."""
    ends = pd.date_range("1995-03-31", periods=120, freq="QE")
    first = pd.MultiIndex.from_product([range(2000), ends], names=["entity", "period"]).to_frame(index=False)
    first["known_at"] = first["period"] + pd.to_timedelta(rng.integers(20, 60, len(first)), "D")
    again = first.sample(frac=1 / 3, random_state=0)
    again["known_at"] += pd.to_timedelta(rng.integers(30, 700, len(again)), "D")
    both = pd.concat([first, again])
    return both.assign(value=rng.normal(size=len(both)))
