"""Backtests beside their benchmark, and the evidence that they beat it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.clock import periods
from quantml.metrics import overlap
from quantml.metrics.forecast_evaluation import interval_columns, table_by
from quantml.metrics.history import by_period, first_to_last, over_shared_span, year_length
from quantml.metrics.returns import return_rows
from quantml.metrics.rows import ratio
from quantml.metrics.strategies import NEUTRAL
from quantml.portfolio.result import Backtest

_TRAILING = {"1 month": 1, "3 months": 3, "1 year": 12} | {f"{n} years, a year": 12 * n for n in (3, 5, 10)}


@dataclass(frozen=True, eq=False, kw_only=True)
class BacktestEvaluation:
    """Statistics and tests of backtests, of which only the totals are read.

    `benchmark` is net returns, and `against` its name. `trials` are the annual Sharpe ratios of all that
    was tried; by default, those of these backtests.
    """

    backtests: Mapping[str, Backtest]
    benchmark: pd.Series | None = None
    benchmark_turnover: pd.Series | None = None
    against: str = "the benchmark"
    is_benchmark_named: bool = False  # if so, even a market-neutral strategy is judged against it
    trials: tuple[float, ...] = ()
    has_trades: bool = True  # not so if a strategy is known only by its returns

    @property
    def cash(self) -> pd.Series:
        """What cash earned in each period."""
        return next(iter(self.backtests.values())).cash_returns

    @cached_property
    def performance(self) -> pd.DataFrame:
        """Strategy by return statistic, ending with any `benchmark` row."""
        return table_by("strategy", self.figures, self.figures.__getitem__)

    @cached_property
    def figures(self) -> dict[str, dict[str, float]]:
        """The rows of `performance`."""
        turnover = {name: backtest.turnover for name, backtest in self.backtests.items()}
        if self.benchmark_turnover is not None:
            turnover["benchmark"] = self.benchmark_turnover
        net = {name: backtest.returns for name, backtest in self.backtests.items()}
        return return_rows(net, self.cash, self.benchmark, turnover if self.has_trades else None)

    @cached_property
    def returns(self) -> pd.DataFrame:
        """Net returns of each strategy and any `benchmark`, compounded between the dates that all share."""
        table = by_period(self._net).set_axis(self._names, axis=1)
        whole = table.notna().all(axis=1)
        # Inner gaps stay, so that the index shows its frequency.
        return table.where(whole, axis=0)[first_to_last(whole.to_numpy())]

    def own_returns(self, name: str) -> pd.Series:
        """Return a strategy's net returns on its own calendar, over the span that all cover."""
        returns, _ = over_shared_span(self._net, None)[self._names.index(name)]
        return returns.loc[returns.first_valid_index() : returns.last_valid_index()]

    def beside(self, series: pd.Series) -> pd.Series:
        """Return other returns over just the periods of `returns`, however they are dated."""
        # Like cash, they must not change which dates are shared.
        earned = by_period(self._net, cash=series)["cash"].reindex(self.returns.index)
        return earned.where(self.returns.iloc[:, 0].notna())

    @property
    def _names(self) -> list[str]:
        return [*self.backtests, *([] if self.benchmark is None else ["benchmark"])]

    @cached_property
    def _net(self) -> dict[str, pd.Series]:
        """By quoted name, which errors show and which cannot clash with the column of cash."""
        named = {repr(name): backtest.returns for name, backtest in self.backtests.items()}
        return named if self.benchmark is None else named | {"benchmark": self.benchmark}

    @property
    def ranking(self) -> list[str]:
        """The strategies, highest Sharpe ratio first."""
        ratios = self.performance["sharpe"].iloc[: len(self.backtests)]
        return list(ratios.sort_values(ascending=False, kind="stable").index)

    @property
    def year(self) -> float:
        """The periods of `returns` in a year; NaN if there are too few to tell."""
        return year_length(self.returns.index, None)

    @cached_property
    def costs(self) -> pd.DataFrame:
        """By strategy: `gross_cagr`, `cost` a year, `cost_bps` paid, `break_even_bps` and mean exposures."""
        return table_by("strategy", self.backtests, self._costs)

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """By strategy, how far its record can be trusted."""
        return table_by("strategy", self.backtests, self._evidence)

    @cached_property
    def relative(self) -> pd.DataFrame:
        """By strategy and a year, against the benchmark: `excess_return`, `tracking_error`, `alpha`."""
        return table_by("strategy", self.backtests, self._relative)

    @cached_property
    def selection(self) -> pd.Series:
        """Whether picking the best of these strategies means anything."""
        own = self.returns[list(self.backtests)]
        rival = self.cash if self.benchmark is None else self.returns["benchmark"]
        return pd.Series(
            {
                "trials": self.trial_count,
                "spa_p": metrics.spa(own, rival)["p_value"],
                "overfitting_probability": metrics.overfitting_probability(own, self.cash),
            }
        )

    def is_neutral(self, name: str) -> bool:
        """Whether a strategy is about as short as it is long, on average."""
        held = self.backtests[name].exposures.mean()
        return bool(abs(held["net"]) < NEUTRAL * held["gross"])

    def benchmark_for(self, name: str) -> pd.Series | None:
        """The returns that a strategy must beat. None means cash, as for one that is market neutral."""
        is_cash = self.benchmark is None or (not self.is_benchmark_named and self.is_neutral(name))
        return None if is_cash else self.returns["benchmark"]

    def deflated_sharpe(self, name: str) -> float:
        """The confidence that a strategy's Sharpe ratio beats the best of as many unskilled trials."""
        return metrics.deflated_sharpe(self.returns[name], self._trials, self.cash)

    @property
    def benchmark_label(self) -> str:
        """The benchmark's name in a legend or a table's heading."""
        return self.against.removeprefix("the ")

    @property
    def has_costs(self) -> bool:
        """Whether any strategy paid anything."""
        return any(
            ((backtest.gross_returns - backtest.returns) > 1e-15).any()
            for backtest in self.backtests.values()
        )

    @property
    def trial_count(self) -> int:
        """How many strategies are known to have been tried."""
        return len(self._trials)

    @property
    def _trials(self) -> list[float]:
        own = self.performance["sharpe"].iloc[: len(self.backtests)].tolist()
        return list(self.trials) if len(self.trials) >= len(own) else own

    def _costs(self, name: str) -> dict[str, float]:
        backtest = self.backtests[name]
        gross = self.beside(backtest.gross_returns)
        cost, exposures = (gross - self.returns[name]).mean() * self.year, backtest.exposures.iloc[:-1].mean()
        turnover, rival = self.performance.loc[name].get("turnover", np.nan), self.benchmark_for(name)
        spans = over_shared_span(self._net | {repr(name): backtest.gross_returns}, None)
        own_gross, year = spans[self._names.index(name)]
        return {
            "gross_cagr": metrics.cagr(own_gross, periods_per_year=None if np.isnan(year) else year),
            "cost": cost,
            "cost_bps": 1e4 * ratio(cost, turnover),
            "break_even_bps": metrics.break_even_cost(
                gross, backtest.turnover, self.cash if rival is None else rival
            ),
            "gross_exposure": exposures["gross"],
            "net_exposure": exposures["net"],
        }

    def _relative(self, name: str) -> dict[str, float]:
        own, rival, cash = self.returns[name], self.returns["benchmark"], self.beside(self.cash)
        figures = self.performance.loc[name]
        unexplained = (own - cash - figures["beta"] * (rival - cash)).dropna().round(14)
        return {
            "excess_return": figures["cagr"] - self.performance.loc["benchmark", "cagr"],
            "tracking_error": (own - rival).std() * self.year**0.5,
            "information_ratio": figures["information_ratio"],
            "alpha": unexplained.mean() * self.year,
            "alpha_t": overlap.newey_west_t(unexplained.to_numpy(), 1),
            "beta": figures["beta"],
        }

    def _evidence(self, name: str) -> dict[str, float]:
        own, cash = self.returns[name], self.cash
        row = interval_columns("sharpe", metrics.sharpe_interval(own, cash=cash))
        if self.benchmark is not None:
            rival = self.returns["benchmark"]
            row |= interval_columns("sharpe_gap", metrics.sharpe_interval(own, rival, cash=cash))
            row["certainty_equivalent_gain"] = metrics.certainty_equivalent_gain(own, rival)
        if self.benchmark is not None and self.has_trades:
            mix = self.backtests[name].constant_mix
            if mix is None:
                mix = metrics.constant_mix(self.backtests[name].exposures["net"].iloc[:-1], rival, cash)
            row["cagr_over_constant_mix"] = metrics.cagr(own) - metrics.cagr(self.beside(mix))
        row["probabilistic_sharpe"] = metrics.probabilistic_sharpe(own, cash)
        row["deflated_sharpe"] = self.deflated_sharpe(name)
        return row


def yearly_returns(returns: pd.DataFrame) -> pd.DataFrame:
    """Each column compounded over each calendar year."""
    return (1 + returns).clip(lower=0).groupby(returns.index.year.rename("year")).prod(min_count=1) - 1


def deepest_drawdowns(returns: pd.Series, count: int = 5) -> pd.DataFrame:
    """The deepest falls from a peak: the first period down, the trough, the recovery and the `depth`."""
    depth = metrics.drawdown(returns)
    is_down = depth < -1e-12
    peaks = (~is_down).cumsum()
    rows = []
    for peak in depth.where(is_down).groupby(peaks).min().dropna().nsmallest(count).index:
        spell = depth[is_down & (peaks == peak)]
        after = depth.index[depth.index > spell.index[-1]]
        rows.append([spell.index[0], spell.idxmin(), after[0] if len(after) else None, spell.min()])
    columns = ["began", "trough", "recovered", "depth"]
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1), columns)


def trailing_returns(returns: pd.DataFrame, year: float) -> pd.DataFrame:
    """Each column compounded over the spans that end with it and that it covers; a year, if over one."""
    if np.isnan(year):
        return returns.iloc[:0]
    growth = (1 + returns).clip(lower=0)
    months = periods.to_dates(periods.to_days(returns.index))
    last, rows = months[-1], {}
    for label, count in _TRAILING.items():
        start = last - pd.DateOffset(months=count)
        if year <= 12 or (last + pd.offsets.BDay()).month != last.month:  # whole months, however dated
            start += pd.offsets.MonthEnd(0)
        inside = months > start
        is_covered = not inside.all() or len(returns) >= round(year * count / 12)
        if is_covered and count * year >= 12:
            rows[label] = growth[inside].prod() ** min(1, 12 / count) - 1
    is_long = returns.iloc[:, 0].count() > year
    rows["All, a year" if is_long else "All"] = returns.apply(metrics.cagr) if is_long else growth.prod() - 1
    return pd.DataFrame(rows).T
