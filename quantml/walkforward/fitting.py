"""One fit and its forecasts: the plain twin of every fast path."""

import warnings
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_regressor

from quantml.clock.periods import Floats, day_text
from quantml.errors import InputError, QuantmlError
from quantml.models.batches import by_date, is_row_wise, treats_rows_separately
from quantml.models.compat import LINEAR_MODULES, NAMELESS_MODULES, is_a, sets_output
from quantml.models.estimators import SEED, Matrix, Vector, parts, weights_for
from quantml.models.inspection import per_feature
from quantml.models.tuning import PlainValue, best_params, freeze_best_params
from quantml.walkforward.forecasts import forecast_frame
from quantml.walkforward.guard import NoFoldsError, guarded, needs_guard
from quantml.walkforward.hooks import release
from quantml.walkforward.members import MissingValuesError, completed, filled, member_means
from quantml.walkforward.plan import NO_FOLDS, SINGLE_CLASS, Plan
from quantml.walkforward.rows import Positions, Rows
from quantml.walkforward.window import Window

Task = Sequence[int]  # the numbers of the records that one worker makes in a row


@dataclass(frozen=True, eq=False)
class Fit:
    """The model as fitted on one day. A flagged fit has no estimator, and forecasts its base rate."""

    fitted_at: int
    estimator: BaseEstimator  # None if the fit is flagged
    flag: str
    base_rate: Floats
    classes: Floats | None
    calibrated: BaseEstimator | None = None  # gives the probabilities where the estimator has none
    class_shares: Floats | None = None  # undoes balance=True
    columns: Positions | None = None  # those that it was trained on, if it may leave some out
    fill_values: Floats | None = None  # for gaps in those columns
    means: Floats | None = None  # for those that are left, should the estimator refuse them

    def predict(self, X: Matrix) -> Floats:
        """One column of forecasts, or a column of probabilities for every class, made date by date."""
        if self.estimator is None:
            return np.tile(self.base_rate, (len(X), 1))
        if self.columns is not None:
            X = X[:, self.columns] if isinstance(X, np.ndarray) else X.iloc[:, self.columns]
        if self.fill_values is not None:
            X = filled(X, self.fill_values)
        try:
            return self._by_date(X)
        except ValueError:
            if self.means is None or not np.isnan(np.asarray(X)).any():
                raise
        return self._by_date(filled(X, self.means))

    def _by_date(self, X: Matrix) -> Floats:
        X = _in_model_precision(self.estimator, X)
        if isinstance(X, np.ndarray) or self._row_wise:  # only a row-wise model `takes_arrays`
            return self._predict(X)
        return by_date(self._predict, X, X.index.get_level_values(0))

    @cached_property
    def _row_wise(self) -> bool:
        return is_row_wise(self.estimator)

    def _predict(self, X: Matrix) -> Floats:
        if self.classes is None:
            return np.asarray(self.estimator.predict(X), dtype=float).reshape(len(X), 1)
        probabilities = np.zeros((len(X), len(self.classes)))
        source = self.estimator if self.calibrated is None else self.calibrated
        probabilities[:, self.base_rate > 0] = source.predict_proba(X)
        if self.class_shares is not None:
            probabilities *= self.class_shares
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def forecast(self, X: pd.DataFrame) -> pd.DataFrame:
        """Forecast any rows, as a frame: one column "forecast", or one per class for more than two."""
        return forecast_frame(self.predict(X), X.index, self.classes)


@dataclass(eq=False)
class Record:
    """What is kept of one fit. All but `fit` is plain data, which a checkpoint can hold."""

    forecasts: Floats
    flag: str = ""
    chosen: dict[str, PlainValue] = field(default_factory=dict)
    edges: list[str] = field(default_factory=list)
    tables: dict[str, dict[str, float]] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    fit: Fit | None = None


def takes_arrays(model: BaseEstimator) -> bool:
    """Whether no part of the model reads names or dates, so that arrays serve it as well as frames."""
    return (is_regressor(model) or hasattr(model, "predict_proba")) and all(
        type(part).__module__.startswith(NAMELESS_MODULES)
        and treats_rows_separately(part)
        and not needs_guard(part)
        and not sets_output(part)
        for part in parts(model)
    )


@dataclass(eq=False)
class Job:
    """A checked, seeded model and its plan: all that a worker needs."""

    model: BaseEstimator
    plan: Plan
    keep_models: bool = False
    arrays: bool = False  # hand the model arrays, which scikit-learn checks in a fraction of a frame's time
    _validated: bool = False  # once a fit has passed, scikit-learn need not check the same settings again

    @cached_property
    def splits(self) -> bool:
        """Whether any part of the model splits its training rows."""
        return any(needs_guard(part) for part in parts(self.model))

    @cached_property
    def needs_class_codes(self) -> bool:
        """Whether the model insists on classes 0, 1, 2 and so on, as XGBoost does."""
        return any(is_a(part, "XGBModel") for part in parts(self.model))

    @cached_property
    def _skips_failures(self) -> bool:
        """Whether a fit may pass although a candidate's settings were refused."""
        return any(getattr(part, "error_score", "raise") != "raise" for part in parts(self.model))

    def stages(self, spans: list[range], done: Container[int]) -> list[list[Task]]:
        """The tasks that make these spans. Those of a stage build on the records of earlier stages."""
        return [list(spans)]

    def building_on(self, records: dict[int, Record]) -> "Job":
        """The job that makes the next stage, given the records so far."""
        return self

    def _fits(self, span: Task) -> Iterator[tuple[Fit, Fit]]:
        """Each fit of a span, with the fit whose choices it uses: the first that could be tuned."""
        model, tuned = self.model, None
        for k in span:
            fit = self.fit(model, k)
            yield fit, tuned or fit
            if tuned is None and fit.estimator is not None and k != span[-1]:
                model, tuned = freeze_best_params(fit.estimator), fit

    def records(self, span: Task) -> list[Record]:
        """Fit, forecast and summarise a tuned fit and those that keep its choices."""
        records, fits = [], self._fits(span)
        for k in span:
            unchecked = config_context(skip_parameter_validation=self._validated)
            with unchecked, warnings.catch_warnings(record=True) as caught:
                record = self._record(k, *next(fits))
            record.warnings = {entry.category.__name__: str(entry.message) for entry in caught}
            self._validated |= not record.flag and not self._skips_failures
            records.append(record)
        return records

    def _record(self, k: int, fit: Fit, tuned: Fit) -> Record:
        rows, served = self.plan.rows, self.plan.served(k)
        with _explained(rows, served, f"forecasting with the fit of {day_text(fit.fitted_at)}", fit.columns):
            record = Record(
                fit.predict(self._features(served)), fit.flag, fit=fit if self.keep_models else None
            )
        if fit.estimator is not None:
            seen = [] if fit.classes is None else fit.classes[fit.base_rate > 0].tolist()
            record.chosen, record.edges = best_params(tuned.estimator)
            columns = self.plan.columns(k) if fit.columns is None else fit.columns
            names = [rows.columns[column] for column in columns]
            record.tables = per_feature(fit.estimator, names, seen)
        return record

    def fit(self, model: BaseEstimator, k: int) -> Fit:
        """Fit a model on fit k's window."""
        plan, (own, place) = self.plan, self.plan.own(k)
        columns, members = plan.columns(k), own.rows.members
        if members is None:
            return self.fit_as_given(model, k)
        X = own.rows.X[own.training(place)[0]]
        try:
            fit = replace(self, plan=own).fit_as_given(model, place)
        except MissingValuesError:
            if not np.isnan(X[:, members]).any():
                raise
            own, kept, means = completed(own, place, members)
            return replace(
                replace(self, plan=own).fit_as_given(model, place), columns=columns[kept], fill_values=means
            )
        if plan.vintages is None:
            return replace(fit, means=member_means(X, members))
        return replace(fit, columns=columns, fill_values=plan.vintages.fill_values(k, X))

    def fit_as_given(self, model: BaseEstimator, k: int) -> Fit:
        """Fit on every column of the plan's rows, gaps and all."""
        plan = self.plan
        day, base_rate = int(plan.day[k]), plan.base_rate(k)
        if plan.classes is not None and np.count_nonzero(base_rate) == 1:
            return Fit(day, None, SINGLE_CLASS, base_rate, plan.classes)
        try:
            with _explained(plan.rows, plan.training(k)[0], f"in the fit of {day_text(day)}"), global_seed():
                estimator = self._train(model, k, self.splits)
                calibrated = None
                if plan.classes is not None and not hasattr(estimator, "predict_proba"):
                    calibrated = self._train(_calibrator(estimator), k, True)
        except NoFoldsError:
            return Fit(day, None, NO_FOLDS, base_rate, plan.classes)
        shares = plan.class_shares(k) if plan.balance else None
        return Fit(day, estimator, "", base_rate, plan.classes, calibrated, shares)

    def _train(self, model: BaseEstimator, k: int, splits: bool) -> BaseEstimator:
        plan = self.plan
        train, labels = plan.training(k)
        X = _in_model_precision(model, self._features(train))
        y: Vector = labels if plan.classes is None else self._encoded(labels)
        y = y if isinstance(X, np.ndarray) else pd.Series(y, index=X.index)
        if not splits:
            return fitted_on(clone(model), X, y, plan.weights(k))
        window = Window(y.copy(), *plan.timing(k), classify=plan.classes is not None)
        model = self.guarded(model, window, k)
        try:
            return fitted_on(model, X, y, plan.weights(k))
        finally:
            window.close()
            release(model)

    def guarded(self, model: BaseEstimator, window: Window, k: int) -> BaseEstimator:
        """An unfitted copy of the model whose inner splits follow the dates of fit k's window."""
        return guarded(model, window)

    def _features(self, which: slice | Positions) -> Matrix:
        return self.plan.rows.values(which) if self.arrays else self.plan.rows.frame(which)

    def _encoded(self, labels: Floats) -> Positions:
        """Convert labels to the integer classes that the estimator takes."""
        return (
            np.unique(labels, return_inverse=True)[1] if self.needs_class_codes else labels.astype(np.int64)
        )


def _in_model_precision(model: BaseEstimator, X: Matrix) -> Matrix:
    """Linear models get double precision. In single, their solvers lose most digits on a long window."""
    single = (X.dtype if isinstance(X, np.ndarray) else X.dtypes.iloc[0]) == np.float32
    return X.astype(float) if single and wants_doubles(model) else X


def wants_doubles(model: BaseEstimator) -> bool:
    """Whether any part is one of scikit-learn's linear models."""
    return any(type(part).__module__.startswith(LINEAR_MODULES) for part in parts(model))


def fitted_on(estimator: BaseEstimator, X: Matrix, y: Vector, weights: Floats | None) -> BaseEstimator:
    """Fit the estimator itself, with the weights sent to its last step."""
    if weights is None:
        estimator.fit(X, y)
    else:
        with config_context(enable_metadata_routing=False):
            estimator.fit(X, y, **weights_for(estimator, weights))
    if not (hasattr(estimator, "predict") or hasattr(estimator, "predict_proba")):
        raise InputError(
            f"{type(estimator).__name__} cannot predict. End a pipeline with a regressor or a classifier, "
            "and leave a search's refit on."
        )
    return estimator


@contextmanager
def global_seed() -> Iterator[None]:
    """Fix NumPy's global generator, which steps without a seed, such as mutual information, draw on."""
    state = np.random.get_state()
    np.random.seed(SEED)
    try:
        yield
    finally:
        np.random.set_state(state)


def _calibrator(fitted: BaseEstimator) -> BaseEstimator:
    """An unfitted estimator that turns the scores of a classifier without probabilities into them."""
    from sklearn.calibration import CalibratedClassifierCV

    if not hasattr(fitted, "decision_function"):
        raise InputError(
            f"{type(fitted).__name__} has neither predict_proba nor decision_function, so it gives no "
            "probabilities. Choose a classifier that does; for a VotingClassifier, set voting='soft'."
        )
    return CalibratedClassifierCV(freeze_best_params(fitted))


@contextmanager
def _explained(
    rows: Rows, which: slice | Positions, when: str, columns: Positions | None = None
) -> Iterator[None]:
    """Say when an estimator failed, and name the missing feature if that is why."""
    try:
        yield
    except NoFoldsError:
        raise
    except Exception as error:
        if isinstance(error, QuantmlError) or not isinstance(error, ValueError):
            error.add_note(f"This happened {when}.")
            raise
        raise _explain(error, rows, which, when, columns) from error


def _explain(
    error: ValueError, rows: Rows, which: slice | Positions, when: str, columns: Positions | None
) -> InputError:
    text = str(error).strip()
    missing = np.isnan(rows.X[which])
    if columns is not None:
        missing &= np.isin(np.arange(missing.shape[1]), columns)
    if missing.any() and any(word in text.lower() for word in ("nan", "missing")):
        row, column = np.unravel_index(missing.argmax(), missing.shape)
        where = rows.describe(int(np.arange(len(rows.day))[which][row]))
        return MissingValuesError(
            f"The feature {rows.columns[column]!r} is missing on {where}, and the model refuses missing "
            f"values ({when}). Put sklearn.impute.SimpleImputer() first in a pipeline, or use qm.model."
        )
    if "fits failed" in text:  # a search quotes whole tracebacks, and the cause comes last
        text = text.splitlines()[-1]
    return InputError(f"The model failed {when}: {text}")
