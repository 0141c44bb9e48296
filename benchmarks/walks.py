"""Inputs and plain loops that the walk-forward benchmarks share."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import quantml as qm
from benchmarks.harness import Case
from quantml.models.estimators import is_ours, parts
from quantml.walkforward.fast.recognise import recognise


@dataclass(frozen=True)
class Walk:
    """Monthly rows with `entities` to a date. Each label is known a month later; `refits` count months."""

    X: pd.DataFrame
    y: pd.Series
    known_at: pd.Series
    dates: pd.DatetimeIndex
    entities: int
    refits: range
    window: int | None = None  # months

    def ours(self, model, **settings):
        """The public call."""
        refit = self.dates[self.refits.start :: self.refits.step]
        timing = {"known_at": self.known_at, "refit": refit, "window": self.window}
        return qm.walk_forward(model, self.X, self.y, **timing | settings).forecasts

    def forecast(self, model, month):
        """One pass of a hand-written loop, on arrays."""
        X, y, stop = self.X.to_numpy(), self.y.to_numpy(), month * self.entities
        start = 0 if self.window is None else max(stop - self.window * self.entities, 0)
        model = clone(model).fit(X[start:stop], y[start:stop])
        served = X[stop : stop + self.refits.step * self.entities]
        return model.predict_proba(served)[:, 1] if is_classifier(model) else model.predict(served)

    def loop(self, model_at, every=1):
        """The forecasts of every `every`-th refit. `model_at(month)` gives the estimator."""
        return np.concatenate(
            [self.forecast(model_at(month), month) for month in self.refits[every // 2 :: every]]
        )

    def agree(self, tolerance, every=1):
        """A check of our forecasts against `loop`'s."""

        def check(ours, peer):
            shared = ours.to_numpy().reshape(len(self.refits), -1)[every // 2 :: every]
            np.testing.assert_allclose(shared.ravel(), peer, rtol=0, atol=tolerance)

        return check


def walk(months, width, refits, *, entities=1, classify=False):
    """Correlated features, of which five carry a weak signal."""
    random = np.random.default_rng(0)
    dates, count = pd.date_range("1960-01-31", periods=months + 1, freq="ME"), months * entities
    X = random.normal(size=(count, width))
    X += 0.6 * random.normal(size=(count, 1))
    y = X[:, :5] @ [0.3, -0.2, 0.2, 0.1, -0.1] + random.normal(size=count)
    index = dates[:-1] if entities == 1 else pd.MultiIndex.from_product([dates[:-1], range(entities)])
    frame = pd.DataFrame(X, index, [f"x{column}" for column in range(width)], copy=False)
    labels = pd.Series((y > 0).astype(int) if classify else y, index)
    return Walk(frame, labels, pd.Series(dates[1:].repeat(entities), index), dates[:-1], entities, refits)


def forward_folds(months, count):
    """A series' purged forward folds, written out: a label must be known before its fold's test begins."""
    size = max(months // (count + 1), 1)
    starts = range(max(months - count * size, 2), months, size)
    return [(np.arange(start - 1), np.arange(start, start + size)) for start in starts]


@dataclass(frozen=True)
class ForwardFolds:
    """`forward_folds` for however many rows an estimator is handed."""

    count: int
    entities: int = 1

    def split(self, X, y=None, groups=None):
        rows = np.arange(len(X)).reshape(-1, self.entities)
        return (
            (rows[train].ravel(), rows[test].ravel()) for train, test in forward_folds(len(rows), self.count)
        )

    def get_n_splits(self, X=None, y=None, groups=None):
        return self.count


def on_arrays(model, entities=1):
    """The same model as plain scikit-learn would run it: `GridSearchCV` on arrays, with the same folds."""
    if isinstance(model, Pipeline):
        steps = [(name, on_arrays(step, entities)) for name, step in model.steps]
        return Pipeline(steps).set_output(transform="default")
    if isinstance(model, GridSearchCV):
        settings = {"cv": ForwardFolds(model.cv, entities), "scoring": model.scoring}
        return GridSearchCV(
            on_arrays(model.estimator, entities), model.param_grid, error_score="raise", **settings
        )
    model = clone(model)
    for part in parts(model):
        if isinstance(getattr(part, "cv", None), int):
            part.cv = ForwardFolds(part.cv, entities)
    return model


def search_case(work, series, model, target, every, peer=None, tolerance=1e-8):
    """A model's walk-forward on one core, against a loop over its `on_arrays` form or over `peer`."""
    peer = on_arrays(model if peer is None else peer, series.entities)
    return Case(
        work=work,
        ours=partial(series.ours, model, n_jobs=1),
        peer_name=f"scikit-learn on arrays, timed on one refit in {every}",
        peer=partial(series.loop, lambda _: peer, every),
        agree=series.agree(tolerance, every),
        target=target,
        every=every,
    )


def ready_cases(task, leave_out=()):
    """Each ready model's name, and a function that makes its case from a walk, a target and `every`."""
    models = {name: qm.model(name, task) for name in qm.models.model_names(task) if name not in leave_out}
    models["linear svm"] = qm.model("svm", task, kernel="linear")
    return {name: partial(_ready_case, f"Ready `{name}`, {task}", model) for name, model in models.items()}


def _ready_case(work, model, series, target, every):
    rows = f"a rolling {series.window}" if series.window else len(series.X)
    shape = f"{len(series.refits)} refit{'s' * (len(series.refits) > 1)} on {rows} x {series.X.shape[1]}"
    # A logit's default solver stops short of the optimum, which running totals reach.
    tolerance = 1e-3 if is_classifier(model) and recognise(model) else 1e-8
    case = search_case(f"{work}, {shape}", series, model, target, every, tolerance=tolerance)
    own = [type(part).__name__ for part in parts(on_arrays(model)) if is_ours(part)]
    return replace(
        case, peer_name=case.peer_name + "".join(f", with our `{name}`" for name in own), once=True
    )
