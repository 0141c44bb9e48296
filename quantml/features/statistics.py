"""What `.rolling()`, `.ewm()` and `.resample()` return: a choice of statistic, spelt as in pandas."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

import pandas as pd

from quantml.errors import InputError, require_count
from quantml.features.operators import Ewm, Resample, Rolling

F = TypeVar("F")  # the feature, whose own module imports this one


class _Window(Generic[F]):
    def _statistic(self, name: str) -> F:
        raise NotImplementedError


def _method(name: str) -> Callable[[_Window[F]], F]:
    def method(self: _Window[F]) -> F:
        return self._statistic(name)

    method.__name__, method.__doc__ = name, f"Return the `{name}` of each window, as a feature."
    return method


@dataclass(frozen=True)
class RollingWindow(_Window[F]):
    """Trailing windows of `window` periods. A result needs `min_periods` values: by default, all of them."""

    _build: Callable[..., F]
    window: int
    min_periods: int | None

    def __post_init__(self) -> None:
        require_count("window (a number of periods)", self.window)
        if self.min_periods is not None:
            require_count("min_periods", self.min_periods)
            if self.min_periods > self.window:
                raise InputError(
                    f"min_periods={self.min_periods} exceeds the window of {self.window}. Lower it."
                )

    def _statistic(self, name: str, *others: F, **options: Any) -> F:
        least = int(self.min_periods or self.window)
        return self._build(Rolling, name, int(self.window), least, tuple(options.items()), others=others)

    mean, sum, count = _method("mean"), _method("sum"), _method("count")
    min, max, median = _method("min"), _method("max"), _method("median")
    skew, kurt, compound = _method("skew"), _method("kurt"), _method("compound")
    prod = _method("prod")

    def apply(self, fn: Callable[..., Any], *args: Any, **options: Any) -> NoReturn:
        """Refuse, and say how to run a function of your own over each window."""
        raise InputError(
            "A feature's windows have no .apply(). For pandas' own, use "
            f".pipe(lambda x: x.rolling({self.window}).apply(fn, raw=True), causal=True)."
        )

    def std(self, ddof: int = 1) -> F:
        """Take the standard deviation.

        Parameters
        ----------
        ddof : int
            The sum of squares is divided by the window's count less `ddof`.
        """
        return self._statistic("std", ddof=ddof)

    def var(self, ddof: int = 1) -> F:
        """Take the variance.

        Parameters
        ----------
        ddof : int
            The sum of squares is divided by the window's count less `ddof`.
        """
        return self._statistic("var", ddof=ddof)

    def quantile(self, q: float) -> F:
        """Take a quantile.

        Parameters
        ----------
        q : float
            From 0 to 1; 0.5 is the median.
        """
        if not 0 <= q <= 1:
            raise InputError(f"q={q!r} must be from 0 to 1. Write the 90th percentile as 0.9.")
        return self._statistic("quantile", q=q)

    def rank(self, pct: bool = False) -> F:
        """Rank the last value within its window.

        Parameters
        ----------
        pct : bool
            Give the rank as a share up to 1, not as a count from 1.
        """
        return self._statistic("rank", pct=pct)

    def argmax(self) -> F:
        """Find the place of the largest value: 0 for the window's oldest. Of equal ones, the first counts."""
        return self._statistic("argmax")

    def argmin(self) -> F:
        """Find the place of the smallest value, as in `argmax`."""
        return self._statistic("argmin")

    def slope(self) -> F:
        """Fit a straight line to the window, and take its rise per period."""
        return self._statistic("slope")

    def r2(self) -> F:
        """Take the R² of that line. It is missing for a constant window."""
        return self._statistic("r2")

    def residual(self) -> F:
        """Take the last value less that line's."""
        return self._statistic("residual")

    def decay(self) -> F:
        """Take a mean with linear weights: `window` for the newest period, down to 1 for the oldest."""
        return self._statistic("decay")

    def cov(self, other: F) -> F:
        """Take the covariance with another feature.

        Parameters
        ----------
        other : Feature
            A series or panel of the same frequency.
        """
        return self._statistic("cov", other)

    def corr(self, other: F) -> F:
        """Take the correlation with another feature.

        Parameters
        ----------
        other : Feature
            A series or panel of the same frequency.
        """
        return self._statistic("corr", other)

    def beta(self, other: F) -> F:
        """Take the slope of a regression on another feature.

        Parameters
        ----------
        other : Feature
            A series or panel of the same frequency.
        """
        return self._statistic("beta", other)


@dataclass(frozen=True)
class EwmWindow(_Window[F]):
    """Exponentially weighted windows over the whole vintage."""

    _build: Callable[..., F]
    options: dict[str, Any]

    def _statistic(self, name: str) -> F:
        try:
            pd.Series([0.0]).ewm(**self.options).mean()
        except (TypeError, ValueError) as error:
            raise InputError(
                f".ewm() cannot use {self.options}: {error}. Write it like .ewm(span=12)."
            ) from None
        return self._build(Ewm, name, tuple(self.options.items()))

    mean, std, var = _method("mean"), _method("std"), _method("var")


@dataclass(frozen=True)
class Resampler(_Window[F]):
    """The values inside each slower period. `sum` and `compound` need every month or quarter of it."""

    _build: Callable[..., F]
    freq: str

    def _statistic(self, name: str) -> F:
        return self._build(Resample, self.freq, name)

    first, last, mean = _method("first"), _method("last"), _method("mean")
    min, max, median = _method("min"), _method("max"), _method("median")
    sum, compound = _method("sum"), _method("compound")
    std, var = _method("std"), _method("var")
