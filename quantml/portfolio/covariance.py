"""Covariances of a window of returns.

Each is kept as `loadings.T @ loadings + diag(specific)`, with no more rows of loadings than there are
periods or factors. Thousands of assets therefore never need their full matrix.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError, require_choice, require_count
from quantml.inputs.values import float_frame, require_number
from quantml.tracebacks import entry_point

METHODS = ("sample", "exponential", "ledoit_wolf", "factor")


class Risk(NamedTuple):
    """A covariance per period. `is_known` marks the assets with enough returns; the rest have zeros."""

    loadings: Floats  # factors by asset
    specific: Floats
    is_known: Mask

    @property
    def variances(self) -> Floats:
        return np.square(self.loadings).sum(axis=0) + self.specific

    def matrix(self) -> Floats:
        return self.loadings.T @ self.loadings + np.diag(self.specific)

    def imputed(self) -> "Risk":
        """Give each unknown asset the mean loadings and the median variance of the others."""
        known, typical = self.is_known, self.loadings[:, self.is_known].mean(axis=1)
        own = max(np.median(self.variances[known]) - typical @ typical, 0)
        loadings = np.where(known, self.loadings, typical[:, None])
        return Risk(loadings, np.where(known, self.specific, own), known)


@entry_point
@dataclass(frozen=True)
class Covariance:
    """A way to estimate covariances. Where a rule takes one, the method's name alone will do.

    A gap in an asset's returns counts as no move, since the next return spans it. An asset that was listed
    for less than half of the window, or never moved, has no estimate.

    Parameters
    ----------
    method : {"sample", "exponential", "ledoit_wolf", "factor"}
        Equal weights on the periods; weights that fall with age; the sample shrunk towards equal variances
        and no correlation; or the principal components of the correlations, plus each asset's own variance.
    half_life : float, optional
        For "exponential", the periods over which a weight halves. By default a quarter of the window.
    factors : int
        For "factor", the number of components.

    Examples
    --------
    >>> returns = pd.DataFrame({"A": [0.1, -0.1, 0.0], "B": [0.2, 0.0, -0.2]})
    >>> Covariance("sample")(returns).round(3).to_numpy().tolist()
    [[0.01, 0.01], [0.01, 0.04]]
    """

    method: str = "sample"
    half_life: float | None = None
    factors: int = 10

    def __post_init__(self) -> None:
        require_choice("covariance", self.method, METHODS)
        require_count("factors", self.factors)
        if self.half_life is not None:
            require_number("half_life", self.half_life, 0.5)
            if self.method != "exponential":
                raise InputError("half_life= applies only to Covariance('exponential'). Name that method.")

    def __call__(self, returns: pd.DataFrame) -> pd.DataFrame:
        """Estimate from all the rows of a frame.

        Parameters
        ----------
        returns : DataFrame
            Periods, oldest first, by asset.

        Returns
        -------
        DataFrame
            Asset by asset, per period, with NaN for an asset that has no estimate.
        """
        returns = float_frame(pd.DataFrame(returns), "returns")
        risk = self.estimate(returns.to_numpy())
        values = np.where(np.outer(risk.is_known, risk.is_known), risk.matrix(), np.nan)
        return pd.DataFrame(values, returns.columns, returns.columns)

    def estimate(self, returns: Floats) -> Risk:
        """Estimate from an array of period by asset."""
        moves, is_known = deviations(returns)
        specific = np.zeros(len(is_known))
        if not is_known.any():
            return Risk(specific[None], specific, is_known)
        own, specific[is_known] = self._parts(moves[:, is_known])
        if len(own) > own.shape[1]:
            own = np.asarray(np.linalg.qr(own, mode="r"))
        loadings = np.zeros((len(own), len(is_known)))
        loadings[:, is_known] = own
        return Risk(loadings, specific, is_known)

    def _parts(self, moves: Floats) -> tuple[Floats, Floats | float]:
        count = len(moves)
        if self.method == "exponential":
            weights = 0.5 ** (np.arange(count)[::-1] / (self.half_life or count / 4))
            weights /= weights.sum()
            return (moves - weights @ moves) * np.sqrt(weights / (1 - weights @ weights))[:, None], 0.0
        if self.method == "ledoit_wolf":
            from sklearn.covariance import ledoit_wolf_shrinkage  # slow to import

            shrinkage = ledoit_wolf_shrinkage(moves, assume_centered=True)
            return moves * np.sqrt((1 - shrinkage) / count), shrinkage * np.square(moves).mean()
        sample = moves / np.sqrt(count - 1)
        return _components(sample, self.factors) if self.method == "factor" else (sample, 0.0)


def as_covariance(covariance: "str | Covariance") -> Covariance:
    """Return the estimator that a rule's `covariance=` names."""
    return covariance if isinstance(covariance, Covariance) else Covariance(covariance)


def deviations(returns: Floats) -> tuple[Floats, Mask]:
    """Return each asset's returns less their mean, and which assets have enough of them.

    Those of a new listing are zero before it, and scaled so that the whole column has its own variance.
    """
    is_listed = np.logical_or.accumulate(~np.isnan(returns), axis=0)
    count, filled = is_listed.sum(axis=0), np.nan_to_num(returns)
    moves = np.where(is_listed, filled - filled.sum(axis=0) / np.maximum(count, 1), 0)
    moves *= np.sqrt(max(len(returns) - 1, 0) / np.maximum(count - 1, 1))
    return moves, (count >= max(len(returns) / 2, 2)) & (np.abs(moves) > 1e-14).any(axis=0)


def _components(sample: Floats, count: int) -> tuple[Floats, Floats]:
    """The leading components of the correlations in the returns' own units, and the variance that is left."""
    variances = np.square(sample).sum(axis=0)
    scaled = sample / np.sqrt(variances)
    if len(scaled) > scaled.shape[1]:
        scaled = np.linalg.qr(scaled, mode="r")
    leading = np.linalg.eigh(scaled @ scaled.T)[1][:, ::-1][:, :count]
    loadings = leading.T @ scaled * np.sqrt(variances)
    return loadings, np.maximum(variances - np.square(loadings).sum(axis=0), 0)
