"""Take a fitted model apart: the estimator inside its wrappers, and the way back to the user's features.

`Parts.slopes` is the one reading of a linear model's coefficients: in units of y per unit of the estimator's
own inputs. A walk-forward reports that, and the diagnostics trace it back through `Parts.inputs`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from quantml.errors import InputError
from quantml.models import compat
from quantml.models.compat import is_a
from quantml.models.estimators import wrapped


class NotApplicableError(InputError):
    """A diagnostic that this kind of model does not have."""


@dataclass
class Parts:
    """A fitted model, taken apart. `names[i]` enter `steps[i]`, and `names[-1]` enter the estimator."""

    estimator: BaseEstimator
    names: list[list[str]]
    steps: list[BaseEstimator] = field(default_factory=list)
    target_steps: list[BaseEstimator] = field(default_factory=list)
    unnamed: BaseEstimator | None = (
        None  # the first step that does not name its outputs, at which `names` and `steps` end
    )
    calibrated: bool = False  # scikit-learn's calibration turns the estimator's scores into the forecasts

    def machines(self) -> list[BaseEstimator]:
        """The estimator, or each of the two-class models that it is made of."""
        is_multiclass = is_a(
            self.estimator, "OneVsRestClassifier", "OneVsOneClassifier", "OutputCodeClassifier"
        )
        return list(self.estimator.estimators_) if is_multiclass else [self.estimator]

    def attribute(self, name: str, what: str, remedy: str) -> list[np.ndarray]:
        """An attribute of each machine."""
        if not all(hasattr(machine, name) for machine in self.machines()):
            raise NotApplicableError(f"{type(self.machines()[0]).__name__} has no {what}. {remedy}")
        return [getattr(machine, name) for machine in self.machines()]

    def slopes(self, remedy: str = "") -> np.ndarray:
        """A row of coefficients for each score, in units of y per unit of the estimator's inputs."""
        return np.vstack(self.attribute("coef_", "coefficients", remedy)) * self.target_units()[0]

    def intercepts(self) -> np.ndarray:
        """The intercept of each row of `slopes`."""
        scale, shift = self.target_units()
        return np.hstack([compat.intercept(machine) for machine in self.machines()]) * scale + shift

    def input_names(self, count: int) -> list[str]:
        """Names for the estimator's inputs, which are numbered if they cannot be traced."""
        traced = self.names[-1] if self.unnamed is None else None
        for known in (traced, getattr(self.estimator, "feature_names_in_", None)):
            if known is not None and len(known) == count:
                return [str(name) for name in known]
        return _numbered(count)

    def inputs(self, *, unscale: bool = True) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Names of features x, and A and b such that the estimator sees x @ A + b.

        The way back ends at the first step that is not linear, whose outputs then count as the features.
        """
        names = self.names[-1]
        matrix, shift = np.eye(len(names)), np.zeros(len(names))
        for step, inputs in zip(self.steps[::-1], self.names[-2::-1], strict=True):
            linear = _linear_map(step, inputs, names, unscale)
            if linear is None:
                break
            names, matrix, shift = inputs, linear[0] @ matrix, linear[1] @ matrix + shift
        return names, matrix, shift

    def target_units(self) -> tuple[float, float]:
        """The scale and shift that turn the estimator's output into y, if a scaler lies between them."""
        scale, shift = 1.0, 0.0
        for step in self.target_steps[::-1]:
            if not is_a(step, "StandardScaler"):
                break
            unit = step.scale_[0] if step.with_std else 1.0
            scale, shift = scale * unit, shift * unit + (step.mean_[0] if step.with_mean else 0.0)
        return scale, shift


def take_apart(fitted: BaseEstimator) -> Parts:
    """The parts of a fitted estimator, however it is wrapped."""
    try:
        check_is_fitted(fitted)
    except (NotFittedError, TypeError):
        raise InputError(
            f"This {type(fitted).__name__} is not a fitted model. Call fit(X, y) first."
        ) from None
    names = getattr(fitted, "feature_names_in_", None)
    parts = _parts(fitted, _numbered(fitted.n_features_in_) if names is None else list(names))
    if parts.unnamed is not None:
        raise NotApplicableError(
            f"The step {type(parts.unnamed).__name__} does not name its outputs. Give it "
            "get_feature_names_out, or use permutation_importance."
        )
    return parts


def per_feature(
    fitted: BaseEstimator, columns: Sequence[str], classes: Sequence[float]
) -> dict[str, dict[str, float]]:
    """A refit's coefficients, importances and kept features by name, as far as its estimator has them."""
    parts = _parts(fitted, [str(column) for column in columns])
    last = None if parts.calibrated else parts.estimator
    if isinstance(getattr(last, "coef_", None), np.ndarray):
        return _linear_tables(parts, classes)
    # A CatBoost ranker gives a scalar, for none.
    if np.ndim(importances := getattr(last, "feature_importances_", np.array(np.nan))):
        names = parts.input_names(len(importances))
        shares = dict(zip(names, np.asarray(importances).tolist(), strict=True))
        return {"importances": shares, "kept": dict.fromkeys(names, True)}
    return {"kept": dict.fromkeys(parts.names[-1], True)} if parts.unnamed is None else {}


def _linear_tables(parts: Parts, classes: Sequence[float]) -> dict[str, dict[str, float]]:
    slopes = parts.slopes()
    names = parts.input_names(slopes.shape[1])
    tables = {"kept": dict(zip(names, (slopes != 0).any(axis=0).tolist(), strict=True))}
    if len(slopes) > 1:
        by_pair = is_a(parts.estimator, *compat.SUPPORT_VECTOR_CLASSIFIERS)
        if by_pair or len(slopes) != len(classes):
            return tables
        names = [f"{name} [{label:g}]" for label in classes for name in names]
    return {"coefficients": dict(zip(names, slopes.ravel().tolist(), strict=True)), **tables}


def _numbered(count: int) -> list[str]:
    return [f"x{column}" for column in range(count)]


def _parts(fitted: BaseEstimator, names: list[str]) -> Parts:
    parts = Parts(fitted, [names])
    while (inner := _open(parts)) is not None:
        parts.estimator = inner
    return parts


def _open(parts: Parts) -> BaseEstimator | None:
    """Return the estimator that `parts.estimator` wraps, or None, and record the steps before it."""
    outer = parts.estimator
    if is_a(outer, "FrozenEstimator"):
        return outer.estimator
    if isinstance(outer, Pipeline):
        for _, step in outer.steps[:-1]:
            _add_step(parts, step)
        return outer.steps[-1][1]
    if len(getattr(outer, "calibrated_classifiers_", ())) == 1:
        parts.calibrated = True
        return outer.calibrated_classifiers_[0].estimator
    if (inside := wrapped(outer)) is None:
        return None
    if is_a(outer, "TransformedTargetRegressor"):
        parts.target_steps.append(outer.transformer_)
    if hasattr(outer, "get_support"):  # Recursive feature elimination.
        _add_step(parts, outer)
    return inside[1]


def _add_step(parts: Parts, step: BaseEstimator) -> None:
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            _add_step(parts, inner)
    elif step not in (None, "passthrough") and parts.unnamed is None:
        # A step fitted behind an unnamed array knows other names, and would refuse ours.
        own = list(getattr(step, "feature_names_in_", parts.names[-1]))
        try:
            ours = dict(zip(own, parts.names[-1], strict=True))
            outputs = step.get_feature_names_out(np.array(own, dtype=object))
            parts.names.append([ours.get(name, name) for name in outputs])
        except (AttributeError, ValueError, TypeError):
            parts.unnamed = step
        else:
            parts.steps.append(step)


def _linear_map(
    step: BaseEstimator, inputs: list[str], outputs: list[str], unscale: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """A and b such that the step turns x into x @ A + b, leaving missing and clipped values aside."""
    count = len(inputs)
    is_scaler = is_a(step, *compat.SCALERS)
    if is_a(step, "PCA"):
        matrix = step.components_.T / (np.sqrt(step.explained_variance_) if step.whiten else 1)
        return matrix, -step.mean_ @ matrix
    if hasattr(step, "loadings_"):  # our PCA, which has a scaler of its own
        matrix = (step.components_ / step.scale_).T
        return (matrix, -step.mean_ @ matrix) if unscale else (step.components_.T, np.zeros(len(outputs)))
    if is_scaler and unscale:
        origin = np.asarray(step.inverse_transform(np.zeros((1, count))))[0]
        unit = getattr(step, "scale_", None)
        slope = np.ones(count) if unit is None else unit if hasattr(step, "min_") else 1 / unit
        return np.diag(slope), -origin * slope
    keeps_units = is_scaler or hasattr(step, "get_support") or is_a(step, *compat.IMPUTERS, "Winsorize")
    if keeps_units and set(outputs) <= set(inputs):
        selection = np.equal.outer(np.array(inputs, object), np.array(outputs, object))
        return selection.astype(float), np.zeros(len(outputs))
    return None
