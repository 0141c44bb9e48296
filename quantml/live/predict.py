"""Putting a study to work: one decision, by the very code of the backtest."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from quantml.clock import periods
from quantml.clock.schedules import Schedule, unending
from quantml.data import Data
from quantml.engine import run as running
from quantml.engine.dataset import Dataset
from quantml.engine.forecast import benchmark_forecasts, side_by_side, study_task
from quantml.engine.forecasters import Average
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.engine.trading import target_weights
from quantml.errors import InputError, require_choice
from quantml.features.feature import Feature
from quantml.live import attribution, freshness, track
from quantml.live import decision as live
from quantml.live import holdings as held
from quantml.live.attribution import Forecaster
from quantml.live.prediction import Prediction
from quantml.records import identity
from quantml.records import runs as records
from quantml.study import files


def predict(
    study: files.Builder | str | os.PathLike[str],
    data: Data | None = None,
    *,
    as_of: Any = None,
    holdings: Any = None,
    decimal: str | None = None,
    model: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Prediction:
    """Decide today, or on `as_of`, with the latest scheduled fit, and add the forecast to the track record.

    `study` is the function `study(data, **parameters)`, or a file that defines it. On a date of the backtest,
    the forecasts and weights are the backtest's. Stale inputs are an error.

    holdings: a file or frame of assets with their `weight`, or their `value` with a row for cash; or weights
        by asset. `decimal` is the file's decimal mark, where its numbers leave that open.
    model: fit and trade only this model, and those that it averages.

    >>> import quantml as qm
    >>> def study(data):
    ...     market = data["sample/Mkt"]
    ...     portfolio = qm.Portfolio(market, qm.sizing.Switch())
    ...     models, decide = {"trend": market.compound(12)}, qm.month_ends("1990")
    ...     target = qm.forward_return(market)
    ...     return qm.Study({}, target, models, decide, portfolio=portfolio, fill="next_close")
    >>> qm.predict(study, as_of="2008-09-15", holdings={"Mkt": 0.6}).trades["trade"].to_dict()
    {('trend', 'sample/Mkt'): -0.6}
    """
    data = records.require_data(data)
    is_live, day = as_of is None and data._cut is None, _day(data, as_of)
    positions = None if holdings is None else held.read(holdings, decimal)
    whole = files.build(files.load(study), data.as_of(periods.day_text(day)), **(parameters or {}))
    if positions is not None and whole.portfolio is None:
        raise InputError(
            "The study has no portfolio=, so it makes no trades. Add one, or leave out the holdings."
        )
    hashes, chosen = identity.identify(whole), as_seen(_only(whole, model))
    calendar = live.LiveCalendar.on(chosen, day)
    calendar = replace(calendar, now=calendar.decided_at(chosen.decide))
    freshness.require_fresh(chosen, calendar.now)
    table = live.table_until(chosen, calendar)
    owned = None if positions is None else held.understand(positions, _spellings(chosen, table))
    table, forecasts = live.forecast_last(
        chosen, table, n_jobs=n_jobs, checkpoints=records.checkpoint_folder(whole)
    )
    now = Forecaster(chosen, table, forecasts, calendar.now)
    decision = _decision(now)
    track.append(whole, hashes.code, _with_benchmark(now), decision["weights"], is_live)
    monitoring = _monitoring(whole, now, hashes)
    trades = None
    if owned is not None and chosen.portfolio is not None:
        trades = held.trades(owned, decision["weights"], chosen.portfolio.buffer)
    notes = [*_timing_notes(now, day), *(owned.notes if owned else ())]
    notes += _cautions(decision, monitoring, is_live)
    return Prediction(**decision, **monitoring, live=is_live, trades=trades, notes=notes)


def _day(data: Data, as_of: Any) -> int:
    today = periods.today()
    day = (
        (today if data._cut is None else min(today, data._cut))
        if as_of is None
        else periods.to_day(as_of, "as_of")
    )
    if day > today:
        raise InputError(f"as_of is {periods.day_text(day)}, which has not come yet. Leave it out for today.")
    if data._cut is not None and day > data._cut:
        raise InputError(
            f"as_of is after {periods.day_text(data._cut)}, where the data is cut. Leave out one."
        )
    return day


def _only(study: Spec, model: str | None) -> Spec:
    if model is None:
        return study
    require_choice("model", model, study.models)
    needed = {model}
    for name, one in reversed(list(study.models.items())):
        needed |= set(one.names) if name in needed and isinstance(one, Average) else set()
    return replace(study, models={name: one for name, one in study.models.items() if name in needed})


def _decision(now: Forecaster) -> dict[str, Any]:
    """The forecasts and weights, and what explains them."""
    study, table = now.study, now.table
    combined = side_by_side(now.forecasts.frames)
    today, first = live.on_day(combined, table, now.day), live.rows_on(table, now.day).start
    previous = int(table.grid.day[first - 1]) if first > table.start else None
    change = None
    if previous is not None:
        then = replace(now, day=previous)
        if then.fitted_at == now.fitted_at:
            vars(then)["fits"] = now.fits  # spares fitting them again
        change = attribution.change(then, now, combined)
    return {
        "title": study.title,
        "target": study.target.text,
        "decided_at": _date(now.day),
        "fitted_at": _date(now.fitted_at) if study.estimators else None,
        "previous_at": _date(previous),
        "forecasts": today.loc[_date(now.day)],
        "weights": _weights(now),
        "inputs": freshness.ages(study, now.day),
        "drivers": attribution.drivers(now, today),
        "change": change,
        "drift": attribution.drift(now),
    }


def _date(day: int | None) -> pd.Timestamp | None:
    return None if day is None else periods.to_dates([day])[0]


def _weights(now: Forecaster) -> pd.DataFrame | None:
    """The standing targets, for today's universe and whatever else is held."""
    portfolio, table = now.study.portfolio, now.table
    if portfolio is None:
        return None
    columns = {}
    for name, forecasts in now.forecasts.by_model.items():
        weights = target_weights(now.study, table, forecasts)
        weights = weights.to_frame(_asset(now.study)) if weights.ndim == 1 else weights
        columns[name] = weights[periods.to_days(weights.index) <= now.day].tail(1).sum()
    targets = pd.DataFrame(columns).fillna(0.0)
    if table.grid.entities is None:
        return targets.rename_axis("asset")
    universe = table.grid.entities[table.grid.entity[live.rows_on(table, now.day)]]
    return targets[targets.index.isin(universe) | targets.any(axis=1)].rename_axis("entity")


def _asset(study: Spec) -> str:
    """The name of a study's one asset."""
    returns = study.portfolio and study.portfolio.returns
    return (
        returns.node.text if isinstance(returns, Feature) else str(getattr(returns, "name", None) or "asset")
    )


def _spellings(study: Spec, table: Dataset) -> dict[str, Any]:
    """The assets by their ids as text. One asset also goes by any part of its name."""
    returns = study.portfolio and study.portfolio.returns
    traded = returns.node.entities if isinstance(returns, Feature) else getattr(returns, "columns", None)
    if traded is None:
        return dict.fromkeys([_asset(study), *_asset(study).split("/")[1:]], _asset(study))
    return {str(asset): asset for ids in (traded, table.grid.entities) if ids is not None for asset in ids}


def _with_benchmark(now: Forecaster) -> pd.DataFrame:
    benchmark = benchmark_forecasts(now.study, now.table, study_task(now.study, now.table))
    frames = {**now.forecasts.frames, "benchmark": pd.DataFrame(benchmark)}
    return live.on_day(side_by_side(frames), now.table, now.day)


def _monitoring(whole: Spec, now: Forecaster, hashes: identity.Identity) -> dict[str, Any]:
    """The live forecasts up to this decision, and their scores beside the backtest's."""
    study, day = now.study, periods.day_text(now.day)
    history = track.history([one for one in track.live_entries(whole) if one["decided_at"] <= day])
    scores = {
        "live": track.live_scores(study, now.table, history, study_task(study, now.table)),
        "backtest": track.backtest_scores(
            study, records.runs_of(whole, hashes), now.table.timetable.data_end
        ),
    }
    if len(scores["live"]) and scores["backtest"].empty:
        scores["backtest"] = running.run(study).scores.drop("benchmark")
    rows = {(m, kind): t.loc[m] for m in study.models for kind, t in scores.items() if m in t.index}
    index = pd.MultiIndex.from_tuples(list(rows), names=["model", "sample"])
    return {"accuracy": pd.DataFrame(list(rows.values()), index), "track_record": history}


def _timing_notes(now: Forecaster, asked: int) -> Iterator[str]:
    study, calendar, day = now.study, now.table.timetable, periods.day_text(now.day)
    if asked != now.day:
        yield f"Fills are same-close, so {periods.day_text(asked)} is decided at the close of {day}."
    elif now.day not in calendar.days(unending(study.decide), "decide"):
        late = " The backtest trades at the close that it saw, which a decision between closes cannot."
        is_late = calendar.same_close and calendar.closes is not None and now.day not in calendar.closes
        yield f"{day} is not a scheduled date. It is decided on all that was known by then.{late * is_late}"
    effects = {"decide": "no later row trains a model", "refit": "the models are not fitted again"}
    for name, effect in effects.items() if study.estimators else ():
        schedule = getattr(study, name)
        last = calendar.days(schedule, name)[-1]
        if isinstance(schedule, Schedule) and calendar.days(unending(schedule), name)[-1] > last:
            yield f"{name}= ended on {periods.day_text(last)}, so {effect}. Remove its end to go on learning."
    for name, fit in now.fits.items():
        if fit.flag:
            yield f"{name} forecasts the average of its window, as its fit is flagged: {fit.flag}."


def _cautions(decision: dict[str, Any], monitoring: dict[str, Any], is_live: bool) -> Iterator[str]:
    inputs, drift, samples = (
        decision["inputs"],
        decision["drift"],
        monitoring["accuracy"].index.unique("sample"),
    )
    if len(old := inputs.index[(inputs["age"] > inputs["max_age"]).fillna(False)]):
        yield f"Past the usual age limit, but allowed by the study or not needed to decide: {', '.join(old)}."
    if len(outside := drift.index[drift["outside"] > 0.1]):
        yield f"Outside the range of the training rows: {', '.join(outside)}."
    if "live" not in samples:
        yield "No live forecast has an outcome yet."
    if "backtest" not in samples:
        cut = "" if is_live else f" --as-of {decision['decided_at'].date()}"
        yield f"To see the backtest's accuracy here, first use `quantml run FILE{cut}`."
