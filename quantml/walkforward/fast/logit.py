"""Two-class logits by Newton's method, each started from the same fold and penalty of the fit before."""

import numpy as np
from scipy.special import expit

from quantml.clock.periods import Floats, Mask
from quantml.execution.progress import progress
from quantml.walkforward.fast.recognise import Linear
from quantml.walkforward.fast.solution import Solution, best, scaler_divisor, tuners
from quantml.walkforward.plan import Plan

MAX_COLUMNS = 200  # beyond this a Hessian costs more than the plain solver's many gradients
_MAX_STEPS = 40


class _FallBack(Exception):
    """Leave this fit to the plain loop."""


class Logits:
    """One model's walk. `solve` gives its solution."""

    def __init__(self, linear: Linear, plan: Plan) -> None:
        self.linear, self.plan, self.C = linear, plan, linear.inverse_penalties()
        self.solution = Solution.blank(plan, plan.rows.columns)
        self.starts: dict[tuple[int, int], Floats] = {}

    def solve(self, label: str) -> Solution:
        """Solve as many fits as can be trusted."""
        chose = np.full(len(self.plan), self.linear.tuning is None)
        with progress(len(self.plan), label) as advance:
            for k, tuner in enumerate(tuners(self.plan).tolist()):
                try:
                    if chose[tuner] or tuner == k:
                        self._refit(k, tuner)
                        chose[k] = self.solution.solved[k] = True
                except (_FallBack, np.linalg.LinAlgError):
                    self.starts.clear()
                advance()
        return self.solution

    def _refit(self, k: int, tuner: int) -> None:
        plan, solution = self.plan, self.solution
        assert plan.classes is not None
        train, labels = plan.training(k)
        classes = labels.min(), labels.max()
        event = labels == classes[1]
        if event.all() or not (event | (labels == classes[0])).all():
            raise _FallBack
        X, weights = plan.rows.X[train], plan.weights(k)
        design, served = self._designs(X, plan.rows.X[plan.served(k)], final=True)
        if self.linear.tuning is not None:
            solution.choice[k] = (
                self._choose(k, X, design, event, weights) if tuner == k else solution.choice[tuner]
            )
        slopes, hessian = self._newton(design, event, weights, -1, solution.choice[k])
        self._require_plain_agrees(hessian, design)
        log_odds = slopes @ served
        probabilities, columns = (
            expit(np.multiply.outer(log_odds, [-1.0, 1.0])),
            np.searchsorted(plan.classes, classes),
        )
        if plan.balance:
            probabilities *= plan.class_shares(k)[columns]
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        if not np.isfinite(log_odds).all():
            raise _FallBack
        first, last = plan.serves[k : k + 2] - plan.serves[0]
        solution.forecasts[first:last, columns] = probabilities
        solution.coefficients[k] = slopes[1:]

    def _designs(self, train: np.ndarray, test: np.ndarray, *, final: bool = False) -> tuple[Floats, Floats]:
        """Both samples, prepared on the first, as a row of ones and a row per feature."""
        steps, count = self.linear.steps, len(train)
        design = np.empty((1 + train.shape[1], count + len(test)))
        design[0], design[1:, :count], design[1:, count:] = 1, train.T, test.T
        values, seen = design[1:], design[1:, :count]
        mean = seen.sum(axis=1, keepdims=True) / count
        if "SimpleImputer" in steps and (missing := np.isnan(values)).any():
            observed = count - missing[:, :count].sum(axis=1, keepdims=True)
            if final and not (observed.all() or steps["SimpleImputer"].keep_empty_features):
                raise _FallBack
            mean = np.nansum(seen, axis=1, keepdims=True) / np.maximum(observed, 1)
            np.copyto(values, mean, where=missing)
        if "StandardScaler" in steps:
            values -= mean
            scale = scaler_divisor(np.einsum("ir,ir->i", seen, seen)[:, None] / count, mean, count)
            if not steps["StandardScaler"].with_mean:
                values += mean
            if self.linear.scales:
                values /= scale
        return design[:, :count], design[:, count:]

    def _choose(self, k: int, X: np.ndarray, design: Floats, event: Mask, weights: Floats | None) -> int:
        tuning = self.linear.tuning
        assert tuning is not None
        folds, scores = self.plan.inner_folds(k, tuning.splitter), np.zeros(len(self.C))
        for fold, (train, test) in enumerate(folds):
            sides = (
                self._designs(X[train], X[test])
                if tuning.prepares_folds
                else (design[:, train], design[:, test])
            )
            learning = sides[0], event[train], None if weights is None else weights[train]
            slopes = np.array([self._newton(*learning, fold, choice)[0] for choice in range(len(self.C))])
            scoring = weights[test] if weights is not None and tuning.weighs_scores else np.ones(len(test))
            scores += _scores(tuning.scoring, slopes @ sides[1], event[test], scoring / scoring.sum())
        if not folds or not np.isfinite(scores).all():
            raise _FallBack
        return int(best(scores))

    def _newton(
        self, design: Floats, event: Mask, weights: Floats | float | None, fold: int, choice: int
    ) -> tuple[Floats, Floats]:
        """The intercept and slopes that minimise the penalised log loss, and its Hessian there."""
        weights = 1.0 if weights is None else weights
        penalty = np.full(len(design), 1 / self.C[choice])
        penalty[0] = 0
        slopes = self.starts.get((fold, choice), np.zeros(len(design)))
        log_odds = slopes @ design

        def objective(log_odds: Floats, slopes: Floats) -> float:
            return (
                np.sum(weights * np.logaddexp(0, np.where(event, -log_odds, log_odds)))
                + penalty @ slopes**2 / 2
            )

        size = np.inf
        for _ in range(_MAX_STEPS):
            probability = expit(log_odds)
            if size > 0.01:  # a smaller step leaves the curvature within 1%
                rooted = design * np.sqrt(weights * probability * (1 - probability))
                hessian = rooted @ rooted.T + np.diag(penalty)
            step = np.linalg.solve(hessian, design @ (weights * (event - probability)) - penalty * slopes)
            move = step @ design
            size = np.abs(move).max()
            if not size < 1e12:
                break
            if size > 1:  # a step that moves no log odds by more than 1 always descends
                now = objective(log_odds, slopes)
                while size > 1 and objective(log_odds + move, slopes + step) > now:
                    step, move, size = step / 2, move / 2, size / 2
            slopes, log_odds = slopes + step, log_odds + move
            if size < 1e-7:
                self.starts[fold, choice] = slopes
                return slopes, hessian
        raise _FallBack

    def _require_plain_agrees(self, hessian: Floats, design: Floats) -> None:
        """The plain solver stops on a small gradient, which is far from the optimum if the loss is flat."""
        estimator, flattest = self.linear.estimator, np.linalg.eigvalsh(hessian)[0]
        steepest = np.einsum("ir,ir->i", design, design).max() / 4  # where it starts, with no slopes
        # Beyond this condition number it runs out of iterations.
        limit = 1e12 if estimator.solver == "newton-cholesky" else 1e3
        if flattest < max(1e4 * estimator.tol**2 * design.shape[1], steepest / limit):
            raise _FallBack


def _scores(scoring: str | None, log_odds: Floats, event: Mask, shares: Floats) -> Floats:
    """Each candidate's score on a test side whose weights, `shares`, add up to 1."""
    if scoring == "neg_brier_score":
        return -((expit(log_odds) - event) ** 2) @ shares
    if scoring == "neg_log_loss":
        tiny = np.finfo(float).eps
        return np.log(np.clip(expit(np.where(event, log_odds, -log_odds)), tiny, 1 - tiny)) @ shares
    if scoring == "roc_auc":
        return np.array([_roc_auc(candidate, event, shares) for candidate in log_odds])
    return ((log_odds > 0) == event) @ shares


def _roc_auc(log_odds: Floats, event: Mask, shares: Floats) -> float:
    """The chance that an event outranks a non-event. A call to scikit-learn's costs more than the fit."""
    rank = np.unique(log_odds, return_inverse=True)[1]
    events, others = np.bincount(rank, shares * event), np.bincount(rank, shares * ~event)
    return events @ (others.cumsum() - others / 2) / (events.sum() * others.sum())
