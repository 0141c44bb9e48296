"""A study that forecasts quantiles: which they are, and how each kind of model comes by them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from quantml.clock.periods import Floats
from quantml.engine.dataset import Dataset
from quantml.engine.forecasters import Average
from quantml.engine.spec import Spec
from quantml.errors import InputError
from quantml.notes import Note, NoteKind
from quantml.walkforward.forecasts import Forecasts, Kind, quantile_labels


def require_amounts(study: Spec, dataset: Dataset) -> None:
    """Refuse the quantiles of a yes-or-no target."""
    if study.levels and dataset.is_yes_or_no and dataset.outcomes.nunique() > 1:
        raise InputError(
            f"The target {study.target.text} is yes or no, so its quantiles are only 0 or 1. Forecast its "
            "probability with a classifier and no quantiles=, or forecast the amount itself."
        )


def around(study: Spec, dataset: Dataset, points: Floats) -> Floats:
    """Row by quantile: point forecasts of the forecast rows, with the quantiles of their past errors."""
    from quantml.walkforward import quantiles  # slow to import, and few studies have quantiles

    return quantiles.around(points, study.levels, dataset.rows, dataset.fit_days, study.window)


def as_quantiles(study: Spec, dataset: Dataset, forecasts: Forecasts) -> Forecasts:
    """A model's forecasts as the study's quantiles, if it has any and they are not so already."""
    if not study.levels or forecasts.kind is Kind.QUANTILES:
        return forecasts
    values, labels = around(study, dataset, forecasts.scores), quantile_labels(study.levels)
    return replace(forecasts, kind=Kind.QUANTILES, values=values, classes=labels, point=forecasts)


def averaged(average: Average, parts: list[Forecasts], dataset: Dataset) -> Forecasts:
    """Point forecasts are combined as points. Otherwise each quantile is combined on its own."""
    points = [part.point for part in parts if part.point is not None]
    parts = points if len(points) == len(parts) else parts
    if parts[0].kind is Kind.QUANTILES and average.how == "discounted":
        raise InputError(
            "how='discounted' weights by squared error, which suits no quantile. Use how='mean'."
        )
    columns = np.stack([part.values for part in parts]).transpose(2, 0, 1)[..., None]
    values = np.hstack([average.combine(column, dataset.rows, dataset.fit_days) for column in columns])
    return replace(parts[0], values=values, point=None)


def require_enough_errors(study: Spec, dataset: Dataset, by_model: Mapping[str, Forecasts]) -> None:
    """Refuse a point forecast that has outcomes, but never enough errors for its quantiles."""
    has_outcome = dataset.outcomes.notna().to_numpy()[dataset.start :]
    for name, own in by_model.items():
        if own.point is not None and np.isnan(own.values).all() and has_outcome.any():
            from quantml.walkforward import quantiles

            raise InputError(
                f"{name!r} is a point forecast, so its quantiles come from its past errors. These take "
                f"{quantiles.errors_needed(study.levels):,} errors on at least {quantiles.FEWEST_DATES} "
                "dates, and no fit knew so many. Start earlier, add later refits, widen window=, or ask for "
                "less extreme quantiles."
            )


def quantile_notes(study: Spec, by_model: Mapping[str, Forecasts]) -> Iterator[Note]:
    """Say which quantiles come from past errors, and what is traded."""
    if not study.levels:
        return
    from quantml.walkforward import quantiles

    points = [name for name, own in by_model.items() if own.point is not None]
    text = (
        "A point forecast, plus the quantiles of its out-of-sample errors as known at each fit. It has none "
        f"until {quantiles.errors_needed(study.levels):,} errors from {quantiles.FEWEST_DATES} dates are "
        "known."
    )
    for name in points + ["benchmark"] * (study.benchmark is not None):
        yield Note(NoteKind.FIT, text, name)
    if study.portfolio is not None:
        yield Note(NoteKind.FIT, "The portfolio trades each model's median, and holds nothing without one.")
