"""`results.plot`: figures across horizons."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from quantml.clock.nouns import period_noun
from quantml.errors import InputError
from quantml.figures import drawing, style
from quantml.metrics.date_blocks import mean_by_date
from quantml.report.parameters import documented
from quantml.report.plots import MOST_MODELS
from quantml.results.contents import Contents
from quantml.results.horizon_tables import by_days_to_release, by_period, has_paths, ranking
from quantml.text import term

_MOST_PATHS = 60


@documented
@dataclass(frozen=True, eq=False, repr=False)
class HorizonPlots:
    """The figures of a study with several horizons. Each method returns its matplotlib Axes.

    The best model is the one with the best mean rank over the horizons.
    """

    _results: Mapping[int, Contents]

    def __call__(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """The main figure: `paths` if each period of one series is forecast, else `forecasts`."""
        return (self.paths if has_paths(self._results) else self.forecasts)(ax, model=model)

    def paths(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """The outcome by period and, from up to 60 evenly spaced decisions, the path of their forecasts."""
        if not has_paths(self._results):
            raise InputError(
                "This figure needs forecasts of one series in each period, as from qm.ahead(x, [1, 3]). "
                "Use plot.forecasts()."
            )
        model = self._pick(model, scaled=True)
        rows = by_period(self._results).assign(
            forecast=np.concatenate([result.forecasts[model] for result in self._results.values()])
        )
        rows = rows.dropna(subset="period")
        along = period_noun(pd.PeriodIndex(rows["period"]).unique().sort_values()).capitalize()
        ax = style.axes(
            self._on(ax, [model]), x=along, y="Target’s units", title="Forecast paths over the outcome"
        )
        drawn = drawing.lines(ax, rows.groupby("period")[["outcome"]].first(), color="black", linewidth=0.9)
        days = rows.index.unique().sort_values()
        for day in days[:: -len(days) // _MOST_PATHS]:
            path = rows.loc[[day]]
            (drawn[drawing.LegendKey(model) if day == days[-1] else None],) = ax.plot(
                drawing.plottable(pd.PeriodIndex(path["period"])),
                path["forecast"].to_numpy(),
                color=style.color(ax, model),
                linestyle="-",
                linewidth=1.1,
                marker="o",
                markersize=2.5,
                markevery=[0],
                zorder=2.5,
            )
        drawn.pop(None, None)
        return drawing.named(ax, drawn)

    def forecasts(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """One model's forecasts by date, with a line for each horizon. A panel's are averaged."""
        model = self._pick(model)
        if any(result.forecasts.columns.nlevels > 1 for result in self._results.values()):
            raise InputError(
                "This figure needs one forecast a row. Pick a horizon, and use its plot.forecasts()."
            )
        ax, drawn = (
            style.axes(ax, x="Decided on", y="Forecast", title="Forecasts by horizon"),
            drawing.Drawn(),
        )
        shades = colormaps["viridis"](np.linspace(0, 0.85, len(self._results)))
        for shade, (horizon, result) in zip(shades, self._results.items(), strict=True):
            table = mean_by_date(result.forecasts[model]).to_frame(f"Horizon {horizon}")
            drawn |= drawing.lines(ax, table, color=shade, linestyle="-")
        return drawing.named(ax, dict(list(drawn.items())[:: -(-len(drawn) // 12)]))

    def relative_rmse(self, ax: Axes | None = None, *, against: str = "benchmark") -> Axes:
        """Each model's RMSE over that of `against`, a model or the benchmark, by horizon.

        For quantiles, it is the pinball loss.
        """
        name = f"relative_{self._error}"
        ratios = {
            n: own.forecast_evaluation.relative_errors(against)[name] for n, own in self._results.items()
        }
        unit = f"{term(self._error).label} over that of {against}"
        ax = style.axes(ax, x=f"Horizon, in {self._step}s", y=unit, title=f"{term(name).label} by horizon")
        drawing.zero_line(ax, 1)
        ax.locator_params("x", integer=True, min_n_ticks=1)
        return self._marked(ax, pd.DataFrame(ratios).T.drop(columns=against))

    def days_to_release(self, ax: Axes | None = None) -> Axes:
        """Each model's RMSE as the outcome's first release comes nearer, over all horizons."""
        table = by_days_to_release(self._results)[self._error].unstack().droplevel("horizon")
        ax = style.axes(
            ax, x="Days to the first release", y=term(self._error).label, title="Accuracy by days to release"
        )
        ax.invert_xaxis()
        return self._marked(ax, table.sort_index())

    def __repr__(self) -> str:
        return f"<Plots: {', '.join(name for name in dir(self) if not name.startswith('_'))}>"

    @property
    def _error(self) -> str:
        return next(iter(self._results.values())).forecast_evaluation.error

    @property
    def _step(self) -> str:
        periods = next(iter(self._results.values())).periods.dropna()
        return period_noun(pd.Index(periods.unique()).sort_values())

    def _on(self, ax: Axes | None, models: list[str]) -> Axes:
        """Axes on which each model has the colour that it has in every other figure."""
        return style.painted(ax, style.palette(models, style.COLORS, ranking(self._results)[:MOST_MODELS]))

    def _marked(self, ax: Axes, table: pd.DataFrame) -> Axes:
        drawn = drawing.Drawn()
        names = [name for name in ranking(self._results) if name in table][:MOST_MODELS]
        self._on(ax, names)
        for name in [*names, *(["benchmark"] if "benchmark" in table else [])]:
            look: dict[str, Any] = (
                {"color": style.GREY, "linestyle": "--"}
                if name == "benchmark"
                else {"color": style.color(ax, name)}
            )
            (drawn[name],) = ax.plot(table.index, table[name], marker="o", markersize=3, **look)
        return drawing.named(ax, drawn)

    def _pick(self, model: str | None, scaled: bool = False) -> str:
        first = next(iter(self._results.values()))
        best = min(ranking(self._results), key=lambda name: scaled and name in first.signals)
        return first.forecast_evaluation.pick(best if model is None else model)
