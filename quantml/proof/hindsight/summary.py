"""What `qm.hindsight` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from quantml.errors import require_choice
from quantml.report.page import Page, inline, write
from quantml.report.tables import export_table
from quantml.results.by_horizon import ByHorizon
from quantml.text import term, text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Hindsight:
    """A study's scores and returns under each shortcut, which includes all the shortcuts above it.

    Attributes
    ----------
    title : str
        The study's title.
    scores : DataFrame
        By (shortcut, model), the columns of `Result.scores`. The first shortcut is "honest": the study as
        written.
    performance : DataFrame
        Likewise the columns of `Result.performance`, on the periods that every backtest has. It is empty
        without a portfolio.
    skipped : dict
        The shortcuts that do not apply, each with the reason.
    decisions : DatetimeIndex
        The decision dates that every run has scored.
    """

    title: str
    scores: pd.DataFrame
    performance: pd.DataFrame
    skipped: dict[str, str]
    decisions: pd.DatetimeIndex

    def table(self, metric: str) -> pd.DataFrame:
        """Return one statistic under each shortcut.

        Parameters
        ----------
        metric : str
            A column of `scores` or `performance`, such as "auc" or "sharpe".

        Returns
        -------
        DataFrame
            A row for each shortcut, and a column for each model.
        """
        require_choice("metric", metric, dict.fromkeys([*self.scores, *self.performance]))
        column = (self.scores if metric in self.scores else self.performance)[metric]
        return column.unstack().loc[column.index.unique("shortcut"), column.index.unique("model")]

    def plot(self) -> Figure:
        """Draw each model's main score and Sharpe ratio, from one shortcut to the next.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from quantml.report.hindsight import hindsight_figure

        return hindsight_figure(self.tables, self.title)

    def report(self, path: str | Path | None = None) -> Any:
        """Write one HTML page that needs no network: the verdict, the figures and the tables.

        Parameters
        ----------
        path : str or Path, optional
            A file name that ends in .html. Without one, nothing is written.

        Returns
        -------
        Path or Report
            The file written, or else the page. A notebook shows either inline.
        """
        return write(_page({"": self}), path)

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the scores and returns as hindsight.csv, the figure as hindsight.png and the page.

        Parameters
        ----------
        folder : path
            Where they go.

        Returns
        -------
        list of Path
            The table, the figure and hindsight.html.
        """
        table = _export(self.scores, self.performance, folder)
        self.plot().savefig(table.with_suffix(".png"), dpi=150)
        return [table, table.with_suffix(".png"), self.report(table.with_suffix(".html"))]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By statistic, the `table` of those that say most about this study."""
        return {name: self.table(name) for name in self._headlines()}

    def _repr_html_(self) -> str:
        return inline(_page({"": self}))

    def _headlines(self) -> list[str]:
        """The two scores that say most about this kind of study, then those of its returns."""
        scores = self.scores.drop("benchmark", level="model").dropna(axis=1, how="all")
        order = (
            ["auc", "brier"]
            if "brier" in scores
            else ["pinball_skill", "coverage", "rank_ic", "oos_r2", "auc"]
        )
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
            table = (
                self.table(name).dropna(axis=1, how="all").rename_axis(index=None, columns=term(name).label)
            )
            if not table.empty:
                parts.append(text_table(table, term(name).form, width=None))
        if self.skipped:
            parts.append("\n".join(["Skipped:", *(f"- {name}: {why}" for name, why in self.skipped.items())]))
        return "\n\n".join(parts)


class HorizonHindsight(ByHorizon[Hindsight]):
    """What `qm.hindsight` returns for a list of horizons. `prices[3]` is that horizon's `Hindsight`."""

    @property
    def scores(self) -> pd.DataFrame:
        """By (horizon, shortcut, model), the columns of `Result.scores`."""
        return self._stacked("scores")

    @property
    def performance(self) -> pd.DataFrame:
        """Likewise the columns of `Result.performance`; empty without a portfolio."""
        return self._stacked("performance")

    @property
    def skipped(self) -> dict[str, str]:
        """The shortcuts that apply at no horizon, each with the reason."""
        return self[self.horizons[0]].skipped

    def table(self, metric: str) -> pd.DataFrame:
        """Return one statistic by (horizon, shortcut), with a column for each model.

        Parameters
        ----------
        metric : str
            A column of `scores` or `performance`, such as "relative_rmse".
        """
        return pd.concat({horizon: own.table(metric) for horizon, own in self.items()}, names=["horizon"])

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the scores and returns as hindsight.csv, and a figure for each horizon, as hindsight_3.png.

        Parameters
        ----------
        folder : path
            Where they go.

        Returns
        -------
        list of Path
            The table, the figures and hindsight.html.
        """
        files = [_export(self.scores, self.performance, folder)]
        for horizon, own in self.items():
            files.append(Path(folder) / f"hindsight_{horizon}.png")
            own.plot().savefig(files[-1], dpi=150)
        return [*files, self.report(Path(folder) / "hindsight.html")]

    def report(self, path: str | Path | None = None) -> Any:
        """Write one HTML page on all the horizons.

        Parameters
        ----------
        path : str or Path, optional
            As for one horizon.
        """
        return write(_page({f"Horizon {n}": own for n, own in self.items()}), path)

    def _repr_html_(self) -> str:
        return inline(_page({f"Horizon {n}": own for n, own in self.items()}))

    def __repr__(self) -> str:
        parts = (
            replace(own, title=f"{own.title}, horizon {n}", skipped=own.skipped if n == max(self) else {})
            for n, own in self.items()
        )
        return "\n\n".join(map(repr, parts))


def _page(prices: dict[str, Hindsight]) -> Page:
    from quantml.report.hindsight import hindsight_page

    first = next(iter(prices.values()))
    return hindsight_page(
        first.title, {part: own.tables for part, own in prices.items()}, first.skipped, first.decisions
    )


def _export(scores: pd.DataFrame, performance: pd.DataFrame, folder: str | os.PathLike[str]) -> Path:
    returns = performance.rename(columns={"n": "periods"})
    return export_table(scores.join(returns) if len(returns) else scores, Path(folder) / "hindsight.csv")
