"""Fit one preparation step on training rows, and pass those and the rows to forecast through it.

The usual steps are done in NumPy, with the library's own order of sums: a tree breaks ties by the last digit.
Any other step, and any case that is not clear-cut, is fitted by its library.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from quantml.clock.periods import Floats
from quantml.models.batches import by_date
from quantml.models.compat import output_of
from quantml.walkforward.fast.design import Part
from quantml.walkforward.fast.sample import Moments, PlainFitNeededError, Sample
from quantml.walkforward.fast.solution import scaler_divisor
from quantml.walkforward.fast.solvers import MAX_GROWTH

Prepared = tuple[Sample, Sample]  # the training rows and those to forecast, after a step


@dataclass(frozen=True)
class _Naming:
    """Stands for a fitted step in the tracing of names."""

    get_feature_names_out: Callable[[np.ndarray], Sequence[str]]


def prepare(step: Part, train: Sample, test: Sample) -> Prepared:
    """Fit the step on `train`, and transform both."""
    if step.kind == "TransformedTargetRegressor":
        return _scaled_target(step.estimator.transformer, train), test
    twin = _TWINS.get(step.kind) if step.is_modelled and output_of(step.estimator) != "polars" else None
    if twin and train.is_numeric and test.is_numeric and (prepared := twin(step, train, test)):
        return prepared
    fitted, X = clone(step.estimator), train.handed(bare=False)
    y = train.y.copy() if train.scalings else pd.Series(train.y, train.index)
    with own_seed_only(step):
        output = (
            fitted.fit_transform(X, y) if hasattr(fitted, "fit_transform") else fitted.fit(X, y).transform(X)
        )
        return train.after(fitted, output), test.after(fitted, called(step, fitted.transform, test))


def called(part: Part, method: Callable[[Any], Any], rows: Sample, *, bare: bool = False) -> Any:
    """A fitted part's output for rows that it did not train on, a date at a time if it may mix them."""
    X = rows.handed(bare=bare)
    return method(X) if part.is_row_wise else by_date(method, X, rows.plan.rows.day[rows.rows])


@contextmanager
def own_seed_only(part: Part) -> Iterator[None]:
    """Give up on a part that draws on NumPy's global generator, as the order of the fits then counts."""
    before = None if part.reads_numbers_only else _global_state()
    yield
    if before is not None and before != _global_state():
        raise PlainFitNeededError


def _global_state() -> tuple[object, ...]:
    _, keys, *rest = np.random.get_state()
    return np.asarray(keys).tobytes(), *rest


def _both(
    step: Part,
    train: Sample,
    test: Sample,
    apply: Callable[[Floats], Floats],
    names: Callable[[Any], Any] | None = None,
    *,
    keeps_frames: bool = False,
) -> Prepared:
    """`names` gives the outputs' names from those of the inputs, unless they are the same."""
    columns = train.columns
    if output_of(step.estimator) == "pandas" and columns is None:
        columns = pd.Index([f"x{column}" for column in range(train.X.shape[1])])
    elif output_of(step.estimator) != "pandas" and not keeps_frames:
        columns = None
    if names is not None and columns is not None:
        columns = pd.Index(names(columns))
    named_by = names and _Naming(names)
    return train.holding(apply(train.X), columns, named_by), test.holding(apply(test.X), columns, named_by)


def _spread(X: Floats) -> tuple[Floats, Floats]:
    """Each column's mean, and what `StandardScaler` divides by."""
    mean = X.sum(axis=0) / len(X)
    deviations = X - mean
    correction = deviations.sum(axis=0) ** 2 / len(X)
    deviations *= deviations
    return mean, scaler_divisor((deviations.sum(axis=0) - correction) / len(X), mean, len(X))


def _scaled_target(scaler: BaseEstimator, train: Sample) -> Sample:
    mean, scale = map(float, _spread(train.y))
    mean = mean if scaler.with_mean else 0.0
    return replace(train, y=(train.y - mean) / scale, scalings=(*train.scalings, (scale, mean)))


def _scaler(step: Part, train: Sample, test: Sample) -> Prepared | None:
    mean, scale = _spread(train.X)
    if not np.isfinite(scale.sum()) or np.isinf(test.X).any():
        return None
    shift, unit = (mean if step.estimator.with_mean else 0.0), (scale if step.estimator.with_std else 1.0)
    return _both(step, train, test, lambda X: (X - shift) / unit)


def _imputer(step: Part, train: Sample, test: Sample) -> Prepared | None:
    if np.isfinite(train.X.sum() + test.X.sum()):
        return _both(step, train, test, lambda X: X)
    missing = np.isnan(train.X)
    count = len(missing) - missing.sum(axis=0)
    if not (count.all() or step.estimator.keep_empty_features):
        return None
    if _has_infinity(train, test):
        return None
    if step.estimator.strategy == "mean":
        fill = np.where(missing, 0, train.X).sum(axis=0) / np.maximum(count, 1)
    else:
        ordered, columns = np.sort(train.X, axis=0), np.arange(len(count))
        fill = np.nan_to_num((ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2)
    return _both(step, train, test, lambda X: _filled(X, fill))


def _filled(X: Floats, fill: Floats) -> Floats:
    X = X.copy(order="F")
    np.copyto(X, fill, where=np.isnan(X))
    return X


def _winsorize(step: Part, train: Sample, test: Sample) -> Prepared | None:
    X, deviations, percentiles = train.X, step.estimator.deviations, step.estimator.percentiles
    if (deviations is not None and percentiles is not None) or _has_infinity(train, test):
        return None
    missing = np.isnan(X)
    count = len(X) - missing.sum(axis=0)
    if percentiles is None:
        mean = np.where(missing, 0, X).sum(axis=0) / np.maximum(count, 1)
        variance = (np.where(missing, 0, X - mean) ** 2).sum(axis=0) / np.maximum(count - 1, 1)
        limits = mean + np.outer([-1, 1], (deviations or 3.0) * np.sqrt(variance))
    else:
        limits = _quantiles(X, count, np.divide(percentiles, 100))
    is_varied = ((np.fmin.reduce(X) < X) & (np.fmax.reduce(X) > X)).any(axis=0)  # it has a third value
    lower, upper = np.where(is_varied, limits, [[-np.inf], [np.inf]])
    return _both(step, train, test, lambda X: np.minimum(np.maximum(X, lower), upper), keeps_frames=True)


def _quantiles(X: Floats, count: np.ndarray, levels: Floats) -> Floats:
    """Level by column, among the `count` values that each column has."""
    ordered, columns, place = np.sort(X, axis=0), np.arange(len(count)), np.outer(levels, count - 1)
    below, above = (ordered[rounded(place).astype(int), columns] for rounded in (np.floor, np.ceil))
    return below + (above - below) * (place % 1)


def _drop(step: Part, train: Sample, test: Sample) -> Prepared | None:
    X = train.X
    if _has_infinity(train, test):
        return None
    if step.kind == "DropMissing":
        kept = np.isnan(X).mean(axis=0) <= step.estimator.max_share
    elif step.kind == "DropConstant":
        kept = np.fmax.reduce(X) > np.fmin.reduce(X)
    else:
        margin = np.abs(_correlations(X)) - step.estimator.max_correlation
        if (np.abs(np.tril(margin, -1) + np.triu(np.ones_like(margin))) < 1e-6).any():  # rounding decides
            return None
        close, kept = np.tril(margin > 0, -1), np.ones(len(margin), bool)
        for column in np.flatnonzero(close.any(axis=1)):
            kept[column] = not close[column, kept].any()
    if kept.all():
        return _both(step, train, test, lambda X: X, keeps_frames=True)
    kept[0] |= not kept.any()
    return _both(step, train, test, lambda X: X[:, kept], lambda names: names[kept], keeps_frames=True)


def _correlations(X: Floats) -> Floats:
    """As `DropCollinear` has them. Gaps and flat columns are left to pandas."""
    if np.isnan(X.sum()) or not (np.ptp(X, axis=0) > 1e-6 * np.abs(X[0])).all():
        return pd.DataFrame(X).corr(min_periods=min(len(X), 10)).to_numpy()
    centred = X - X.mean(axis=0)
    products = centred.T @ centred
    lengths = np.sqrt(products.diagonal())
    return products / lengths / lengths[:, None]


def _has_infinity(train: Sample, test: Sample) -> bool:
    return bool(np.isinf(train.X).any() or np.isinf(test.X).any())


def component_count(step: Part, moments: Moments) -> int | None:
    """How many components the step keeps; None unless the eigenvectors settle them to eight digits."""
    if not step.is_modelled or len(moments.y) <= len(moments.mean):
        return None
    values, count = moments.spectrum[0], step.estimator.n_components
    count = min(count, moments.rank) if step.kind == "Components" else count
    if not 0 < count <= len(values):
        return None
    return count if values[count - 1] - values[count:].max(initial=0) > values[0] / MAX_GROWTH else None


def _components(step: Part, train: Sample, test: Sample) -> Prepared | None:
    moments = (train if train.weights is None else replace(train, weights=None)).moments
    count = component_count(step, moments)
    if count is None or not np.isfinite(test.X.sum()):
        return None
    values, vectors = moments.spectrum[0][:count], moments.spectrum[1][:, :count]
    lean = vectors.max(axis=0) + vectors.min(axis=0)  # the library makes the largest loading positive
    if np.abs(lean).min() < 1e-6 or (np.diff(values) > -values[0] / MAX_GROWTH).any():
        return None
    loadings, names = vectors * np.sign(lean), [f"{step.kind.lower()}{number}" for number in range(count)]
    return _both(step, train, test, lambda X: (X - moments.mean) @ loadings, lambda _: names)


_TWINS: dict[str, Callable[[Part, Sample, Sample], Prepared | None]] = {
    "StandardScaler": _scaler,
    "SimpleImputer": _imputer,
    "Winsorize": _winsorize,
    **dict.fromkeys(("DropMissing", "DropConstant", "DropCollinear"), _drop),
    **dict.fromkeys(("Components", "PCA"), _components),
}
