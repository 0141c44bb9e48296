"""Targets: what a study forecasts. They look ahead, so they are a type of their own and never a feature."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pandas.api.types import is_list_like

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.errors import InputError, WrongTypeError, require_choice, require_count
from quantml.features import cross_section
from quantml.features.feature import Feature, node_of
from quantml.features.funding import is_excess
from quantml.features.grid import ByDate, ByRow, Grid
from quantml.features.history import periodic
from quantml.features.labels import Clock, Outcome
from quantml.features.nodes import Node
from quantml.features.operators import Pointwise, comparison
from quantml.features.outcomes import ahead_ends, ahead_outcome, return_outcome
from quantml.features.traded import Markets, returns_node
from quantml.tracebacks import entry_point

_MOST_YEARS = 100  # the longest horizon
_MOST_HORIZONS = 500
_COMPARISONS: dict[str, np.ufunc] = {
    ">": np.greater,
    ">=": np.greater_equal,
    "<": np.less,
    "<=": np.less_equal,
}


@dataclass(frozen=True, eq=False)
class Ahead:
    """The window of `qm.ahead`."""

    node: Node
    n: int
    how: str
    settle: int = 0
    start: str = "decision"

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node,)

    @property
    def text(self) -> str:
        settle = f", settle={self.settle}" if self.settle else ""
        start = f", start={self.start!r}" if self.start != "decision" else ""
        return f"ahead({self.node.text}, {self.n}, how={self.how!r}{settle}{start})"

    def ends(self, grid: Grid, markets: Markets) -> ByRow:
        """The last day of the period that each row forecasts, or NEVER."""
        return ahead_ends(self.node, self.n, self.start, grid, markets)

    def outcome(self, clock: Clock) -> Outcome:
        return ahead_outcome(self.node, self.n, self.how, self.settle, self.start, clock)


@dataclass(frozen=True, eq=False)
class ForwardReturn:
    """The window of `qm.forward_return`."""

    node: Node
    n: int
    excess: Node | None = None

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node,) if self.excess is None else (self.node, self.excess)

    @property
    def text(self) -> str:
        excess = "" if self.excess is None else f", excess={self.excess.text}"
        return f"forward_return({self.node.text}, {self.n}{excess})"

    def outcome(self, clock: Clock) -> Outcome:
        own = return_outcome(self.node, self.n, clock)
        if self.excess is None:
            return own
        other = return_outcome(self.excess, self.n, clock, calendar_of=self.node)
        less_other = own.wrap(lambda values: lambda day: values(day) - other.values(day))
        return replace(less_other, whole=np.maximum(own.whole_at, other.whole_at))


class Step(NamedTuple):
    """What is done to a window's outcome: "demean", "rank", "classes", or a comparison such as ">"."""

    name: str
    levels: tuple[float, ...] = ()

    def spell(self, inner: str) -> str:
        levels = ", ".join(map(str, self.levels))
        if self.name in _COMPARISONS:
            return f"({inner} {self.name} {levels})"
        return f"{inner}.{self.name}({levels})"

    def apply(self, outcome: Outcome, grid: Grid) -> Outcome:
        if self.name == "classes":
            return outcome.map(lambda values: 0 * values + np.searchsorted(np.sort(self.levels), values))
        if self.name in _COMPARISONS:
            return outcome.map(lambda values: comparison(_COMPARISONS[self.name])(values, self.levels[0]))
        operator = cross_section.demean if self.name == "demean" else _centred_rank
        across = outcome.map(partial(cross_section.by_date, operator, grid.bounds))
        # No label is known until all that it is compared with are.
        ends, whole = _last_of_date(grid, outcome.ends), _last_of_date(grid, outcome.whole)
        interim = across.interim and across.interim._replace(until=_last_of_date(grid, across.interim.until))
        return replace(across, ends=ends, whole=whole, interim=interim)


def _centred_rank(values: Floats) -> Floats:
    return cross_section.demean(cross_section.rank(values))


def _last_of_date(grid: Grid, days: ByRow) -> ByDate:
    if isinstance(days, ByDate):
        return days
    return ByDate(grid.reduce_by_date(np.maximum, days, -periods.NEVER), grid)


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """An outcome that follows each decision. Make one with `qm.ahead` or `qm.forward_return`.

    `target > 0` (also `>=`, `<`, `<=`) turns it into a class of 1 or 0.
    """

    window: Ahead | ForwardReturn
    steps: tuple[Step, ...] = ()
    horizons: tuple[int, ...] = ()  # if a list was given; the window is then that of the last

    looks_ahead: ClassVar[bool] = True

    @property
    def text(self) -> str:
        """The target as it was written."""
        text = replace(self.window, n=list(self.horizons)).text if self.horizons else self.window.text  # type: ignore[arg-type]
        for step in self.steps:
            text = step.spell(text)
        return text

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The expressions that it reads."""
        return self.window.nodes

    @property
    def returns(self) -> Node | None:
        """The returns that it compounds, if it is a forward return."""
        return self.window.node if isinstance(self.window, ForwardReturn) else None

    @property
    def is_return(self) -> bool:
        """Whether its outcomes are returns, and not ranks or classes of them."""
        return self.returns is not None and all(step.name == "demean" for step in self.steps)

    @property
    def decisions(self) -> int | None:
        """How many decisions the window spans, if it is counted in them."""
        return self.window.n if isinstance(self.window, ForwardReturn) else None

    @property
    def is_timed_by_releases(self) -> bool:
        """Whether it is a nowcast or a backcast, or counts from the last published period."""
        return isinstance(self.window, Ahead) and (self.window.n < 1 or self.window.start == "published")

    @property
    def is_cumulative(self) -> bool:
        """Whether it asks if an event comes within the horizon, which a longer one can only make likelier."""
        is_any = isinstance(self.window, Ahead) and self.window.how == "any"
        return is_any and all(step.name in (">", ">=") for step in self.steps)

    def at(self, horizon: int) -> Target:
        """For the package's own use: the same target at one horizon."""
        return replace(self, window=replace(self.window, n=horizon), horizons=())

    def outcome(self, clock: Clock) -> Outcome:
        """When each row's window ends, when it is known, and its value."""
        outcome = self.window.outcome(clock)
        for step in self.steps:
            outcome = step.apply(outcome, clock.grid)
        return outcome

    def demean(self) -> Target:
        """Subtract the mean outcome of each date's universe."""
        return self._across("demean")

    def rank(self) -> Target:
        """Take the percentile rank in each date's universe, less the mean rank: from -0.5 to 0.5."""
        return self._across("rank")

    def classes(self, *edges: float) -> Target:
        """Turn the outcome into classes 0, 1, 2 and so on.

        Parameters
        ----------
        *edges : float
            The bounds between classes, in the outcome's unit. The class is the number that it exceeds.
        """
        if not edges or not all(isinstance(edge, Real) for edge in edges):
            raise InputError(f".classes() takes the numbers that part the classes, not {edges!r}.")
        return self._then(Step("classes", edges))

    def __gt__(self, level: float) -> Target:
        return self._compared(">", level)

    def __ge__(self, level: float) -> Target:
        return self._compared(">=", level)

    def __lt__(self, level: float) -> Target:
        return self._compared("<", level)

    def __le__(self, level: float) -> Target:
        return self._compared("<=", level)

    def __repr__(self) -> str:
        return f"<Target {self.text}>"

    def _compared(self, sign: str, level: float) -> Target:
        if not isinstance(level, Real):
            raise WrongTypeError(
                f"A target can be compared only with a number, not a {type(level).__name__}."
            )
        return self._then(Step(sign, (level,)))

    def _across(self, name: str) -> Target:
        if all(node.entities is None for node in self.nodes):
            raise InputError(f".{name}() compares entities on one date, but {self.text} is a single series.")
        return self._then(Step(name))

    def _then(self, step: Step) -> Target:
        return replace(self, steps=(*self.steps, step))


@entry_point
def ahead(
    feature: Feature,
    n: int | Iterable[int],
    how: Literal["last", "any", "sum", "mean"] = "last",
    *,
    settle: int = 0,
    start: Literal["decision", "published"] = "decision",
) -> Target:
    """Forecast a feature `n` periods ahead, or over those periods.

    A fit sees the label as it stood on the fit's date, and only once its window is whole. In a panel, a
    window that an entity's exit cuts short is whole at its scheduled end.

    Parameters
    ----------
    feature : Feature
        A series or panel with periods.
    n : int or list of int
        The horizon in the feature's periods, up to 100 years of them. 0 is a nowcast of the decision's own
        period, and -1 a backcast of the one before. Decisions at which that period is already published are
        neither trained on nor scored. A list gives a result for each horizon, from one dataset.
    how : {"last", "any", "sum", "mean"}
        What to take of the periods from 1 to `n`. "any" is 1 if any of them is not zero.
    settle : int
        Fits use only windows that ended this many periods before the fit's own, which suits labels that
        are declared late. Outcomes younger than that are provisional, and are not scored.
    start : {"decision", "published"}
        Count from the period that holds the decision, or from the last one published by then. On 31 March,
        with February the last month published, `n=1` is April or March.

    Examples
    --------
    >>> import quantml as qm
    >>> qm.ahead(qm.Data()["nber/recession"], 12, how="any", settle=12)
    <Target ahead(nber/recession, 12, how='any', settle=12)>
    """
    node = node_of(feature, "qm.ahead()")
    require_choice("how", how, ("last", "any", "sum", "mean"))
    node = periodic(node)
    require_choice("start", start, ("decision", "published"))
    _require_horizon("settle", settle, node, least=0)
    horizons = _horizons(n, node, least=None)
    if horizons[0] < 1 and how != "last":
        raise InputError(
            f"how={how!r} takes the periods from 1 to n, and n={horizons[0]} leaves none. Use n of 1 or "
            "more, or leave how out to forecast that one period."
        )
    if horizons[0] < 1 and start == "published":
        raise InputError(
            f"With start='published', n={horizons[0]} is a period that is already published. Use n of 1 or "
            "more. To forecast a revision, take a later release as the target, such as feature.release(3)."
        )
    return Target(Ahead(node, horizons[-1], how, settle, start), horizons=horizons if _is_list(n) else ())


@entry_point
def forward_return(returns: Feature, n: int | Iterable[int] = 1, *, excess: Feature | None = None) -> Target:
    """Forecast the return from this decision's fill to the fill `n` decisions later.

    An asset that delists earns its exit return and then nothing, and its label becomes known at the
    window's scheduled end.

    Parameters
    ----------
    returns : Feature
        Simple returns as decimals, at any frequency up to that of the decisions.
    n : int or list of int
        The horizon in decisions, up to 100 years of the returns' periods. A list gives a result for each.
    excess : Feature, optional
        Returns of the same frequency, such as those of bills, whose own compounded return is subtracted.
    """
    node = returns_node(returns, "qm.forward_return()")
    horizons = _horizons(n, node, least=1)
    base = None if excess is None else returns_node(excess, "excess=")
    if base is not None:
        Pointwise((node, base), "({} - {})", (None, None))  # refuses different frequencies
        if is_excess(node).any():
            raise InputError(f"{node.text} holds excess returns already. Leave out excess=.")
    return Target(ForwardReturn(node, horizons[-1], base), horizons=horizons if _is_list(n) else ())


def _is_list(n: object) -> bool:
    return bool(is_list_like(n)) and not isinstance(n, dict)


def _horizons(n: Any, node: Node, least: int | None) -> tuple[int, ...]:
    """One horizon or several, checked and sorted."""
    given = list(islice(n, _MOST_HORIZONS + 1)) if _is_list(n) else [n]
    if not 0 < len(given) <= _MOST_HORIZONS:
        raise InputError(f"n takes one horizon or a list of 1 to {_MOST_HORIZONS}, such as [1, 3, 6].")
    for horizon in given:
        _require_horizon("n", horizon, node, least)
    if repeated := [horizon for horizon in given if given.count(horizon) > 1]:
        raise InputError(f"n lists the horizon {repeated[0]} twice. Remove one.")
    return tuple(sorted(map(int, given)))


def _require_horizon(argument: str, n: int, node: Node, least: int | None) -> None:
    if least is not None:
        require_count(argument, n, least)
    elif isinstance(n, bool) or not isinstance(n, Integral):
        raise InputError(f"{argument} must be a whole number of periods, not {n!r}.")
    most = _MOST_YEARS * periods.PER_YEAR[str(node.freq)[0]]
    if abs(n) > most:
        side = "ahead" if n > 0 else "back"
        raise InputError(
            f"{argument}={n:,} looks more than {_MOST_YEARS} years {side} in {node.text}, which is "
            f"{periods.freq_name(str(node.freq))}. Count periods, up to {most:,}."
        )
