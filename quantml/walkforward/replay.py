"""A finished fit's forecasts on other rows, without making its search again.

1. A regression that was solved from running totals has left its slopes, and needs no fit at all.
2. Any other model is fitted with the settings that it chose. That fit is used only if it gives the forecasts
   that the walk-forward made.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from quantml.clock.periods import Floats
from quantml.execution.parallel import threads_for
from quantml.models.compat import SEARCHES, is_a
from quantml.models.estimators import Matrix
from quantml.walkforward.fitting import Fit, Job
from quantml.walkforward.plan import Outputs


@dataclass(frozen=True, eq=False)
class LinearFit(Fit):
    """A fit with no estimator. `terms` are as in `Outputs.linear`."""

    terms: Floats = field(kw_only=True)

    def predict(self, X: Matrix) -> Floats:
        """One column of forecasts."""
        origin, fill, slopes = self.terms
        values = np.asarray(X) - origin[:-1]
        np.copyto(values, fill[:-1], where=np.isnan(values))
        return (origin[-1] + (slopes[-1] + values @ slopes[:-1]))[:, None]


def replayed(job: Job, outputs: Outputs, k: int) -> Fit | None:
    """Return what forecasts as fit k did; None if it must be made again whole."""
    plan = job.plan
    if outputs.linear is not None and not np.isnan(outputs.linear[k, -1, -1]):
        return LinearFit(int(plan.day[k]), None, "", np.empty(0), None, terms=outputs.linear[k])
    if not outputs.chosen or not outputs.chosen[k]:
        return None
    with suppress(Exception):  # a choice may be no setting, or may have been kept only as text
        model = without_searches(clone(job.model)).set_params(**outputs.chosen[k])
        with threads_for(int(plan.tunes.sum())):
            fit = Job(model, plan).fit(model, k)
        made = outputs.forecasts[slice(*plan.serves[k : k + 2] - plan.serves[0])]
        if np.allclose(fit.predict(plan.rows.frame(plan.served(k))), made, rtol=1e-8, atol=0):
            return fit
    return None


def without_searches(model: Any) -> BaseEstimator:
    """The model itself, with the estimator of each search in that search's place."""
    if is_a(model, *SEARCHES):
        return without_searches(model.estimator)
    if isinstance(model, Pipeline):
        model.steps = [(name, without_searches(step)) for name, step in model.steps]
    return model
