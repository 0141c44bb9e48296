"""One table of scores for several models and their benchmark, all on the same rows."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, UnknownNameError, require_choice, require_count, suggest
from quantml.metrics import classes, events
from quantml.metrics.overlap import newey_west_t
from quantml.metrics.ranks import centred_ranks, correlation, denoise, rounding_error
from quantml.metrics.rows import Values, date_codes, mean, named_columns, ratio, require_between, shared

_DIRECTION = ["hit_rate", "false_alarm_rate", "directional_accuracy", "always_up"]
_RANKING = ["auc", "auc_ovo", "rank_ic", "rank_ic_t"]
_COLUMNS = {
    "classification": ["auc", "brier", "log_loss", "brier_skill", *_DIRECTION, "precision", "f1"],
    "regression": ["rmse", "mae", "oos_r2", "auc", *_DIRECTION],
}


def score_table(
    outcomes: Values,
    forecasts: Any,
    benchmark: Values,
    task: str,
    threshold: float = 0.5,
    *,
    signals: Collection[Hashable] = (),
    horizon: int = 1,
    rank_benchmark: bool = True,
    cutoff: float | None = None,
) -> pd.DataFrame:
    """Score several models and their benchmark on the rows that every input holds.

    Parameters
    ----------
    outcomes : Series
        What happened, indexed by date or by (date, entity).
    forecasts : DataFrame or dict
        A column per model: an amount for "regression", the probability of class 1 for "classification".
        With more than two classes the columns are (model, class).
    benchmark : number, Series or DataFrame
        The forecast to beat. With more than two classes, a frame with a column per class.
    task : {"regression", "classification"}
    threshold : float
        The probability above which the event is predicted. It also applies to a regression on a yes-or-no
        outcome. Any other regression predicts a rise above zero.
    signals : collection of str
        The columns that are raw scores in units of their own. They predict the event above zero, and get
        only the scores of rank and direction.
    horizon : int
        How many dates one outcome spans, for the t statistic of a panel's rank IC.
    rank_benchmark : bool
        Pass False for a running mean or base rate, to leave its AUC and rank IC missing. It rises after
        events and falls before them, so it ranks worse than chance and even noise would beat it. One that
        never moves keeps its AUC of exactly 0.5.
    cutoff : float, optional
        The forecast above which the event is predicted, in place of the rule under `threshold`.

    Returns
    -------
    DataFrame
        Model by metric, ending with a `benchmark` row. `n` counts the rows. Panels add the mean `rank_ic`
        and its t statistic `rank_ic_t`. Floating-point error in a forecast gives it no sign and no order.

    Examples
    --------
    >>> table = score_table([4, 0], {"ridge": [2, 1]}, benchmark=[1, 2], task="regression")
    >>> table["oos_r2"].round(3).to_dict()
    {'ridge': 0.615, 'benchmark': 0.0}
    """
    require_choice("task", task, _COLUMNS)
    require_between("threshold", threshold, 0, 1)
    require_count("horizon", horizon)
    if isinstance(forecasts, pd.DataFrame) and forecasts.columns.nlevels > 1:
        if task != "classification" or len(signals):
            raise InputError("Columns of (model, class) need task='classification', and cannot be signals.")
        table = _class_scores(outcomes, forecasts, benchmark)
    else:
        models = with_benchmark(named_columns(forecasts, "forecasts"), benchmark)
        signals = _known_signals(signals, models)
        index, (outcome, *arrays) = shared({"outcomes": outcomes} | {repr(k): models[k] for k in models})
        if cutoff is None:
            cutoff = events.cutoff_for(outcome, task, threshold)
        require_between("cutoff", cutoff, -np.inf, np.inf)
        named = dict(zip(models, arrays, strict=True))
        table = _scores(index, outcome, named, task, cutoff, signals, horizon)
    if not rank_benchmark:
        ranking = table.loc["benchmark"].filter(_RANKING)
        table.loc["benchmark", ranking.index] = ranking.where(ranking == 0.5)
    return table


def _known_signals(signals: Collection[Hashable], models: Collection[Hashable]) -> Collection[Hashable]:
    signals = [signals] if isinstance(signals, str) else signals
    if unknown := [name for name in signals if name not in models]:
        hint = suggest(str(unknown[0]), map(str, models))
        raise UnknownNameError(f"signals names {unknown[0]!r}, which is no model.{hint}")
    return signals


def _scores(
    index: pd.Index,
    outcome: Floats,
    forecasts: dict[Hashable, Floats],
    task: str,
    cutoff: float,
    signals: Collection[Hashable],
    horizon: int,
) -> pd.DataFrame:
    """The table for forecasts of one number a row."""
    if task == "classification":
        events.require_binary(outcome)
    dates = date_codes(index)[0] if index.nlevels > 1 else None
    event, tolerance = outcome > 0, rounding_error(outcome)
    rows, denoised = [], []
    for name, forecast in forecasts.items():
        row = {}
        if name not in signals:
            if task == "classification":
                events.require_probability(forecast, repr(name), "If it is a raw score, name it in signals=.")
                row = _probability_scores(event.astype(float), forecast, forecasts["benchmark"])
            else:
                row = _amount_scores(outcome, forecast, forecasts["benchmark"])
            forecast = denoise(forecast, tolerance, dates, signed=task == "regression")
        predicted = forecast > (0.0 if name in signals else cutoff)
        rows.append(row | {"auc": events.roc_auc(event, forecast)} | events.rates(event, predicted))
        denoised.append(forecast)
    table = pd.DataFrame(rows, pd.Index(list(forecasts), name="model")).reindex(columns=_COLUMNS[task])
    if dates is not None:
        table[["rank_ic", "rank_ic_t"]] = _rank_scores(dates, outcome, denoised, horizon)
    return table.assign(n=len(index))


def with_benchmark(columns: dict[Any, Any], benchmark: Any) -> dict[Any, Any]:
    """The columns, followed by one named "benchmark"."""
    if "benchmark" in columns:
        raise InputError("The name 'benchmark' is kept for the benchmark's own row. Rename that column.")
    return columns | {"benchmark": benchmark}


def _amount_scores(outcome: Floats, forecast: Floats, benchmark: Floats) -> dict[str, float]:
    error = outcome - forecast
    squared = mean(error**2)
    skill = 1 - ratio(squared, mean((outcome - benchmark) ** 2))
    return {"rmse": squared**0.5, "mae": mean(np.abs(error)), "oos_r2": skill}


def _probability_scores(outcome: Floats, forecast: Floats, benchmark: Floats) -> dict[str, float]:
    scores = _amount_scores(outcome, forecast, benchmark)
    log_loss = mean(events.log_loss(np.where(outcome, forecast, 1 - forecast)))
    return {"brier": scores["rmse"] ** 2, "log_loss": log_loss, "brier_skill": scores["oos_r2"]}


def _rank_scores(dates: Days, outcome: Floats, forecasts: list[Floats], horizon: int) -> Floats:
    """For each forecast, the mean and t of its rank IC over the dates on which that is defined."""
    groups = np.split(dates.argsort(kind="stable"), np.bincount(dates).cumsum())[:-1]
    ics = np.empty((len(forecasts), len(groups)))
    for date, rows in enumerate(groups):
        ranks = centred_ranks(outcome[rows])
        ics[:, date] = [correlation(centred_ranks(forecast[rows]), ranks) for forecast in forecasts]
    defined = [ic[~np.isnan(ic)] for ic in ics]
    return np.array([(mean(ic), newey_west_t(ic, horizon)) for ic in defined])


def _class_scores(outcomes: Values, forecasts: pd.DataFrame, benchmark: Any) -> pd.DataFrame:
    if not isinstance(benchmark, pd.DataFrame):
        raise InputError("With columns of (model, class), benchmark must be a frame with a column per class.")
    tables = with_benchmark({name: forecasts[name] for name in forecasts.columns.unique(0)}, benchmark)
    _, actual, probabilities = classes.class_rows(outcomes, tables)
    rival = mean(classes.brier_losses(actual, probabilities["benchmark"]))
    rows = []
    for raw in probabilities.values():
        probability = np.array([denoise(column, rounding_error(np.ones(1)), signed=False) for column in raw])
        each = classes.one_vs_rest(actual, probability).query("n > 0")
        brier = mean(classes.brier_losses(actual, probability))
        row = {
            "auc": each["auc"].mean(),
            "auc_ovo": classes.mean_roc_auc(actual, probability, "one"),
            "brier": brier,
            "log_loss": mean(classes.log_losses(actual, probability)),
            "brier_skill": 1 - ratio(brier, rival),
            "accuracy": mean(probability.argmax(axis=0) == actual),
        }
        rows.append(row | each[["hit_rate", "false_alarm_rate", "f1"]].mean().to_dict())
    return pd.DataFrame(rows, pd.Index(list(tables), name="model")).assign(n=len(actual))
