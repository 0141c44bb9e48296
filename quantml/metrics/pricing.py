"""Tests of asset-pricing models: Fama-MacBeth regressions, the GRS test and spanning regressions."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from quantml.clock.periods import Floats
from quantml.errors import InputError, require_count
from quantml.inputs.labels import date_codes
from quantml.inputs.tables import aligned, complete
from quantml.inputs.values import Columns, Table, Values, named_columns
from quantml.metrics import overlap
from quantml.tracebacks import entry_point


@entry_point
def fama_macbeth(
    y: Table, X: Columns, lags: int | None = None, *, weights: Table | None = None, horizon: int = 1
) -> pd.DataFrame:
    """Regress outcomes on characteristics date by date, and test the mean of each slope.

    Parameters
    ----------
    y : Series or DataFrame
        By (date, entity), or as dates by entity: the outcome that follows each date, such as next month's
        return. `qm.fama_macbeth` lines this up from features.
    X : DataFrame, Series or dict
        By (date, entity), a column for each characteristic as known on that date; or a dict of frames of
        dates by entity. A constant is added.
    lags : int, optional
        The lags of the Newey-West standard errors; by default they follow the sample and the horizon. With 0
        the errors are Fama and MacBeth's own.
    weights : Series or DataFrame, optional
        Such as market values, for weighted least squares.
    horizon : int
        How many dates one outcome spans.

    Returns
    -------
    DataFrame
        By term, from `const`: the mean slope as `estimate`, its `t` and two-sided `p_value`. The other
        columns describe the whole: the mean `r2`, the `periods` and rows (`n`) used, and the rows with an
        outcome that were `left_out`, for a missing value or because their date cannot tell the slopes apart.

    Examples
    --------
    >>> rows = pd.MultiIndex.from_product([pd.period_range("2020-01", periods=3, freq="M"), list("ABC")])
    >>> X = pd.DataFrame({"size": [1.0, 2, 3] * 3}, rows)
    >>> y = X["size"] * np.repeat([0.01, 0.02, 0.03], 3)
    >>> fama_macbeth(y, X, lags=0).loc["size", ["estimate", "t"]].round(3).tolist()
    [0.02, 3.464]
    """
    _check_lags(lags)
    require_count("horizon", horizon)
    terms = _columns(X, "X")
    if "const" in terms:
        raise InputError("X has a column 'const', but a constant is added for you. Drop it.")
    inputs = {"y": y, "weights": 1.0 if weights is None else weights}
    inputs |= {f"X[{name!r}]": values for name, values in terms.items()}
    index, arrays = aligned({what: by_row(values) for what, values in inputs.items()})
    if index.nlevels != 2:
        raise InputError("Fama-MacBeth compares entities on each date. Index y and X by (date, entity).")
    if (arrays[1] < 0).any():
        raise InputError("weights holds a negative value. Correct it.")
    rows = np.flatnonzero(complete(arrays) & (arrays[1] > 0))
    by_date = pd.Series(rows).groupby(date_codes(index, "y")[0][rows])
    fits = [_cross_section(*(array[own.to_numpy()] for array in arrays)) for _, own in by_date]
    found = np.array([fit for fit in fits if fit is not None])
    if len(found) < 2:
        raise InputError(
            f"{len(found)} dates can tell the slopes of {list(terms)} apart, and two are needed. Each needs "
            "more entities than terms, and no characteristic that is constant or a mix of the others."
        )
    table = pd.DataFrame(
        [regression(slope, np.empty((len(slope), 0)), lags, horizon)[0][0] for slope in found.T[2:]],
        pd.Index(["const", *terms], name="term"),
        _TESTED,
    )
    used, known = int(found[:, 0].sum()), np.count_nonzero(~np.isnan(arrays[0]))
    return table.assign(r2=pd.Series(found[:, 1]).mean(), periods=len(found), n=used, left_out=known - used)


def _cross_section(y: Floats, weights: Floats, *columns: Floats) -> Floats | None:
    """One date's number of rows, R² and coefficients; None if they cannot be told apart."""
    X = np.column_stack(columns)
    if len(y) <= len(columns) + 1 or not np.ptp(X, axis=0).all():
        return None
    centre, level, root = np.average(X, 0, weights), np.average(y, 0, weights), np.sqrt(weights)
    X, y = (X - centre) * root[:, None], (y - level) * root
    scale = np.linalg.norm(X, axis=0)  # so that units, such as dollars of market value, cost no digits
    slopes, squares, rank, _ = np.linalg.lstsq(X / scale, y, rcond=1e-10)
    if rank < len(columns):
        return None
    r2 = 1 - squares[0] / (y @ y) if y.any() else np.nan
    return np.array([len(y), r2, level - centre @ (slopes / scale), *slopes / scale])


@entry_point
def grs(excess: Columns, factors: Columns) -> pd.Series:
    """Test whether some portfolios' alphas are all zero, as Gibbons, Ross and Shanken (1989) do.

    The test is exact for errors that are normal and independent over time.

    Parameters
    ----------
    excess : DataFrame, Series, dict or Feature
        Period by portfolio: returns less the risk-free rate.
    factors : DataFrame, Series or dict
        Period by factor: excess or long-short returns. Only periods with every return are used.

    Returns
    -------
    Series
        The F `statistic` and its `p_value`, the degrees of freedom `df1` and `df2`, the `mean_abs_alpha` per
        period, and the number of periods `n`.

    Examples
    --------
    >>> returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.04, (120, 4)), columns=list("MABC"))
    >>> bool(grs(returns[["A", "B", "C"]], returns[["M"]])["p_value"] > 0.05)
    True
    """
    Y, F = shared_periods(_columns(excess, "excess"), factor_columns(factors))
    (n, assets), count = Y.shape, F.shape[1]
    if n <= assets + count:
        raise InputError(
            f"The GRS test needs more periods than portfolios and factors together, but {n} periods have all "
            f"{assets + count} returns. Use fewer portfolios or a longer sample."
        )
    design = _design(F)
    slopes = np.linalg.lstsq(design, Y, rcond=None)[0]
    alpha, errors, mean = slopes[0], Y - design @ slopes, F.mean(axis=0)
    if np.linalg.matrix_rank(errors, 1e-10 * np.linalg.norm(Y)) < assets:
        raise InputError("One of the portfolios is a mix of the others and the factors. Drop it.")
    squared_sharpe = mean @ np.linalg.solve((F - mean).T @ (F - mean) / n, mean)
    df = n - assets - count
    statistic = df / assets * alpha @ np.linalg.solve(errors.T @ errors / n, alpha) / (1 + squared_sharpe)
    test = {"statistic": statistic, "p_value": stats.f.sf(statistic, assets, df), "df1": assets, "df2": df}
    return pd.Series(test | {"mean_abs_alpha": np.abs(alpha).mean(), "n": n}, name="GRS")


@entry_point
def spanning(returns: Columns, factors: Columns | None = None, lags: int | None = None) -> pd.DataFrame:
    """Regress each of some returns on factors. An alpha near zero means that the factors span it.

    Parameters
    ----------
    returns : DataFrame, Series, dict or Feature
        Period by factor or portfolio: excess or long-short returns.
    factors : DataFrame, Series or dict, optional
        Likewise. Without them, each column of `returns` is regressed on the others.
    lags : int, optional
        The lags of the Newey-West standard errors; by default they follow the sample. With 0 the errors are
        those of ordinary least squares.

    Returns
    -------
    DataFrame
        Rows: `alpha` per period, and each factor. Columns, by (regression, statistic): `estimate`, `t`,
        `p_value`, `r2` and the number of periods `n`.

    Examples
    --------
    >>> returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.04, (120, 3)), columns=list("MSV"))
    >>> spanning(returns)["V"].dropna().index.tolist()
    ['alpha', 'M', 'S']
    """
    _check_lags(lags)
    tested = factor_columns(returns, "returns")
    given = tested if factors is None else factor_columns(factors)
    tables = {}
    for name, values in tested.items():
        others = {key: factor for key, factor in given.items() if factors is not None or key != name}
        if not others:
            raise InputError("spanning() has one series, and nothing to regress it on. Pass factors= too.")
        y, F = shared_periods({name: values}, others)
        found, r2 = regression(y[:, 0], F, lags)
        tables[name] = pd.DataFrame(found, ["alpha", *others], _TESTED).assign(r2=r2, n=len(y))
    return pd.concat(tables, axis=1).reindex(pd.Index(["alpha", *given], name="term"))


_TESTED = ["estimate", "t", "p_value"]


def regression(y: Floats, F: Floats, lags: int | None, horizon: int = 1) -> tuple[Floats, float]:
    """By coefficient, from the constant: its estimate, t and p-value. Also the R²."""
    from statsmodels.regression.linear_model import OLS

    if len(y) <= F.shape[1] + 1:
        return np.full((F.shape[1] + 1, 3), np.nan), np.nan
    fit = OLS(y, _design(F)).fit()
    if not fit.ssr > 1e-20 * (y @ y):  # a perfect fit has no error to judge it by
        return np.column_stack([fit.params, np.full((len(fit.params), 2), np.nan)]), 1.0
    if lags is not None and lags >= len(y):
        raise InputError(f"lags={lags} must be below the number of periods, {len(y)}. Lower it.")
    lags = overlap.bandwidth(fit.resid, horizon) - 1 if lags is None else lags
    tested = fit.get_robustcov_results("HAC", maxlags=lags, use_t=True) if lags else fit
    return np.column_stack([fit.params, tested.tvalues, tested.pvalues]), fit.rsquared


def _design(F: Floats) -> Floats:
    design = np.column_stack([np.ones(len(F)), F])
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise InputError("One of the factors is constant or a mix of the others. Drop it.")
    return design


def _check_lags(lags: int | None) -> None:
    if lags is not None:
        require_count("lags", lags, 0)


def by_row(values: Any) -> Values:
    """A frame of dates by entity as a Series by (date, entity); anything else as it is."""
    if hasattr(values, "as_of") or hasattr(values, "looks_ahead"):
        raise InputError("This function takes pandas objects. For features, use qm.fama_macbeth.")
    is_wide = isinstance(values, pd.DataFrame) and values.index.nlevels == 1
    return values.stack().dropna() if is_wide else values


def _columns(table: Columns, what: str) -> dict[Hashable, Values]:
    table = pd.DataFrame(table) if isinstance(table, np.ndarray) else table
    return named_columns(table.as_of() if hasattr(table, "as_of") and what != "X" else table, what)


def factor_columns(table: Columns, what: str = "factors") -> dict[Hashable, Values]:
    """The factors by name. The risk-free rate, which French's files hold beside them, is refused."""
    named = _columns(table, what)
    for name in named:
        if str(name).lower().rpartition("/")[2] in ("rf", "alpha"):
            raise InputError(f"{name!r} in {what} is no factor. Drop that column.")
    return named


def shared_periods(
    first: Mapping[Hashable, Values], second: Mapping[Hashable, Values]
) -> tuple[Floats, Floats]:
    """Two sets of series as matrices, on the periods in which all have a value. Features are as known now."""
    named = {
        f"{what} {name!r}": values.as_of() if hasattr(values, "as_of") else values
        for what, columns in (("The return", first), ("The factor", second))
        for name, values in columns.items()
    }
    index, arrays = aligned(named, sample=False)
    rows = np.flatnonzero(complete(arrays))
    table = np.column_stack(arrays)[rows[np.argsort(date_codes(index)[0][rows])]]
    return table[:, : len(first)], table[:, len(first) :]
