"""Plain work that many jobs cannot avoid."""

import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge

from benchmarks.cliffs.inputs import WINDOWS, Inputs


def stored(s: Inputs, table: pd.DataFrame) -> None:
    table.to_parquet(s.path())


def ranks(s: Inputs) -> pd.DataFrame:
    return s.signal.rank(axis=1)


def rank_ic(s: Inputs) -> pd.Series:
    return ranks(s).corrwith(s.after.rank(axis=1), axis=1)


def traded(s: Inputs, weights: pd.DataFrame) -> pd.Series:
    """Net returns of weights that do not drift."""
    held = weights.reindex(s.R.index).ffill().shift()
    return (held * s.R).sum(axis=1) - 1e-3 * held.diff().abs().sum(axis=1)


def traded_in_turn(s: Inputs) -> list[float]:
    """Net returns where a buffer and a limit make each trade depend on the last."""
    returns = s.R.shift(-1).loc[s.weights.index].fillna(0).to_numpy()
    held, net = np.zeros(s.R.shape[1]), []
    for target, earned in zip(s.weights.fillna(0).to_numpy(), returns, strict=True):
        trade = np.where(np.abs(target - held) > 0.002, target - held, 0).clip(-0.025, 0.025)
        held += trade
        net.append(held @ earned - (1e-3 * np.abs(trade) + 1e-2 * np.abs(trade) ** 1.5).sum())
        held *= (1 + earned) / (1 + net[-1])
    return net


def rows(s: Inputs) -> pd.DataFrame:
    """The weekly features and outcomes of the stock study."""
    growth = np.log1p(s.R)
    columns = {n: growth.rolling(n).sum().iloc[::5].rank(axis=1) for n in WINDOWS}
    columns[0] = growth.rolling(5).sum().shift(-5).iloc[::5]
    return pd.concat({name: frame.stack() for name, frame in columns.items()}, axis=1).dropna()


def study(s: Inputs, model: Any = None) -> pd.Series:
    """The stock study by hand: features, quarterly fits, and trades."""
    table = rows(s)
    values, step = table.to_numpy(), 13 * s.R.shape[1]
    forecasts = np.zeros(len(table))
    for stop in range(step, len(table), step):
        fitted = (Ridge() if model is None else model).fit(values[:stop, :-1], values[:stop, -1])
        forecasts[stop : stop + step] = fitted.predict(values[stop : stop + step, :-1])
    return traded(s, pd.Series(forecasts, table.index).unstack().rank(axis=1, pct=True) - 0.5)


def vintage_fits(s: Inputs, fits: int = 1, every: int = 1) -> None:
    """Small least-squares fits in each vintage of payrolls."""
    for _, vintage in s.payrolls_table.iloc[:, ::every].items():
        lagged = np.lib.stride_tricks.sliding_window_view(vintage.dropna().diff().to_numpy()[1:], 4)
        for _ in range(fits):
            np.linalg.lstsq(lagged[:, :3], lagged[:, 3])


def resampled(values: Any, draws: int) -> list[Any]:
    """The means of a plain bootstrap."""
    values, random = np.asarray(values), np.random.default_rng(0)
    return [values[random.integers(len(values), size=len(values))].mean(axis=0) for _ in range(draws)]


def lines(values: Any) -> Any:
    axes = Figure().add_subplot()
    axes.plot(values)
    return axes


def drawn(axes: Any) -> None:
    """Render a figure, since much of its cost comes only then."""
    axes.figure.savefig(io.BytesIO(), format="raw", dpi=50)


def chart(s: Inputs) -> None:
    drawn(lines(s.market))


def report(s: Inputs, charts: int = 12) -> None:
    for _ in range(charts):
        lines(s.market).figure.savefig(io.BytesIO(), format="svg")


def short_report(s: Inputs) -> None:
    report(s, charts=6)
