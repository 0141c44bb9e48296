"""Error against a model's size or flexibility: subsets, pruned trees, and bias and variance."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from quantml.errors import InputError, require_count
from quantml.inputs.values import Values
from quantml.metrics.diagnostics.curves import Folds, bias_variance, validation_curve, with_setting
from quantml.metrics.diagnostics.inputs import labelled_rows
from quantml.models.compat import RESAMPLERS, TREES, is_a
from quantml.models.estimators import parts
from quantml.models.inspection import take_apart
from quantml.models.stepwise import StepwiseClassifier, StepwiseRegressor
from quantml.tracebacks import entry_point


@entry_point
def subset_path(model: BaseEstimator, X: Values, y: Values) -> pd.DataFrame:
    """The best subset of each size on a selection's path, scored by every criterion.

    Parameters
    ----------
    model : estimator
        ``qm.model("stepwise", task, ...)``, whose `direction`, `max_features` and `cv` apply.
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.

    Returns
    -------
    DataFrame
        By `size`, from 0: the `features`; `rss`, `r2` and `adjusted_r2`; `cp`, `aic` and `bic`, as in
        `regression_summary`; `cv_error`, the mean squared error with the path walked again in each fold, and
        its standard error `cv_se`; and whether the model's own criterion has `chosen` this size. For a
        classifier, `deviance` takes the place of the sum of squares throughout.

    Examples
    --------
    >>> X = pd.DataFrame({"a": [1, 2, 3, 4, 5, 6], "b": [1, 0, 0, 0, 0, 1]})
    >>> subset_path(StepwiseRegressor(), X, [1.1, 1.9, 3.2, 3.9, 5.1, 5.9])["features"].tolist()
    [(), ('a',), ('a', 'b')]
    """
    X, y = labelled_rows(X, y)
    selector = model
    while isinstance(selector, Pipeline):
        if len(selector) > 1:
            steps = clone(selector[:-1])
            X = pd.DataFrame(np.asarray(steps.fit_transform(X, y)), X.index, steps.get_feature_names_out())
        selector = selector[-1]
    if not isinstance(selector, StepwiseRegressor | StepwiseClassifier):
        raise InputError(
            f'{type(selector).__name__} has no path of subsets. Pass qm.model("stepwise", task), with one '
            "value for each setting."
        )
    return selector.path(X, y)


@entry_point
def pruning_curve(
    model: BaseEstimator, X: Values, y: Values, cv: Folds = 5, max_leaves: int = 20
) -> pd.DataFrame:
    """A tree's errors as cost-complexity pruning cuts it back, by its number of leaves.

    Parameters
    ----------
    model : estimator
        ``qm.model("tree", task)``, or a scikit-learn tree, which may end a pipeline.
    X : DataFrame
        A column per feature.
    y : Series or array
        The outcome of each row. A Series aligns by label, and rows without an outcome are left out.
    cv : int, splitter or list of folds, default 5
        A number of folds runs forward on dated rows, without purging, and is shuffled on others.
    max_leaves : int, default 20
        The largest tree to list.

    Returns
    -------
    DataFrame
        By the `leaves` of each pruned tree on all rows: the `ccp_alpha` that gives it, and the folds' `train`
        and `test` errors and `test_se` with that penalty. Pruning may skip a size.
    """
    require_count("max_leaves", max_leaves)
    if not any(is_a(part, *TREES) for part in parts(model)) or any(
        is_a(part, *RESAMPLERS) for part in parts(model)
    ):
        raise InputError('Only a single tree is pruned. Pass qm.model("tree", task).')
    rows, outcome = labelled_rows(X, y)
    grown = take_apart(with_setting(model, "ccp_alpha", 0.0).fit(rows, outcome))
    for step in grown.steps:
        rows = step.transform(rows)
    for step in grown.target_steps:
        outcome = np.ravel(step.transform(np.asarray(outcome)[:, None]))
    limits = np.unique(grown.estimator.cost_complexity_pruning_path(rows, outcome).ccp_alphas.clip(0))
    penalties: dict[int, float] = {}
    # A tree is best between two limits, and their geometric mean stands for it (Breiman and others, 1984).
    for penalty in np.sqrt(limits * np.append(limits[1:], 4 * limits[-1]))[::-1]:
        leaves = int(clone(grown.estimator).set_params(ccp_alpha=penalty).fit(rows, outcome).get_n_leaves())
        if leaves > max_leaves:
            break
        penalties.setdefault(leaves, penalty)
    table = validation_curve(model, X, y, "ccp_alpha", penalties.values(), cv)
    return table.reset_index().set_axis(pd.Index(list(penalties), name="leaves"))


@entry_point
def bias_variance_curve(
    model: BaseEstimator,
    X: Values,
    y: Values,
    setting: str,
    values: Iterable[Any],
    cv: Folds = 5,
    draws: int = 50,
    block: int = 1,
) -> pd.DataFrame:
    """`bias_variance` at each value of a hyperparameter that sets the model's flexibility.

    Parameters
    ----------
    model, X, y, cv, draws, block
        As for `bias_variance`. Every value meets the same bootstrap samples.
    setting : str
        The name of a hyperparameter, such as "max_depth".
    values : iterable
        The values to try.

    Returns
    -------
    DataFrame
        By value: `bias2_and_noise`, `variance` and their sum, `error`.
    """
    values = list(values)
    if not values:
        raise InputError(f"values lists no value of {setting} to try. Give at least one.")
    models = (with_setting(model, setting, value) for value in values)
    rows = [bias_variance(one, X, y, cv, draws, block)["error"] for one in models]
    return pd.DataFrame(rows, pd.Index(values, name=setting))
