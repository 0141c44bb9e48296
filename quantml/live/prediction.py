"""What `predict` returns, as tables, text and JSON."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from quantml.facts.strict_json import to_json
from quantml.results.by_horizon import ByHorizon
from quantml.text import text_list, text_table

_FORMAT_VERSION = 1  # of the JSON
_SHOWN = 20  # rows of a long table that the text shows
_MOST_SHOWN = 60  # inputs or features that are still shown whole
_FORMS: dict[Hashable, str] = {
    "amount": ",.2f",
    "price": ",.2f",
    "shares": ",.10g",
    "n": ",.0f",
    "shift": ".2f",
    "outside": ".0%",
    "missing": ".0%",
}
_SCORES = (
    "auc",
    "brier",
    "brier_skill",
    "rmse",
    "oos_r2",
    "pinball",
    "pinball_skill",
    "coverage",
    "directional_accuracy",
    "accuracy",
    "rank_ic",
    "n",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction:
    """What `qm.predict` returns. Print it to read the tables.

    Attributes
    ----------
    title, target : str
        The study's title, and what it forecasts.
    period : Period or None
        The period forecast. None for a forward return, and if a panel's entities differ in it.
    decided_at, fitted_at, previous_at : Timestamp
        The dates of the decision, of the fit that it uses (None if nothing is fitted), and of the decision
        before it (None at the first).
    live : bool
        False for a rerun with `as_of`.
    forecasts : Series or DataFrame
        As `result.forecasts.loc[decided_at]`: by model, or entity by model for a panel.
        Quantiles add a level.
    weights : DataFrame or None
        Asset by model, the target shares of wealth. None without a portfolio.
    trades : DataFrame or None
        By (model, asset), the weight `held`, the `target` and the `trade`, with its `amount` if the holdings
        were money, and then the `price` and `shares` where a price is known. None without holdings.
    inputs : DataFrame
        By name, the latest `period`, its `age` and `max_age` in days, and the last release (`known_at`).
    drivers : DataFrame
        By model (and entity), the `baseline` forecast at the training medians and each feature's Shapley
        value. They add up to the forecast. Models that are handed whole vintages have none.
    change : DataFrame or None
        By model (and entity), the `previous` forecast plus `new_data`, `revisions` and `refitting`, which add
        up to the `forecast`. None at the first decision.
    news : DataFrame or None
        With `since`, a column for each model, by (cause, date): the `previous` forecast, then what
        `revisions` and each input's releases added to it, and the `forecast`. Where they matter,
        `time passing` (to another period) and `refitting` have rows too.
    drift : DataFrame
        By feature, its mean `today`, over the last twelve decisions (`recent`) and in `training`; their
        `shift` in training standard deviations; and today's share `outside` the training range, or `missing`.
    accuracy : DataFrame
        By (model, sample), the scores of the `live` forecasts and of the `backtest`.
    track_record : DataFrame
        The live forecasts so far, indexed as `result.forecasts` is.
    notes : list of str
        How the date and the holdings were read, and any cautions.
    """

    title: str
    target: str
    decided_at: pd.Timestamp
    fitted_at: pd.Timestamp | None
    previous_at: pd.Timestamp | None
    live: bool
    forecasts: pd.Series | pd.DataFrame
    weights: pd.DataFrame | None
    trades: pd.DataFrame | None
    inputs: pd.DataFrame
    drivers: pd.DataFrame
    change: pd.DataFrame | None
    drift: pd.DataFrame
    accuracy: pd.DataFrame
    track_record: pd.DataFrame
    notes: list[str]
    news: pd.DataFrame | None = None
    period: pd.Period | None = None

    def to_json(self) -> str:
        """Return everything but the track record as strict JSON.

        Returns
        -------
        str
            Tables nest by their labels, and missing values are null.
        """
        return to_json({"format_version": _FORMAT_VERSION, **self.tree()})

    def tree(self) -> dict[str, object]:
        """For the package's own use: return what the JSON holds."""
        parts = {name: part for name, part in vars(self).items() if name != "track_record"}
        parts["period"] = self.period and str(self.period)
        parts["forecasts"] = self.forecasts.T
        parts["weights"] = None if self.weights is None else self.weights.T
        return {name: _nested(part) for name, part in parts.items()}

    def __repr__(self) -> str:
        fit = "" if self.fitted_at is None else f" with the fit of {self.fitted_at.date()}"
        head = (
            f"{self.title}\nDecided on {self.decided_at.date()}{fit} ({'live' if self.live else 'a rerun'})"
        )
        tables = (f"{heading}\n{_text(table)}" for heading, table in self._sections() if table.size)
        return "\n\n".join([head, *tables, text_list(self.notes)]).rstrip()

    def _sections(self) -> Iterator[tuple[str, pd.DataFrame]]:
        is_panel = self.forecasts.ndim == 2
        forecasts = _largest(self.forecasts) if is_panel else self.forecasts.to_frame("forecast")
        yield f"Forecast of {self.target}{f', for {self.period}' if self.period else ''}", forecasts
        if self.trades is not None:
            for name, trades in self.trades.groupby(level=0, sort=False):
                yield f"Trades for {name}", _largest(trades.droplevel(0), "trade")
        elif self.weights is not None:
            held = self.weights[self.weights.any(axis=1)] if is_panel else self.weights
            yield "Target weights", _largest(held)
        if self.news is not None:
            yield f"Change by release since {self.news.index[0][1]}", self.news
        yield "Inputs (ages in days)", _first(self.inputs, self.inputs["age"])
        over = ", as the mean size over entities" if is_panel else ""
        yield f"Drivers{over}", _first(drivers := _by_model(self.drivers).T, drivers.abs().max(axis=1))
        if self.change is not None and self.previous_at is not None:
            yield f"Change since {self.previous_at.date()}{over}", _by_model(self.change).T
        yield "Drift from the training rows", _first(self.drift, self.drift["shift"].abs())
        scores = self.accuracy[[name for name in _SCORES if name in self.accuracy]]
        yield "Accuracy", scores.dropna(axis=1, how="all")


class HorizonPredictions(ByHorizon[Prediction]):
    """What `qm.predict` returns for a list of horizons. `predictions[3]` is that horizon's `Prediction`."""

    @property
    def decided_at(self) -> pd.Timestamp:
        """The date of the decision."""
        return self[self.horizons[0]].decided_at

    @property
    def forecasts(self) -> pd.Series | pd.DataFrame:
        """As `results.forecasts.loc[decided_at]`: by (horizon, model), in columns for a panel."""
        return self._stacked("forecasts", axis=self[self.horizons[0]].forecasts.ndim - 1)

    @property
    def periods(self) -> pd.Series:
        """By horizon, the period forecast."""
        return pd.Series({n: own.period for n, own in self.items()}, name="period").rename_axis("horizon")

    def to_json(self) -> str:
        """Return strict JSON, with what `Prediction.to_json` gives for each under `horizons`."""
        horizons = {str(horizon): own.tree() for horizon, own in self.items()}
        return to_json({"format_version": _FORMAT_VERSION, "horizons": horizons})

    def __repr__(self) -> str:
        parts = list(map(repr, self.values()))
        if self.forecasts.ndim == 1:
            names = [f"{n} ({own.period})" if own.period else str(n) for n, own in self.items()]
            table = pd.DataFrame([own.forecasts for own in self.values()], names)
            parts.insert(0, f"Forecasts by horizon\n{_text(table)}")
        return "\n\n".join(parts)


def _nested(part: object) -> object:
    """A Series or frame as dicts within dicts."""
    if not isinstance(part, pd.Series | pd.DataFrame):
        return part
    tree: dict[Any, Any] = {}
    values = part.tolist() if part.ndim == 1 else part.to_dict("records")
    for labels, value in zip(part.index, values, strict=True):
        *path, last = labels if isinstance(labels, tuple) else [labels]
        branch = tree
        for label in path:
            branch = branch.setdefault(label, {})
        branch[last] = value
    return tree


def _by_model(table: pd.DataFrame) -> pd.DataFrame:
    if "entity" not in table.index.names:
        return table
    return table.abs().groupby(level=table.index.names[:-1], sort=False).mean()


def _largest(table: pd.DataFrame, column: str | None = None) -> pd.DataFrame:
    return table.sort_values(table.columns[0] if column is None else column, ascending=False, kind="stable")


def _first(table: pd.DataFrame, size: pd.Series) -> pd.DataFrame:
    """A table with the largest rows first, if it is too long to be shown whole."""
    return table if len(table) <= _MOST_SHOWN else table.loc[size.sort_values(ascending=False).index]


def _flat(axis: pd.Index) -> list[Hashable]:
    return [" ".join(map(str, label)) if isinstance(label, tuple) else label for label in axis]


def _text(table: pd.DataFrame) -> str:
    is_long = (
        len(table) > (_SHOWN if table.index.name == "entity" else _MOST_SHOWN) and table.index.nlevels == 1
    )
    flat = table.set_axis(_flat(table.index)).set_axis(_flat(table.columns), axis=1)
    formats = dict.fromkeys(flat, ".4g") | _FORMS
    text = text_table(flat, formats, width=100, max_rows=_SHOWN if is_long else None)
    return f"{text}\n({len(table):,} rows; the JSON has them all)" if is_long else text
