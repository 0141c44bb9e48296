"""Permutation importance and partial dependence for the report, at the price of one fit a model.

1. Take the best few models that have no coefficients.
2. Take the fit in force two thirds of the way through the outcomes. Sizes, never a clock, decide whether it
   is too costly to make again, so that a report repeats exactly.
3. Make it again, and judge it on a seeded sample of the rows from its date on.

The result is tables, which are saved with what the model learnt. `quantml.report.effects` describes them.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sized
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.metrics.date_blocks import date_bounds

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from quantml.walkforward.loop import Run

Tables = dict[str, pd.DataFrame]

_MOST_MODELS = 3
_MOST_VALUES = 200_000  # training rows, times features, times the candidates of a search
_MOST_KERNEL_ROWS = 3000  # a kernel's time grows with the square of the rows or faster
_MOST_FEATURES = 200  # each costs a forecast of the sample
_MOST_ROWS, _FEWEST_ROWS = 1000, 20
_MOST_DATES = 40  # for a model that forecasts each date in a call of its own
_MOST_REPEATS, _SHUFFLES = 5, 60  # many features get fewer shuffles each
_CURVES, _POINTS = 2, 10


class _LeftOutError(Exception):
    """Why a model's effects are not shown, as a clause of the report."""


def measure(runs: Mapping[str, Run], outcomes: pd.Series) -> dict[str, Tables]:
    """The tables of each model that has no coefficients. `runs` come best first."""
    names = [name for name, run in runs.items() if run.coefficients is None]
    rest = _left_out(f"only the best {_MOST_MODELS} models without coefficients are fitted again")
    return {
        name: _attempt(runs[name], outcomes) if place < _MOST_MODELS else rest
        for place, name in enumerate(names)
    }


def _attempt(run: Run, outcomes: pd.Series) -> Tables:
    try:
        with warnings.catch_warnings(action="ignore"):  # the run has given the estimator's warnings
            return _measure(run, outcomes.to_numpy())
    except _LeftOutError as reason:
        return _left_out(str(reason))
    except Exception as error:  # a user's estimator may refuse altered rows, which must not cost the report
        return _left_out(f"fitting again or forecasting altered rows failed ({type(error).__name__})")


def _left_out(reason: str) -> Tables:
    return {"effects_left_out": pd.DataFrame({"reason": [reason]})}


def _measure(run: Run, outcomes: np.ndarray) -> Tables:
    from quantml.results.standin import stand_in

    if run.forecasts.columns.name == "quantile":
        raise _LeftOutError("another fit for each quantile could be slow")
    plan = run.job.plan
    known = np.flatnonzero(~np.isnan(outcomes))
    known += plan.serves[0]
    k = _chosen_fit(run, known)
    _require_cheap(run, k)
    later = known[known.searchsorted(plan.serves[k]) :]
    sample = _sample(run, later)
    X = plan.rows.frame(sample)
    y = pd.Series(outcomes[sample - plan.serves[0]], X.index)
    repeats = min(max(_SHUFFLES // X.shape[1], 1), _MOST_REPEATS)
    basis = {
        "fitted_at": periods.day_text(plan.day[k]),
        "training_rows": plan.size[k],
        "later_rows": len(later),
        "rows": len(sample),
        "first": periods.day_text(plan.rows.day[later[0]]),
        "last": periods.day_text(plan.rows.day[later[-1]]),
        "repeats": repeats,
        "outcomes_vary": y.nunique() > 1,
    }
    fitted = stand_in(run.fit_on(int(plan.day[k])))
    return {"effects_basis": pd.DataFrame([basis]), **_effects(fitted, X, y, repeats)}


def _sample(run: Run, later: np.ndarray) -> np.ndarray:
    """A seeded sample of the later rows; of whole dates, if a forecast may depend on the other rows."""
    from quantml.models.batches import is_row_wise
    from quantml.models.estimators import SEED

    random = np.random.default_rng(SEED)
    if is_row_wise(run.job.model):
        return np.sort(random.choice(later, min(len(later), _MOST_ROWS), replace=False))
    day = run.job.plan.rows.day[later]
    days = np.unique(day)
    count = min(len(days), _MOST_DATES, max(_MOST_ROWS * len(days) // len(later), 2))
    return later[np.isin(day, random.choice(days, count, replace=False))]


def _chosen_fit(run: Run, known: np.ndarray) -> int:
    """The last fit by two thirds of the `known` rows' dates, or else the first after; never a base rate."""
    plan = run.job.plan
    is_fitted = np.array(run.outputs.flags or [""] * len(plan)) == ""
    if not is_fitted.any():
        raise _LeftOutError("every fit forecast a base rate")
    followers = len(known) - np.searchsorted(known, plan.serves[:-1])
    usable = np.flatnonzero(is_fitted & (followers >= _FEWEST_ROWS))
    if not len(usable):
        raise _LeftOutError(f"no fit is followed by {_FEWEST_ROWS} rows with an outcome")
    bounds = date_bounds(plan.rows.index)
    days = plan.rows.day[bounds[:-1]][np.diff(known.searchsorted(bounds)) > 0]
    earlier = usable[plan.day[usable] <= days[2 * len(days) // 3]]
    return int(earlier[-1] if len(earlier) else usable[0])


def _require_cheap(run: Run, k: int) -> None:
    from quantml.models.compat import GAUSSIAN_PROCESSES, SUPPORT_VECTOR_MACHINES, is_a
    from quantml.models.estimators import parts

    kernels = (*SUPPORT_VECTOR_MACHINES, *GAUSSIAN_PROCESSES, "KernelRidge")
    rows, features = int(run.job.plan.size[k]), len(run.job.plan.rows.columns)
    if features > _MOST_FEATURES:
        raise _LeftOutError(f"shuffling each of {features:,} features would be slow")
    if rows > _MOST_KERNEL_ROWS and any(is_a(part, *kernels) for part in parts(run.job.model)):
        raise _LeftOutError(f"another fit of a kernel on {rows:,} rows could be slow")
    candidates = _candidates(run.job.model)
    if rows * features * candidates > _MOST_VALUES:
        search = f", searching {candidates:,} settings," if candidates > 1 else ""
        raise _LeftOutError(f"another fit on {rows:,} rows{search} could be slow")


def _candidates(model: BaseEstimator) -> int:
    """How many settings one fit tries, searches within searches included."""
    from quantml.models.estimators import grids, parts

    return prod(
        getattr(part, "n_iter", None) or sum(prod(map(_choices, grid.values())) for grid in grids(part))
        for part in parts(model)
        if grids(part)
    )


def _choices(values: object) -> int:
    """A distribution has no length, and counts as ten draws, as in a default random search."""
    return len(values) if isinstance(values, Sized) else 10


def _effects(fitted: BaseEstimator, X: pd.DataFrame, y: pd.Series, repeats: int) -> Tables:
    from quantml.metrics.diagnostics import partial_dependence, permutation_importance

    importance = permutation_importance(fitted, X, y, repeats)
    rises = importance["importance"]
    if not np.isfinite(rises).all():
        raise _LeftOutError("some of the later rows got no finite forecast")
    used = rises[(rises != 0) & (X.nunique() > 1)]
    if used.empty:
        raise _LeftOutError("shuffling a feature made no difference to the errors of the fit that was tried")
    curves = {name: partial_dependence(fitted, X, name, _POINTS) for name in used.nlargest(_CURVES).index}
    dependence = pd.concat(curves, names=["feature", "value"])
    return {
        "permutation_importance": importance,
        "partial_dependence": dependence.rename(columns=_heading),
    }


def _heading(column: str | float) -> str:
    return column if isinstance(column, str) else f"Class {column:g}"
