"""Portfolio sorts: which portfolio each asset falls in, and the table of what the portfolios earned."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, require_choice, require_count
from quantml.inputs.values import Columns, Values
from quantml.metrics.pricing import factor_columns, regression, shared_periods

Quantiles: TypeAlias = int | Sequence[float]
SPREAD = "high-low"
_MOST_GROUPS = 100


def cut_points(quantiles: Any) -> Floats:
    """The shares at which a signal is cut, given a number of equal groups or the shares themselves."""
    if isinstance(quantiles, Integral) and 2 <= int(quantiles) <= _MOST_GROUPS:
        return np.arange(1, int(quantiles)) / int(quantiles)
    if isinstance(quantiles, list | tuple | np.ndarray) and all(
        isinstance(q, int | float) for q in quantiles
    ):
        shares = np.array([share for share in quantiles if share not in (0, 1)], float)
        if 0 < len(shares) < _MOST_GROUPS and (np.diff([0, *shares, 1]) > 0).all():
            return shares
    raise InputError(
        f"quantiles takes a number of groups from 2 to {_MOST_GROUPS}, or rising shares such as [0.3, 0.7], "
        f"not {quantiles!r}. For a double sort, give one for each signal: (2, [0.3, 0.7])."
    )


def groups_of(values: Floats, shares: Floats, within: Days, sets_cuts: Mask) -> Days:
    """Each row's group, from 0, among the rows that share its `within`; -1 if none of those sets cuts.

    A value that equals a breakpoint falls below it, so ties stay together.
    """
    group = np.full(len(values), -1)
    for rows in pd.Series(values).groupby(within).indices.values():
        if len(setting := values[rows[sets_cuts[rows]]]):
            group[rows] = np.searchsorted(np.quantile(setting, shares), values[rows])
    return group


@dataclass(frozen=True, eq=False, repr=False)
class Sort:
    """The portfolios of `qm.sort`. Groups are numbered from 1, for the lowest values.

    Attributes
    ----------
    returns : DataFrame
        Period by portfolio, before costs; NaN while one is empty. A double sort has a level of columns for
        each signal.
    members : DataFrame
        By (decided_at, entity): the asset's group on each signal, and its `weight` in its portfolio.
    left_out : int
        How many rows had a signal, but lacked the other signal, a weight, a price or a breakpoint.
    notes : list of str
        What the backtests assumed and met.
    """

    returns: pd.DataFrame
    members: pd.DataFrame
    left_out: int
    notes: list[str]

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Decision by portfolio: the number of assets."""
        sizes = self.members.groupby(["decided_at", *self._signals]).size()
        return sizes.unstack(self._signals, fill_value=0).reindex(columns=self.returns.columns, fill_value=0)

    def factor(self, signal: Hashable = None) -> pd.Series:
        """Return the highest group's return less the lowest's, as a mean over the other signal's groups.

        Parameters
        ----------
        signal : str, optional
            Which signal of a double sort; by default the second.

        Returns
        -------
        Series
            Long-short returns by period. `data.add(name, factor, kind="excess_returns")` stores them.
        """
        signal, legs = self._legs(signal)
        return (self.returns.loc[:, legs != 0] @ legs[legs != 0]).dropna().rename(signal)

    def weights(self, signal: Hashable = None) -> pd.DataFrame:
        """Return the positions behind `factor`, to trade with costs in `qm.backtest`.

        Parameters
        ----------
        signal : str, optional
            As for `factor`.

        Returns
        -------
        DataFrame
            Decision by asset. Longs add up to 1 and shorts to -1, or all are 0 while a portfolio is empty.
        """
        legs = self._legs(signal)[1]
        portfolio = self.members.set_index(self._signals).index
        table = (self.members["weight"] * legs.reindex(portfolio).to_numpy()).unstack(fill_value=0.0)
        return table.mul((self.counts.loc[:, legs != 0] > 0).all(axis=1), axis=0) + 0.0

    def table(
        self, factors: Columns | None = None, cash: Values = None, *, lags: int | None = None
    ) -> pd.DataFrame:
        """Return each portfolio's mean return or alpha per period, and those of the spreads, with their t.

        Parameters
        ----------
        factors : DataFrame or dict, optional
            Factor returns as decimals, for alphas. A column `RF` serves as `cash`.
        cash : Series, Feature or number, optional
            The risk-free return, which is taken off each portfolio but not off a spread. Alphas need it.
        lags : int, optional
            As for `qm.metrics.spanning`.

        Returns
        -------
        DataFrame
            Rows: the first signal's groups, then "high-low". Columns: `estimate` and `t`, under `mean` and
            any `alpha` in a single sort, and under each group of the second signal in a double sort, which
            shows alphas if there are factors and means if not.
        """
        if lags is not None:
            require_count("lags", lags, 0)
        if isinstance(factors, pd.DataFrame | dict) and "RF" in factors:
            factors = dict(factors.items())
            bills = factors.pop("RF")
            cash = bills if cash is None else cash
        if factors is not None and cash is None:
            raise InputError("Alphas need the risk-free rate. Pass cash=, or cash=0 for excess returns.")
        models: dict[str, dict[Hashable, Values]] = {"mean": {}}
        if factors is not None:
            models["alpha"] = factor_columns(factors)

        def tested(returns: pd.Series, label: Any, model: dict[Hashable, Values]) -> pd.Series:
            is_funded = cash is not None and SPREAD not in (label if isinstance(label, tuple) else [label])
            y, F = shared_periods({"sorted": returns, "cash": cash if is_funded else 0.0}, model)
            return pd.Series(regression(y[:, 0] - y[:, 1], F, lags)[0][0, :2], ["estimate", "t"])

        def column(
            returns: pd.DataFrame, model: dict[Hashable, Values], group: Hashable = None
        ) -> pd.DataFrame:
            found = {name: tested(own, (name, group), model) for name, own in _with_spread(returns).items()}
            return pd.DataFrame(found).T.rename_axis(self._signals[0])

        if len(self._signals) == 1:
            return pd.concat({name: column(self.returns, model) for name, model in models.items()}, axis=1)
        by_second = {
            group: self.returns.xs(group, axis=1, level=1) for group in self.returns.columns.unique(1)
        }
        by_second[SPREAD] = by_second[len(by_second)] - by_second[1]
        model = models.get("alpha", {})
        tables = {group: column(returns, model, group) for group, returns in by_second.items()}
        return pd.concat(tables, axis=1, names=[self._signals[1], None])

    @property
    def _signals(self) -> list[Hashable]:
        return list(self.returns.columns.names)

    def _legs(self, signal: Hashable) -> tuple[Hashable, pd.Series]:
        """The signal's name, and each portfolio's part in its factor."""
        signal = self._signals[-1] if signal is None else signal
        require_choice("signal", signal, self._signals)  # type: ignore[arg-type]
        group = self.returns.columns.get_level_values(signal)
        side = (group == group.max()) * 1.0 - (group == 1)
        return signal, pd.Series(side / np.count_nonzero(group == 1), self.returns.columns)

    def __repr__(self) -> str:
        span = " to ".join(str(label)[:10] for label in self.returns.index[[0, -1]])
        signals = " and ".join(map(str, self._signals))
        heading = f"<Sort on {signals}: {self.returns.shape[1]} portfolios, {span}>"
        return "\n".join([heading, self.table().round(4).to_string(), *self.notes])


def _with_spread(returns: pd.DataFrame) -> pd.DataFrame:
    return returns.assign(**{SPREAD: returns.iloc[:, -1] - returns.iloc[:, 0]})
