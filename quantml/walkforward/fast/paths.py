"""A linear model's slopes for every penalty or number of components, from one sample's cross-products."""

import numpy as np
from scipy.linalg.lapack import dposv
from sklearn.base import BaseEstimator

from quantml.clock.periods import Floats
from quantml.walkforward.fast import solvers
from quantml.walkforward.fast.design import Part
from quantml.walkforward.fast.sample import Moments, PlainFitNeededError, Sample

_FEW_PENALTIES = 16  # on many columns, solving for each is then quicker than finding eigenvectors


def linear_slopes(part: Part, values: np.ndarray, train: Sample) -> Floats | None:
    """A row for each value of the setting; None if the library must find them."""
    if part.kind in ("Ridge", "LinearRegression"):
        return _ridge(train.moments, values.astype(float))
    if part.kind == "PartialLeastSquares":
        return _partial_least_squares(train.moments, values)
    if part.kind in ("Lasso", "ElasticNet") and (
        part.estimator.precompute or train.X.shape[1] <= max(4 * len(train.y), 500)
    ):
        return _elastic_net(part.estimator, values.astype(float), train)
    return None


def _ridge(moments: Moments, alphas: Floats) -> Floats | None:
    """From the smaller Gram matrix: that of the columns, or that of the rows (the dual form)."""
    is_dual = len(moments.mean) > len(moments.y)
    gram, right = (moments.X @ moments.X.T, moments.y) if is_dual else (moments.gram, moments.xy)
    if (
        len(gram) > solvers.NARROW
        and len(alphas) <= _FEW_PENALTIES
        and gram.diagonal().max() < 1e8 * alphas.min()
    ):
        found = np.array([_penalised(gram, right, alpha) for alpha in alphas])
    else:
        values, vectors = np.linalg.eigh(gram)
        if not values[-1] < solvers.MAX_GROWTH * (values[0] + alphas.min()):
            return None
        found = (right @ vectors / (values + alphas[:, None])) @ vectors.T
    return found @ moments.X if is_dual else found


def _penalised(gram: Floats, right: Floats, alpha: float) -> Floats:
    """Solve (gram + alpha I) x = right."""
    matrix = gram.copy()
    matrix.flat[:: len(matrix) + 1] += alpha
    _, solution, failed = dposv(matrix.T, right, lower=True, overwrite_a=True)
    if failed:
        raise PlainFitNeededError
    return solution


def _partial_least_squares(moments: Moments, counts: np.ndarray) -> Floats | None:
    """Each component is a step of conjugate gradients on the normal equations."""
    counts = np.minimum(counts, moments.rank)
    if not counts.all() or not np.ptp(moments.y):
        return None
    directions, images = np.zeros((2, counts.max(), len(moments.mean)))
    residual, least = moments.xy, 1e-14 * moments.xy @ moments.xy
    for number in range(len(directions)):
        direction = residual - (images @ residual) @ directions
        image = moments.gram @ direction
        size = direction @ image
        if not (residual @ residual > least and size > 0):
            return None
        directions[number], images[number] = direction / size**0.5, image / size**0.5
        residual = residual - image * (direction @ residual / size)
    return (directions * (directions @ moments.xy)[:, None]).cumsum(axis=0)[counts - 1]


def _elastic_net(estimator: BaseEstimator, alphas: Floats, train: Sample) -> Floats:
    """From the cross-products, which all penalties share."""
    moments, mixes = train.moments, np.full((1, len(alphas)), estimator.l1_ratio)
    products = np.block([[moments.gram, moments.xy[:, None]], [moments.xy, moments.y @ moments.y]])
    products /= len(train.y) if train.weights is None else train.weights.sum()
    return solvers.elastic_net(products[None], alphas[None], mixes, 1, estimator)[0]
