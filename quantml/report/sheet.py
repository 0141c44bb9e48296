"""The report of a backtest that has no study behind it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.nouns import period_noun
from quantml.errors import InputError
from quantml.inputs.tables import dated
from quantml.metrics.backtest_evaluation import BacktestEvaluation
from quantml.metrics.strategies import is_backtest
from quantml.portfolio.backtest import backtest
from quantml.portfolio.result import Backtest
from quantml.report import holdings, page, sections, verdict
from quantml.report.blocks import Notes
from quantml.report.plots import Plots
from quantml.text import counted, date_range, shortened
from quantml.tracebacks import entry_point

Strategies: TypeAlias = Backtest | pd.Series | pd.DataFrame | Mapping[str, Backtest | pd.Series]


@entry_point
def tear_sheet(
    backtests: Strategies,
    path: str | Path | None = None,
    *,
    benchmark: Backtest | pd.Series | None = None,
    cash: pd.Series | None = None,
    title: str = "Backtest",
) -> Any:
    """Write the portfolio part of a study's report, for backtests or returns that have no study.

    It shows the span that all backtests and the benchmark cover. If their trading days differ, each keeps
    all of its own returns, and comparisons compound each side between the dates that they share.

    Parameters
    ----------
    backtests : Backtest, Series, DataFrame or dict
        A result of `qm.backtest`, or simple returns as decimals by date; or several by name.
    path : str or Path, optional
        A file name that ends in .html. Without one, nothing is written.
    benchmark : Backtest or Series, optional
        Another backtest, or simple returns of the same frequency. Without one, the verdict is against cash.
    cash : Series, optional
        The risk-free return of each period, for strategies given as returns. A backtest has its own.
    title : str
        The report's heading.

    Returns
    -------
    Path or Report
        The file written, or else the page. A notebook shows either inline.

    Examples
    --------
    >>> import quantml as qm, tempfile
    >>> returns = pd.Series([0.01, 0.02, -0.05, 0.03], pd.period_range("2024-01", periods=4, freq="M"))
    >>> half = qm.backtest(pd.Series(0.5, returns.index), returns, fill="same_close")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     qm.tear_sheet(half, f"{folder}/half.html", benchmark=returns).name
    'half.html'
    """
    traded = _trading(backtests, benchmark, cash)
    best, plots, count = traded.ranking[0], Plots(None, traded), len(traded.backtests)
    name = shortened(best, 40) if isinstance(backtests, Mapping | pd.DataFrame) else "The strategy"
    subject = name if count == 1 else f"The best of {count} backtests, {name},"
    notes = [
        "The weights are taken as given: nothing here checks that they could have been known in time.",
        *traded.backtests[best].notes,
    ]
    others = [
        f"{name}: {note}" for name, one in traded.backtests.items() for note in one.notes if note not in notes
    ]
    if not traded.has_trades:
        notes, others = (
            ["The returns are taken as given: nothing here checks their costs or their timing."],
            [],
        )
        notes += [] if traded.cash.any() else ["No cash return was given, so ratios are over zero."]
    dates = traded.returns.index
    content = page.Page(
        title=str(title),
        subtitle=f"{counted(len(dates), period_noun(dates))} {date_range(dates)}",
        findings=[verdict.trading_finding(traded, best, subject)],
        caveats=verdict.picked(count, "backtest", "sharpe") + notes,
        lead=sections.growth(traded, plots, best),
        sections={
            "Portfolio": sections.portfolio(traded, plots, traded.ranking),
            "Holdings": holdings.holdings(traded, best) if traded.has_trades else [],
            "Data and assumptions": [Notes("Assumptions", notes + others)],
        },
    )
    return page.write(content, path)


def _held(returns: pd.Series, name: str, cash: pd.Series | None) -> Backtest:
    """The backtest of holding these returns throughout. A day without one is a holiday."""
    given = dated(returns, name).frame.iloc[:, 0]
    known = given.dropna()
    if len(known) < 2:
        raise InputError(f"{name} has fewer than two returns. Give simple returns, indexed by date.")
    days, freq = periods.to_days(known.index), periods.index_freq(given.index, name)
    if freq != "D" and (is_gap := np.diff(periods.period_number(days, freq)) > 1).any():
        raise InputError(
            f"{name} has no return for the period after {periods.period_text(days[is_gap.argmax()], freq)}. "
            "Fill it in, or cut the series there."
        )
    long_before = periods.to_dates(days[:1] - 800)
    return backtest(pd.Series(1.0, long_before), known, fill="same_close", cash=cash)


def _trading(
    strategies: Strategies, benchmark: Backtest | pd.Series | None, cash: pd.Series | None
) -> BacktestEvaluation:
    several = (
        strategies.items() if isinstance(strategies, Mapping | pd.DataFrame) else [("strategy", strategies)]
    )
    given = {str(name): one for name, one in several}
    if not given or not all(isinstance(one, pd.Series) or is_backtest(one) for one in given.values()):
        raise InputError(
            "tear_sheet takes the result of qm.backtest(weights, returns) or a Series of returns, or a dict "
            "of them by name. For a study's result, call result.report(path)."
        )
    has_trades = all(map(is_backtest, given.values()))
    if has_trades and cash is not None:
        raise InputError("A backtest has its own cash returns. Pass cash= to qm.backtest instead.")
    if not (isinstance(benchmark, pd.Series | None) or is_backtest(benchmark)):
        raise InputError(
            f"benchmark= takes a backtest or a Series of returns, not a {type(benchmark).__name__}."
        )
    cash = (
        next((one.cash_returns for one in given.values() if is_backtest(one)), None) if cash is None else cash
    )
    named = {name: one if is_backtest(one) else _held(one, name, cash) for name, one in given.items()}
    own_name = benchmark.name if is_backtest(benchmark) else ""
    traded = BacktestEvaluation(
        backtests=named,
        benchmark=benchmark.returns if is_backtest(benchmark) else benchmark,
        benchmark_turnover=benchmark.turnover if is_backtest(benchmark) else None,
        against=own_name or "the benchmark",
        is_benchmark_named=bool(own_name) or (benchmark is not None and not has_trades),
        has_trades=has_trades,
    )
    if traded.returns.empty:
        raise InputError(
            "The backtests and the benchmark share no period. Pass ones that cover the same dates."
        )
    for name, one in named.items():
        if not np.allclose(traded.beside(one.cash_returns), traded.beside(traded.cash), equal_nan=True):
            raise InputError(
                f"{name!r} has other cash returns than the first backtest. Give all the same cash=."
            )
    return traded
