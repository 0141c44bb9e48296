"""Products and dummies as a pipeline step, so that a linear walk-forward never holds them all at once."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from quantml.errors import InputError
from quantml.models.estimators import AllowsNaN, Matrix, Vector
from quantml.models.validation import column_places


class Interactions(AllowsNaN, TransformerMixin, BaseEstimator):
    """Multiplies each of `columns` by each of `by`, and turns columns of numeric codes into dummies.

    The output holds the columns that are neither in `by` nor coded, then the products, then the dummies.
    A product with a missing value is missing. Nothing is learnt from the rows. Put the step first in a
    pipeline, and a linear walk-forward applies it to a block of rows at a time.

    Parameters
    ----------
    columns : sequence of str, optional
        By default, all columns that are neither in `by` nor coded.
    by : sequence of str
        The columns to multiply them by.
    dummies : mapping, optional
        Each coded column's categories. Any other code, or a missing one, gives zeros.

    Examples
    --------
    >>> X = pd.DataFrame({"size": [1.0, 2.0], "rate": [3.0, 4.0], "sector": [10, 20]})
    >>> Interactions(by=["rate"], dummies={"sector": [10, 20]}).fit_transform(X)
       size  size*rate  sector=10  sector=20
    0   1.0        3.0        1.0        0.0
    1   2.0        8.0        0.0        1.0
    """

    def __init__(
        self,
        columns: Sequence[str] | None = None,
        by: Sequence[str] = (),
        dummies: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.columns = columns
        self.by = by
        self.dummies = dummies

    def fit(self, X: Matrix, y: Vector | None = None) -> Self:
        """Find the named columns."""
        validate_data(self, X, skip_check_array=True)
        names = list(OneToOneFeatureMixin.get_feature_names_out(self))
        dummies = {} if self.dummies is None else self.dummies
        if not isinstance(dummies, Mapping):
            raise InputError('dummies must map each column to its categories, as in {"sector": [10, 20]}.')
        self.by_ = _places("by", self.by, names)
        coded = _places("dummies", list(dummies), names)
        self.codes_ = {place: _categories(names[place], dummies[names[place]]) for place in coded}
        self.kept_ = [place for place in range(len(names)) if place not in (*self.by_, *coded)]
        self.columns_ = self.kept_ if self.columns is None else _places("columns", self.columns, names)
        return self

    def expand(self, values: np.ndarray) -> np.ndarray:
        """The output for an array of rows, in double precision."""
        values = np.ascontiguousarray(values, dtype=float)
        columns = values.take(self.columns_, axis=1)
        products = np.einsum("ij,ik->ijk", values.take(self.by_, axis=1), columns).reshape(len(values), -1)
        dummies = [values[:, [place]] == codes for place, codes in self.codes_.items()]
        return np.concatenate([values.take(self.kept_, axis=1), products, *dummies], axis=1)

    def transform(self, X: Matrix) -> Matrix:
        """Every row, expanded. A frame comes out as a frame."""
        check_is_fitted(self)
        values = self.expand(validate_data(self, X, ensure_all_finite="allow-nan", reset=False))
        if isinstance(X, pd.DataFrame):
            return pd.DataFrame(values, X.index, self.get_feature_names_out(), copy=False)
        return values

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Names such as "size", "size*rate" and "sector=10"."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        products = [f"{names[column]}*{names[by]}" for by in self.by_ for column in self.columns_]
        dummies = [f"{names[place]}={code:.15g}" for place, codes in self.codes_.items() for code in codes]
        return np.array([*names[self.kept_], *products, *dummies], dtype=object)


def _places(argument: str, wanted: Sequence[str], names: list[str]) -> list[int]:
    remedy = "Put Interactions first in the pipeline, where the columns still have their names."
    return column_places(argument, wanted, names, remedy)


def _categories(name: str, codes: Sequence[float]) -> np.ndarray:
    try:
        return pd.unique(np.array(list(codes), dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"The categories of {name!r} must be a list of numbers, not {codes!r}.") from None
