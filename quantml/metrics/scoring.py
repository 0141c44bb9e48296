"""One table of scores for several models and their benchmark, all on the same rows."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, UnknownNameError, require_choice, require_count, suggest
from quantml.inputs.values import Columns, Values, named_columns, require_between
from quantml.metrics import classes, events
from quantml.metrics.amounts import variance
from quantml.metrics.overlap import is_flat, newey_west_t
from quantml.metrics.ranks import balance, denoise, rank_correlations, rounding_error
from quantml.metrics.rows import BLOCK, SharedRows, date_edges, mean, ratio
from quantml.tracebacks import entry_point

_DIRECTION = ["hit_rate", "false_alarm_rate", "directional_accuracy", "always_up"]
_RANKING = ["auc", "auc_ovo", "rank_ic", "rank_ic_t"]
_COLUMNS = {
    "classification": ["auc", "brier", "log_loss", "brier_skill", *_DIRECTION, "precision", "f1"],
    "regression": ["rmse", "mae", "mse", "r2", "relative_rmse", "oos_r2", "auc", *_DIRECTION],
}


@entry_point
def score_table(
    outcomes: Values,
    forecasts: Columns,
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
        and its t statistic `rank_ic_t`, which leave out the ``attrs["thin_dates"]`` dates that hold
        almost none of the panel. Floating-point error in a forecast gives it no sign and no order.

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
        rows = SharedRows({"outcomes": outcomes} | {repr(name): models[name] for name in models})
        table = _scores(rows, list(models), task, threshold, cutoff, signals, horizon)
    for name in () if rank_benchmark else _RANKING:
        if name in table and table.at["benchmark", name] != 0.5:
            table.at["benchmark", name] = np.nan
    return table


def _known_signals(signals: Collection[Hashable], models: Collection[Hashable]) -> Collection[Hashable]:
    signals = [signals] if isinstance(signals, str) else signals
    if unknown := [name for name in signals if name not in models]:
        hint = suggest(str(unknown[0]), map(str, models))
        raise UnknownNameError(f"signals names {unknown[0]!r}, which is no model.{hint}")
    return signals


@dataclass(frozen=True, eq=False)
class _Forecast:
    """One input of the shared rows, and how it is denoised. A raw signal has no `span`, and is not."""

    number: int
    span: Floats | None
    tolerance: float
    signed: bool

    def denoised(self, values: Floats, dates: Days | None) -> Floats:
        if self.span is None:
            return values
        return denoise(values, self.tolerance, dates, signed=self.signed, span=self.span)

    def blocks(self, rows: SharedRows) -> Iterator[tuple[Mask, Floats]]:
        """Yield the events and the denoised forecasts, a block at a time."""
        if rows.index.nlevels > 1:
            for dates, (outcome, values) in rows.date_blocks(0, self.number):
                yield outcome > 0, self.denoised(values, dates)
        else:
            for outcome, values in rows.blocks(0, self.number):
                yield outcome > 0, self.denoised(values, None)


def _scores(
    rows: SharedRows,
    names: list[Hashable],
    task: str,
    threshold: float,
    cutoff: float | None,
    signals: Collection[Hashable],
    horizon: int,
) -> pd.DataFrame:
    """The table for forecasts of one number a row. The outcome is the first input, the benchmark the last."""
    outcome, tolerance, spread = _outcome_summary(rows)
    if task == "classification":
        events.require_binary(outcome)
    cutoff = events.cutoff_for(outcome, task, threshold) if cutoff is None else cutoff
    require_between("cutoff", cutoff, -np.inf, np.inf)
    records, forecasts = [], []
    for number, name in enumerate(names, start=1):
        span = None if name in signals else rows.span(number)
        if span is not None and task == "classification":
            events.require_probability(span, repr(name), "If it is a raw score, name it in signals=.")
        forecasts.append(_Forecast(number, span, tolerance, signed=task == "regression"))
        scores = _direction_scores(rows, forecasts[-1], 0.0 if span is None else cutoff)
        records.append(scores if span is None else scores | _error_scores(rows, number, len(names), task))
    columns = {name: np.array([row.get(name, np.nan) for row in records]) for name in _COLUMNS[task]}
    if task == "regression":
        columns["r2"] = 1 - columns["mse"] / (spread or np.nan)
    if rows.index.nlevels > 1:
        columns["rank_ic"], columns["rank_ic_t"] = _rank_scores(rows, forecasts, horizon).T
    table = pd.DataFrame(columns | {"n": np.full(len(names), rows.count)}, pd.Index(names, name="model"))
    return table if rows.index.nlevels == 1 else rows.noted(table)


def with_benchmark(columns: dict[Hashable, Values], benchmark: Values) -> dict[Hashable, Values]:
    """The columns, followed by one named "benchmark"."""
    if "benchmark" in columns:
        raise InputError("The name 'benchmark' is kept for the benchmark's own row. Rename that column.")
    return columns | {"benchmark": benchmark}


def _outcome_summary(rows: SharedRows) -> tuple[Floats, float, float]:
    """Enough outcomes to tell whether all are yes or no, their rounding error, and their variance."""
    few, parts = [np.empty(0)], []
    for (outcome,) in rows.blocks(0):
        if len(outcome):
            others = outcome[outcome != 1]
            few += [np.array([outcome.min(), outcome.max(), *others[:1], *others[others != others[:1]][:1]])]
            parts.append(
                (
                    len(outcome) / rows.count,
                    rounding_error(outcome),
                    outcome.mean(dtype=float),
                    variance(outcome),
                )
            )
    shares, errors, means, variances = np.reshape(parts, (-1, 4)).T
    values, spread = np.concatenate(few), shares @ (variances + (means - shares @ means) ** 2)
    return values, float(shares @ errors), 0.0 if is_flat(values) else float(spread)


def _direction_scores(rows: SharedRows, forecast: _Forecast, cutoff: float) -> dict[str, float]:
    """Of several blocks of rows, only the events' forecasts are held. The others are read again."""
    blocks = list(forecast.blocks(rows)) if rows.count <= BLOCK else None
    store, count = np.empty(rows.count), 0  # its unwritten pages take no memory
    for event, values in blocks or forecast.blocks(rows):
        start, count = count, count + int(np.count_nonzero(event))
        store[start:count] = values.compress(event)
    yes, lead, alarms = store[:count], 0, 0
    yes.sort()
    for event, values in blocks or forecast.blocks(rows):
        no = np.sort(values.compress(~event)).astype(float, copy=False)
        lead, alarms = lead - int(balance(yes, no).sum()), alarms + int(np.count_nonzero(no > cutoff))
    hits, pairs = count - int(yes.searchsorted(cutoff, "right")), count * (rows.count - count)
    rates = events.rates_from_counts(rows.count, count, hits + alarms, hits)
    return {"auc": ratio(pairs + lead, 2 * pairs)} | rates


def _error_scores(rows: SharedRows, number: int, benchmark: int, task: str) -> dict[str, float]:
    sums = np.zeros(3)
    for outcome, forecast, rival in rows.blocks(0, number, benchmark):
        if task == "regression":
            losses = np.abs(outcome - forecast)
        else:
            outcome = (outcome > 0).astype(float)
            losses = events.log_loss(np.where(outcome, forecast, 1 - forecast))
        sums += ((outcome - forecast) ** 2).sum(), ((outcome - rival) ** 2).sum(), losses.sum()
    squared, rival_squared, loss = ratio(sums, rows.count)
    skill = 1 - ratio(squared, rival_squared)
    if task == "regression":
        return {
            "rmse": squared**0.5,
            "mae": loss,
            "mse": squared,
            "relative_rmse": ratio(squared, rival_squared) ** 0.5,
            "oos_r2": skill,
        }
    return {"brier": squared, "log_loss": loss, "brier_skill": skill}


def _rank_scores(rows: SharedRows, forecasts: list[_Forecast], horizon: int) -> Floats:
    """For each forecast, the mean and t of its rank IC over the dates on which that is defined."""
    ics = np.full((len(forecasts), len(rows.is_thin)), np.nan)
    for dates, (outcome, *arrays) in rows.date_blocks():
        arrays = [f.denoised(values, dates) for f, values in zip(forecasts, arrays, strict=True)]
        edges = date_edges(dates)
        ics[:, dates[edges[:-1]]] = rank_correlations(edges, outcome, arrays)
    defined = [ic[~np.isnan(ic) & ~rows.is_thin] for ic in ics]
    return np.array([(mean(ic), newey_west_t(ic, horizon)) for ic in defined])


def _class_scores(outcomes: Values, forecasts: pd.DataFrame, benchmark: Values) -> pd.DataFrame:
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
