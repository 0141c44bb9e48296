"""Target weights by decision, stored without their zeros."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.inputs.values import Table
from quantml.portfolio.tables import matrix


class Sized(NamedTuple):
    """Weights by decision, and the decisions at which tied scores straddled a cut-off."""

    weights: Table
    tied: pd.Index


@dataclass(frozen=True, eq=False)
class Weights:
    """The non-zero targets of each decision. A slice of decisions gives their dense matrix.

    Those of decision k are the entries from `bounds[k]` to `bounds[k + 1]`, and `asset` holds their positions
    in `assets`. Without `values`, each decision holds its assets in equal parts. A single series has its name
    in `assets`. `kept` has, by decision, the positions that it left to drift. `notes` counts what they met.
    """

    decisions: pd.Index
    assets: pd.Index
    is_series: bool
    bounds: Days
    asset: Days
    values: Floats | None
    tied: pd.Index
    kept: dict[int, Days] | None = None
    notes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_blocks(cls, blocks: Iterable[Sized], days: Days | None = None) -> Weights:
        """Join dense weights for consecutive runs of decisions, of which only one is held at a time.

        `days` are those of the forecasts, which the weights share unless the rule left some out.
        """
        indexes, ties, counts, columns, values = [], [], [np.zeros(1, int)], [], []
        for table, tied in blocks:
            dense = matrix(table)
            is_held, width = np.abs(dense) > 0, dense.shape[1]
            indexes.append(table.index)
            ties.append(tied)
            counts.append(is_held[:, 0] if width == 1 else is_held.sum(axis=1))
            values.append(dense.compress(is_held.ravel()))
            positions = np.arange(width, dtype=np.min_scalar_type(width))
            columns.append(np.tile(positions, len(dense)).compress(is_held.ravel()))
        weights = cls(
            decisions=indexes[0].append(indexes[1:]) if len(indexes) > 1 else indexes[0],
            assets=_named(table.name) if table.ndim == 1 else table.columns,
            is_series=table.ndim == 1,
            bounds=np.concatenate(counts).cumsum(),
            asset=np.concatenate(columns),
            values=np.concatenate(values),
            tied=ties[0].append(ties[1:]) if len(ties) > 1 else ties[0],
        )
        if days is not None and len(days) == len(weights.decisions):
            vars(weights)["days"] = days
        return weights

    @cached_property
    def days(self) -> Days:
        return periods.to_days(self.decisions)

    @property
    def last(self) -> Floats:
        """The non-zero targets of the last decision."""
        return self._values(self.bounds[-2:])

    def __getitem__(self, rows: slice) -> Floats:
        first, last, _ = rows.indices(len(self.decisions))
        bounds, width = self.bounds[first : last + 1], len(self.assets)
        counts = bounds[1:] - bounds[:-1]
        if width == 1:
            cells = np.flatnonzero(counts > 0)
        else:
            cells = np.repeat(np.arange(len(counts)) * width, counts)
            cells += self.asset[bounds[0] : bounds[-1]]
        dense = np.zeros(len(counts) * width)
        dense[cells] = self._values(bounds)
        return dense.reshape(-1, width)

    def to_pandas(self) -> Table:
        """Return a Series by decision, or a dense frame of decision by asset."""
        return self.table(slice(None))

    def table(self, rows: slice) -> Table:
        """Return a slice of the decisions, as `to_pandas` does all."""
        if self.is_series:
            return pd.Series(self[rows][:, 0], self.decisions[rows], name=self.assets[0])
        return pd.DataFrame(self[rows], self.decisions[rows], self.assets, copy=False)

    def to_rows(self) -> pd.Series:
        """Return the non-zero weights by (decided_at, entity), or by decided_at for a single series."""
        positions = np.arange(len(self.decisions), dtype=np.min_scalar_type(-len(self.decisions)))
        date = np.repeat(positions, np.diff(self.bounds))
        if self.is_series:
            index = self.decisions[date].rename("decided_at")
        else:
            levels, names = [self.decisions, self.assets], ["decided_at", "entity"]
            index = pd.MultiIndex(levels, [date, self.asset], names=names, verify_integrity=False)
        return pd.Series(self._values(self.bounds), index, name="weight", copy=False)

    def _values(self, bounds: Days) -> Floats:
        if self.values is not None:
            return self.values[bounds[0] : bounds[-1]]
        counts = bounds[1:] - bounds[:-1]
        return np.repeat(1 / np.maximum(counts, 1), counts)


@lru_cache(maxsize=8, typed=True)
def _named(name: Hashable) -> pd.Index:
    return pd.Index([name], tupleize_cols=False)
