"""In-sample inference for least squares, logit and probit, by statsmodels."""

import warnings
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from quantml.errors import InputError, require_choice, require_count
from quantml.inputs.values import Values
from quantml.metrics.diagnostics.features import variance_inflation
from quantml.metrics.diagnostics.inputs import INTERCEPT, labelled_rows, numeric_frame
from quantml.metrics.overlap import bandwidth
from quantml.models.validation import date_numbers
from quantml.text import text_table
from quantml.tracebacks import entry_point


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A fitted regression as tables. `fitted` and `residuals` have one value for each row used.

    Parameters
    ----------
    coefficients : DataFrame
        A row per term: `coefficient`, then `se`, `t` and `p_value`, then the same with `hac_`.
    statistics : Series
        Measures of the whole fit, such as `n`, `aic` and `bic`.
    fitted, residuals : Series
        In date order. For logit and probit, the probability and the outcome less it.
    residual_tests : DataFrame, optional
        For least squares, by test: its `null` hypothesis, `statistic` and `p_value`.
    marginal_effects : DataFrame, optional
        For logit and probit, by feature: the average `effect`, its `se` and its `hac_se`.
    """

    coefficients: pd.DataFrame
    statistics: pd.Series
    fitted: pd.Series
    residuals: pd.Series
    residual_tests: pd.DataFrame | None = None
    marginal_effects: pd.DataFrame | None = None

    def _tables(self) -> dict[str, pd.DataFrame]:
        shown = (field.name for field in fields(self) if field.name not in ("fitted", "residuals"))
        tables = {name.replace("_", " ").capitalize(): getattr(self, name) for name in shown}
        return {title: pd.DataFrame(table) for title, table in tables.items() if table is not None}

    def __repr__(self) -> str:
        write = partial(text_table, formats=".6g", width=None, max_chars=None)
        return "\n\n".join(f"{title}\n{write(table)}" for title, table in self._tables().items())

    def _repr_html_(self) -> str:
        write = partial(pd.DataFrame.to_html, float_format="{:.6g}".format)
        return "".join(f"<h4>{title}</h4>{write(table)}" for title, table in self._tables().items())


@entry_point
def regression_summary(
    X: Values, y: Values, *, horizon: int = 1, lags: int | None = None, full: Values | None = None
) -> Summary:
    """Least squares of y on X and a constant, over the complete rows.

    HAC errors are Newey-West, or Driscoll-Kraay where rows share dates. Their `lags` follow the residuals
    and `horizon`, the number of dates that one outcome spans. Cp is (RSS + 2 d s²) / n for d features,
    where s² is the error variance given the larger frame `full` (by default, X). AIC and BIC are from the log
    likelihood.

    Parameters
    ----------
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    horizon : int, default 1
        How many dates one outcome spans.
    lags : int, optional
        The lags of the HAC errors, in place of the automatic choice.
    full : DataFrame, optional
        A larger set of features, whose error variance Mallows' Cp uses.

    Examples
    --------
    >>> summary = regression_summary(pd.DataFrame({"x": [0, 1, 2, 3]}), [1, 3, 4, 8])
    >>> summary.coefficients["coefficient"].round(1)
    (intercept)    0.7
    x              2.2
    Name: coefficient, dtype: float64
    """
    from statsmodels.regression.linear_model import OLS

    design, outcome, scale = _design(X, y)
    outcome = numeric_frame(outcome, "y").iloc[:, 0]
    fit = OLS(outcome.to_numpy(), design.to_numpy()).fit()
    errors, lags = _hac(design, fit.resid, horizon, lags)
    robust = fit.model.fit(**errors)
    n, d = len(design), design.shape[1] - 1
    noise = fit.scale if full is None else regression_summary(full, y).statistics["rse"] ** 2
    statistics = {
        "n": n,
        "r2": fit.rsquared,
        "adjusted_r2": fit.rsquared_adj,
        "f": fit.fvalue,
        "f_p_value": fit.f_pvalue,
        "mse": fit.ssr / n,
        "rmse": np.sqrt(fit.ssr / n),
        "rse": np.sqrt(fit.scale),
        "cp": (fit.ssr + 2 * d * noise) / n,
        "aic": fit.aic,
        "bic": fit.bic,
        "hac_lags": lags,
    }
    return Summary(
        _coefficients(fit, robust, scale),
        pd.Series(statistics, dtype=float, name="value"),
        pd.Series(fit.fittedvalues, design.index, name="fitted"),
        pd.Series(fit.resid, design.index, name="residual"),
        residual_tests=_residual_tests(design, fit.resid),
    )


@entry_point
def classification_summary(
    X: Values, y: Values, link: str = "logit", *, horizon: int = 1, lags: int | None = None
) -> Summary:
    """A "logit" or "probit" of the later of y's two classes (1, True, "Yes") on X and a constant.

    Errors are as in `regression_summary`, with normal p-values. `fitted` holds probabilities. A marginal
    effect is the change in probability per unit of the feature, averaged over the rows.

    Parameters
    ----------
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    link : {"logit", "probit"}
        The link function.
    horizon : int, default 1
        How many dates one outcome spans.
    lags : int, optional
        The lags of the HAC errors, in place of the automatic choice.
    """
    from statsmodels.discrete.discrete_model import Logit, Probit

    require_choice("link", link, ("logit", "probit"))
    design, outcome, scale = _design(X, y)
    classes, event = np.unique(outcome, return_inverse=True)
    if len(classes) != 2:
        raise InputError(f"y has {len(classes)} classes, not two. Test one against the rest, as in y == 1.")
    model = (Logit if link == "logit" else Probit)(event, design.to_numpy())
    fit = _maximise(model)
    chance = fit.predict()
    errors, lags = _hac(design, event - chance, horizon, lags)
    robust = _maximise(model, start_params=fit.params, **errors)
    n, share = len(event), event.mean()
    null = n * (share * np.log(share) + (1 - share) * np.log1p(-share))
    statistics = {
        "n": n,
        "log_likelihood": fit.llf,
        "deviance": -2 * fit.llf,
        "null_deviance": -2 * null,
        "mcfadden_r2": 1 - fit.llf / null,
        "likelihood_ratio": 2 * (fit.llf - null),
        "likelihood_ratio_p_value": chdtrc(fit.df_model, 2 * (fit.llf - null)),
        "aic": fit.aic,
        "bic": fit.bic,
        "hac_lags": lags,
    }
    plain, hac = fit.get_margeff(), robust.get_margeff()
    effects = pd.DataFrame({"effect": plain.margeff, "se": plain.margeff_se, "hac_se": hac.margeff_se})
    return Summary(
        _coefficients(fit, robust, scale),
        pd.Series(statistics, dtype=float, name="value"),
        pd.Series(chance, design.index, name="fitted"),
        pd.Series(event - chance, design.index, name="residual"),
        marginal_effects=effects.set_axis(scale.index[1:]).div(scale.iloc[1:], axis=0),
    )


def _design(X: Values, y: Values) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """A constant and the features over their deviations, so that any units solve; y; the deviations."""
    frame, outcome = labelled_rows(X, y)
    complete = frame.notna().all(axis=1).to_numpy()
    frame, outcome = frame[complete], outcome[complete]
    if len(frame) < frame.shape[1] + 2:
        raise InputError(
            f"X has {len(frame)} complete rows for {frame.shape[1]} features. Impute, or add rows."
        )
    if outcome.nunique() < 2:
        raise InputError("y takes only one value, so there is nothing to explain. Use more rows.")
    factors = variance_inflation(frame)["vif"]
    if redundant := list(factors.index[~np.isfinite(factors)]):
        raise InputError(
            f"These features are constant or follow from each other: {', '.join(map(repr, redundant))}. "
            "Drop the constant ones and one of each group; the intercept is added for you."
        )
    scale = pd.concat([pd.Series({INTERCEPT: 1.0}), frame.std()])
    design = np.column_stack([np.ones(len(frame)), frame]) / scale.to_numpy()
    return pd.DataFrame(design, frame.index), outcome, scale


def _hac(design: pd.DataFrame, residuals: Any, horizon: int, lags: int | None) -> tuple[dict[str, Any], int]:
    """The arguments of a statsmodels fit with HAC errors, and their lags."""
    times = date_numbers(design)
    if times[-1] == 0:  # One cross-section has nothing to correlate over.
        return {"cov_type": "HC0"}, 0
    if lags is None:
        lags = bandwidth(np.bincount(times, residuals) / np.bincount(times), horizon) - 1
    require_count("lags", lags, 0)
    if lags > times[-1]:
        raise InputError(f"lags={lags} is too many for {times[-1] + 1} dates. Use fewer.")
    settings = {"time": times, "maxlags": lags, "use_correction": False, "df_correction": False}
    return {"cov_type": "hac-groupsum", "cov_kwds": settings}, lags


def _maximise(model: Any, **settings: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its warnings all mean the failure that is raised below.
        try:
            fit = model.fit(disp=False, maxiter=100, **settings)
            if fit.mle_retvals["converged"] and np.isfinite(fit.bse).all():
                return fit
        except np.linalg.LinAlgError:
            pass
    raise InputError(
        "The features separate the classes, so the coefficients have no finite estimate. Drop the feature "
        'that does it, or use qm.model("ridge", "classification").'
    )


def _coefficients(fit: Any, robust: Any, scale: pd.Series) -> pd.DataFrame:
    columns = {"coefficient": fit.params / scale}
    for prefix, result in (("", fit), ("hac_", robust)):
        columns |= {f"{prefix}se": result.bse / scale, f"{prefix}t": result.tvalues}
        columns[f"{prefix}p_value"] = result.pvalues
    return pd.DataFrame(columns)


def _residual_tests(design: pd.DataFrame, residuals: np.ndarray) -> pd.DataFrame:
    """Autocorrelation is tested on each date's mean residual, which for a single series is the residual."""
    from statsmodels.stats.diagnostic import acorr_ljungbox, het_breuschpagan
    from statsmodels.stats.stattools import durbin_watson, jarque_bera

    times = date_numbers(design)
    series = np.bincount(times, residuals) / np.bincount(times)
    lags = min(10, len(series) // 5)

    def ljung_box(values: np.ndarray) -> Any:
        return acorr_ljungbox(values, lags=[lags]).iloc[0] if lags else (np.nan, np.nan)

    tests = {
        "Durbin-Watson": ("no autocorrelation (2)", durbin_watson(series) if lags else np.nan, np.nan),
        "Ljung-Box": ("no autocorrelation", *ljung_box(series)),
        "Breusch-Pagan": ("constant variance", *het_breuschpagan(residuals, design.to_numpy())[:2]),
        "McLeod-Li": ("no volatility clustering", *ljung_box(series**2)),
        "Jarque-Bera": ("normal errors", *jarque_bera(residuals)[:2]),
    }
    return pd.DataFrame.from_dict(tests, orient="index", columns=["null", "statistic", "p_value"])
