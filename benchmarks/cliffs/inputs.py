"""Real inputs at two sizes, each built when a case first asks for it. Needs QUANTML_REFERENCE_DATA.

| Input | Small | Large |
|---|---|---|
| Daily bars of S&P 500 members, which come and go | 17,000, of 50 stocks | 165,000, of 200 |
| Daily returns of ten industries | 1,800 days | 18,000 |
| `X` and `y`, from those returns | 400 rows by 10 | 4,000 by 10 |
| Vintages of payrolls | 80 | 800 |
| Vintages of FRED-MD | 4 | 40 |
"""
# ruff: noqa: E501

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import quantml as qm
from research import common

BARS = common.Input("equity/prices/sp500_ohlcv_adjusted_2013_2018.parquet", "daily bars, from Quandl WIKI")
INDUSTRIES = common.Input("macro/french/10_Industry_Portfolios_Daily.csv.gz", "from Kenneth French's library")
PAYROLLS = common.Input("macro/alfred/PAYEMS.csv.gz", "every vintage of PAYEMS, from alfred.stlouisfed.org")
WINDOWS = (5, 10, 21, 42, 63)

STUDY_FILE = """
import quantml as qm
from sklearn.linear_model import Ridge

def study(data, alpha=1.0):
    returns = data["p/returns"]
    return qm.Study(
        {{f"r{{n}}": returns.compound(n).rank().fill_median() for n in {windows}}}, qm.forward_return(returns, 5),
        {{"ridge": Ridge(alpha)}}, qm.week_ends("2014-03"), qm.quarter_ends("2014-06"), fill="same_close",
        portfolio=qm.Portfolio(returns, qm.sizing.LongShort(5), cost_bps=10, missing="hold"),
    )
"""


class built(cached_property):
    """An input that is made once, and whose making is charged to no case."""

    def __get__(self, inputs: Any, owner: Any = None) -> Any:
        start = process_time() - inputs.seconds_building
        value = super().__get__(inputs, owner)
        inputs.seconds_building = process_time() - start
        return value


class Inputs:
    """All that the cases work on. `scale` is 1 or 10."""

    def __init__(self, scale: int, folder: Path) -> None:
        self.scale, self.folder, self.seconds_building, self._numbers = scale, folder, 0.0, count()
        self._kept: dict[str, Any] = {}
        folder.mkdir()

    def path(self, suffix: str = "") -> Path:
        """A path that nothing has used."""
        return self.folder / f"{next(self._numbers)}{suffix}"

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        """An input of one or two cases, made on first use like the others."""
        if name not in self._kept:
            start = process_time() - self.seconds_building
            self._kept[name] = make()
            self.seconds_building = process_time() - start
        return self._kept[name]

    def written(self, write: Callable[[Path], object], suffix: str) -> Path:
        write(path := self.path(suffix))
        return path

    def imported(self, *files: Any, name: str | None = None) -> qm.Data:
        data = qm.Data(self.path())
        data.import_files(*files, name=name)
        return data

    @built
    def bars(self) -> pd.DataFrame:
        stocks, days = (50, 440) if self.scale == 1 else (200, 1100)
        bars = pd.read_parquet(*common.locate(BARS)).astype({"date": "datetime64[ns]", "ticker": str})
        bars = bars[bars["date"].isin(np.unique(bars["date"])[:days])]
        bars = bars[bars["ticker"].isin(bars["ticker"].unique()[:stocks])]
        return bars.assign(adj_close=bars["close"]).reset_index(drop=True)

    # fmt: off
    # The panel: as a store, as frames of day by stock, and as rows by (day, stock).
    bars_file = built(lambda s: s.written(lambda path: s.bars.to_csv(path, index=False), ".csv"))
    data = built(lambda s: s.imported(s.bars_file, name="p"))
    r = built(lambda s: s.data["p/returns"])
    v = built(lambda s: s.data["p/dollar_volume"])
    R = built(lambda s: s.r.as_of().pipe(lambda frame: frame.set_axis(s.days[1:])))
    V = built(lambda s: s.bars.pivot(index="date", columns="ticker", values="volume").iloc[1:] + 1)
    days = built(lambda s: pd.DatetimeIndex(np.unique(s.bars["date"])))
    market = built(lambda s: s.R.mean(axis=1))
    sectors = built(lambda s: pd.Series(np.arange(s.R.shape[1]) % 10, s.R.columns))
    signal = built(lambda s: -s.R.rolling(5).sum().iloc[70:-1])
    monthly = built(lambda s: s.signal.iloc[::21])
    after = built(lambda s: s.R.shift(-1).loc[s.signal.index])
    rows = built(lambda s: pd.concat({"o": s.after.stack(), "f": s.signal.stack() / 50}, axis=1).dropna())
    o = built(lambda s: s.rows["o"])
    f = built(lambda s: s.rows["f"])
    event = built(lambda s: (s.o > 0).astype(int))
    p = built(lambda s: (0.5 + 50 * s.f).clip(0.01, 0.99))
    bands = built(lambda s: pd.DataFrame({q: s.f + (q - 0.5) / 20 for q in (0.05, 0.5, 0.95)}))
    weights = built(lambda s: qm.sizing.LongShort(5)(s.signal))
    backtest = built(lambda s: qm.backtest(s.weights, s.R, **s.trading, capital=1e7, volume=5e7, impact_bps=100))
    trading = built(lambda s: {"cost_bps": 10, "fill": "same_close", "missing": "hold"})

    # One long history: two strategies' returns, an outcome with its forecast, and a table to fit.
    industries = built(lambda s: pd.read_csv(*common.locate(INDUSTRIES), index_col=0, parse_dates=True).iloc[-1800 * s.scale :] / 100)
    a = built(lambda s: s.industries.iloc[:, 0])
    b = built(lambda s: s.industries.mean(axis=1))
    guess = built(lambda s: s.b.shift(fill_value=0.0) / 10)
    up = built(lambda s: (s.a > 0).astype(int))
    chance = built(lambda s: (0.5 + 50 * s.guess).clip(0.01, 0.99))
    X = built(lambda s: 100 * s.industries.shift().iloc[-400 * s.scale :])
    y = built(lambda s: 100 * s.a.loc[s.X.index])
    c = built(lambda s: (s.y > 0).astype(int))
    known_at = built(lambda s: s.X.index.to_series() + pd.Timedelta(days=1))

    # Vintages.
    payrolls_table = built(lambda s: pd.read_csv(*common.locate(PAYROLLS), index_col=0).sort_index(axis=1).iloc[:, -80 * s.scale :])
    payrolls_file = built(lambda s: s.written(s.payrolls_table.to_csv, ".csv"))
    macro = built(lambda s: s.imported(s.payrolls_file))
    jobs = built(lambda s: s.macro["fred/PAYEMS"])
    releases = built(lambda s: pd.DatetimeIndex(s.payrolls_table.columns.str[-8:]))
    md = built(lambda s: s.imported(*s.md_files))
    block = built(lambda s: s.md["fred_md/*"])
    md_dates = built(lambda s: pd.date_range("1999-09-30", periods=4 * s.scale, freq="ME"))
    md_tables = built(lambda s: [pd.read_csv(file, index_col=0).iloc[1:] for file in s.md_files])

    # Studies: weekly stock selection with quarterly refits, and its results with no table yet computed.
    study_file = built(lambda s: s.written(lambda path: path.write_text(STUDY_FILE.format(windows=WINDOWS)), ".py"))
    features = built(lambda s: {f"r{n}": s.r.compound(n).rank().fill_median() for n in WINDOWS})
    weeks = built(lambda s: qm.week_ends("2014-03"))
    target = built(lambda s: qm.forward_return(s.r, 5))
    ran = built(lambda s: s.study().run(n_jobs=1))
    classified = built(lambda s: s.study(target=s.target > 0, models={"logit": LogisticRegression()}).run(n_jobs=1))
    grown = built(lambda s: s.study(models={"tree": DecisionTreeRegressor(max_depth=3)}).run(n_jobs=1))
    banded = built(lambda s: s.nowcast(qm.ahead(s.jobs.diff(), 1), quantiles=[0.1, 0.9]).run(n_jobs=1))
    horizons = built(lambda s: s.nowcast(qm.ahead(s.jobs.diff(), [1, 2, 3], start="published")).run(n_jobs=1))
    result = property(lambda s: replace(s.ran))
    # fmt: on

    @built
    def md_files(self) -> list[Path]:
        with common.fred_md_files(until="2002-11") as files:
            return [Path(shutil.copy(file, self.folder)) for file in list(files.values())[: 4 * self.scale]]

    def study(self, **changes: Any) -> qm.Study:
        costs = {"cost_bps": 10, "capital": 1e7, "volume": 5e7, "impact_bps": 100, "groups": self.sectors}
        settings = {
            "features": self.features,
            "target": self.target,
            "models": {"ridge": Ridge()},
            "decide": self.weeks,
            "refit": qm.quarter_ends("2014-06"),
            "fill": "same_close",
            "portfolio": qm.Portfolio(self.r, qm.sizing.LongShort(5), missing="hold", **costs),
        }
        return qm.Study(**settings | changes)

    def nowcast(self, target: qm.Target, model: Any = None, **changes: Any) -> qm.Study:
        """Payrolls from their own past, at every release."""
        features = qm.FeatureBlock({"jobs": self.jobs.diff()}).lags(3)
        settings = {"decide": self.releases, "refit": self.releases[30:]} | changes
        return qm.Study(features, target, {"model": Ridge() if model is None else model}, **settings)
