"""What `data.add` stores. The user says what the columns mean, and the importer's rules date them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.errors import InputError
from quantml.facts import memberships, releases, weeks
from quantml.facts.build import encode_entities, from_columns, from_spells, without_repeats
from quantml.facts.frames import by_date, from_pandas
from quantml.facts.returns import require_return_facts
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info
from quantml.inputs.values import Table as Frame
from quantml.inputs.values import numbers
from quantml.sources import pieces
from quantml.sources.frames import frame_columns
from quantml.sources.layouts import suspects
from quantml.sources.layouts.records import Records, in_entity_order, spaced_freq
from quantml.sources.options import Options
from quantml.sources.table import Table

_ROLES = ("entity", "period", "known_at", "value", "start", "end")
_SHOWN = 12  # columns, in a message
_MARKET_KINDS = ("returns", "excess_returns", "price")


def to_facts(name: str, frame: Frame, kind: Any, exits: str | None, options: Options) -> Facts:
    """Return facts from a long table, from market data or members by date, or from spells."""
    if not isinstance(frame, pd.DataFrame | pd.Series):
        raise InputError(
            f"{name} needs a DataFrame of period, known_at, value, not a {type(frame).__name__}."
        )
    long = _with_plain_columns(frame)
    if kind == "membership" and "start" in long:
        _require(name, long, ["entity", "start", "end"])
        dates = _dates(name, long[["start", "end"]], options)
        start, end = (
            dates.dates("start", intraday=True),
            dates.dates("end", allow_missing=True, intraday=True),
        )
        return from_spells(name, long["entity"], start, end, Info("membership", "close"))
    if _is_wide_membership(frame, long, kind):
        return _wide_membership(name, frame, kind, options)
    is_at_close = kind in _MARKET_KINDS and "known_at" not in long
    if is_at_close and not {"period", "value"} <= set(long.columns):
        wide = by_date(frame)
        if wide.index.nlevels > 1:
            raise InputError(
                f"{name} needs dates as its index. Pass one column, as a Series by date and entity."
            )
        freq, period = _closes(name, wide.index, None, options)
        return from_pandas(name, wide.set_axis(periods.to_dates(period)), freq, kind, exits)
    _require(name, long, ["period", "value"] if is_at_close else ["period", "known_at", "value"])
    value, entity = numbers(long["value"], name, finite=False), None
    if "entity" in long:
        entity = pd.Categorical.from_codes(*encode_entities(name, long["entity"]))
    if is_at_close:
        freq, period = _closes(name, pd.Index(long["period"]), entity, options)
        return from_columns(name, freq, period, None, value, Info(kind, "close", exits=exits), entity)
    freq, period = _periods(name, pd.Index(long["period"]), entity, options, is_daily=kind == "membership")
    known_at = _dates(name, long[["known_at"]], options).dates("known_at", intraday=True)
    if freq in ("Q", "Y") and kind == "series":
        period = releases.fiscal_ends(period, entity)
    return releases.published(name, freq, period, known_at, value, Info(kind, exits=exits), entity)


def _is_wide_membership(frame: Frame, long: pd.DataFrame, kind: Any) -> bool:
    """Whether this is a table by date and entity that is called a membership, or holds only booleans."""
    if "known_at" in long or {"period", "value"} <= set(long.columns):
        return False
    if frame.index.nlevels != (2 if isinstance(frame, pd.Series) else 1):
        return False
    is_boolean = all(map(pd.api.types.is_bool_dtype, pd.DataFrame(frame).dtypes))
    return bool(kind == "membership" or (kind == "series" and is_boolean and not frame.empty))


def _wide_membership(name: str, frame: Frame, kind: Any, options: Options) -> Facts:
    """Return a membership in which each row lists the members from its date until the next row's."""
    wide = pd.DataFrame(by_date(frame))
    if wide.empty or pd.api.types.is_numeric_dtype(wide.index):
        raise InputError(f"{name} needs dates as its index and a true-or-false column for each entity.")
    values = numbers(wide, name, finite=False)
    if len(wrong := np.argwhere(~(np.isin(values, (0, 1)) | np.isnan(values)))):
        row, column = wrong[0]
        raise InputError(
            f"{name} has {values[row, column]:g} for {wide.columns[column]} on {wide.index[row]}, but a "
            "membership is true or false. Pass a comparison, such as frame > 0."
        )
    days = _dates(name, pd.DataFrame({"date": wide.index}), options).dates("date")
    codes, entities = encode_entities(name, wide.columns)
    for labels, keys in ((wide.index, days), (wide.columns, codes)):
        if (is_repeat := pd.Index(keys).duplicated()).any():
            raise InputError(f"{name} has {labels[is_repeat][0]} twice. Remove one.")
    dates = periods.to_dates(days)
    if kind != "membership" and ((dates.day == 1).all() or (dates.day_of_week == 0).all()):
        raise InputError(
            f"{name} is dated at the starts of months or weeks. If each row was known on its date, pass "
            "kind='membership'. If it was worked out from that period's close, date it at the period's end."
        )
    order = np.argsort(days)
    is_in = (values == 1)[order].T[np.argsort(codes)]
    return memberships.from_lists(name, entities, days[order], is_in, Info("membership", "close"))


def without_suspects(name: str, facts: Facts, options: Options) -> Facts:
    """Return returns or prices that have passed the checks of a file's."""
    if facts.info.kind not in ("returns", "price"):
        return facts
    is_returns = facts.info.kind == "returns"
    if is_returns and options.suspects != "drop":
        require_return_facts(name, facts, options.suspects)
    ids = None if facts.entities is None else pd.Categorical.from_codes(facts.entity, facts.entities)
    records = Records(name, facts.freq, facts.period, ids, None, {"value": facts.value})
    if is_returns:
        false_moves = suspects.false_moves(records, facts.value, None, is_adjusted=True)
        faults = [suspects.bad_returns(records, facts.value), false_moves]
    else:
        faults = [suspects.changes_of_unit(records, "value")]
    if (kept := suspects.settle(records, faults, options)) is not records:
        facts = facts.take(np.isin(facts.entity, [] if kept.entity is None else kept.entity.codes))
        facts = replace(facts, info=replace(facts.info, notes=(*facts.info.notes, records.remarks[-1])))
    if is_returns and options.suspects == "drop":
        require_return_facts(name, facts)
    return facts


def for_store(name: str, facts: Facts, store: Store, replace: bool) -> Facts:
    """Return the facts less what says nothing: noise on stored values, and gaps with nothing to withdraw."""
    has_history = name in store and not replace
    if has_history and pieces.is_noisy(name, facts):
        return pieces.without_noise(name, store.read(name), facts)
    return facts if has_history or facts.info.timing != "published" else without_repeats(facts)


def _with_plain_columns(table: Frame) -> pd.DataFrame:
    """Return the columns and index levels in lower case: those with a role, and enough for a message."""
    frame = pd.DataFrame(table).rename(columns=lambda name: str(name).strip().lower())
    frame = frame.loc[:, frame.columns.isin(_ROLES) | (np.arange(frame.shape[1]) < _SHOWN)]
    levels = [level for level in frame.index.names if level and str(level).lower() not in frame]
    return (
        frame.reset_index(levels).rename(columns=lambda name: str(name).strip().lower()) if levels else frame
    )


def _require(name: str, frame: pd.DataFrame, needed: list[str]) -> None:
    found = list(frame.columns)
    if any(found.count(column) != 1 for column in needed):
        shown = ", ".join(found[:_SHOWN]) or "none"
        raise InputError(
            f"{name} needs one column each of {', '.join(needed)}; it has {shown}. "
            "known_at is the day on which each value was published. Market data needs none: pass "
            "kind='returns' or kind='price'. For other tables, use data.import_files(frame, name=)."
        )


def _dates(name: str, frame: pd.DataFrame, options: Options) -> Table:
    """Return columns of dates as a table, which reads them as it would a file's."""
    names, columns = frame_columns(frame.infer_objects())
    return Table(name, dict(zip(names, columns, strict=True)), np.arange(1, len(frame) + 1), options)


def _periods(
    name: str, dates: pd.Index, entity: pd.Categorical | None, options: Options, *, is_daily: bool = False
) -> tuple[str, Days]:
    """Return the frequency of these dates, and each as a day."""
    table = _dates(name, pd.DataFrame({"period": dates}), options)
    period = table.dates("period")
    if options.freq is not None or is_daily:
        return periods.parse_freq(options.freq or "D", period), period
    if isinstance(dates, pd.PeriodIndex) and dates.freqstr[0] in "DWMQY":
        return periods.index_freq(dates, f"{name}: period"), period
    return spaced_freq(table, "period", in_entity_order(Records(name, "D", period, entity, None, {}))), period


def _closes(name: str, dates: pd.Index, entity: pd.Categorical | None, options: Options) -> tuple[str, Days]:
    """Return the frequency of market data, and a day inside the period that each value closes."""
    freq, period = _periods(name, dates, entity, options)
    names_its_end = isinstance(dates, pd.PeriodIndex) or (options.freq or "").upper().startswith("W-")
    dated = options.dated or ("end" if names_its_end else None)
    if freq in ("Q", "Y"):
        return freq, weeks.last_months(name, freq, period, dated)
    if len(period) and weeks.is_dated_at_start(name, freq, period[0], dated):
        return weeks.from_starts(freq, period)
    return freq, period
