"""What a saved result keeps of a backtest."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import pandas as pd

if TYPE_CHECKING:
    from quantml.portfolio.result import Backtest

_EARNED = ["returns", "gross_returns", "cash_returns"]
_COSTS = ["trading", "impact", "borrow", "financing"]
_EXPOSURES = ["long", "short", "gross", "net", "cash"]


@dataclass(frozen=True, eq=False, repr=False)
class SavedBacktest:
    """A backtest's totals, target weights and notes, by their usual names. It has no holdings or trades."""

    returns: pd.Series
    gross_returns: pd.Series
    cash_returns: pd.Series
    costs: pd.DataFrame
    wealth: pd.Series
    turnover: pd.Series
    exposures: pd.DataFrame
    notes: list[str]
    name: str = ""
    target_rows: pd.Series | None = None
    target_axes: list[pd.Index] = field(default_factory=list)

    @classmethod
    def from_totals(cls, totals: pd.DataFrame, notes: list[str]) -> SavedBacktest:
        """Reverse `totals_frame`."""
        earned = {name: totals[name].iloc[1:] for name in _EARNED}
        standing = {name: totals[name] for name in ("wealth", "turnover")}
        return cls(
            **earned, **standing, costs=totals[_COSTS].iloc[1:], exposures=totals[_EXPOSURES], notes=notes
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

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"A loaded backtest has no {name!r}: only its totals are saved. Run the study again for the rest."
        )

    def __repr__(self) -> str:
        return f"<Saved backtest: 1 grew to {self.wealth.iloc[-1]:.4g}>"


def totals_frame(backtest: Backtest) -> pd.DataFrame:
    """Return the totals by close. The first row is the first fill, at which nothing has been earned."""
    earned = [*(getattr(backtest, name) for name in _EARNED), backtest.costs[_COSTS]]
    return pd.concat([backtest.wealth, backtest.turnover, backtest.exposures], axis=1).join(
        pd.concat(earned, axis=1)
    )
