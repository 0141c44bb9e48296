"""Forecasts at several horizons, made to agree: an event is no less likely within a longer time.

Where a row's probabilities fall as the horizon grows, they are sorted. The outcomes never fall, so this
rearrangement cannot raise the row's total squared error (Chernozhukov, Fernández-Val and Galichon, 2009).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from quantml.clock.periods import Floats
from quantml.engine.dataset import Dataset
from quantml.engine.forecast import ModelForecasts
from quantml.engine.forecasters import Average
from quantml.engine.spec import Spec
from quantml.notes import Note, NoteKind
from quantml.walkforward.forecasts import Kind


class Horizon(NamedTuple):
    """A study at one horizon, with its forecasts and the notes on what was done to them."""

    study: Spec
    dataset: Dataset
    forecasts: ModelForecasts
    notes: tuple[Note, ...] = ()


@contextmanager
def naming(whole: Spec, own: Spec) -> Iterator[None]:
    """Add the horizon to any error, if the whole study has several."""
    try:
        yield
    except Exception as error:
        if whole.target.horizons:
            error.add_note(f"At the horizon {own.target.window.n}.")
        raise


def never_falling(horizons: Sequence[Horizon]) -> list[Horizon]:
    """Sort each model's forecasts across rising horizons, if they are of an event within the horizon."""
    if len(horizons) < 2 or not horizons[0].study.target.is_cumulative:
        return list(horizons)
    by_model, notes = [dict(own.forecasts.by_model) for own in horizons], []
    for name, model in horizons[0].study.models.items():
        if by_model[0][name].kind is Kind.SIGNAL:
            continue
        if isinstance(model, Average):  # of its parts as they are now
            for own, (_, dataset, *_) in zip(by_model, horizons, strict=True):
                parts = np.stack([own[part].values for part in model.names])
                own[name] = replace(own[name], values=model.combine(parts, dataset.rows, dataset.fit_days))
        values, count = rearranged([own[name].values for own in by_model])
        for own, rising in zip(by_model, values, strict=True):
            own[name] = replace(own[name], values=rising)
        if count:
            text = f"Rows whose probabilities fell as the horizon grew, and were sorted: {count:,}."
            notes.append(Note(NoteKind.FIT, text, name))
    return [
        own._replace(forecasts=replace(own.forecasts, by_model=forecasts), notes=(*own.notes, *notes))
        for own, forecasts in zip(horizons, by_model, strict=True)
    ]


def rearranged(by_horizon: Sequence[Floats]) -> tuple[list[Floats], int]:
    """Sort the last rows, which all horizons have, and count those that change. Gaps stay where they are."""
    shared = min(map(len, by_horizon))
    before = np.stack([values[len(values) - shared :] for values in by_horizon])
    after, places = np.empty_like(before), np.argsort(np.isnan(before), axis=0, kind="stable")
    np.put_along_axis(after, places, np.sort(before, axis=0), axis=0)
    joined = [
        np.concatenate([old[: len(old) - shared], new]) for old, new in zip(by_horizon, after, strict=True)
    ]
    return joined, int((after < before).any(axis=0).sum())
