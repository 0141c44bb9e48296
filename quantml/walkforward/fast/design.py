"""Read any model as steps, then a search whose candidates are each more steps and an estimator."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from sklearn import get_config
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor

from quantml.models import compat
from quantml.models.batches import is_row_wise
from quantml.models.estimators import grids, is_estimator, is_ours, parts, settings_of, weight_keys
from quantml.models.forward import DateSplitter
from quantml.models.histogram import MANY_ROWS
from quantml.models.ranking import is_ranker, rank_scoring
from quantml.models.search import Pipeline, Search
from quantml.walkforward.fast.recognise import (
    Params,
    candidates,
    class_name,
    flattened,
    is_search,
    modelled,
)
from quantml.walkforward.fast.scores import Scoring, read_scoring
from quantml.walkforward.fast.shortcuts import shortcut
from quantml.walkforward.guard import needs_folds, splits_as_set
from quantml.walkforward.splitters import as_splitter

_ENSEMBLES = (
    *(*compat.FORESTS, *compat.BOOSTING, "XGBRegressor", "XGBClassifier"),
    *("XGBoostRegressor", "XGBoostClassifier", "HistogramRegressor", "HistogramClassifier"),
)
# With any of these on, later trees change earlier ones, the count is not the number grown, or X is recoded.
_SPOILERS = (
    *("early_stopping_rounds", "n_iter_no_change", "callbacks", "warm_start", "oob_score"),
    *("booster", "booster_params", "process_type", "rate_drop", "one_drop", "forest", "categorical_features"),
)
_MOST_CANDIDATES = 5_000  # each is held as an estimator


@dataclass(frozen=True, eq=False)
class Part:
    """A step or an estimator with one candidate's settings. `tuned` holds those that the search gave it."""

    estimator: BaseEstimator
    path: str
    tuned: tuple[tuple[str, object], ...] = ()

    @cached_property
    def kind(self) -> str:
        """The name of its class, if that is a library's or ours."""
        return class_name(self.estimator)

    @cached_property
    def is_modelled(self) -> bool:
        """Whether NumPy code of ours can stand in for it, settings and all."""
        return bool(modelled(self.estimator))

    @cached_property
    def is_row_wise(self) -> bool:
        """Whether it may be handed the rows of several dates at once."""
        return is_row_wise(self.estimator)

    @cached_property
    def is_guarded(self) -> bool:
        """Whether it may split its rows, and so needs their dates."""
        return any(map(splits_as_set, parts(self.estimator)))

    @cached_property
    def is_hooked(self) -> bool:
        """Whether it needs the guard's hooks. One of ours that alone splits its rows is just given folds."""
        if not (self.is_guarded and self.reads_numbers_only and is_ours(self.estimator)):
            return self.is_guarded
        return any(splits_as_set(part) for part in parts(self.estimator) if part is not self.estimator)

    @cached_property
    def quickest(self) -> BaseEstimator:
        """The estimator, or its shortcut with the same settings."""
        return shortcut(self.estimator)

    def unfitted(self) -> BaseEstimator:
        """A copy of `quickest`. Cloning takes as long as a small fit, and only nested objects need it."""
        return copy(self.quickest) if self._is_flat else clone(self.quickest)

    @cached_property
    def _is_flat(self) -> bool:
        settings = settings_of(self.estimator).values()
        return bool(self.kind) and all(isinstance(value, str | Real | None) for value in settings)

    @cached_property
    def reads_numbers_only(self) -> bool:
        """Whether it reads neither names nor dates off X."""
        modules = (type(part).__module__ for part in parts(self.estimator))
        return self.is_row_wise and all(module.startswith(compat.ARRAY_MODULES) for module in modules)

    @cached_property
    def nests_over(self) -> str:
        """The setting whose values can all be read from one fit; "" if there is none."""
        estimator, kind = self.estimator, self.kind
        if kind in ("Ridge", "Lasso", "ElasticNet") and self.is_modelled:
            return "alpha"
        if kind == "PartialLeastSquares" and self.is_modelled:
            return "n_components"
        if kind in compat.TREES and isinstance(estimator.ccp_alpha, Real) and float(estimator.ccp_alpha) >= 0:
            return "ccp_alpha"
        if (
            kind in _ENSEMBLES
            and isinstance(estimator.n_estimators, Integral)
            and int(estimator.n_estimators) > 0
        ):
            settings = settings_of(estimator)
            if all(settings.get(name) in (None, False, "gbtree") for name in _SPOILERS):
                return "n_estimators"
        return ""


@dataclass(frozen=True, eq=False)
class Branch:
    """Candidates that have shared every step so far, by their numbers.

    They go on through the same `step` to more branches, or end as `members` that one fit can serve.
    """

    numbers: list[int]
    step: Part | None = None
    branches: tuple["Branch", ...] = ()
    members: tuple[Part, ...] = ()

    @cached_property
    def is_component_regression(self) -> bool:
        """Whether it is one candidate: principal components, then least squares."""
        if self.step is None or self.step.kind not in ("Components", "PCA") or len(self.numbers) > 1:
            return False
        return any(last.kind == "LinearRegression" and last.is_modelled for last in self.branches[0].members)

    @cached_property
    def nests(self) -> bool:
        """Whether any of its candidates is read from another's fit."""
        return self.is_component_regression or len(self.members) > 1 or any(b.nests for b in self.branches)


@dataclass(frozen=True, eq=False)
class Design:
    """The `outer` steps, which learn from the whole window, and each candidate's chain of parts.

    `tried` holds the candidates' settings and `listed` each setting's grid, both by their full path. A model
    without a search has one candidate, and no `splitter`.
    """

    outer: list[Part]
    chains: list[list[Part]]
    tried: list[Params]
    listed: dict[str, list[object]]
    splitter: DateSplitter | None = None
    scoring: Scoring | None = None
    searched: BaseEstimator | None = None
    n_jobs: int | None = None

    @cached_property
    def branches(self) -> tuple[Branch, ...]:
        """All candidates, sorted by what they share."""
        return self.branches_of(list(range(len(self.chains))))

    def branches_of(self, numbers: list[int], depth: int = 0) -> tuple[Branch, ...]:
        """These candidates, grouped by their part at this depth of the chain."""
        groups: dict[object, list[int]] = {}
        for number in numbers:
            part, is_last = self.chains[number][depth], depth + 1 == len(self.chains[number])
            free = part.path + part.nests_over if is_last and part.nests_over else None
            fixed = tuple(setting for setting in part.tuned if setting[0] != free)
            groups.setdefault((is_last, part.path, free, fixed), []).append(number)
        branches = []
        for group in groups.values():
            members = tuple(self.chains[number][depth] for number in group)
            if depth + 1 == len(self.chains[group[0]]):
                branches.append(Branch(group, members=members))
            else:
                branches.append(Branch(group, members[0], self.branches_of(group, depth + 1)))
        return tuple(branches)

    @cached_property
    def is_row_wise(self) -> bool:
        """Whether each row's forecast is known not to depend on the other rows of its date."""
        return all(part.is_row_wise for chain in self.chains for part in chain)

    @cached_property
    def gives_probabilities(self) -> bool:
        """Whether every candidate has probabilities of its own."""
        return all(hasattr(chain[-1].estimator, "predict_proba") for chain in self.chains)

    @cached_property
    def fits_folds_as_windows(self) -> bool:
        """Whether a candidate's fit on a fold is all that a refit on the same rows would make."""
        return self.is_row_wise and self.names_are_traced and not any(each.nests for each in self.branches)

    @cached_property
    def weighs_scores(self) -> bool:
        """scikit-learn hands a scorer only the weights that are named plain `sample_weight`."""
        return "sample_weight" in weight_keys(self.searched)

    @cached_property
    def names_are_traced(self) -> bool:
        """Whether every step names its outputs, so that an estimator's inputs have names without a frame."""
        steps = [*self.outer, *(step for chain in self.chains for step in chain[:-1])]
        return all(step.is_modelled or hasattr(step.estimator, "get_feature_names_out") for step in steps)


def read(model: BaseEstimator, rows: int = 0) -> Design | None:
    """The model's design on a window of so many rows, or None if it is for the plain loop."""
    if get_config()["transform_output"] not in ("default", "pandas") or is_ranker(model):
        return None
    try:
        sized = _sized(model, rows)
        design = None if sized is None else _design(sized)
        return design if design and all(_is_safe(design, chain) for chain in design.chains) else None
    except (AttributeError, TypeError, ValueError):  # the plain loop says what is wrong with the model
        return None


def _sized(model: BaseEstimator, rows: int) -> BaseEstimator | None:
    """The model with the trees that it would take on so many rows; None if folds may differ in that."""
    if rows < MANY_ROWS or not any(isinstance(part, Pipeline) for part in parts(model)):
        return model
    model = last = clone(model)
    while class_name(last) == "Pipeline" and not isinstance(last, Pipeline):
        last = last.steps[-1][1]
    if isinstance(last, Search):
        last.estimator = last.estimator_for(rows)
    elif isinstance(last, Pipeline):
        last.steps = last.sized_for(rows).steps
    is_exact = any(compat.is_a(part, *compat.FORESTS, *compat.BOOSTING) for part in parts(last))
    return None if is_exact else model


def _design(model: BaseEstimator) -> Design | None:
    *outer, last = (Part(estimator, path) for path, estimator in flattened(model, open_searches=False))
    search, path = last.estimator, last.path
    if modelled(search) == "RidgeCV":
        search = _as_grid_search(search)
    if not is_search(search):
        return Design([], [[*outer, last]], [{}], {})
    tried, splitter = candidates(search), as_splitter(search.cv)
    if not 0 < len(tried) <= _MOST_CANDIDATES or not type(splitter).__module__.startswith("quantml."):
        return None
    chains = [_chain(search.estimator, params, path) for params in tried]
    scorer = rank_scoring(search).get("scoring", search.scoring)
    scoring = read_scoring(scorer, search.estimator, [chain[-1].estimator for chain in chains])
    if scoring is None or search.verbose:
        return None
    listed: dict[str, list[object]] = {}
    for grid in grids(search):
        for key, values in grid.items():
            listed.setdefault(path + key, []).extend([] if hasattr(values, "rvs") else values)
    tried = [{path + key: value for key, value in params.items()} for params in tried]
    return Design(outer, chains, tried, listed, splitter, scoring, search.estimator, search.n_jobs)


def _as_grid_search(ridge: BaseEstimator) -> BaseEstimator:
    """What a `RidgeCV` runs once it has folds."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    return GridSearchCV(Ridge(), {"alpha": list(ridge.alphas)}, cv=ridge.cv, scoring=ridge.scoring)


def _chain(estimator: BaseEstimator, params: Params, path: str) -> list[Part]:
    candidate = clone(estimator).set_params(**clone(params, safe=False))
    tuned = {path + name: _identity(value) for name, value in params.items()}
    chain = []
    for inner, step in flattened(candidate, path, open_searches=False):
        part = Part(step, inner)
        # A target scaler is the same whatever it wraps.
        skipped = f"{inner}regressor__" if part.kind == "TransformedTargetRegressor" else " "
        own = (
            (name, value)
            for name, value in tuned.items()
            if (name.startswith(inner) and not name.startswith(skipped)) or inner.startswith(f"{name}__")
        )
        chain.append(replace(part, tuned=tuple(own)))
    # A setting of no part, such as a pipeline's `steps`, may have changed any.
    loose = tuple(tuned.items() - {setting for part in chain for setting in part.tuned})
    return [replace(part, tuned=part.tuned + loose) for part in chain]


def _identity(value: Any) -> object:
    """Equal for two settings only if they are certain to be the same."""
    return repr(value) if isinstance(value, str | Real | None) else id(value)


def _is_safe(design: Design, chain: list[Part]) -> bool:
    """Whether the chain's parts can be fitted one by one with all that the guard promises."""
    *steps, last = chain
    if not all(is_estimator(part.estimator) for part in (*design.outer, *chain)):
        return False
    if not (is_regressor(last.estimator) or is_classifier(last.estimator)) or is_ranker(last.estimator):
        return False
    splitting = [part for part in parts(last.estimator) if needs_folds(part)]
    if design.splitter is not None and not all(map(is_ours, splitting)):  # these rule out short folds
        return False
    feeding_folds = [*design.outer, *(steps if splitting else ()), *([last] if last.is_guarded else ())]
    learning = [step for step in (*design.outer, *steps) if step.kind != "TransformedTargetRegressor"]
    return all(part.is_row_wise for part in feeding_folds) and not any(step.is_guarded for step in learning)
