"""What a saved result keeps of a backtest."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

_EARNED = ["returns", "gross_returns", "cash_returns"]
_COSTS = ["trading", "impact", "borrow", "financing"]
_EXPOSURES = ["long", "short", "gross", "net", "cash"]


@dataclass(frozen=True, eq=False, repr=False)
class Totals:
    """A backtest's totals under their usual names, and its `notes`. It has no tables by asset."""

    returns: pd.Series
    gross_returns: pd.Series
    cash_returns: pd.Series
    costs: pd.DataFrame
    wealth: pd.Series
    turnover: pd.Series
    exposures: pd.DataFrame
    notes: list[str]

    @classmethod
    def from_frame(cls, totals: pd.DataFrame, notes: list[str]) -> "Totals":
        """The reverse of `to_frame`."""
        earned = totals.iloc[1:]
        series = {name: earned[name] for name in _EARNED} | {
            name: totals[name] for name in ("wealth", "turnover")
        }
        return cls(**series, costs=earned[_COSTS], exposures=totals[_EXPOSURES], notes=notes)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A loaded backtest has no {name!r}: only its totals are saved. Run the study again for the rest."
        )

    def __repr__(self) -> str:
        return f"<Saved backtest: 1 grew to {self.wealth.iloc[-1]:.4g}>"


def to_frame(backtest: Any) -> pd.DataFrame:
    """The totals by close. The first row is the first fill, at which nothing has been earned."""
    earned = [*(getattr(backtest, name) for name in _EARNED), backtest.costs[_COSTS]]
    return pd.concat([backtest.wealth, backtest.turnover, backtest.exposures], axis=1).join(
        pd.concat(earned, axis=1)
    )
