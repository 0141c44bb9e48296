"""The feature: an immutable, lazy expression over facts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike
from quantml.clock.schedules import Dates
from quantml.errors import InputError, LookAheadError, require_count
from quantml.execution.binding import bound
from quantml.features import advice, cross_section, display, panels, reading, releases
from quantml.features.arithmetic import Arithmetic
from quantml.features.arithmetic import node_of as node_of
from quantml.features.current import CrossSection, Latest, current, with_latest
from quantml.features.history import periodic, together
from quantml.features.nodes import Node, with_lag
from quantml.features.operators import Cumulative, ForwardFill, Lag
from quantml.features.pipes import Pipe
from quantml.features.statistics import EwmWindow, Resampler, RollingWindow
from quantml.tracebacks import entry_point

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Span = str | float | timedelta | np.timedelta64  # a number counts days


def _cumulative(stat: str, word: str) -> Callable[[Feature], Feature]:
    def method(self: Feature) -> Feature:
        return Feature(Cumulative((periodic(self.node),), stat))

    method.__name__, method.__doc__ = f"cum{stat}", f"Take the running {word}, which skips missing values."
    return method


@entry_point
@dataclass(frozen=True, eq=False, repr=False)
class Feature(Arithmetic):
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
        return reading.history(self.node, date)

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
        return reading.latest_values(
            self.node, dates, [] if universe is None else [node_of(universe, "universe")]
        )

    def plot(
        self,
        ax: Axes | None = None,
        *,
        vintages: bool | int | Dates = False,
        start: DateLike | None = None,
        end: DateLike | None = None,
    ) -> Axes:
        """Draw the history as it is known now.

        A panel of up to seven entities gets a line for each, and a larger one its median and middle 80%.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default on a new figure.
        vintages : bool, int or dates
            Also draw one series as it was known on these dates. A number spreads that many dates over its
            releases, and True takes six.
        start, end : date-like, optional
            Draw only the periods between these. A year or month is included whole.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return display.plot(self.node, ax, vintages, start, end)

    def __getitem__(self, entities: Any) -> Feature:
        """Pick one entity of a panel as a single series, or a list of them as a smaller panel."""
        return Feature(panels.pick(self.node, entities))

    __iter__ = None  # or Python would try to pick entities 0, 1, 2 and so on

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
        days = None if max_age is None else _whole_days(max_age, "max_age")
        if self.freq is not None:
            return Feature(Latest((self.node,), days, is_asked=True))
        return self if days is None else Feature(with_latest(self.node, max_age=days, is_asked=True))

    def release(self, n: int = 1) -> Feature:
        """Take each period's value in the vintage of its nth release, and ignore later revisions.

        `growth.release(1)` is growth as first published. The history that came with the first stored
        vintage is missing, as its releases were not kept.

        Parameters
        ----------
        n : int
            From 1. Every later vintage that holds the period counts, whether or not it changed it.
        """
        releases.require_release(self.node, n, "The release's number")
        return Feature(releases.Release((periodic(self.node),), int(n)))

    def revisions(self) -> pd.DataFrame:
        """Return how each period's value changed after its first release.

        Each value is computed inside its own vintage, so a change of base year does not revise growth.

        Returns
        -------
        DataFrame
            By `period`, and `entity` for a panel: the date `released_at`, the `first`, `second` and `third`
            release, the `latest` value, and the `change` from first to latest.
        """
        return releases.revision_table(periodic(self.node))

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
        return Feature(Lag((periodic(self.node),), int(n)))

    def ffill(self, limit: int) -> Feature:
        """Fill each missing value with the last one.

        Parameters
        ----------
        limit : int
            The most periods by which that value may be older.
        """
        require_count("limit (a number of periods)", limit)
        return Feature(ForwardFill((periodic(self.node),), int(limit)))

    def diff(self, n: int = 1) -> Feature:
        """Take the change over `n` periods.

        Parameters
        ----------
        n : int
            A number of periods, counted as in `lag`.
        """
        along = Feature(periodic(self.node))
        return along - along.lag(n)

    def pct_change(self, n: int = 1) -> Feature:
        """Take the growth over `n` periods, as a decimal.

        Parameters
        ----------
        n : int
            A number of periods, counted as in `lag`.
        """
        along = Feature(periodic(self.node))
        return along / along.lag(n) - 1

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

    cumsum, cumprod = _cumulative("sum", "sum"), _cumulative("prod", "product")
    cummax, cummin = _cumulative("max", "maximum"), _cumulative("min", "minimum")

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

    def pipe(self, fn: Callable[..., Any], *others: Feature, causal: bool = False) -> Feature:
        """Apply any pandas function to each vintage.

        Parameters
        ----------
        fn : callable
            Takes a Series by period, or a frame of period by entity, and returns the same shape. Its
            variables keep the values that they have now, so functions made in a loop each keep their own.
            Calls with the same code and values are computed once.
        *others : Feature
            Further arguments of `fn`. All come on the same periods, and panels with the same columns.
        causal : bool
            A promise that `fn` never reads later periods, which allows a single pass where the data is
            unrevised. `qm.audit` checks the promise.
        """
        if not callable(fn):
            raise InputError(f".pipe() takes a function, not {fn!r}.")
        if len(others) == 1 and isinstance(others[0], bool):  # as in .pipe(fn, True)
            return self.pipe(fn, causal=others[0])
        if any(isinstance(other, Real) for other in others):
            raise InputError(
                ".pipe() passes only features to its function. Put constants in it, as in "
                ".pipe(lambda x: fn(x, 3))."
            )
        return self._over("pipe")(Pipe, bound(fn), bool(causal), others=others)

    def _over(self, method: str) -> Callable[..., Feature]:
        """A function that puts a node of a given type on top of this feature, and of any others."""

        def build(kind: type[Node], *settings: Any, others: Sequence[Feature] = ()) -> Feature:
            return Feature(
                kind(together([node_of(one, f".{method}()") for one in (self, *others)]), *settings)
            )

        return build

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
        """Mark each date's `n` largest values as true, with any that tie with the last of them.

        Parameters
        ----------
        n : int
            How many entities to mark.
        """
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

    def across(self, stat: str, by: Feature | None = None, weights: Feature | None = None) -> Feature:
        """Reduce each date's entities to one figure.

        An entity that has missed its panel's newest period is left out, as its old return is not today's.
        To keep its last value, such as a capitalisation, call `.latest()` first.

        Parameters
        ----------
        stat : {"mean", "median", "sum", "min", "max", "std", "var", "count"}
            The statistic.
        by : Feature, optional
            Numeric codes, such as sectors. The result is then a panel, in which each entity has its own
            group's figure. Otherwise it is a single series.
        weights : Feature, optional
            For a mean or a sum. An entity with no weight is left out.
        """
        groups, sizes = (None if one is None else node_of(one, ".across()") for one in (by, weights))
        return Feature(panels.across(self.node, stat, groups, sizes))

    def _across(self, name: str, operator: Callable[..., Any], *options: Any) -> Feature:
        return Feature(CrossSection((current(self.node),), name, operator, options))

    if not TYPE_CHECKING:  # so that a type checker still catches a misspelt method

        def __getattr__(self, name):
            if name == "node" or name.startswith("_"):  # as pickle and pandas ask
                raise AttributeError(name)
            is_panel = self.node.entities is not None
            remedy = advice.for_method(name, is_panel, [own for own in dir(Feature) if own[0] != "_"])
            raise AttributeError(f"A feature has no .{name}. {remedy}", name=name, obj=self)

    def __repr__(self) -> str:
        return display.line(self.node)

    def __str__(self) -> str:
        return display.text(self.node)

    def _repr_html_(self) -> str:
        return display.html(self.node)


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
