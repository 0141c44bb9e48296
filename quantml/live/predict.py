"""Putting a study to work: one decision, by the very code of the backtest."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike
from quantml.clock.schedules import Schedule, schedule_days, unending
from quantml.data import Data
from quantml.engine.dataset import Dataset
from quantml.engine.forecast import benchmark_forecasts, side_by_side, study_task
from quantml.engine.forecasters import Average
from quantml.engine.horizons import Horizon, never_falling
from quantml.engine.run import run
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.engine.trading import target_weights
from quantml.errors import InputError, require_choice
from quantml.features.feature import Feature
from quantml.live import attribution, freshness, track
from quantml.live.attribution import Forecaster
from quantml.live.decision import (
    LiveTimetable,
    datasets_until,
    forecast_last,
    on_day,
    period_forecast,
    rows_on,
)
from quantml.live.holdings import Holdings, HoldingsSource, interpret, read
from quantml.live.news import news
from quantml.live.orders import Prices, asset_name, known_prices, trades
from quantml.live.prediction import HorizonPredictions, Prediction
from quantml.portfolio.combine import Combine
from quantml.portfolio.portfolio import Portfolio
from quantml.portfolio.rule import Reads, nested, reads
from quantml.records import recorder
from quantml.records.identity import Identity, identify
from quantml.records.journal import Record
from quantml.records.runs import require_data
from quantml.study import files
from quantml.tracebacks import entry_point


@entry_point
def predict(
    study: files.StudySource,
    data: Data | None = None,
    *,
    as_of: DateLike | None = None,
    since: DateLike | None = None,
    holdings: HoldingsSource | None = None,
    prices: Prices | None = None,
    decimal: str | None = None,
    model: str | None = None,
    parameters: Mapping[str, object] | None = None,
    n_jobs: int | None = None,
) -> Any:
    """Decide today, or on `as_of`, with the latest scheduled fit, and add the forecast to the track record.

    On a date of the backtest, the forecasts and weights are the backtest's. Stale inputs are an error.

    Parameters
    ----------
    study : callable or path
        The function `study(data, **parameters)`, or a file that defines it.
    data : Data, optional
        The store; by default `qm.Data()`.
    as_of : date, optional
        Decide at the end of this day, on what was published by then. Such a rerun never counts as live.
    since : date, optional
        Also split the change in the forecast since the end of this day by release, as `news`.
    holdings : path, DataFrame, Series or dict, optional
        What is held now: a table of assets with their `weight`, or their `value` with a row for cash; or
        weights by asset. A rule that reads its book is handed these. Without them it gets the backtest's.
    prices : Feature, Series or dict, optional
        Raw prices by asset, to give trades in shares. By default, those stored beside the returns. Any in
        the holdings come first.
    decimal : {".", ","}, optional
        The decimal mark of the holdings, if their numbers leave that open.
    model : str, optional
        Fit and trade only this model, and those that it averages.
    parameters : dict, optional
        Passed to `study`.
    n_jobs : int, optional
        The processes to fit on, as in `qm.walk_forward`.

    Returns
    -------
    Prediction
        The forecasts, weights and trades, what drives them, and the track record. If the target lists
        several horizons, a mapping with a `Prediction` for each.

    Examples
    --------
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
    data = require_data(data)
    is_live, day = as_of is None and data.cut is None, _day(data, as_of)
    listing = None if holdings is None else read(holdings, decimal)
    whole = files.build(files.load(study), data.as_of(periods.day_text(day)), **(parameters or {}))
    if listing is not None and whole.portfolio is None:
        raise InputError(
            "The study has no portfolio=, so it makes no trades. Add one, or leave out the holdings."
        )
    studies, chosen = whole.by_horizon(), _only(whole, model)
    hashes = {horizon: identify(own) for horizon, own in studies.items()}
    timetable = LiveTimetable.on(chosen, day)
    chosen = as_seen(chosen, timetable)
    timetable = replace(timetable, now=timetable.decided_at(chosen.decide))
    freshness.require_fresh(chosen, timetable.now)
    datasets = datasets_until(chosen, timetable)
    held = None
    if listing is not None and chosen.portfolio is not None:
        quotes = known_prices(prices, chosen.portfolio, data, timetable.now)
        held = interpret(listing, _spellings(chosen.portfolio, datasets[0][1]), quotes)
    decided = _decide(datasets, n_jobs, recorder.checkpoint_folder(whole))
    releases = {} if since is None else _news(chosen, decided, periods.to_day(since, "since"), n_jobs)
    made = {}
    for n, now in decided.items():
        prediction = _prediction(studies[n], hashes[n], now, held, is_live)
        notes = [
            *prediction.notes,
            *_timing_notes(now, day),
            *(held.notes if held else ()),
            *(_unseen_holdings(chosen.portfolio) if held and chosen.portfolio else ()),
            *_cautions(prediction),
        ]
        made[n] = replace(prediction, news=releases.get(n), notes=notes)
    return HorizonPredictions(made) if whole.target.horizons else made[whole.target.window.n]


def _decide(
    datasets: list[tuple[Spec, Dataset]], n_jobs: int | None, checkpoints: Path | None
) -> dict[int, Forecaster]:
    """By horizon, the models as they stand on the datasets' last day."""
    horizons = [Horizon(own, *forecast_last(own, dataset, n_jobs, checkpoints)) for own, dataset in datasets]
    day = horizons[0].dataset.timetable.now
    return {
        own.target.window.n: Forecaster(own, dataset, forecasts, day).on(day)
        for own, dataset, forecasts, _ in never_falling(horizons)
    }


def _day(data: Data, as_of: DateLike | None) -> int:
    today = periods.today()
    if as_of is None:
        return today if data.cut is None else min(today, data.cut)
    day = periods.to_day(as_of, "as_of")
    if day > today:
        raise InputError(f"as_of is {periods.day_text(day)}, which has not come yet. Leave it out for today.")
    if data.cut is not None and day > data.cut:
        raise InputError(
            f"as_of is after {periods.day_text(data.cut)}, where the data is cut. Leave out one."
        )
    return day


def _news(
    study: Spec, decided: dict[int, Forecaster], since: int, n_jobs: int | None
) -> dict[int, pd.DataFrame]:
    """Decide on the day `since` too, and split each horizon's change."""
    now, text = next(iter(decided.values())), periods.day_text(since)
    if since >= now.day:
        raise InputError(f"since is {text}, but must come before the decision, {periods.day_text(now.day)}.")
    if now.dataset.grid.entities is not None or now.forecasts.by_class:
        raise InputError(
            "since= splits one number for each model, so it takes no panel or classes. Leave it out."
        )
    timetable = LiveTimetable.on(study, since)
    timetable = replace(timetable, now=timetable.decided_at(study.decide))
    schedules = [study.decide, study.decide if study.refit is None else study.refit]
    first = max(schedule_days(schedule, now.day)[0] for schedule in schedules)
    if since < first:
        raise InputError(
            f"since is {text}, before the first forecast. Give {periods.day_text(first)} or later."
        )

    def made(one: Forecaster) -> pd.DataFrame:
        return on_day(side_by_side(one.forecasts.frames, False), one.dataset, one.day)

    before = _decide(datasets_until(study, timetable), n_jobs, None)
    return {n: news(then, decided[n], made(then), made(decided[n])) for n, then in before.items()}


def _only(study: Spec, model: str | None) -> Spec:
    if model is None:
        return study
    require_choice("model", model, study.models)
    needed = {model}
    for name, candidate in reversed(list(study.models.items())):
        if name in needed and isinstance(candidate, Average):
            needed |= set(candidate.names)
    return replace(study, models={name: study.models[name] for name in study.models if name in needed})


def _prediction(
    whole: Spec, hashes: Identity, now: Forecaster, held: Holdings | None, is_live: bool
) -> Prediction:
    """Size and explain the decision, and add it to the track record of the `whole` study."""
    study, dataset, portfolio = now.study, now.dataset, now.study.portfolio
    combined = side_by_side(now.forecasts.frames, now.forecasts.by_class)
    today, first = on_day(combined, dataset, now.day), rows_on(dataset, now.day).start
    then = now.on(int(dataset.grid.day[first - 1])) if first > dataset.start else None
    drivers, change = (
        attribution.drivers(now, today),
        None if then is None else attribution.change(then, now, combined),
    )
    weights = orders = None
    if portfolio is not None:
        weights = _weights(now, portfolio, held)
        orders = None if held is None else trades(held, weights, portfolio.buffer)
    track.append(whole, hashes.code, _with_benchmark(now), weights, is_live)
    day = periods.day_text(now.day)
    history = track.history([entry for entry in track.live_entries(whole) if entry["decided_at"] <= day])
    period, is_published = period_forecast(study, dataset, now.day)
    return Prediction(
        period=period,
        title=study.title,
        target=study.target.text,
        decided_at=_date(now.day),
        fitted_at=_date(now.fitted_at) if study.fitted_models else None,
        previous_at=None if then is None else _date(then.day),
        live=is_live,
        forecasts=today.loc[_date(now.day)],
        weights=weights,
        trades=orders,
        inputs=freshness.ages(study, now.day),
        drivers=drivers,
        change=change,
        drift=attribution.drift(now),
        accuracy=_accuracy(now, history, recorder.runs_of(whole, hashes)),
        track_record=history,
        notes=["The outcome is already published, so this forecast will not be scored."] * int(is_published),
    )


def _date(day: int | None) -> pd.Timestamp | None:
    return None if day is None else periods.to_dates([day])[0]


def _weights(now: Forecaster, portfolio: Portfolio, held: Holdings | None) -> pd.DataFrame:
    """The standing targets, for today's universe and whatever else is held."""
    grid, columns = now.dataset.grid, {}
    is_extra = now.day not in now.dataset.timetable.days(unending(now.study.decide), "decide")
    for name, forecasts in now.forecasts.by_model.items():
        books = None if held is None else {"": {now.day: held.weights}}
        weights = target_weights(now.study, now.dataset, forecasts, books, is_extra=is_extra)
        weights = weights.to_frame(asset_name(portfolio)) if weights.ndim == 1 else weights
        columns[name] = weights[periods.to_days(weights.index) <= now.day].tail(1).sum()
    targets = pd.DataFrame(columns).fillna(0.0)
    if grid.entities is None:
        return targets.rename_axis("asset")
    universe = grid.entities[grid.entity[rows_on(now.dataset, now.day)]]
    return targets[targets.index.isin(universe) | targets.any(axis=1)].rename_axis("entity")


def _spellings(portfolio: Portfolio, dataset: Dataset) -> dict[str, Hashable]:
    """The assets by their ids as text. One asset also goes by any part of its name."""
    returns = portfolio.returns
    traded = returns.node.entities if isinstance(returns, Feature) else getattr(returns, "columns", None)
    if traded is None:
        name = asset_name(portfolio)
        return dict.fromkeys([name, *name.split("/")[1:]], name)
    return {str(asset): asset for ids in (traded, dataset.grid.entities) if ids is not None for asset in ids}


def _with_benchmark(now: Forecaster) -> pd.DataFrame:
    benchmark = benchmark_forecasts(now.study, now.dataset, study_task(now.study, now.dataset))
    frames = {**now.forecasts.frames, "benchmark": pd.DataFrame(benchmark)}
    return on_day(side_by_side(frames, now.forecasts.by_class), now.dataset, now.day)


def _accuracy(now: Forecaster, history: pd.DataFrame, runs: list[Record]) -> pd.DataFrame:
    """The scores of the live forecasts in `history`, beside the backtest's."""
    study, dataset = now.study, now.dataset
    live = track.live_scores(study, dataset, history, study_task(study, dataset))
    backtest = track.backtest_scores(study, runs, dataset.timetable.data_end)
    if len(live) and backtest.empty:
        backtest = run(study).scores.drop("benchmark")
    rows = {
        (model, sample): scores.loc[model]
        for model in study.models
        for sample, scores in (("live", live), ("backtest", backtest))
        if model in scores.index
    }
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=["model", "sample"]))


def _unseen_holdings(portfolio: Portfolio) -> Iterator[str]:
    combined = (rule for rule in nested(portfolio.sizing) if isinstance(rule, Combine))
    for name, rule in (part for whole in combined for part in whole.rules.items()):
        if reads(rule) is Reads.HOLDINGS:
            yield (
                f"The holdings do not say which of them belong to the combined rule {name!r}, so it decides "
                "on its book in the backtest. The trades are from the holdings, and may exceed its limits."
            )


def _timing_notes(now: Forecaster, asked: int) -> Iterator[str]:
    study, timetable, day = now.study, now.dataset.timetable, periods.day_text(now.day)
    if asked != now.day:
        yield f"Fills are same-close, so {periods.day_text(asked)} is decided at the close of {day}."
    elif now.day not in timetable.days(unending(study.decide), "decide"):
        note = f"{day} is not a scheduled date. It is decided on all that was known by then."
        if timetable.same_close and timetable.closes is not None and now.day not in timetable.closes:
            note += " The backtest trades at the close that it saw, which a decision between closes cannot."
        yield note
    if not study.fitted_models:
        return
    for name, effect in (
        ("decide", "no later row trains a model"),
        ("refit", "the models are not fitted again"),
    ):
        schedule = getattr(study, name)
        if schedule is None or (name == "decide" and now.dataset.rows.vintages is not None):
            continue
        last = timetable.days(schedule, name)[-1]
        if isinstance(schedule, Schedule) and timetable.days(unending(schedule), name)[-1] > last:
            yield f"{name}= ended on {periods.day_text(last)}, so {effect}. Remove its end to go on learning."
    for name, fit in now.fits.items():
        if fit.flag:
            yield f"{name} forecasts the average of its window, as its fit is flagged: {fit.flag}."


def _cautions(prediction: Prediction) -> Iterator[str]:
    inputs, drift, samples = prediction.inputs, prediction.drift, prediction.accuracy.index.unique("sample")
    if len(old := inputs.index[(inputs["age"] > inputs["max_age"]).fillna(False)]):
        yield f"Past the usual age limit, but allowed by the study or not needed to decide: {', '.join(old)}."
    if len(outside := drift.index[drift["outside"] > 0.1]):
        yield f"Outside the range of the training rows: {', '.join(outside)}."
    if "live" not in samples:
        yield "No live forecast has an outcome yet."
    if "backtest" not in samples:
        cut = "" if prediction.live else f" --as-of {prediction.decided_at.date()}"
        yield f"To see the backtest's accuracy here, first use `quantml run FILE{cut}`."
