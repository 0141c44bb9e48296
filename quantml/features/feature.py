"""The feature: an immutable, lazy expression over facts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike
from quantml.clock.schedules import Dates, Schedule
from quantml.errors import InputError, LookAheadError, require_count
from quantml.execution.binding import bound
from quantml.facts.table import union_entities
from quantml.features import cross_section, releases, vintages
from quantml.features.current import (
    CrossSection,
    Latest,
    can_invent,
    current,
    has_fresh_data,
    members,
    read_one,
    read_rows,
)
from quantml.features.grid import Grid
from quantml.features.nodes import Node, Source, require_vintage, sources, with_lag
from quantml.features.operators import (
    FILLNA,
    POINTWISE,
    ForwardFill,
    Lag,
    Pipe,
    Pointwise,
    to_pandas,
    vintage_within_reach,
)
from quantml.features.statistics import EwmWindow, Resampler, RollingWindow

Span = str | float | timedelta | np.timedelta64  # a number counts days

_UFUNCS: dict[np.ufunc, str] = {
    **{function: form for form, function in POINTWISE.items() if isinstance(function, np.ufunc)},
    **{np.power: "({} ** {})", np.equal: "({} == {})", np.not_equal: "({} != {})"},
    **{np.less: "({} < {})", np.less_equal: "({} <= {})"},
    **{np.greater: "({} > {})", np.greater_equal: "({} >= {})"},
}


def _is_scalar_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.ndim


def _operator(form: str, *, reflected: bool = False) -> Callable[[Feature, Feature | float], Feature]:
    def method(self: Feature, other: Feature | float) -> Feature:
        return _pointwise(form, other, self) if reflected else _pointwise(form, self, other)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Feature:
    """A series or panel, and what to compute from it. Get one with `data["source/field"]`.

    It always means: take what was known on the date, compute along periods inside that vintage, keep the
    latest value. Arithmetic, comparisons, `&`, `|` and `~` give new features; true is 1 and false is 0. A
    result that is not finite, such as the log of zero, is missing.

    Examples
    --------
    >>> import quantml as qm
    >>> inflation = qm.Data()["sample/core_cpi"].assume_lag("20D").pct_change(12)
    >>> round(float(inflation.at(["2009-01-31"]).iloc[0]), 4)
    0.0176
    """

    node: Node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Feature:
        """Serves `np.log(feature)` and `np.float64(2) * feature`."""
        if ufunc is np.sqrt and method == "__call__" and not options:
            return self**0.5
        if ufunc not in _UFUNCS or method != "__call__" or options:
            raise TypeError(f"np.{ufunc.__name__} cannot take a feature. Use .pipe(np.{ufunc.__name__}).")
        return _pointwise(_UFUNCS[ufunc], *(x.item() if _is_scalar_array(x) else x for x in inputs))

    # Reading

    @property
    def freq(self) -> str | None:
        """The frequency of the periods; None once the feature is a latest value."""
        return self.node.freq

    def as_of(self, date: DateLike | None = None) -> Any:
        """Return the history as it was known at the end of a day.

        Parameters
        ----------
        date : date-like, optional
            By default, now.

        Returns
        -------
        Series or DataFrame
            By period, with a column for each entity of a panel. Periods without a value are left out.
        """
        day = periods.LAST_DAY if date is None else periods.to_day(date)
        if self.node.freq is None:
            return self.at(periods.to_dates([periods.today() if date is None else day]))
        require_vintage(day, self.node)
        block = vintage_within_reach(self.node, vintages.vintage(self.node, day), day)
        return to_pandas(self.node, block).dropna(how="all")

    def at(self, dates: Dates, universe: Feature | None = None) -> Any:
        """Return the latest value that was known at the end of each date.

        Parameters
        ----------
        dates : dates, Schedule or MultiIndex
            Dates, which keep their order, or rows of (date, entity).
        universe : Feature, optional
            Entities outside it are missing, and take no part in cross-sectional operators.

        Returns
        -------
        Series or DataFrame
            By `decided_at`, with a column for each entity of a panel. For a MultiIndex, a Series on it.
        """
        within = [] if universe is None else [node_of(universe, "universe")]
        if isinstance(dates, pd.MultiIndex):
            return pd.Series(
                read_rows(self.node, Grid.of(dates), within), dates, name=self.node.text, copy=False
            )
        if isinstance(dates, Schedule):
            days = dates.days(periods.today())
        else:
            days = periods.to_days(dates if pd.api.types.is_list_like(dates) else [dates])
        distinct, order = np.unique(days, return_inverse=True)
        grid = Grid.full(distinct, union_entities(node.entities for node in [self.node, *within]))
        if can_invent(self.node):
            grid = grid.keep(has_fresh_data([self.node, *within], grid))
        for node in within:
            grid = grid.keep(members(node, grid))
        values = grid.spread(read_one(self.node, grid), self.node.text)
        return values if np.array_equal(distinct, days) else values.iloc[order]

    # Timing

    def assume_lag(self, lag: Span) -> Feature:
        """Take the first stored vintage as known a fixed time after each period's end.

        Those are revised values, so reports list the assumption. Later vintages keep their own dates.

        Parameters
        ----------
        lag : str, int or Timedelta
            Whole days, such as "45D".
        """
        return Feature(with_lag(self.node, _whole_days(lag, "lag")))

    def latest(self, max_age: Span | None = None) -> Feature:
        """Take the freshest value, whatever its period, so that any frequencies can be combined.

        Parameters
        ----------
        max_age : str, int or Timedelta, optional
            The days after its period's end at which a value becomes missing. By default that is 10 for
            daily data, 35 for weekly, 135 for monthly, 275 for quarterly and 640 for yearly.
        """
        if max_age is None:
            return Feature(current(self.node))
        return Feature(Latest((periodic(self.node, "latest"),), _whole_days(max_age, "max_age")))

    def release(self, n: int = 1) -> Feature:
        """Take each period's value in the vintage of its `n`th release, and ignore later revisions.

        `growth.release(1)` is growth as first published. The history that came with the first stored
        vintage is missing, as its releases were not kept.

        Parameters
        ----------
        n : int
            From 1. Every later vintage of the series counts, whether or not it changed that period.
        """
        releases.require_release(periodic(self.node, "release"), n, "The release's number")
        return Feature(releases.Release((self.node,), int(n)))

    def revisions(self) -> pd.DataFrame:
        """Return how each period's value changed after its first release.

        Each value is computed inside its own vintage, so a change of base year does not revise growth.

        Returns
        -------
        DataFrame
            By `period`, and `entity` for a panel: the date `released_at`, the `first`, `second` and `third`
            release, the `latest` value, and the `change` from first to latest.
        """
        return releases.revision_table(periodic(self.node, "revisions"))

    # Along periods

    def lag(self, n: int = 1) -> Feature:
        """Take the value of `n` periods earlier.

        Parameters
        ----------
        n : int
            A number of periods; for daily data, of each entity's own trading days.
        """
        if isinstance(n, Real) and n < 0:
            raise LookAheadError(f"A lag of {n} would read the future. To forecast it, use qm.ahead().")
        require_count("The number of periods", n, least=0)
        return Feature(Lag((periodic(self.node, "lag"),), int(n)))

    def ffill(self, limit: int) -> Feature:
        """Fill each missing value with the last one.

        Parameters
        ----------
        limit : int
            The most periods by which that value may be older.
        """
        require_count("limit (a number of periods)", limit)
        return Feature(ForwardFill((periodic(self.node, "ffill"),), int(limit)))

    def diff(self, n: int = 1) -> Feature:
        """Take the change over `n` periods, counted as in `lag`."""
        return self - self.lag(n)

    def pct_change(self, n: int = 1) -> Feature:
        """Take the growth over `n` periods, counted as in `lag`, as a decimal."""
        return self / self.lag(n) - 1

    def compound(self, n: int, min_periods: int | None = None) -> Feature:
        """Chain the last `n` simple returns into one.

        Parameters
        ----------
        n : int
            A number of periods; for daily data, of each entity's own trading days.
        min_periods : int, optional
            The fewest values that give a result: by default, the whole window.
        """
        return self.rolling(n, min_periods).compound()

    def rolling(self, window: int, min_periods: int | None = None) -> RollingWindow[Feature]:
        """Take trailing windows, for `.mean()`, `.std()` and so on, as in pandas.

        Parameters
        ----------
        window : int
            A number of periods; for daily data, of each entity's own trading days.
        min_periods : int, optional
            The fewest values that give a result: by default, the whole window.
        """
        return RollingWindow(self._over("rolling"), window, min_periods)

    def ewm(self, com: float | None = None, **options: Any) -> EwmWindow[Feature]:
        """Take exponentially weighted windows, for `.mean()`, `.std()` or `.var()`.

        Parameters
        ----------
        com : float, optional
            The centre of mass, in periods.
        **options
            pandas' `span`, `halflife`, `alpha`, `min_periods` and `adjust`.
        """
        return EwmWindow(self._over("ewm"), options if com is None else {"com": com, **options})

    def resample(self, freq: str) -> Resampler[Feature]:
        """Group by slower periods, for `.last()`, `.mean()` and so on. Only complete periods count.

        Parameters
        ----------
        freq : {"W", "M", "Q", "Y"}
            The slower frequency.
        """
        return Resampler(self._over("resample"), periods.parse_freq(freq))

    def pipe(self, fn: Callable[[Any], Any], causal: bool = False) -> Feature:
        """Apply any pandas function to each vintage.

        Parameters
        ----------
        fn : callable
            Takes a Series by period, or a frame of period by entity, and returns the same shape. Its
            variables keep the values that they have now, so functions made in a loop each keep their own.
            Calls with the same code and values are computed once.
        causal : bool
            A promise that `fn` never reads later periods, which allows a single pass where the data is
            unrevised. `qm.audit` checks the promise.
        """
        if not callable(fn):
            raise InputError(f".pipe() takes a function, not {fn!r}.")
        return Feature(Pipe((periodic(self.node, "pipe"),), bound(fn), bool(causal)))

    def _over(self, method: str) -> Callable[..., Feature]:
        """A function that puts a node of a given type on top of this feature, and of any others."""
        node = periodic(self.node, method)

        def build(kind: type[Node], *settings: Any, others: Sequence[Feature] = ()) -> Feature:
            beside = (periodic(node_of(other, method), method) for other in others)
            return Feature(kind((node, *beside), *settings))

        return build

    # Value by value

    def log(self) -> Feature:
        """Take the natural logarithm."""
        return _pointwise("{}.log()", self)

    def exp(self) -> Feature:
        """Take the exponential."""
        return _pointwise("{}.exp()", self)

    def abs(self) -> Feature:
        """Take the absolute value."""
        return _pointwise("{}.abs()", self)

    def clip(self, lower: float | None = None, upper: float | None = None) -> Feature:
        """Limit values to the range from `lower` to `upper`. Either may be left out."""
        bounds = -np.inf if lower is None else lower, np.inf if upper is None else upper
        return _pointwise("{}.clip({}, {})", self, *bounds)

    def where(self, condition: Feature) -> Feature:
        """Take the latest value where the feature `condition` is true; elsewhere it is missing."""
        return _pointwise("{}.where({})", self.latest(), condition)

    def fillna(self, value: Feature | float) -> Feature:
        """Take the latest value, or `value` (a number or a feature) where there is none."""
        return _pointwise(FILLNA, self.latest(), value)

    # Across the entities of each date's universe, on their latest values

    def rank(self) -> Feature:
        """Rank each date's entities, as a percentile above 0 and up to 1. Ties share their average rank."""
        return self._across("rank", cross_section.rank)

    def zscore(self) -> Feature:
        """Count standard deviations from the mean of each date's entities."""
        return self._across("zscore", cross_section.zscore)

    def winsorize(self, share: float = 0.01) -> Feature:
        """Clip the tails of each date's values.

        Parameters
        ----------
        share : float
            The part of each tail, from 0 to 0.5, that is set to its quantile.
        """
        if not 0 <= share < 0.5:
            raise InputError(f"share={share!r} is the part of each tail, from 0 to 0.5. Write 1% as 0.01.")
        return self._across("winsorize", cross_section.winsorize, share)

    def fill_median(self) -> Feature:
        """Fill missing values with the median of each date's entities."""
        return Feature(CrossSection((current(self.node),), "fill_median", np.median, fill=True))

    def top(self, n: int) -> Feature:
        """Mark each date's `n` largest values as true, with any that tie with the last of them."""
        require_count("n", n)
        return self._across("top", cross_section.top, n)

    def neutralize(self, groups: Feature | None = None, on: Feature | Sequence[Feature] = ()) -> Feature:
        """Take the residual of a regression across each date's entities.

        With no arguments that is the value less the mean. An entity that lacks an input gets no value.

        Parameters
        ----------
        groups : Feature, optional
            Numeric codes, such as sectors. Each group gets an intercept.
        on : Feature or list of Feature
            The regressors.
        """
        others = [self * 0 if groups is None else groups, *(on if isinstance(on, list | tuple) else [on])]
        inputs = tuple(current(node_of(feature, ".neutralize()")) for feature in [self, *others])
        return Feature(CrossSection(inputs, "neutralize", cross_section.neutralize))

    def _across(self, name: str, operator: Callable[..., Any], *options: Any) -> Feature:
        return Feature(CrossSection((current(self.node),), name, operator, options))

    __add__, __radd__ = _operator("({} + {})"), _operator("({} + {})", reflected=True)
    __sub__, __rsub__ = _operator("({} - {})"), _operator("({} - {})", reflected=True)
    __mul__, __rmul__ = _operator("({} * {})"), _operator("({} * {})", reflected=True)
    __truediv__, __rtruediv__ = _operator("({} / {})"), _operator("({} / {})", reflected=True)
    __pow__, __rpow__ = _operator("({} ** {})"), _operator("({} ** {})", reflected=True)
    __lt__, __le__ = _operator("({} < {})"), _operator("({} <= {})")
    __gt__, __ge__ = _operator("({} > {})"), _operator("({} >= {})")
    __eq__, __ne__ = _operator("({} == {})"), _operator("({} != {})")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __abs__ = abs

    def __and__(self, other: Feature) -> Feature:
        return _logical("({} & {})", self, other)

    def __or__(self, other: Feature) -> Feature:
        return _logical("({} | {})", self, other)

    def __invert__(self) -> Feature:
        return _pointwise("~{}", self)

    def __neg__(self) -> Feature:
        return _pointwise("-{}", self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A feature has no single truth value. Combine conditions with &, | and ~, in brackets."
        )

    if not TYPE_CHECKING:  # so that a type checker still catches a misspelt method

        def __getattr__(self, name):
            remedy = (
                "Use .lag(n)." if name == "shift" else f"For pandas' own, use .pipe(lambda x: x.{name}())."
            )
            raise AttributeError(f"A feature has no .{name}. {remedy}", name=name, obj=self)

    def __repr__(self) -> str:
        timing = "latest value" if self.freq is None else periods.freq_name(self.freq)
        shape = "one series" if self.node.entities is None else f"{len(self.node.entities):,} entities"
        return f"<Feature {self.node.text}: {timing}, {shape}>"


def node_of(feature: object, role: str) -> Node:
    """The expression of a feature. Anything else is a TypeError that says what `role` needs."""
    if isinstance(feature, Feature):
        return feature.node
    if getattr(feature, "looks_ahead", False):
        raise TypeError(
            f"{role} needs a feature, but {feature!r} looks ahead, and can serve only as target=."
        )
    if isinstance(feature, RollingWindow | EwmWindow | Resampler):
        raise TypeError(f"{role} needs a feature, not a window. Finish it with a statistic, such as .mean().")
    raise TypeError(
        f"{role} needs a feature, not a {type(feature).__name__}. Get one with data['source/field']; "
        "store your own values first with data.add()."
    )


def periodic(node: Node, method: str) -> Node:
    """The node itself, if it has periods for `method` to run along."""
    if _operand(node).freq is None:
        raise InputError(
            f"{node.text} is a latest value, with no periods for .{method}() to run along. Call "
            f".{method}() before .latest(), .where(), .fillna() and cross-sectional operators."
        )
    return node


def _operand(node: Node) -> Node:
    """A membership or other daily state lists only its changes, so it is always taken at its latest value."""
    return current(node) if isinstance(node, Source) and node.freq == "D" and not node.expires else node


def _pointwise(form: str, *operands: Feature | float) -> Feature:
    constants = tuple(float(x) if isinstance(x, Real | np.bool_) else None for x in operands)
    features = [x for x, constant in zip(operands, constants, strict=True) if constant is None]
    nodes = [_operand(node_of(x, "Arithmetic on a feature")) for x in features]
    if any(node.freq is None for node in nodes):
        nodes = [current(node) for node in nodes]
    return Feature(Pointwise(tuple(nodes), form, constants))


def _logical(form: str, left: Feature, right: Feature) -> Feature:
    """Conditions meet at their latest values if they differ in frequency or in the panels that they read."""
    nodes = left.node, node_of(right, "Combining conditions")
    panels = [{source.key for source in sources(node) if source.entities is not None} for node in nodes]
    is_alike = left.freq == right.freq and (panels[0] == panels[1] or not all(panels))
    return _pointwise(form, left if is_alike else left.latest(), right)


def _whole_days(span: Span, what: str) -> int:
    try:
        days = pd.Timedelta(span, unit="D" if isinstance(span, Real) else None) / pd.Timedelta(days=1)
    except (ValueError, TypeError):
        days = -1
    if isinstance(span, str) and span.strip().isdigit():  # pandas reads a bare number as nanoseconds
        days = int(span)
    if not (0 <= days <= 36_500 and days == int(days)):
        raise InputError(f'{what}={span!r} is not a whole number of days from 0 up. Write it like "45D".')
    return int(days)
