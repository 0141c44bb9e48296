"""A feature as text, as HTML and as a figure."""

from __future__ import annotations

import warnings
from html import escape
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike
from quantml.clock.schedules import Dates
from quantml.errors import InputError, require_count
from quantml.features import panels, reading
from quantml.features.history import periodic
from quantml.features.nodes import Node, Source, sources, walk
from quantml.text import ascii_signs, number, shortened, text_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = 5  # periods, and entities
_MOST_WORK = 3_000_000  # stored rows times steps, for a glance that takes a fraction of a second
_VINTAGES = 6
_MOST_VINTAGES = 1000


class Glance(NamedTuple):
    """A feature's first and last periods in words, and its last values if they were quick to compute."""

    span: str
    tail: pd.DataFrame | None = None


def line(node: Node) -> str:
    """One line, as a feature may be shown inside a list, a rule or a message."""
    span, tail = _glance(node)
    if tail is None:
        return f"<Feature {_heading(node)}, {span}>"
    if node.entities is None:
        last = [number(value, ".5g") for value in tail.iloc[-3:, 0]]
    else:
        last = [
            f"{shortened(name, 20)}: {number(value)}" for name, value in tail.iloc[-1].dropna()[:3].items()
        ]
    return f"<Feature {_heading(node)}, {span}, ending {ascii_signs(', '.join(last))}>"


def text(node: Node) -> str:
    """A heading over the last values."""
    span, tail = _glance(node)
    table = "" if tail is None else "\n" + text_table(tail.rename_axis(index=None, columns=None), ".5g")
    return f"{_heading(node)}, {span}{table}"


def html(node: Node) -> str:
    """The same for a notebook."""
    span, tail = _glance(node)
    table = "" if tail is None else tail.to_html(na_rep="–", float_format=lambda value: number(value, ".5g"))
    heading = escape(f"{_heading(node)}, {span}")
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}</p>{table}</div>'


def _heading(node: Node) -> str:
    timing = "latest value" if node.freq is None else periods.freq_name(node.freq)
    shape = "one series" if node.entities is None else f"{len(node.entities):,} entities"
    return f"{node.text}: {timing}, {shape}"


def _glance(node: Node) -> Glance:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _last_values(node)
    except Exception as error:  # a user's function may raise anything, and showing an object must not
        return Glance(f"not computed ({shortened(error, 200) or type(error).__name__})")


def _last_values(node: Node) -> Glance:
    if node.entities is not None and _work(node) > _MOST_WORK and node.is_rowwise:
        node = panels.pick(node, _telling_entities(node))
    if _work(node) > _MOST_WORK:
        spans = [_span(source) for source in sources(node) if len(source.facts)]
        first, last = min(span[0] for span in spans), max(span[1] for span in spans)
        return Glance(f"on data from {first} to {last}; call .as_of() for its values")
    history = _history(node)
    if history.empty:
        return Glance("no values")
    tail = history.to_frame("value") if history.ndim == 1 else history
    columns = np.argsort(tail.iloc[-1].isna().to_numpy(), kind="stable")[:_SHOWN]
    return Glance(f"{history.index[0]} to {history.index[-1]}", tail.iloc[-_SHOWN:, columns])


def _work(node: Node) -> int:
    return sum(len(source.stored) for source in sources(node)) * len(walk(node))


def _span(source: Source) -> list[str]:
    facts = source.facts
    return periods.period_texts(np.array([facts.period.min(), facts.period.max()]), facts.freq)


def _telling_entities(node: Node) -> list[Any]:
    """The entity that starts first, and a few of those that end last."""
    facts = next(source.facts for source in sources(node) if source.entities is not None)
    assert facts.entities is not None
    present = np.flatnonzero(np.diff(facts.bounds))
    starts, ends = facts.period[facts.bounds[present]], facts.period[facts.bounds[present + 1] - 1]
    return facts.entities[present[[starts.argmin(), *np.argsort(-ends, kind="stable")[:_SHOWN]]]].tolist()


def _history(node: Node, date: pd.Timestamp | None = None) -> Any:
    """By period. An expression on latest values, such as a rank, is taken as first seen in each."""
    return reading.history(periodic(node), date)


def plot(
    node: Node, ax: Axes | None, vintages: bool | int | Dates, start: DateLike | None, end: DateLike | None
) -> Axes:
    """See `Feature.plot`."""
    from matplotlib.axes import Axes

    from quantml.figures.series import plot_history, plot_vintages

    if not isinstance(ax, Axes | None):
        raise InputError(f"ax takes matplotlib Axes, not {ax!r}. To draw vintages, pass them as vintages=.")
    is_plain = vintages is False or vintages is None
    if node.entities is not None and not is_plain:
        example = next(iter(node.entities.tolist()), "SPY")
        raise InputError(
            f"{node.text} is a panel, and vintages are drawn for one series. Pick an entity first, as in "
            f"feature[{example!r}].plot(vintages=True)."
        )
    first = periods.FIRST_DAY if start is None else _first_day(start)
    last = periods.LAST_DAY if end is None else periods.to_day(end, "end")

    def between(date: pd.Timestamp | None) -> Any:
        history = _history(node, date)
        ends = periods.to_days(history.index)
        return history[(ends >= first) & (ends <= last)]

    latest = between(None)
    if latest.empty:
        raise InputError(f"{node.text} has no value to draw. Check its windows and dates against the data's.")
    if is_plain:
        return plot_history(latest, node.text, ax)
    dates = periods.to_dates(_vintage_days(node, vintages, first, last))
    found = {str(date.date()): history for date in dates if len(history := between(date))}
    if len(dates) and not found:
        raise InputError(f"{node.text} had no value yet on {dates[-1].date()}. Pass later vintages.")
    return plot_vintages(found, latest, node.text, ax)


def _first_day(start: DateLike) -> int:
    day = periods.to_day(start, "start")  # which refuses what is no date
    return (
        periods.to_day((start if isinstance(start, pd.Period) else pd.Period(start)).start_time)
        if isinstance(start, str | pd.Period)
        else day
    )


def _vintage_days(node: Node, vintages: bool | int | Dates, first: int, last: int) -> periods.Days:
    """The given dates, or evenly spaced days of publication from `first` to `last`."""
    if not isinstance(vintages, Integral):
        days = np.unique(reading.days_of(vintages))
    else:
        count = _VINTAGES if vintages is True else vintages
        require_count("vintages", count)
        published = [np.unique(source.facts.known_at) for source in sources(node) if len(source.facts)]
        days = np.unique(np.concatenate(published))
        days = days[(days >= max(first, *(own[0] for own in published))) & (days <= last)]
        places = np.linspace(0, len(days) - 1, min(int(count), len(days)) + 2)[1:-1]
        days = np.unique(days[places.astype(int)])
    if len(days) > _MOST_VINTAGES:
        raise InputError(f"{len(days):,} vintages are too many to draw. Ask for at most {_MOST_VINTAGES:,}.")
    return days
