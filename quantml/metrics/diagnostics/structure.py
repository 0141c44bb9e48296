"""What a fitted model learnt, read from its parameters. It may be wrapped in any way."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from quantml.metrics.diagnostics.inputs import INTERCEPT
from quantml.models.compat import is_a
from quantml.models.inspection import NotApplicableError, Parts, take_apart
from quantml.models.unsupervised import PCA, component_names
from quantml.tracebacks import entry_point

_ANY_MODEL = "permutation_importance and partial_dependence work for any model."


@entry_point
def coefficients(fitted: Any, *, standardized: bool = False) -> pd.DataFrame:
    """A linear model's `coefficient` for the intercept and each feature, in the data's own units.

    `standardized=True` leaves the model's scaler in place, which gives slopes per standard deviation. A
    dropped feature has zero. More than two classes give a column each. A classifier's are those of its score
    (a logit's log odds), before any calibration.

    Parameters
    ----------
    fitted : estimator
        A fitted model, which may be wrapped in a pipeline or a search.
    standardized : bool, default False
        Give slopes per standard deviation of each feature.

    Examples
    --------
    >>> import quantml as qm
    >>> fitted = qm.model("ols", "regression").fit(pd.DataFrame({"x": [0, 1, 2]}), [1, 3, 5])
    >>> coefficients(fitted)["coefficient"].round(6).to_dict()
    {'(intercept)': 1.0, 'x': 2.0}
    """
    parts = take_apart(fitted)
    slopes = parts.slopes(_ANY_MODEL)
    if is_a(parts.estimator, "OneVsOneClassifier") and len(slopes) > 1:
        raise NotApplicableError(
            f"One-versus-one models have coefficients for pairs, not classes. {_ANY_MODEL}"
        )
    names, matrix, shift = parts.inputs(unscale=not standardized)
    table = np.vstack([parts.intercepts() + slopes @ shift, matrix @ slopes.T])
    columns = ["coefficient"] if len(slopes) == 1 else _labels(parts.estimator, len(slopes))
    return pd.DataFrame(table, pd.Index([INTERCEPT, *names], name="feature"), columns)


def _labels(estimator: Any, count: int) -> list[Any]:
    """What each row of `coef_` stands for."""
    classes = list(getattr(estimator, "classes_", range(count)))
    if hasattr(estimator, "dual_coef_"):
        return [f"{first} v {second}" for first, second in combinations(classes, 2)]
    return classes


@entry_point
def importances(fitted: Any) -> pd.DataFrame:
    """By feature, a tree model's `importance`: its share of the fall in impurity (XGBoost: of the gain).

    It is measured on the training rows and flatters features with many values.

    Parameters
    ----------
    fitted : estimator
        A fitted model, which may be wrapped in a pipeline or a search.
    """
    parts = take_apart(fitted)
    with np.errstate(invalid="ignore"):  # Trees without a split have nothing to share out.
        shares = np.mean(parts.attribute("feature_importances_", "impurity importances", _ANY_MODEL), axis=0)
    table = pd.DataFrame({"importance": np.nan_to_num(shares)}, pd.Index(parts.names[-1], name="feature"))
    return table.reindex(parts.names[0], fill_value=0.0) if set(table.index) <= set(parts.names[0]) else table


@entry_point
def kept_features(fitted: Any) -> pd.DataFrame:
    """Whether each feature is `kept`: no step drops it, and no linear or tree model ignores it.

    Parameters
    ----------
    fitted : estimator
        A fitted model, which may be wrapped in a pipeline or a search.
    """
    parts = take_apart(fitted)
    dropped = {
        name
        for step, given, made in zip(parts.steps, parts.names[:-1], parts.names[1:], strict=True)
        if hasattr(step, "get_support") or set(made) <= set(given)
        for name in set(given) - set(made)
    }
    for weights in (coefficients, importances):
        with suppress(NotApplicableError):
            table = weights(fitted)
            dropped |= set(table.index[(table == 0).all(axis=1)])
    names = pd.Index(parts.names[0], name="feature")
    return pd.DataFrame({"kept": ~names.isin(dropped)}, names)


@entry_point
def support_vectors(fitted: Any) -> pd.DataFrame:
    """An SVM's count of `support_vectors` by class; a regression, or each two-class machine, has one row.

    Parameters
    ----------
    fitted : estimator
        A fitted model, which may be wrapped in a pipeline or a search.
    """
    parts = take_apart(fitted)
    counts = parts.attribute("n_support_", "support vectors", 'Only the "svm" model has.')
    if len(counts) > 1:
        index = pd.RangeIndex(1, len(counts) + 1, name="machine")
        return pd.DataFrame({"support_vectors": [count.sum() for count in counts]}, index)
    index = pd.Index(getattr(parts.estimator, "classes_", ["all"]), name="class")
    return pd.DataFrame({"support_vectors": counts[0][: len(index)]}, index)


@entry_point
def tree_nodes(fitted: Any) -> pd.DataFrame:
    """A tree by node: `depth`, `rows`, `value`, and for a split `feature`, `threshold`, `left`, `right`.

    Rows at or below the threshold go left. Thresholds and values are in the data's own units. A classifier's
    value is the share of its second class, or with more classes the commonest one.

    Parameters
    ----------
    fitted : estimator
        A fitted model, which may be wrapped in a pipeline or a search.
    """
    parts = take_apart(fitted)
    if not hasattr(parts.estimator, "tree_"):
        raise NotApplicableError(
            f'{type(parts.estimator).__name__} is not a single tree. Use the "tree" model.'
        )
    tree = parts.estimator.tree_
    names, slopes, shifts = _axes(parts)
    split, column = tree.children_left >= 0, np.maximum(tree.feature, 0)
    splits = {
        "feature": np.array(names, object)[column],
        "threshold": (tree.threshold - shifts[column]) / slopes[column],
        "left": pd.array(tree.children_left, "Int64"),
        "right": pd.array(tree.children_right, "Int64"),
    }
    nodes = {
        "depth": tree.compute_node_depths() - 1,
        "rows": tree.n_node_samples,
        "value": _node_values(parts),
    }
    return pd.DataFrame(nodes).join(pd.DataFrame(splits)[split]).rename_axis("node")


def _axes(parts: Parts) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Each of the tree's columns as a name, a slope and a shift; as it is, if it mixes several features."""
    names, matrix, shifts = parts.inputs()
    if ((matrix != 0).sum(axis=0) != 1).any() or (matrix < 0).any():
        return parts.names[-1], np.ones(len(shifts)), np.zeros(len(shifts))
    return [names[row] for row in matrix.argmax(axis=0)], matrix.max(axis=0), shifts


def _node_values(parts: Parts) -> np.ndarray:
    values = parts.estimator.tree_.value[:, 0]
    if values.shape[1] > 2:
        return parts.estimator.classes_[values.argmax(axis=1)]
    scale, shift = parts.target_units()
    return values[:, -1] * scale + shift


@entry_point
def loadings(fitted: Any) -> pd.DataFrame:
    """Feature by principal component (`PC1`, `PC2`, ...): the weights, of which each column has length 1.

    Parameters
    ----------
    fitted : estimator
        A fitted `qm.models.PCA` or scikit-learn `PCA`, or a model with such a step, as "pcr" has.
    """
    step, names = _components(fitted)
    columns = component_names(len(step.components_))
    return pd.DataFrame(step.components_.T, pd.Index(names, name="feature"), columns)


@entry_point
def explained_variance(fitted: Any) -> pd.DataFrame:
    """By principal component: its `variance`, its `share` of the total, the `cumulative` share, and `kept`.

    Only `qm.models.PCA` also lists the components that it dropped.

    Parameters
    ----------
    fitted : estimator
        As for `loadings`.
    """
    step = _components(fitted)[0]
    variances = getattr(step, "variances_", step.explained_variance_)
    shares = variances * step.explained_variance_ratio_[0] / (variances[0] or 1)
    kept = np.arange(len(variances)) < len(step.components_)
    table = {"variance": variances, "share": shares, "cumulative": shares.cumsum(), "kept": kept}
    return pd.DataFrame(table, pd.Index(component_names(len(variances)), name="component"))


def _components(fitted: Any) -> tuple[Any, list[str]]:
    """The first step that takes principal components, and the names of its inputs."""
    parts = take_apart(fitted)
    for step, names in zip([*parts.steps, parts.estimator], parts.names, strict=True):
        if isinstance(step, PCA) or is_a(step, "PCA"):
            return step, names
    raise NotApplicableError(
        'This model takes no principal components. Use qm.models.PCA or the "pcr" model.'
    )


@entry_point
def interpret(fitted: Any) -> dict[str, pd.DataFrame]:
    """Those of this module's tables that the model has, by the name of their function.

    Parameters
    ----------
    fitted : estimator
        A fitted model, which may be wrapped in a pipeline or a search.
    """
    tables = {}
    readers: list[Any] = [coefficients, importances, kept_features, support_vectors, tree_nodes]
    for read in (*readers, loadings, explained_variance):
        with suppress(NotApplicableError):
            tables[read.__name__] = read(fitted)
    return tables


@entry_point
def by_refit(read: Callable[[Any], pd.DataFrame], fits: Mapping[Any, Any]) -> pd.DataFrame:
    """A table over time, as in `by_refit(coefficients, fits)`: `fitted_at` by feature, or (class, feature).

    `fits` maps each `fitted_at` to its estimator. A fit that lacks the table, or is None, is left out.

    Parameters
    ----------
    read : callable
        A function of a fitted model that returns a table, such as `coefficients`.
    fits : dict
        The estimator of each `fitted_at`.
    """
    rows = {}
    for fitted_at, fitted in fits.items():
        if fitted is None:  # A walk-forward's flagged fit.
            continue
        with suppress(NotApplicableError):
            table = read(fitted)
            rows[fitted_at] = table.iloc[:, 0] if table.shape[1] == 1 else table.unstack()
    if not rows:
        raise NotApplicableError(f"None of these fits has such a table. {_ANY_MODEL}")
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="fitted_at"))
