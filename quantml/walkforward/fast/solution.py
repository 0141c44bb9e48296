"""What a linear fast path finds, and the rule by which it picks a candidate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quantml.clock.periods import Floats, Mask
from quantml.walkforward.plan import Plan
from quantml.walkforward.rows import Positions


@dataclass(eq=False)
class Solution:
    """Forecasts as in `Outputs`, and arrays with an entry per fit. Unsolved fits hold anything."""

    forecasts: Floats
    names: Sequence[str]
    coefficients: Floats
    choice: Positions  # the candidate's number
    alpha_unit: Floats  # what a relative alpha is a share of
    solved: Mask
    linear: Floats | None = None  # as in `Outputs`

    @classmethod
    def blank(cls, plan: Plan, names: Sequence[str]) -> "Solution":
        """With no fit solved yet."""
        count, width = len(plan), 1 if plan.classes is None else len(plan.classes)
        forecasts = np.zeros((plan.serves[-1] - plan.serves[0], width))
        choice, solved = np.zeros(count, np.intp), np.zeros(count, bool)
        return cls(forecasts, names, np.zeros((count, len(names))), choice, np.ones(count), solved)


def tuners(plan: Plan) -> Positions:
    """For each fit, the fit whose choices it keeps."""
    return np.maximum.accumulate(np.where(plan.tunes, np.arange(len(plan)), 0))


def best(scores: Floats) -> Positions:
    """The first of the highest scores along the last axis. Scores that differ only by rounding are tied."""
    top = scores.max(axis=-1, keepdims=True)
    return (scores >= top - 1e-14 * np.abs(top)).argmax(axis=-1)


def scaler_divisor(variance: Floats, mean: Floats, count: int | Floats) -> Floats:
    """What StandardScaler divides by: 1 for a column whose variance may be mere rounding."""
    return np.sqrt(np.where(variance <= (count * np.finfo(float).eps * mean) ** 2, 1.0, variance))
