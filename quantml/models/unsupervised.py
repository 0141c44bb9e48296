"""Steps that learn from the features alone: principal components and clusters."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from quantml.errors import InputError, require_choice, require_count
from quantml.models.estimators import SEED
from quantml.models.linear import Components
from quantml.models.preparation import Step

LINKAGES = ("ward", "complete", "average", "single")
_MOST_LINKED = 10_000


def standard_units(scale: bool = True) -> Pipeline:
    """Steps that fill missing values with the mean, centre, and divide by the standard deviation."""
    return make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(with_std=scale))


def component_names(count: int) -> list[str]:
    """PC1, PC2 and so on."""
    return [f"PC{number + 1}" for number in range(count)]


class PCA(Step):
    """Replaces the features with their principal components, named `PC1`, `PC2` and so on.

    A missing value counts as its feature's training mean. Each component's largest loading is positive.

    Parameters
    ----------
    n_components : int or float, optional
        How many to keep, or as a number between 0 and 1, the share of the variance that they must explain.
        By default all, and never more than the data has.
    standardize : bool, default True
        Give every feature a standard deviation of 1 first, so that units do not matter.

    Attributes
    ----------
    loadings_ : DataFrame
        Feature by kept component. Each column has a length of 1.
    explained_variance_, explained_variance_ratio_ : array
        The variance of each kept component, and its share of the total.
    variances_ : array
        The variance of every component, kept or not.

    Examples
    --------
    >>> PCA(1).fit(pd.DataFrame({"a": [1, 2, 3], "b": [10, 30, 20]})).explained_variance_ratio_.round(2)
    array([0.75])
    """

    def __init__(self, n_components: int | float | None = None, standardize: bool = True) -> None:
        self.n_components = n_components
        self.standardize = standardize

    def _learn(self, frame: pd.DataFrame) -> None:
        if len(frame) < 2:
            raise InputError("Principal components need a variance, which 1 sample lacks. Use more rows.")
        units = standard_units(bool(self.standardize)).set_output(transform="default")
        found = Components(frame.shape[1], svd_solver="full").fit(units.fit_transform(frame.to_numpy()))
        self.mean_, self.scale_ = units[-1].mean_, units[-1].scale_ if self.standardize else 1.0
        self.variances_, shares = found.explained_variance_, np.nan_to_num(found.explained_variance_ratio_)
        kept = slice(self._count(shares))
        self.components_, self.explained_variance_ = found.components_[kept], self.variances_[kept]
        self.explained_variance_ratio_, self.n_components_ = shares[kept], len(self.components_)
        self.loadings_ = pd.DataFrame(self.components_.T, frame.columns, component_names(self.n_components_))

    def _count(self, shares: np.ndarray) -> int | None:
        wanted = self.n_components
        if isinstance(wanted, Real) and 0 < float(wanted) < 1:
            return int(np.searchsorted(shares.cumsum(), wanted)) + 1
        if wanted is not None and not (isinstance(wanted, Integral) and wanted > 0):
            raise InputError(
                f"n_components must be a whole number from 1, or a share between 0 and 1, not {wanted!r}."
            )
        return None if wanted is None else int(wanted)

    def _apply(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num((values - self.mean_) / self.scale_) @ self.components_.T

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the components."""
        super().get_feature_names_out(input_features)
        return np.array(component_names(self.n_components_), object)


def merges(values: np.ndarray, method: str) -> np.ndarray:
    """SciPy's linkage matrix of the rows, by Euclidean distance."""
    from scipy.cluster.hierarchy import linkage

    require_choice("method", method, LINKAGES)
    if not 2 <= len(values) <= _MOST_LINKED:
        raise InputError(
            f"Hierarchical clustering compares every pair of rows, and takes 2 to {_MOST_LINKED:,} of them, "
            f'not {len(values):,}. Use Regimes(method="kmeans"), or fewer rows.'
        )
    return linkage(values, method)


class Regimes(Step):
    """Adds a 0/1 column for each cluster of the standardised `columns` (by default, all).

    `regime_1` is the cluster that is lowest in the first of them, so a name keeps its sense between refits.

    Parameters
    ----------
    n_regimes : int
        The number of clusters, from 2.
    columns : list of str, optional
        The features to cluster on.
    random_state : int
        The seed of k-means.
    method : {"kmeans", "ward", "complete", "average", "single"}
        k-means, or hierarchical clustering with this linkage, on up to 10,000 rows. A new row then joins the
        cluster of the nearest training row.

    Examples
    --------
    >>> Regimes(2).fit_transform(pd.DataFrame({"a": [1, 2, 8, 9]}))["regime_2"].tolist()
    [0.0, 0.0, 1.0, 1.0]
    """

    def __init__(
        self,
        n_regimes: int = 3,
        columns: list[str] | None = None,
        random_state: int = SEED,
        method: str = "kmeans",
    ) -> None:
        self.n_regimes = n_regimes
        self.columns = columns
        self.random_state = random_state
        self.method = method

    def _learn(self, frame: pd.DataFrame) -> None:
        from scipy.cluster.hierarchy import fcluster
        from sklearn.cluster import KMeans
        from sklearn.neighbors import KNeighborsClassifier

        require_count("n_regimes", self.n_regimes, 2)
        require_choice("method", self.method, ("kmeans", *LINKAGES))
        columns = frame.columns if self.columns is None else self.columns
        names = [columns] if isinstance(columns, str) else list(columns)
        for name in names:
            require_choice("columns", name, frame)
        self.positions_ = frame.columns.get_indexer(names)
        count = min(self.n_regimes, len(frame[names].fillna(frame.mean()).drop_duplicates()))
        units = standard_units().set_output(transform="default")
        values = units.fit_transform(frame[names].to_numpy())
        if self.method == "kmeans" or count == 1:
            assigner = KMeans(count, n_init=10, random_state=self.random_state).fit(values)
            centres = assigner.cluster_centers_[:, 0]
        else:
            labels = fcluster(merges(values, self.method), count, "maxclust") - 1
            assigner = KNeighborsClassifier(1).fit(values, labels)
            centres = np.bincount(labels, values[:, 0]) / np.bincount(labels)
        self.clusters_ = make_pipeline(*units, assigner)
        self.ranks_ = centres.argsort().argsort()

    def _apply(self, values: np.ndarray) -> np.ndarray:
        regime = self.ranks_[self.clusters_.predict(values[:, self.positions_])]
        return np.column_stack([values, np.eye(self.n_regimes)[regime]])

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The given names, then those of the regimes."""
        regimes = [f"regime_{number + 1}" for number in range(self.n_regimes)]
        return np.array([*super().get_feature_names_out(input_features), *regimes], object)
