"""Models that are handed all that was published by a date, ragged edge and all, in place of rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from quantml.errors import InputError
from quantml.execution.binding import bound
from quantml.execution.shared import KeepsBound, running
from quantml.features.feature import Feature
from quantml.features.targets import Target


@dataclass(frozen=True, eq=False)
class Vintage:
    """A study's series as they were known at the end of one day.

    Each is a Series by period that ends with its own last published one. A gap inside it is NaN.

    Attributes
    ----------
    date : Timestamp
        The day of the decision, or of the fit.
    period : Period
        The period to forecast. For a sum or mean over several, it is the last of them.
    periods : PeriodIndex
        All the periods that the target covers.
    how : str
        What the target takes of those, as given to `qm.ahead`.
    target : Series
        The series that the target looks ahead at.
    features : dict of Series
        The study's features, by name. Those with no value yet are left out.
    """

    date: pd.Timestamp
    periods: pd.PeriodIndex
    how: str
    target: pd.Series
    features: dict[str, pd.Series]

    @property
    def period(self) -> pd.Period:
        """The last of `periods`."""
        return self.periods[-1]

    def frame(self, freq: str = "M") -> pd.DataFrame:
        """Return the features of one frequency as a frame of period by name.

        Parameters
        ----------
        freq : str
            Such as "M" or "Q".
        """
        own = {name: values for name, values in self.features.items() if frequency(values) == freq[0]}
        if not own:
            raise InputError(f"No feature has the frequency {freq!r}. Add one, or use vintage.features.")
        return pd.DataFrame(own).sort_index()


class VintageModel:
    """The base class of a model that is estimated on one vintage, and then forecasts from later ones.

    A study calls `fit` on each `refit` date and `forecast` on each decision date. If there is nothing to
    keep between the two, put a plain function of the `Vintage` in `models=`.

    Examples
    --------
    >>> class Mean(VintageModel):
    ...     def fit(self, vintage):
    ...         return vintage.target.mean()
    ...     def forecast(self, fitted, vintage):
    ...         return fitted
    """

    def check(self, features: Mapping[str, Feature], target: Target) -> None:
        """Raise an error, as a study is built, if the model cannot work with its `features` and `target`.

        Parameters
        ----------
        features : dict of Feature
            The study's features, by name.
        target : Target
            The study's target.
        """

    def fit(self, vintage: Vintage) -> Any:
        """Return whatever is estimated from `vintage`, and leave the model itself unchanged.

        Parameters
        ----------
        vintage : Vintage
            The series as known on the fit's date.
        """
        return None

    def forecast(self, fitted: Any, vintage: Vintage) -> float:
        """Return the forecast, as one number in the target's units.

        Parameters
        ----------
        fitted : object
            What the latest `fit` returned.
        vintage : Vintage
            The series as known on the decision's date.
        """
        raise InputError(f"{type(self).__name__} needs a method forecast(self, fitted, vintage). Add one.")


@dataclass(frozen=True)
class VintageFunction(VintageModel, KeepsBound):
    """The user's own function from a `Vintage` to a forecast."""

    function: Callable[[Vintage], float]

    def forecast(self, fitted: Any, vintage: Vintage) -> float:
        with running(self.function):
            return self.function(vintage)


def as_model(model: Any) -> Any:
    """A plain function as a vintage model, bound to the values that it sees now; anything else as it is."""
    is_function = callable(model) and not isinstance(model, type) and not hasattr(model, "fit")
    return VintageFunction(bound(model)) if is_function else model


def frequency(series: pd.Series) -> str:
    """The first letter of the frequency of a Series by period. pandas calls a half-year 6M."""
    spelling = str(series.index.freqstr)
    return {"6M": "S", "2W": "B"}.get(spelling[:2], spelling[0])
