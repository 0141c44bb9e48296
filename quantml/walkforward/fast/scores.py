"""Score many candidates at once from their forecasts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import Tags, get_tags

from quantml.clock.periods import Floats
from quantml.models.compat import SCORER_CLASS
from quantml.models.ranking import rank_ic
from quantml.models.validation import neg_brier
from quantml.walkforward.fast.recognise import class_name
from quantml.walkforward.fast.sample import PlainFitNeededError, Sample
from quantml.walkforward.fast.solution import best

Answers = Callable[[str], np.ndarray]  # a method's name gives its output, with candidates on the first axis
_METHODS = ("predict", "predict_proba", "decision_function")
ERRORS = ("neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error", "r2")


@dataclass(frozen=True, eq=False)
class Scoring:
    """A scorer that reads only forecasts. Under some `name`s, NumPy scores all candidates in one go."""

    name: str
    scorer: Callable[..., float]

    def __call__(self, answers: Answers, estimator: BaseEstimator, test: Sample, count: int) -> Floats:
        """The score on `test` of each of `count` candidates that are like `estimator`."""
        y, weights = test.y, test.weights
        shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
        if self.name in ERRORS and (self.name != "r2" or np.ptp(y)):
            return _error_scores(self.name, answers("predict") - y, y, shares)
        if self.name == "brier":
            errors = answers("predict_proba") - (y[:, None] == np.unique(y))
            return -(errors**2).sum(axis=2) @ shares / 2
        if self.name == "accuracy":
            return np.array([np.average(hits, weights=weights) for hits in answers("predict") == y])
        if not (self.name or self.scorer is rank_ic or is_classifier(estimator)):
            _require_signs(answers("predict"), y)
        labels = y if self.name else pd.Series(y, test.index)  # a user's metric may rely on pandas
        given = {} if weights is None else {"sample_weight": weights}
        stand_ins = (_Answering(estimator, answers, number, np.unique(y)) for number in range(count))
        return np.array([self.scorer(stand_in, None, labels, **given) for stand_in in stand_ins], float)

    def choice(self, scores: Floats) -> int | None:
        """The best candidate by its mean over the folds, which are the rows. None unless all are finite."""
        means = np.ascontiguousarray(scores.T).mean(axis=1)
        if not np.isfinite(means).all():
            return None
        # Scores such as accuracy often tie but for the rounding of this mean, which then decides in a search.
        return int(best(means) if self.name in (*ERRORS, "brier") else means.argmax())


def _require_signs(forecasts: Floats, y: Floats) -> None:
    """A fit that forecasts a demeaned target's mean gives rounding error, whose sign a hit rate reads."""
    if (np.abs(forecasts).max(axis=1) < 1e-12 * np.abs(y).max()).any():
        raise PlainFitNeededError


def _error_scores(name: str, errors: Floats, y: Floats, shares: Floats) -> Floats:
    if name == "neg_mean_absolute_error":
        return -(np.abs(errors) @ shares)
    loss = errors**2 @ shares
    if name == "r2":
        return 1 - loss / ((y - y @ shares) ** 2 @ shares)
    return -loss if name == "neg_mean_squared_error" else -np.sqrt(loss)


class _Answering:
    """Stands before a scorer for one fitted candidate, whose forecasts are already made."""

    def __init__(self, estimator: BaseEstimator, answers: Answers, number: int, classes: np.ndarray) -> None:
        self.estimator, self.classes_ = estimator, classes
        for name in _METHODS:
            if hasattr(estimator, name):
                setattr(self, name, _method(name, answers, number))

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)


def _method(name: str, answers: Answers, number: int) -> Callable[[object], np.ndarray]:
    def method(X: object) -> np.ndarray:
        return answers(name)[number].copy()

    method.__name__ = name  # scorers tell methods apart by name
    return method


def read_scoring(scoring: Any, searched: BaseEstimator, lasts: list[BaseEstimator]) -> Scoring | None:
    """A search's `scoring`; None for a function of the user's own, which may read the model or its input."""
    classify = is_classifier(lasts[0])
    if any(is_classifier(last) != classify for last in lasts) or is_classifier(searched) != classify:
        return None
    if scoring is None:
        mixin = ClassifierMixin if classify else RegressorMixin
        if any(getattr(type(last), "score", None) is not mixin.score for last in lasts):
            return None
        scoring = "accuracy" if classify else "r2"
    if isinstance(scoring, str):
        return Scoring(scoring, get_scorer(scoring))
    if scoring is neg_brier:
        return Scoring("brier", scoring)
    return Scoring("", scoring) if scoring is rank_ic or class_name(scoring) == SCORER_CLASS else None
