"""Every figure of a result by name, as the report draws it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import pandas as pd
from matplotlib.axes import Axes

from quantml.clock.nouns import period_noun
from quantml.errors import InputError
from quantml.figures import drawing, style
from quantml.metrics.backtest_evaluation import BacktestEvaluation
from quantml.metrics.contributions import by_position, weights_by
from quantml.metrics.forecast_evaluation import ForecastEvaluation, require_model
from quantml.report import forecast_figures, portfolio_figures
from quantml.report.parameters import documented
from quantml.text import shortened
from quantml.walkforward.forecasts import Kind

MOST_MODELS = 6  # the palette's colours, less black
MOST_FEATURES = 7
MOST_KEPT = 16
_MOST_REFITS = 300

Needed = TypeVar("Needed")
Learnt = Callable[[str], Mapping[str, pd.DataFrame]]
Names = Sequence[str] | str | None


@documented
@dataclass(frozen=True, eq=False, repr=False)
class Plots:
    """The figures that need no refit."""

    _forecasting: ForecastEvaluation | None
    _trading: BacktestEvaluation | None
    _learnt: Learnt = lambda model: {}
    _spells: pd.DataFrame = field(default_factory=pd.DataFrame)
    _groups: int = 5
    _noun: str = "outcome"

    def __call__(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """The main figure: `wealth` if there is a portfolio, `ic` for a panel of scores, else `forecasts`."""
        if self._trading is not None:
            return self.wealth(ax, models=models)
        is_ranked = self._forecasts.measure == "rank_ic" and self._forecasts.count
        return (self.ic if is_ranked else self.forecasts)(ax, models=models)

    def forecasts(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """Forecasts by date; a probability over the shaded event. Raw signals are drawn only alone."""
        forecasting, names = self._forecasts, self._names(models)
        if forecasting.levels:
            return self.fan(ax, model=self._first(models))
        if forecasting.is_multiclass:
            return forecast_figures.plot_class_shares(forecasting.forecasts[self._first(models)], ax)
        scaled, ax = [name for name in names if name not in forecasting.signals], self._on(ax, models)
        if not scaled:
            return forecast_figures.plot_amounts(forecasting.forecasts[names], None, ax)
        table = forecasting.denoised[scaled].assign(benchmark=forecasting.benchmark)
        # Forecasts of outcomes coded -1 and 1 have another cutoff, and are not probabilities either.
        if forecasting.is_amount or forecasting.cutoff != forecasting.threshold:
            return forecast_figures.plot_amounts(table, forecasting.outcomes, ax)
        return forecast_figures.plot_probabilities(
            table, forecasting.outcomes, forecasting.threshold, self._spells, ax
        )

    def fan(self, ax: Axes | None = None, *, model: str | None = None, entity: object = None) -> Axes:
        """One model's quantiles over the outcome. Of a panel, one `entity`; by default the most scored."""
        forecasting = self._forecasts
        _require(forecasting.levels, "quantiles. Give the study quantiles=[0.05, 0.5, 0.95]")
        table, outcomes = forecasting.forecasts[forecasting.pick(model)], forecasting.outcomes
        if not forecasting.is_panel:
            return forecast_figures.plot_fan(table, outcomes, "Fan chart", ax)
        counts = forecasting.scored_outcomes.groupby(level=1, observed=True).count()
        entity = counts.idxmax() if entity is None else entity
        _require(entity in counts.index, f"an entity of the study, which {entity!r} is not")
        table, outcomes = table.xs(entity, level=1), outcomes.xs(entity, level=1)
        return forecast_figures.plot_fan(table, outcomes, f"Fan chart of {shortened(str(entity), 30)}", ax)

    def gain(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """The loss saved over the benchmark, summed by date. It rises while a model leads."""
        losses = self._forecasts.losses[[*self._scaled(models), "benchmark"]]
        return forecast_figures.plot_gain(
            losses, self._on(ax, models), "Pinball loss" if self._forecasts.levels else "Squared error"
        )

    def roc(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """ROC curves, on the sign of an amount. With more classes, one model's classes against the rest."""
        return forecast_figures.plot_roc(
            *self._curves(self._names(models), models),
            self._on_curves(ax, models),
            self._forecasts.scores["auc"],
        )

    def precision_recall(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """Precision against recall."""
        return forecast_figures.plot_precision_recall(
            *self._curves(self._names(models), models), self._on_curves(ax, models)
        )

    def calibration(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """How often the event followed each band of probability."""
        _require(self._forecasts.kind is not Kind.MEAN, "a classifier's probabilities")
        return forecast_figures.plot_calibration(
            *self._curves(self._scaled(models), models), self._on_curves(ax, models)
        )

    def confusion(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """Counts of outcomes against predictions."""
        rows = self._scored
        _require(not rows.levels, "one forecast a row, not quantiles")
        counts = rows.confusion(rows.pick(model))
        words = ["0 or less", "Above 0"] if self._forecasts.is_amount else ["No event", "Event"]
        words = [f"{float(label):g}" for label in counts.index] if rows.is_multiclass else words
        return forecast_figures.plot_confusion(counts.set_axis(words).set_axis(words, axis=1), ax)

    def ic(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """A panel's rank IC, summed by date."""
        return forecast_figures.plot_ic(self._panel.ics[self._names(models)], self._on(ax, models))

    def ic_decay(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """A panel's mean rank IC against the outcomes of up to five decisions later."""
        name = self._panel.pick(model)
        means, step = self._panel.ic_decay(name, 6).to_frame(name), period_noun(self._panel.dates, "decision")
        return forecast_figures.plot_ic_decay(means, step, self._on(ax, name))

    def quantiles(self, ax: Axes | None = None, *, models: Names = None, groups: int | None = None) -> Axes:
        """A panel's mean outcome in each of `groups` quantiles of the forecast; by default those traded."""
        means = {name: self._by_quantile(name, groups).mean() for name in self._names(models)}
        return forecast_figures.plot_quantiles(pd.DataFrame(means), self._noun, self._on(ax, models))

    def quantiles_over_time(
        self, ax: Axes | None = None, *, model: str | None = None, groups: int | None = None
    ) -> Axes:
        """Each quantile's mean outcome, summed by date. Outcomes that overlap share their dates equally."""
        means = self._by_quantile(self._first(model), groups) / max(self._panel.horizon, 1)
        return forecast_figures.plot_quantiles_over_time(means, self._noun, ax)

    def wealth(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """The growth of 1 after costs, beside the benchmark's; for a market-neutral strategy, beside cash."""
        returns, traded = self._returns(models), self._traded
        if traded.benchmark is not None and traded.benchmark_for(self._first(models)) is None:
            return portfolio_figures.plot_wealth(
                returns.assign(benchmark=traded.beside(traded.cash)), "cash", self._on(ax, models)
            )
        return portfolio_figures.plot_wealth(returns, traded.benchmark_label, self._on(ax, models))

    def drawdown(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """The fall of wealth from its peak."""
        return portfolio_figures.plot_drawdown(
            self._returns(models), self._traded.benchmark_label, self._on(ax, models)
        )

    def rolling_sharpe(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """The Sharpe ratio of the three years to each date."""
        returns, traded = self._returns(models), self._traded
        _require(len(returns) > 3 * traded.year, "more than three years of returns")
        excess = returns.sub(traded.beside(traded.cash), axis=0)
        return portfolio_figures.plot_rolling_sharpe(
            excess, traded.year, traded.benchmark_label, self._on(ax, models)
        )

    def yearly_returns(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """The return of each calendar year."""
        return portfolio_figures.plot_yearly_returns(
            self._returns(models), self._traded.benchmark_label, self._on(ax, models)
        )

    def exposure(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """Long, short and net holdings as shares of wealth."""
        return portfolio_figures.plot_exposure(self._traded.backtests[self._first(model)].exposures, ax)

    def excess_return(self, ax: Axes | None = None, *, models: Names = None) -> Axes:
        """Wealth over the benchmark's, less 1."""
        _require(self._traded.benchmark is not None, "a benchmark")
        return portfolio_figures.plot_excess_return(
            self._returns(models), self._traded.against, self._on(ax, models)
        )

    def turnover(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """Buys plus sells in each calendar year, over wealth."""
        name = self._first(model)
        return portfolio_figures.plot_turnover(
            self._traded.backtests[name].turnover.rename(name), self._on(ax, name)
        )

    def legs(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """The contributions of the long and the short positions, summed over time."""
        backtest = self._traded.backtests[self._first(model)]
        legs = by_position(backtest, backtest.positions, "leg")
        return portfolio_figures.plot_legs(legs[["long", "short"]], ax)

    def group_exposure(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """The net holding in each of the portfolio's `groups` or, without any, in each asset."""
        positions = self._traded.backtests[self._first(model)].positions
        _require(len(positions.rows), "a strategy that held something")
        by = "group" if "group" in positions.rows else "asset"
        return portfolio_figures.plot_group_exposure(weights_by(positions, by), by, ax)

    def coefficients(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """A linear model's seven largest coefficients at each refit, on its inputs as scaled."""
        table = _largest(self._table("coefficients", model))
        return drawing.by_refit(
            table,
            "Coefficient, per unit of input",
            "Coefficients at each refit",
            self._on_features(ax, table),
        )

    def importances(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """A tree model's seven largest impurity importances at each refit."""
        table = _largest(self._table("importances", model))
        return drawing.by_refit(
            table, "Share of the fall in impurity", "Importances at each refit", self._on_features(ax, table)
        )

    def kept(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """The features that each refit kept; of many, the 16 that were kept most often."""
        from quantml.report.diagnostics import plot_kept_features

        table = _largest(self._table("kept", model).astype(float), MOST_KEPT)
        ax = plot_kept_features(table.set_axis([shortened(name, 20) for name in table], axis=1), ax)
        drawing.label_ticks(ax.xaxis, table.index, 4)
        return ax

    def tree(self, ax: Axes | None = None, *, model: str | None = None, depth: int = 3) -> Axes:
        """The last fit of a single tree, down to `depth` splits."""
        from quantml.report.diagnostics import plot_tree

        nodes = self._table("tree", model)
        return plot_tree(nodes.assign(feature=[shortened(name, 16) for name in nodes["feature"]]), depth, ax)

    def __repr__(self) -> str:
        return f"<Plots: {', '.join(name for name in dir(self) if not name.startswith('_'))}>"

    @property
    def _forecasts(self) -> ForecastEvaluation:
        return _require(self._forecasting, "forecasts")

    @property
    def _scored(self) -> ForecastEvaluation:
        _require(self._forecasts.count, "a forecast whose outcome is known")
        return self._forecasts

    @property
    def _traded(self) -> BacktestEvaluation:
        return _require(self._trading, "a portfolio. Give the study portfolio=qm.Portfolio(...)")

    @property
    def _ranking(self) -> list[str]:
        return self._traded.ranking if self._forecasting is None else self._forecasting.ranking

    def _names(self, models: Names) -> list[str]:
        """By default the best first, so that a model has one colour throughout; and raw signals last."""
        if models is not None:
            names = [models] if isinstance(models, str) else _require(list(models), "at least one model")
            return [require_model(name, self._ranking) for name in dict.fromkeys(names)]
        return _drawn(self._ranking, [] if self._forecasting is None else self._forecasting.signals)

    def _on(self, ax: Axes | None, models: Names) -> Axes:
        """Axes on which each model has the colour that it has in every other figure."""
        return style.painted(ax, style.palette(self._names(models), style.COLORS, self._names(None)))

    def _on_curves(self, ax: Axes | None, models: Names) -> Axes:
        if not self._forecasts.is_multiclass:
            return self._on(ax, models)
        return style.painted(
            ax, style.palette(f"Class {name}" for name in self._forecasts.forecasts[self._first(models)])
        )

    def _on_features(self, ax: Axes | None, table: pd.DataFrame) -> Axes:
        """Likewise each feature, for every model."""
        tables = (self._learnt(name) for name in self._names(None))
        drawn = (
            _largest(own[kind]) for own in tables for kind in ("coefficients", "importances") if kind in own
        )
        return style.painted(
            ax, style.palette(table, first=dict.fromkeys(name for own in drawn for name in own))
        )

    def _first(self, models: Names) -> str:
        return self._ranking[0] if models is None else self._names(models)[0]

    def _scaled(self, models: Names) -> list[str]:
        names = [name for name in self._names(models) if name not in self._scored.signals]
        return _require(names, "forecasts in the target's units, which a raw signal is not")

    def _curves(self, names: list[str], models: Names) -> tuple[pd.Series, pd.DataFrame, bool]:
        _require(not self._forecasts.levels, "one forecast a row, not quantiles")
        outcomes, forecasts, _ = self._scored.sample()
        by_class = self._forecasts.is_multiclass
        return outcomes, forecasts[self._first(models) if by_class else names], by_class

    @property
    def _panel(self) -> ForecastEvaluation:
        _require(
            self._forecasts.is_panel and self._forecasts.forecasts.columns.nlevels == 1,
            "a panel with one forecast a row",
        )
        return self._scored

    def _by_quantile(self, model: str, groups: int | None) -> pd.DataFrame:
        return self._panel.quantile_outcomes(model, self._groups if groups is None else groups)

    def _returns(self, models: Names) -> pd.DataFrame:
        returns = self._traded.returns
        return returns[[*self._names(models), *(["benchmark"] if "benchmark" in returns else [])]]

    def _table(self, kind: str, model: str | None) -> pd.DataFrame:
        names = self._ranking if model is None else self._names(model)
        tables = (self._learnt(name)[kind] for name in names if kind in self._learnt(name))
        return _require(next(tables, None), f"a fitted model that has {kind!r}")


def _drawn(ranking: list[str], signals: list[str]) -> list[str]:
    return sorted(ranking[:MOST_MODELS], key=lambda name: name in signals)


def model_color(model: str, forecasting: ForecastEvaluation) -> str:
    """The colour that a model has in every figure. Those past the best six are black."""
    drawn = _drawn(forecasting.ranking, forecasting.signals)
    return style.COLORS[drawn.index(model) if model in drawn else MOST_MODELS]


def _largest(table: pd.DataFrame, count: int = MOST_FEATURES) -> pd.DataFrame:
    """The largest columns, in the study's order."""
    return _sampled(table.loc[:, table.columns.isin(table.abs().mean().nlargest(count).index)])


def _sampled(table: pd.DataFrame) -> pd.DataFrame:
    """Evenly spaced refits, ending with the last."""
    return table.iloc[:: -len(table) // _MOST_REFITS].iloc[::-1]


def _require(value: Needed | None, what: str) -> Needed:
    if value is None or not (isinstance(value, pd.DataFrame) or value):
        raise InputError(f"This figure needs {what}.")
    return value
