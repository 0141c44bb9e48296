"""A study's track record: each forecast as it was made, and how the live ones turned out."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from types import FunctionType

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.clock import periods
from quantml.clock.periods import NEVER, Days
from quantml.clock.schedules import unending
from quantml.engine.dataset import Dataset, clock, outcome_of
from quantml.engine.forecast import as_event
from quantml.engine.forecasters import raw_signals
from quantml.engine.spec import Spec
from quantml.facts.strict_json import to_json
from quantml.features.grid import Grid
from quantml.inputs.labels import entity_positions
from quantml.metrics.quantiles import quantile_scores
from quantml.models.estimators import is_estimator
from quantml.records import journal, names, recorder
from quantml.records.identity import StudyHasher
from quantml.records.journal import Record

_FORMAT_VERSION = 1  # of an entry


def folder(study: Spec, is_live: bool) -> Path:
    """Return a study's record's folder, named after its file, title, target, parameters and quantiles."""
    return _folder(study, {name: _lasting(value) for name, value in study.origin.parameters.items()}, is_live)


def live_entries(study: Spec) -> list[Record]:
    """The live forecasts, oldest first. Version 1 named its folder after the `repr` of each parameter."""
    places = dict.fromkeys([_folder(study, study.origin.parameters, True), folder(study, True)])
    return [entry for place in places for entry in journal.read(place)]


def _lasting(value: object) -> object:
    """A parameter with a hash for each object in it, whose `repr` may show paths and default settings."""
    if isinstance(value, Mapping):
        return {key: _lasting(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_lasting(item) for item in value]
    if isinstance(value, FunctionType | type):  # by name, so that it may be edited
        return names.tag(value)
    if is_dataclass(value) or is_estimator(value):
        with suppress(Exception):  # it holds what cannot be compared
            return StudyHasher()(value)
    return value


def _folder(study: Spec, parameters: Mapping[str, object], is_live: bool) -> Path:
    name = [
        study.origin.file,
        study.title,
        study.target.text,
        dict(sorted(parameters.items())),
        *study.levels,
    ]
    return recorder.store_of(study) / "track" / _hash(name) / ("live" if is_live else "reruns")


def _hash(value: object) -> str:
    return hashlib.sha256(to_json(value).encode()).hexdigest()[:16]


def append(
    study: Spec, code: str, forecasts: pd.DataFrame, weights: pd.DataFrame | None, is_live: bool
) -> None:
    """Record a decision's forecasts, `benchmark` among them, unless they repeat the day's last entry."""
    decided_at, place = str(forecasts.index.get_level_values(0)[0].date()), folder(study, is_live)
    entry = {
        "format_version": _FORMAT_VERSION,
        "decided_at": decided_at,
        "title": study.title,
        "target": study.target.text,
        "code": code,
        "entities": forecasts.index.get_level_values(1) if forecasts.index.nlevels > 1 else None,
        "columns": forecasts.columns,
        "forecasts": forecasts.to_numpy().tolist(),
        "weights": None
        if weights is None
        else {name: column[column != 0].to_dict() for name, column in weights.items()},
    }
    # Rounded, as another number of threads may change the last digits.
    content = _hash([code, entry["entities"], entry["columns"], forecasts.round(10).to_numpy().tolist()])
    earlier = journal.read(place, decided_at)
    if not earlier or earlier[-1]["content"] != content:
        # Two writers of the same entry choose the same name.
        journal.append(
            place, f"{decided_at}-{len(earlier)}-{content}", journal.stamped(entry | {"content": content})
        )


def history(entries: list[Record]) -> pd.DataFrame:
    """These entries' forecasts, by `decided_at` (and `entity`). Each model's last of a day stands."""
    by_day: dict[str, pd.DataFrame] = {}
    for entry in entries:
        labels = [tuple(label) if isinstance(label, list) else label for label in entry["columns"]]
        frame = pd.DataFrame(entry["forecasts"], entry["entities"], pd.Index(labels), dtype=float)
        earlier = by_day.get(entry["decided_at"], frame)
        by_day[entry["decided_at"]] = frame.join(earlier.drop(columns=frame.columns, errors="ignore"))
    if not by_day:
        return pd.DataFrame(index=periods.to_dates([], "decided_at"))
    days = sorted(by_day)
    dates = periods.to_dates(periods.to_days(days))
    table = pd.concat([by_day[day] for day in days], keys=dates, names=["decided_at", "entity"])
    return table.droplevel("entity") if entries[-1]["entities"] is None else table


def live_scores(study: Spec, dataset: Dataset, forecasts: pd.DataFrame, task: str) -> pd.DataFrame:
    """Model by metric, on the first live forecast from each scheduled date on, once its outcome settles."""
    scheduled = dataset.timetable.days(unending(study.decide), "decide")
    parts = [] if forecasts.empty else list(_outcomes(study, dataset, forecasts.index, scheduled))
    outcomes = pd.concat(parts).dropna() if parts else pd.Series()
    if outcomes.empty:
        return pd.DataFrame()
    if task == "classification" and forecasts.columns.nlevels == 1:
        outcomes = as_event(outcomes, dataset)
    known, signals, tables = forecasts.loc[outcomes.index], raw_signals(study.models), {}
    for name in study.models:
        if name not in known or known[name].isna().all(axis=None):
            continue
        if study.levels:
            tables[name] = quantile_scores(outcomes, known[[name]], known["benchmark"]).loc[name]
            continue
        scores = metrics.score_table(
            outcomes,
            known[[name]],
            known["benchmark"],
            task,
            study.threshold,
            signals=[name] if name in signals else [],
            horizon=dataset.horizon,
        )
        tables[name] = scores.loc[name]  # each on its own rows, as a model may have joined later
    return pd.DataFrame(tables).T.rename_axis("model")


def _outcomes(study: Spec, dataset: Dataset, index: pd.Index, scheduled: Days) -> Iterator[pd.Series]:
    """A forecast made some days after a scheduled date is scored on the schedule moved by as many days."""
    day = periods.to_days(index.get_level_values(0))
    slot = np.searchsorted(scheduled, day, side="right") - 1
    first = day[np.searchsorted(slot, slot)]
    entities = dataset.grid.entities
    entity = np.zeros_like(day) if entities is None else entity_positions(entities, index.get_level_values(1))
    counted = (day == first) & (slot >= 0) & (entity >= 0)
    delay = day - scheduled[slot]
    for shift in np.unique(delay[counted]):
        rows = np.flatnonzero(counted & (delay == shift))
        days = scheduled[slot[rows[0]] :] + shift
        grid = Grid(days, entities, slot[rows] - slot[rows[0]], entity[rows])
        outcome = outcome_of(study, clock(study, dataset.timetable, grid, days, days))
        is_settled = (outcome.whole_at < NEVER) & (outcome.settled_at <= dataset.timetable.now)
        is_settled &= outcome.ends_at <= dataset.settled_until
        yield pd.Series(np.where(is_settled, outcome.scored, np.nan), index[rows])


def _last_day_seen(run: Record) -> str:
    return str(run["as_of"] or run["day"])


def backtest_scores(study: Spec, runs: list[Record], day: int) -> pd.DataFrame:
    """Model by metric in the last of the study's recorded runs that saw no further than `day`."""
    text = periods.day_text(day)
    runs = [run for run in runs if _last_day_seen(run) <= text]
    if not runs:
        return pd.DataFrame()
    latest = max(reversed(runs), key=_last_day_seen)
    scores = pd.DataFrame.from_dict(latest["scores"], orient="index", dtype=float)
    return scores[scores.index.isin(list(study.models))].rename_axis("model")
