"""`Policy`: the user's own rule, which is handed one decision and its book at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError, require_count, suggest
from quantml.execution.binding import bound
from quantml.features.feature import Feature
from quantml.inputs.labels import entity_positions, is_dated, require_distinct
from quantml.inputs.values import Table, numbers
from quantml.portfolio.covariance import Covariance, as_covariance
from quantml.portfolio.desk import Desk, Step
from quantml.portfolio.groups import group_reader
from quantml.portfolio.rule import Reads, StepRule, bound_inside, takes
from quantml.portfolio.side_inputs import Input, SideInput
from quantml.tracebacks import entry_point


class Book:
    """What a `Policy` is handed beside the forecasts. It offers nothing that was published after `date`.

    Its assets are those that are trading, have a forecast or are held.

    Attributes
    ----------
    date : Timestamp
        The day of the decision.
    weights : Series
        Shares of wealth by asset at the last close that the decision has seen, after drift. Zero where
        nothing is held.
    cash : float
        One less the sum of `weights`.
    benchmark : Series
        The weights of the portfolio's benchmark.
    NAME
        Each side input of the policy, also as `book["NAME"]`: a Series by asset, or a number.
    """

    def __init__(
        self, date: pd.Timestamp, weights: pd.Series, read: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.date, self.weights, self.cash, self._read = date, weights, float(1 - weights.sum()), read

    def returns(self, n: int) -> Table:
        """Return the portfolio's last `n` periods of returns, as they were known on `date`.

        Parameters
        ----------
        n : int
            The number of periods. Early in the data there may be fewer.

        Returns
        -------
        DataFrame or Series
            Periods by asset, oldest first; a Series if the portfolio trades one series.
        """
        require_count("n", n)
        return self._read["returns"](n)

    def covariance(self, n: int, method: str | Covariance = "sample") -> pd.DataFrame:
        """Return the covariance of `returns(n)`.

        Parameters
        ----------
        n : int
            The number of periods.
        method : {"sample", "exponential", "ledoit_wolf", "factor"} or Covariance

        Returns
        -------
        DataFrame
            Asset by asset, per period, with NaN for an asset that has too few returns.
        """
        return as_covariance(method)(self.returns(n))

    @property
    def benchmark(self) -> pd.Series:
        return self._read["benchmark"]()

    def __getitem__(self, name: str) -> Any:
        if name not in self._read or name in _TAKEN:
            raise InputError(
                f"The book has no {name!r}.{suggest(str(name), [*_TAKEN, *self._read])} Give a side input to "
                f"the rule, as Policy(function, {name}=feature)."
            )
        return self._read[name]()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._read:
            raise AttributeError(
                f"The book has no {name!r}. It has {', '.join(sorted({*_TAKEN, *self._read}))}."
            )
        return self[name]

    def __repr__(self) -> str:
        return f"<Book on {self.date.date()}: {np.count_nonzero(self.weights)} positions>"


_TAKEN = ("date", "weights", "cash", "returns", "covariance", "benchmark")


@entry_point
@dataclass(frozen=True, eq=False, init=False)
class Policy(StepRule):
    """Your own rule: a function that is called at each decision, with only what was known then.

    Parameters
    ----------
    function : callable
        `function(forecasts, book)` gets a Series of the universe's forecasts by asset, or a number if one
        series is forecast, and a `Book`. It returns shares of wealth as a Series or dict by asset, in which
        an absent asset is sold; a number if one series is traded; or None to trade nothing. It should keep
        nothing between calls, since `qm.predict` with real holdings calls it only once.
    inputs : dict, optional
        Side inputs by name, which may also be given as keywords. A feature or a dated table is read as it
        stood at each decision. Anything else, such as a Series by asset, is handed over as it is.
    **named
        More side inputs.

    Examples
    --------
    >>> import quantml as qm
    >>> def halfway(forecasts, book):
    ...     return (book.weights + (forecasts == forecasts.max())) / 2
    >>> months = pd.period_range("2024-01", periods=3, freq="M")
    >>> returns, scores = (pd.DataFrame({"A": a, "B": 0.0}, months) for a in (0.0, 1.0))
    >>> qm.Portfolio(returns, Policy(halfway)).weights(scores, fill="same_close")["A"].tolist()
    [0.5, 0.75, 0.875]
    """

    function: Callable[[Any, Book], Any]
    inputs: dict[str, Any]

    def __init__(
        self, function: Callable[[Any, Book], Any], inputs: Mapping[str, Any] | None = None, **named: Any
    ) -> None:
        if not callable(function) or not takes(function, 2):
            raise InputError(f"Policy takes a function of (forecasts, book), not {function!r}.")
        if not isinstance(inputs, Mapping | None):
            raise InputError("Policy takes side inputs by name, as Policy(function, cap=feature).")
        named = {**(inputs or {}), **named}
        if taken := [name for name in named if name in _TAKEN]:
            raise InputError(f"book.{taken[0]} exists already. Give that side input another name.")
        object.__setattr__(self, "function", bound_inside(function))
        object.__setattr__(self, "inputs", dict(sorted(named.items())))

    @property
    def reads(self) -> Reads:
        return Reads.HOLDINGS

    def start(self, desk: Desk) -> Step:
        # A copy, or its variables would carry the end of one run into the start of the next.
        return _Run(Policy(bound(self.function), self.inputs), desk).step


@dataclass(frozen=True, eq=False)
class _Run:
    policy: Policy
    desk: Desk

    def step(self, decision: int, held: Floats) -> Floats:
        desk, forecasts = self.desk, self.desk.forecast(decision)
        is_shown = desk.is_trading(decision) | (held != 0) | desk.is_lone
        if isinstance(forecasts, pd.Series):
            found = desk.positions(forecasts.index)
            is_shown[found[found >= 0]] = True
        assets = desk.assets[is_shown]
        read: dict[str, Callable[..., Any]] = {
            **{name: partial(self._side, name, decision, assets) for name in self.policy.inputs},
            "returns": partial(self._returns, decision, is_shown),
            "benchmark": lambda: pd.Series(self._benchmark(decision)[is_shown], assets),
        }
        book = Book(desk.dates[decision], pd.Series(held[is_shown], assets), read)
        try:
            weights = self.policy.function(forecasts, book)
            return held if weights is None else self._checked(weights)
        except Exception as error:
            error.add_note(f"This happened in the Policy's decision of {desk.dates[decision].date()}.")
            raise

    def _checked(self, weights: object) -> Floats:
        what = "The result of the Policy's function"
        if isinstance(weights, Real | np.bool_) and (self.desk.is_lone or len(self.desk.assets) == 1):
            weights = {self.desk.assets[0]: weights}
        if not isinstance(weights, Mapping | pd.Series):
            raise InputError(
                f"{what} is a {type(weights).__name__}, which names no assets. Return a Series or dict of "
                "weights by asset, {} for all in cash, or None to trade nothing."
            )
        series = weights if isinstance(weights, pd.Series) else pd.Series(weights, dtype=object)
        if series.empty:
            return np.zeros(len(self.desk.assets))
        require_distinct(series.index, what)
        return self.desk.placed(pd.Series(numbers(series, what), series.index), what)

    def _returns(self, decision: int, is_shown: Mask, count: int) -> Table:
        recent = self.desk.recent(decision, count)
        index = recent.history.index[recent.start : recent.end].copy(deep=True)
        frame = pd.DataFrame(recent.values[:, is_shown], index, self.desk.assets[is_shown])
        return frame.iloc[:, 0] if self.desk.is_lone else frame

    def _side(self, name: str, decision: int, assets: pd.Index) -> Any:
        if name not in self._dated:
            return self.policy.inputs[name]
        known = self._dated[name].iloc[decision]
        if not isinstance(known, pd.Series):
            return known
        # The label of an asset that is yet to be listed is news too.
        return known[known.notna() | (entity_positions(assets, known.index) >= 0)].rename(name)

    @cached_property
    def _dated(self) -> dict[str, Table]:
        return {
            name: self._known(name, source)
            for name, source in self.policy.inputs.items()
            if isinstance(source, Feature) or (isinstance(source, Table) and is_dated(source.index))
        }

    def _known(self, name: str, source: Input) -> Table:
        """A side input at each decision. It may hold labels, such as sectors."""
        if isinstance(source, Feature):
            return source.at(self.desk.dates)
        if source.ndim == 1 or all(dtype.kind in "biuf" for dtype in source.dtypes):
            return SideInput(source, name, self.desk.days).known
        labels = group_reader(source, self.desk.days, source.columns)
        return pd.DataFrame(map(labels, range(len(self.desk.days))), columns=source.columns)

    @cached_property
    def _benchmark(self) -> Callable[[int], Floats]:
        return self.desk.rows(self.desk.benchmark(), "benchmark")
