"""A first look at the features. Each table has a row per feature."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from quantml.errors import InputError, require_choice
from quantml.inputs.values import Values
from quantml.metrics.diagnostics.inputs import numeric_frame
from quantml.tracebacks import entry_point

_FEWEST_PERIODS = 20


@entry_point
def describe(X: Values) -> pd.DataFrame:
    """Count, mean, standard deviation, extremes, quantiles, skew, excess kurtosis and the share missing.

    Parameters
    ----------
    X : DataFrame
        A column per feature.

    Examples
    --------
    >>> describe(pd.DataFrame({"a": [None, None, 2, 4]})).loc["a", ["count", "mean", "missing"]].tolist()
    [2.0, 3.0, 0.5]
    """
    frame = numeric_frame(X)
    table = frame.describe([0.01, 0.25, 0.5, 0.75, 0.99]).T.astype({"count": int})
    return table.assign(skew=frame.skew(), kurtosis=frame.kurt(), missing=frame.isna().mean())


@entry_point
def correlation(X: Values, method: str = "pearson") -> pd.DataFrame:
    """Feature by feature, "pearson" or "spearman", each pair over the rows that both have.

    Parameters
    ----------
    X : DataFrame
        A column per feature.
    method : {"pearson", "spearman"}
        Whether values or their ranks are correlated.
    """
    require_choice("method", method, ("pearson", "spearman"))
    return numeric_frame(X).corr(method)


@entry_point
def variance_inflation(X: Values) -> pd.DataFrame:
    """`vif` is 1 / (1 - R²) of each feature on the others and a constant, over the complete rows.

    It is infinite for a feature that the others determine, and missing for a constant or empty one.

    Parameters
    ----------
    X : DataFrame
        A column per feature.
    """
    frame = numeric_frame(X)
    complete = frame.dropna(axis=1, how="all").dropna()
    if len(complete) <= complete.shape[1]:
        raise InputError(
            f"X has {len(complete)} complete rows for {complete.shape[1]} features. Impute, or add rows."
        )
    varying = complete.loc[:, complete.max() > complete.min()]
    scores = ((varying - varying.mean()) / varying.std(ddof=0)).to_numpy(float)
    spread, directions = np.linalg.eigh(scores.T @ scores / len(scores))
    flat = spread < 1e-12
    factors = (directions[:, ~flat] ** 2 / spread[~flat]).sum(axis=1)
    factors[(directions[:, flat] ** 2).sum(axis=1) > 1e-10] = np.inf
    return pd.DataFrame({"vif": factors}, varying.columns).reindex(frame.columns)


@entry_point
def stationarity(X: Values) -> pd.DataFrame:
    """Augmented Dickey-Fuller (null: a unit root) and KPSS (null: stationary) tests, each with a constant.

    `verdict` is "stationary" or "unit root" where the two agree at 5%, else "unclear"; a feature that is
    constant or has under 20 values is "untested". NaN is skipped. A panel's mean on each date is tested.

    Parameters
    ----------
    X : DataFrame
        A column per feature.
    """
    from quantml.models.validation import row_dates

    frame = numeric_frame(X)
    dates = row_dates(frame)
    frame = frame if dates is None else frame.groupby(dates).mean()
    rows = [_unit_root_tests(column.dropna().to_numpy()) for _, column in frame.items()]
    return pd.DataFrame(rows, frame.columns, ["adf", "adf_p_value", "kpss", "kpss_p_value", "verdict"])


def _unit_root_tests(values: np.ndarray) -> tuple[Any, ...]:
    from arch.unitroot import ADF, KPSS
    from arch.utility.exceptions import InfeasibleTestException

    untested = (np.nan, np.nan, np.nan, np.nan, "untested")
    if len(values) < _FEWEST_PERIODS or not np.ptp(values):
        return untested
    values = (values - values.mean()) / values.std()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A straight line fits exactly, which the verdict shows.
            adf, kpss = ADF(values), KPSS(values)
            figures = adf.stat, adf.pvalue, kpss.stat, kpss.pvalue
    except (InfeasibleTestException, np.linalg.LinAlgError):
        return untested
    verdicts = {(True, False): "stationary", (False, True): "unit root"}
    return *figures, verdicts.get((adf.pvalue < 0.05, kpss.pvalue < 0.05), "unclear")
