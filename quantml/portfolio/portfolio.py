"""`Portfolio`: a sizing rule, returns and costs, waiting for forecasts."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, field
from functools import cached_property
from typing import Literal

import pandas as pd

from quantml.clock import periods
from quantml.clock.fills import Fill
from quantml.errors import InputError
from quantml.execution.shared import KeepsBound
from quantml.facts.table import UNIT
from quantml.features.expressions import sources
from quantml.features.feature import Feature
from quantml.features.traded import Markets
from quantml.inputs.values import Table
from quantml.portfolio.backtest import check_missing
from quantml.portfolio.benchmark import Benchmark, checked
from quantml.portfolio.cash import Cash
from quantml.portfolio.market_data import Exits
from quantml.portfolio.positions import Groups
from quantml.portfolio.result import Backtest
from quantml.portfolio.rule import (
    Sizing,
    bound_sizing,
    require_sizing,
)
from quantml.portfolio.side_inputs import Input
from quantml.portfolio.tables import tidy
from quantml.portfolio.trader import Trader
from quantml.tracebacks import entry_point

PRICING = ("cost_bps", "borrow_bps", "financing_bps", "impact_bps", "capital", "volume", "groups")


@entry_point
@dataclass(frozen=True, eq=False)
class Portfolio(KeepsBound):
    """How forecasts are traded.

    Parameters
    ----------
    returns : Feature, Series or DataFrame
        Simple returns as decimals. A feature brings its own delistings, and its closures and halts freeze a
        position. In a Series or frame, every NaN is a missing return.
    sizing : Rule or callable
        A rule from `qm.sizing`, or a function from forecasts to weights.
    cost_bps, cash, missing, exits, borrow_bps, financing_bps, capital, volume, impact_bps, \
max_participation, halted, buffer
        As in `qm.backtest`. Each table among them may be a feature.
    benchmark : dict, Feature, Series or DataFrame, optional
        What the returns are judged against, free of costs: weights by asset, restored at each decision; a
        panel, such as market values, to weight the universe by; or one index's returns. By default it is
        the equal-weighted universe, at the portfolio's costs. It is kept as `against`.
    groups : dict, Feature, Series or DataFrame, optional
        Each asset's sector, country or class, for the report and for attribution. It changes no trade.
    open_ratio : Series or DataFrame, optional
        As in `qm.backtest`. A feature of returns brings its own opens.

    Examples
    --------
    >>> from quantml import sizing
    >>> months = pd.period_range("2024-01", periods=3, freq="M")
    >>> portfolio = Portfolio(pd.Series([0.01, 0.02, -0.05], months), sizing.Switch(0.5, above=0, below=1))
    >>> recession = pd.Series([0.1, 0.9], months[:2])
    >>> portfolio.run(recession, fill="same_close").returns.tolist()
    [0.02, 0.0]
    """

    returns: Input
    sizing: Sizing
    cost_bps: float | Input = 0
    cash: Feature | pd.Series | Cash | None = None
    missing: Literal["raise", "hold"] | float = "raise"
    _: KW_ONLY
    exits: Exits | None = None
    borrow_bps: float | Input | None = None
    financing_bps: float | Feature | pd.Series | None = None
    capital: float | None = None
    volume: float | Input | None = None
    impact_bps: float | Input | None = None
    max_participation: float | None = None
    halted: Input | None = None
    buffer: float = 0
    benchmark: InitVar[Benchmark | None] = None
    groups: "Groups | None" = None
    open_ratio: Table | None = None
    against: Benchmark | None = field(default=None, init=False)

    def __post_init__(self, benchmark: Benchmark | None) -> None:
        if isinstance(copied := getattr(benchmark, "__self__", None), Portfolio):
            benchmark = copied.against  # `dataclasses.replace` hands on the method of that name
        object.__setattr__(self, "against", checked(benchmark))
        require_sizing(self.sizing)
        object.__setattr__(self, "sizing", bound_sizing(self.sizing))
        check_missing(self.missing)
        read = sources(self.volume.node) if isinstance(self.volume, Feature) else []
        if read and all(source.stored.info.extra.get(UNIT) == "shares" for source in read):
            raise InputError(
                f"volume= needs the value traded, in money, but {read[0].name} counts shares. "
                f"Use {read[0].name.removesuffix('volume')}dollar_volume."
            )
        if not isinstance(self.groups, Mapping | Input | None):
            raise InputError(
                f"groups= takes each asset's group, as {{'SPY': 'Stocks'}}, not {self.groups!r}."
            )

    def weights(self, forecasts: Table, fill: Fill | None = None) -> Table:
        """Return the target weights for some forecasts.

        Parameters
        ----------
        forecasts : Series or DataFrame
            By decision date, with a column for each asset and NaN outside the universe. An asset that has
            delisted by the decision is outside it too.
        fill : {"next_close", "same_close", "next_open"}, optional
            As for `run`. Only a rule that reads its holdings needs it.

        Returns
        -------
        Series or DataFrame
            Shares of wealth by decision date.
        """
        forecasts = tidy(forecasts, "forecasts")
        return self._trader(forecasts.index, fill).size_table(self.sizing, forecasts).to_pandas()

    def run(self, forecasts: Table, fill: Fill | None = None) -> Backtest:
        """Backtest some forecasts, until the decision after the last would be filled or the data ends.

        Parameters
        ----------
        forecasts : Series or DataFrame
            As for `weights`.
        fill : {"next_close", "same_close", "next_open"}, optional
            The price at which a decision trades. It must be named for monthly or slower returns.

        Returns
        -------
        Backtest
        """
        forecasts = tidy(forecasts, "forecasts")
        trader = self._trader(forecasts.index, fill)
        return trader.run(trader.size_table(self.sizing, forecasts))

    def _benchmark(self, forecasts: Table | pd.Index, fill: Fill | None = None) -> Backtest:
        """Backtest the benchmark over the same dates; by default, the universe in equal parts.

        Parameters
        ----------
        forecasts : DataFrame, Series or Index
            The universe is where a frame has values, or where a boolean frame is true. Given only dates or
            one series, it is every asset that has a return at the decision's latest close, or is merely shut.
        fill : {"next_close", "same_close", "next_open"}, optional
            As for `run`.

        Returns
        -------
        Backtest
        """
        if forecasts.ndim == 1:
            dates = forecasts if isinstance(forecasts, pd.Index) else forecasts.index
            forecasts = pd.Series(1.0, dates)
        elif (forecasts.dtypes == "bool").all():
            forecasts = forecasts.where(forecasts)
        universe = tidy(forecasts, "forecasts")
        return self._trader(universe.index, fill).hold_table(universe)

    def _trader(self, decisions: pd.Index, fill: str | None = None) -> Trader:
        return Trader(self, periods.to_days(decisions), fill, self._markets)

    @cached_property
    def _markets(self) -> Markets:
        return Markets()


# `benchmark` is both an argument and a method, and inside the class the method would be its default.
Portfolio.benchmark = Portfolio._benchmark  # type: ignore[attr-defined]  # noqa: SLF001
