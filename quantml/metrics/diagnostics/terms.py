"""Standard errors for the terms of a linear model on dated rows, whose outcomes may overlap.

1. Fit least squares, a logit or a probit, without a penalty.
2. Find each row's influence on each estimate, and add it up by date, so that entities may move together.
3. An estimate's error is the sum of that series, whose variance `quantml.metrics.overlap` measures.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, log_ndtr, stdtr

from quantml.errors import InputError, require_count
from quantml.metrics import overlap
from quantml.metrics.diagnostics.inputs import INTERCEPT
from quantml.models.linear import Probit, plain_logit

_FLAT = 1e-11
_LEAST_INFORMATION = 0.01  # per standard deviation. With less, a feature separates the classes


def term_table(
    X: pd.DataFrame,
    y: np.ndarray,
    days: np.ndarray,
    weights: np.ndarray,
    *,
    link: str | None,
    horizon: int,
    lags: int | None,
) -> pd.DataFrame:
    """By term, `estimate`, `se`, `t`, `p_value` and `df`; missing for a term that the rows cannot determine.

    `link` is "logit", "probit", or None for least squares. `horizon` is how many dates an outcome spans.
    """
    values, dates = X.to_numpy(float), np.unique(days, return_inverse=True)[1]
    varies = np.ptp(values, axis=0) > 1e-12 * np.abs(values).max(axis=0)
    _require_enough(values[:, varies], dates.max() + 1, horizon, lags)
    centre, scale = values.mean(axis=0), np.where(varies, values.std(axis=0), np.inf)
    design = np.column_stack([np.ones(len(y)), (values - centre) / scale])
    estimates, residuals, curvature = _fit(design, y, weights, link)
    spread, directions = np.linalg.eigh((design.T * (weights * curvature)) @ design)
    known = spread > max(_FLAT * spread.max(), _LEAST_INFORMATION if link else 0)
    # From the standardised terms to those of X.
    back = np.vstack([np.append(1, -centre / scale), np.diag(np.append(0, 1 / scale))[1:]]) @ directions
    scores = pd.DataFrame(design * (weights * residuals)[:, None]).groupby(dates).sum().to_numpy()
    influence = (back[:, known] / spread[known]) @ (scores @ directions[:, known]).T
    errors, df = np.array([_standard_error(series, horizon, lags) for series in influence]).T
    table = pd.DataFrame(
        {"estimate": back @ directions.T @ estimates, "se": errors}, pd.Index([INTERCEPT, *X], name="term")
    )
    table["t"] = table["estimate"] / table["se"]
    table = table.assign(p_value=2 * stdtr(df, -table["t"].abs()), df=df)
    is_determined = np.linalg.norm(back[:, ~known], axis=1) < 1e-2 * np.linalg.norm(back, axis=1)
    return table.where(pd.Series(is_determined, table.index), axis=0)


def _require_enough(values: np.ndarray, dates: int, horizon: int, lags: int | None) -> None:
    if lags is not None:
        require_count("lags", lags, 0)
        if lags >= dates:
            raise InputError(f"lags={lags} is too many for {dates} dates. Use fewer.")
    if len(values) < 2 * (values.shape[1] + 1) or dates < overlap.FEWEST_SPANS * horizon:
        raise InputError(
            f"{len(values):,} rows on {dates:,} dates are too few for standard errors of {values.shape[1]:,} "
            f"features at a horizon of {horizon}. Use a longer window, or fewer features."
        )


def _fit(design: np.ndarray, y: np.ndarray, weights: np.ndarray, link: str | None) -> tuple[np.ndarray, ...]:
    """The estimates, and by row the slope and curvature of the log likelihood along the linear score."""
    if link is None:
        root = np.sqrt(weights)
        estimates = np.linalg.lstsq(design * root[:, None], y * root, _FLAT**0.5)[0]
        return estimates, y - design @ estimates, np.ones(len(y))
    fitted = (plain_logit() if link == "logit" else Probit()).fit(design[:, 1:], y, weights)
    estimates, sign = np.append(fitted.intercept_, fitted.coef_), 2.0 * y - 1
    margin = sign * (design @ estimates)
    if link == "logit":
        return estimates, sign * expit(-margin), expit(margin) * expit(-margin)
    hazard = np.exp(-(margin**2) / 2 - log_ndtr(margin)) / np.sqrt(2 * np.pi)
    return estimates, sign * hazard, hazard * (hazard + margin)


def _standard_error(influence: np.ndarray, horizon: int, lags: int | None) -> tuple[float, float]:
    """The standard error of the series' sum, and its degrees of freedom."""
    if overlap.is_flat(influence):
        return np.nan, np.nan
    if lags is not None:
        return np.sqrt(overlap.newey_west_variance(influence, lags) * len(influence)), np.inf
    error, df = overlap.standard_error(influence, overlap.autocorrelation_time(influence, horizon))
    return error * len(influence), df
