"""What a saved result keeps of a backtest."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import pandas as pd

from quantml.errors import InputError
from quantml.portfolio.plotting import Plotted

if TYPE_CHECKING:
    from quantml.portfolio.positions import Positions
    from quantml.portfolio.result import Backtest

_EARNED = ["returns", "gross_returns", "cash_returns"]
_COSTS = ["trading", "impact", "borrow", "financing"]
_EXPOSURES = ["long", "short", "gross", "net", "cash"]


@dataclass(frozen=True, eq=False, repr=False)
class SavedBacktest(Plotted):
    """A backtest's totals, weights and notes, by their usual names. The first release saved no positions."""

    returns: pd.Series
    gross_returns: pd.Series
    cash_returns: pd.Series
    costs: pd.DataFrame
    wealth: pd.Series
    turnover: pd.Series
    exposures: pd.DataFrame
    notes: list[str]
    fees: pd.DataFrame
    constant_mix: pd.Series | None
    name: str = ""
    capital: float | None = None
    is_capped: bool = False
    saved_positions: Positions | None = None
    target_rows: pd.Series | None = None
    target_axes: list[pd.Index] = field(default_factory=list)

    @classmethod
    def from_totals(cls, totals: pd.DataFrame, notes: list[str]) -> SavedBacktest:
        """Reverse `totals_frame`."""
        earned = {name: totals[name].iloc[1:] for name in _EARNED}
        standing = {name: totals[name] for name in ("wealth", "turnover")}
        return cls(
            **earned,
            **standing,
            costs=totals[_COSTS].iloc[1:],
            exposures=totals[_EXPOSURES],
            notes=notes,
            fees=_fees(totals),
            constant_mix=totals["constant_mix"].iloc[1:] if "constant_mix" in totals else None,
        )

    @property
    def has_positions(self) -> bool:
        """Whether its holdings, trades and contributions were saved."""
        return self.saved_positions is not None

    @property
    def positions(self) -> Positions:
        """For the package's own use: the non-zero weights, trades and contributions."""
        if self.saved_positions is None:
            raise InputError("The holdings of this backtest were not saved. Run the study again for them.")
        return self.saved_positions

    @cached_property
    def weights(self) -> pd.DataFrame:
        """Holdings by asset after each close's trades, as shares of wealth."""
        return self._table("weight")

    @cached_property
    def trades(self) -> pd.DataFrame:
        """Purchases (positive) and sales by asset at each close, over wealth before them."""
        return self._table("trade")

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """Each asset's part of the gross return."""
        return self._table("earned").shift().iloc[1:]

    def with_capital(self, capital: float) -> NoReturn:
        """For the package's own use: refuse, as the volumes were not saved."""
        raise InputError(
            "With max_participation the trades depend on the capital, and a loaded result has no volumes to "
            "work them out from. Run the study again for its capacity curve."
        )

    @cached_property
    def targets(self) -> pd.Series | pd.DataFrame | None:
        """The weights that the sizing rule asked for, by decision."""
        if self.target_rows is None:
            return None
        if len(self.target_axes) == 1:
            return self.target_rows.reindex(self.target_axes[0], fill_value=0.0).rename(None)
        decisions, assets = self.target_axes
        table = self.target_rows.unstack(fill_value=0.0)
        return table.reindex(index=decisions, columns=assets, fill_value=0.0).astype(float)

    def _table(self, column: str) -> pd.DataFrame:
        if self.saved_positions is None:
            raise AttributeError  # which `__getattr__` explains
        return self.saved_positions.table(column)

    def __getattr__(self, name: str) -> NoReturn:
        kept = "" if vars(self).get("saved_positions") is None else " and positions"
        raise AttributeError(
            f"A loaded backtest has no {name!r}: only its totals{kept} are saved. Run the study again."
        )

    def __repr__(self) -> str:
        return f"<Saved backtest: 1 grew to {self.wealth.iloc[-1]:.4g}>"


def totals_frame(backtest: Backtest, *, with_mix: bool = False) -> pd.DataFrame:
    """Return the totals by close. The first row is the first fill, at which nothing has been earned."""
    earned = [*(getattr(backtest, name) for name in _EARNED), backtest.costs[_COSTS]]
    standing = [backtest.wealth, backtest.turnover, backtest.exposures, backtest.fees.add_suffix("_fee")]
    mix = [backtest.constant_mix] if with_mix else []
    return pd.concat(standing, axis=1).join(pd.concat([*earned, *mix], axis=1))


def _fees(totals: pd.DataFrame) -> pd.DataFrame:
    """The first release saved only each period's costs, which puts the first trade's a close late."""
    if "trading_fee" in totals:
        return totals[["trading_fee", "impact_fee"]].set_axis(_COSTS[:2], axis=1)
    growth = 1 + totals["gross_returns"] - totals[_COSTS[2:]].sum(axis=1)
    return totals[_COSTS[:2]].div(growth, axis=0).fillna(0)
