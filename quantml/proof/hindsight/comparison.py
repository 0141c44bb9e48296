"""What `qm.hindsight` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from quantml.errors import require_choice
from quantml.report.tables import export_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMES = {
    "auc": "AUC",
    "brier": "Brier score",
    "oos_r2": "Out-of-sample R²",
    "rank_ic": "Rank IC",
    "sharpe": "Sharpe ratio",
    "cagr": "Growth a year",
}


@dataclass(frozen=True, eq=False, repr=False)
class Hindsight:
    """A study's scores and returns under each shortcut, which includes all the shortcuts above it.

    scores: by (shortcut, model), the columns of `Result.scores`, all on the dates in `decisions`. The first
        shortcut is "honest": the study as written.
    performance: likewise the columns of `Result.performance`, on the periods that every backtest has. It is
        empty without a portfolio.
    skipped: the shortcuts that do not apply, each with the reason.
    """

    title: str
    scores: pd.DataFrame
    performance: pd.DataFrame
    skipped: dict[str, str]
    decisions: pd.DatetimeIndex

    def table(self, metric: str) -> pd.DataFrame:
        """Shortcut by model: one column of `scores` or `performance`, such as "auc" or "sharpe"."""
        require_choice("metric", metric, dict.fromkeys([*self.scores, *self.performance]))
        column = (self.scores if metric in self.scores else self.performance)[metric]
        return column.unstack().loc[column.index.unique("shortcut"), column.index.unique("model")]

    def plot(self) -> Figure:
        """The main score and the Sharpe ratio of each model, from one shortcut to the next."""
        from quantml.report.hindsight import hindsight_figure

        main = self._headlines()
        drawn = [name for place, name in enumerate(main) if place == 0 or name == "sharpe"]
        return hindsight_figure({_NAMES[name]: self.table(name) for name in drawn}, self.title)

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the scores and returns as hindsight.csv, and the figure as hindsight.png."""
        returns = self.performance.rename(columns={"n": "periods"})
        both = self.scores.join(returns) if len(returns) else self.scores
        table = export_table(both, Path(folder) / "hindsight.csv")
        self.plot().savefig(table.with_suffix(".png"), dpi=150)
        return [table, table.with_suffix(".png")]

    def _headlines(self) -> list[str]:
        """The two scores that say most about this kind of study, then those of its returns."""
        scores = self.scores.drop("benchmark", level="model").dropna(axis=1, how="all")
        order = ["auc", "brier"] if "brier" in scores else ["rank_ic", "oos_r2", "auc"]
        chosen = [name for name in order if name in scores][:2] or ["auc"]
        return chosen + (["sharpe", "cagr"] if len(self.performance) else [])

    def __repr__(self) -> str:
        days = self.decisions.strftime("%Y-%m-%d")
        span = f" from {days[0]} to {days[-1]}" if len(days) else ""
        parts = [
            f"The price of hindsight: {self.title}\n"
            f"Each row adds one shortcut to those above it. Scores are on {len(days):,} decision dates{span}."
        ]
        for name in self._headlines():
            table = self.table(name).dropna(axis=1, how="all").rename_axis(index=None, columns=_NAMES[name])
            digits = {"cagr": "{:.1%}", "oos_r2": "{:.4f}", "sharpe": "{:.2f}"}.get(name, "{:.3f}")
            parts += [table.to_string(float_format=digits.format, na_rep="")] * (not table.empty)
        if self.skipped:
            parts.append("\n".join(["Skipped:", *(f"- {name}: {why}" for name, why in self.skipped.items())]))
        return "\n\n".join(parts)
