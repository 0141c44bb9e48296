"""Risk parity.

The weights are in proportion to the x > 0 that minimises x'Cx / 2 - sum(log x), for at that point each
x[i] * (Cx)[i] is 1. The function is convex, so Newton's method finds it in a few steps.
"""

from dataclasses import dataclass

import numpy as np

from quantml.clock.periods import Floats
from quantml.errors import require_count
from quantml.portfolio.covariance import Covariance, Risk, as_covariance
from quantml.portfolio.desk import Desk, Step
from quantml.portfolio.rule import StepRule
from quantml.tracebacks import entry_point

_STEPS = 100
_LEFT_OUT = "Decisions at which RiskParity left out an asset with too few returns"


@entry_point
@dataclass(frozen=True, eq=False)
class RiskParity(StepRule):
    """Hold every asset that has a forecast, so that each contributes the same share of the variance.

    The portfolio is long and fully invested. An asset with returns for less than half the window is left
    out, and the backtest's notes count those decisions.

    Parameters
    ----------
    window : int
        The number of periods of the portfolio's returns to estimate from, as known at each decision.
    covariance : {"sample", "exponential", "ledoit_wolf", "factor"} or Covariance
    """

    window: int = 252
    covariance: str | Covariance = "sample"

    def __post_init__(self) -> None:
        require_count("window", self.window, 2)
        as_covariance(self.covariance)

    def start(self, desk: Desk) -> Step:
        estimator = as_covariance(self.covariance)

        def step(decision: int, held: Floats) -> Floats:
            weights, members = np.zeros(len(held)), np.flatnonzero(~np.isnan(desk.scores(decision)))
            if not len(members):
                return weights
            risk = estimator.estimate(desk.window(decision, self.window).values[:, members])
            if not risk.is_known.any():
                raise desk.refusal(decision, "no asset has returns for half the window. Start later.")
            desk.notes[_LEFT_OUT] += not risk.is_known.all()
            if (found := _equal_risk(risk)) is None:
                raise desk.refusal(
                    decision,
                    "some long mix of the assets had no risk in the window, so no weights share it equally. "
                    "Use a longer window, or covariance='ledoit_wolf'.",
                )
            weights[members[risk.is_known]] = found
            return weights

        return step


def _equal_risk(risk: Risk) -> Floats | None:
    """The weights of the known assets; None if there are none that will do."""
    deviation = np.sqrt(risk.variances[risk.is_known])
    loadings = risk.loadings[:, risk.is_known] / deviation
    specific = risk.specific[risk.is_known] / deviation**2

    def loss(x: Floats) -> float:
        return (np.square(loadings @ x).sum() + specific @ x**2) / 2 - np.log(x).sum()

    x = np.ones(len(deviation))
    x *= np.sqrt(len(x) / max(2 * loss(x), 1))
    for _ in range(_STEPS):
        slope = loadings.T @ (loadings @ x) + specific * x - 1 / x
        if np.abs(slope * x).max() < 1e-9:
            return x / deviation / (x / deviation).sum()
        if x.max() > 1e6:
            break
        inverse = 1 / (specific + 1 / x**2)  # Woodbury's identity keeps the system to the size of the factors
        small = np.eye(len(loadings)) + (loadings * inverse) @ loadings.T
        move = inverse * (slope - loadings.T @ np.linalg.solve(small, loadings @ (inverse * slope)))
        while (move >= x).any() or (slope @ move > 0.01 and loss(x - move) > loss(x)):
            move /= 2
        x = x - move
    return None
