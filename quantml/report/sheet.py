"""The report of a backtest that has no study behind it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from quantml.errors import InputError
from quantml.metrics.backtest_evaluation import BacktestEvaluation
from quantml.portfolio.result import Backtest
from quantml.report import page, sections, verdict
from quantml.report.blocks import Notes
from quantml.report.plots import Plots
from quantml.text import counted, date_range, shortened


def tear_sheet(
    backtests: Backtest | Mapping[str, Backtest],
    path: str | Path,
    *,
    benchmark: Backtest | pd.Series | None = None,
    title: str = "Backtest",
) -> Path:
    """Write the portfolio part of a study's report, for backtests that have no study.

    It shows the span that all backtests and the benchmark cover. If their trading days differ, each keeps
    all of its own returns, and comparisons compound each side between the dates that they share.

    Parameters
    ----------
    backtests : Backtest or dict
        A result of `qm.backtest`, or several by name.
    path : str or Path
        A file name that ends in .html.
    benchmark : Backtest or Series, optional
        Another backtest, or simple returns of the same frequency. Without one, the verdict is against cash.
    title : str
        The report's heading.

    Returns
    -------
    Path
        The file written.

    Examples
    --------
    >>> import quantml as qm, tempfile
    >>> returns = pd.Series([0.01, 0.02, -0.05, 0.03], pd.period_range("2024-01", periods=4, freq="M"))
    >>> half = qm.backtest(pd.Series(0.5, returns.index), returns, fill="same_close")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     qm.tear_sheet(half, f"{folder}/half.html", benchmark=returns).name
    'half.html'
    """
    traded = _trading(backtests, benchmark)
    best, plots, count = traded.ranking[0], Plots(None, traded), len(traded.backtests)
    name = shortened(best, 40) if isinstance(backtests, Mapping) else "The strategy"
    subject = name if count == 1 else f"The best of {count} backtests, {name},"
    notes = [
        "The weights are taken as given: nothing here checks that they could have been known in time.",
        *traded.backtests[best].notes,
    ]
    others = [
        f"{name}: {note}"
        for name, backtest in traded.backtests.items()
        for note in backtest.notes
        if note not in notes
    ]
    periods = traded.returns.index
    content = page.Page(
        title=str(title),
        subtitle=f"{counted(len(periods), 'period')} {date_range(periods)}",
        findings=[verdict.trading_finding(traded, best, subject)],
        caveats=verdict.picked(count, "backtest", "sharpe") + notes,
        lead=sections.growth(traded, plots, best),
        sections={
            "Portfolio": sections.portfolio(traded, plots, traded.ranking),
            "Data and assumptions": [Notes("Assumptions", notes + others)],
        },
    )
    return page.write(content, path)


def _trading(
    backtests: Backtest | Mapping[str, Backtest], benchmark: Backtest | pd.Series | None
) -> BacktestEvaluation:
    named = (
        {str(name): backtest for name, backtest in backtests.items()}
        if isinstance(backtests, Mapping)
        else {"strategy": backtests}
    )
    if not named or not all(isinstance(backtest, Backtest) for backtest in named.values()):
        raise InputError(
            "tear_sheet takes the result of qm.backtest(weights, returns), or a dict of them by name. For a "
            "study's result, call result.report(path)."
        )
    if isinstance(benchmark, Backtest):
        traded = BacktestEvaluation(
            backtests=named, benchmark=benchmark.returns, benchmark_turnover=benchmark.turnover
        )
    elif benchmark is None or isinstance(benchmark, pd.Series):
        traded = BacktestEvaluation(backtests=named, benchmark=benchmark)
    else:
        raise InputError(
            f"benchmark= takes a backtest or a Series of returns, not a {type(benchmark).__name__}."
        )
    if traded.returns.empty:
        raise InputError(
            "The backtests and the benchmark share no period. Pass ones that cover the same dates."
        )
    for name, backtest in named.items():
        if not np.allclose(traded.beside(backtest.cash_returns), traded.beside(traded.cash), equal_nan=True):
            raise InputError(
                f"{name!r} has other cash returns than the first backtest. Give all the same cash=."
            )
    return traded
