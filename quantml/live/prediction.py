"""What `predict` returns, as tables, text and JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from quantml.facts.strict_json import to_json
from quantml.report.formats import ascii_signs, number, shortened, text_list

_FORMAT_VERSION = 1  # of the JSON
_SHOWN = 20  # rows of a long table that the text shows
_FORMS = {"amount": ",.2f", "n": ",.0f", "shift": ".2f", "outside": ".0%", "missing": ".0%"}
_SCORES = (
    "auc",
    "brier",
    "brier_skill",
    "rmse",
    "oos_r2",
    "directional_accuracy",
    "accuracy",
    "rank_ic",
    "n",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction:
    """One decision, at the end of `decided_at` with the fit of `fitted_at`. `live` is false for a rerun.

    forecasts: as `result.forecasts.loc[decided_at]`: a Series by model, or a frame of entity by model.
    weights: asset by model, the target shares of wealth; None without a portfolio.
    trades: by (model, asset), the weight `held`, the `target` and the `trade`, with its `amount` if the
        holdings were money; None without holdings.
    inputs: by name, the latest `period`, its `age` and `max_age` in days, and the last news (`known_at`).
    drivers: by model (and entity), the `baseline` forecast at the training medians and each feature's
        effect, which add up to the forecast.
    change: by model (and entity), the `previous` forecast, made on `previous_at`, plus `new_data`,
        `revisions` and `refitting`, which add up to the `forecast`; None at the first decision.
    drift: by feature, its mean `today`, over the last twelve decisions (`recent`) and in `training`; their
        `shift` in training deviations; and today's share `outside` the training range, or `missing`.
    accuracy: by (model, sample), the scores of the `live` forecasts and of the `backtest`.
    track_record: the live forecasts so far, indexed as `result.forecasts` is.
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

    def to_json(self) -> str:
        """Strict JSON, without the track record. Tables nest by their labels, and what is missing is null."""
        parts = {one.name: getattr(self, one.name) for one in fields(self) if one.name != "track_record"}
        parts["forecasts"] = self.forecasts.T
        parts["weights"] = None if self.weights is None else self.weights.T
        nested = {name: _nested(part) for name, part in parts.items()}
        return to_json({"format_version": _FORMAT_VERSION, **nested})

    def __repr__(self) -> str:
        fit = "" if self.fitted_at is None else f" with the fit of {self.fitted_at.date()}"
        head = (
            f"{self.title}\nDecided on {self.decided_at.date()}{fit} ({'live' if self.live else 'a rerun'})"
        )
        tables = (f"{heading}\n{_text(table)}" for heading, table in self._sections() if len(table))
        return "\n\n".join([head, *tables, text_list(self.notes)]).rstrip()

    def _sections(self) -> Iterator[tuple[str, pd.DataFrame]]:
        is_panel = self.forecasts.ndim == 2
        forecasts = _largest(self.forecasts) if is_panel else self.forecasts.to_frame("forecast")
        yield f"Forecast of {self.target}", forecasts
        if self.trades is not None:
            yield from (
                (f"Trades for {name}", _largest(one.droplevel(0), "trade"))
                for name, one in self.trades.groupby(level=0, sort=False)
            )
        elif self.weights is not None:
            yield (
                "Target weights",
                _largest(self.weights[self.weights.any(axis=1)] if is_panel else self.weights),
            )
        yield "Inputs (ages in days)", self.inputs
        over = ", as the mean size over entities" * is_panel
        yield f"Drivers{over}", _by_model(self.drivers).T
        if self.change is not None and self.previous_at is not None:
            yield f"Change since {self.previous_at.date()}{over}", _by_model(self.change).T
        yield "Drift from the training rows", self.drift
        yield (
            "Accuracy",
            self.accuracy[[name for name in _SCORES if name in self.accuracy]].dropna(axis=1, how="all"),
        )


def _nested(part: Any) -> Any:
    """A Series or frame as dicts within dicts."""
    if not isinstance(part, pd.Series | pd.DataFrame):
        return part
    tree: dict[Any, Any] = {}
    for labels, value in zip(
        part.index, part.tolist() if part.ndim == 1 else part.to_dict("records"), strict=True
    ):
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


def _largest(table: pd.DataFrame, column: Any = None) -> pd.DataFrame:
    return table.sort_values(table.columns[0] if column is None else column, ascending=False, kind="stable")


def _text(table: pd.DataFrame) -> str:
    def cell(column: Any, value: Any) -> str:
        return ascii_signs(number(value, _FORMS.get(column, ".4g")))

    def labels(index: pd.Index) -> list[str]:
        return [shortened(" ".join(map(str, one)) if isinstance(one, tuple) else one, 40) for one in index]

    rows = [[cell(*pair) for pair in zip(table.columns, row, strict=True)] for row in table.to_numpy(object)]
    is_long = len(table) > _SHOWN and table.index.name == "entity"
    text = pd.DataFrame(rows, labels(table.index), labels(table.columns)).to_string(
        max_rows=_SHOWN if is_long else None, line_width=100
    )
    return text + f"\n({len(table):,} rows; the JSON has them all)" * is_long
