"""A backtest's holdings, trades and contributions, without their zeros."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.features.market import Break
from quantml.portfolio.plan import FixedTargets, Path, Plan
from quantml.portfolio.simulator import Detail, Simulator

if TYPE_CHECKING:
    from quantml.features.feature import Feature

Groups: TypeAlias = "Mapping[Hashable, Hashable] | Feature | pd.Series | pd.DataFrame"
UNGROUPED = "no group"
_AMOUNTS = ("weight", "trade", "earned", "earned_short")
_BLOCK = 64  # decisions
_CELLS, _KEPT_CELLS = 1 << 15, 1 << 20  # of close by asset: recorded at a time, and in at most 40 MB of rows


@dataclass(frozen=True, eq=False)
class Positions:
    """A row for each `close` and `asset` that was held or traded; both are positions in the two indexes.

    `trade` and `weight` are as at that close, and `earned` is the contribution to the next period's return.
    There is a `group` too if the portfolio named groups. With next-open fills a position may open or change
    sides within the period, so `earned_short` is the part of `earned` that was made short.
    """

    labels: pd.Index
    assets: pd.Index
    rows: pd.DataFrame

    def table(self, column: str) -> pd.DataFrame:
        """Return a column as a frame of close by asset."""
        return self.total(self.rows[column].to_numpy(), self.rows["asset"].to_numpy(), self.assets)

    def total(self, values: Floats, codes: np.ndarray, names: pd.Index) -> pd.DataFrame:
        """Add up a value of each row, by close and by the name whose position is in `codes`."""
        cells = np.multiply(self.rows["close"].to_numpy(), len(names), dtype=np.intp)
        cells += codes
        sums = np.bincount(cells, values, len(self.labels) * len(names)).astype(float, copy=False)
        return pd.DataFrame(sums.reshape(len(self.labels), -1), self.labels, names, copy=False)

    def at(self, close: int) -> pd.DataFrame:
        """Return the rows of one close, by asset."""
        rows = self.rows[self.rows["close"] == close]
        return rows.set_axis(self.assets[rows["asset"]].rename("asset"))

    def grouped(self, groups: Groups | None) -> Positions:
        """Return these rows, each with its asset's group as it was known at that close."""
        if groups is None:
            return self
        from quantml.portfolio.groups import group_table  # loads features, which qm.backtest does without

        labels, column = group_table(groups, periods.to_days(self.labels), self.assets)
        row, column = np.minimum(self.rows["close"], len(labels) - 1), column[self.rows["asset"]]
        codes, found = pd.factorize(labels[row, column], sort=True)
        names = [f"{name:.12g}" if isinstance(name, float) else str(name) for name in found]
        codes[(column < 0) | (codes < 0)] = len(names)
        number, distinct = pd.factorize(pd.Index([*names, UNGROUPED]))
        group = pd.Categorical.from_codes(number[codes], distinct).remove_unused_categories()
        return replace(self, rows=self.rows.assign(group=group))


class Recorder(Simulator):
    """Keeps the rows of `Positions` as it goes, from dense tables of a few closes at a time."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        amounts = _AMOUNTS[: 3 if plan.overnight is None else 4]
        self.kinds = {"close": "i4", "asset": "i4", **dict.fromkeys(amounts, "f8")}
        self.columns = {name: bytearray() for name in self.kinds}  # they grow in place, as they may be long
        self.first = 0  # the close at which the tables start
        self.tables = np.zeros((len(amounts), _CELLS // len(plan.assets) + 2, len(plan.assets)))

    def recorded(self) -> Path:
        """Run the plan, and return its path with its `rows`."""
        self.run()
        self._append(self.tables.shape[1])
        columns = {name: np.frombuffer(own, self.kinds[name]) for name, own in self.columns.items()}
        return replace(self.path, rows=pd.DataFrame(columns, copy=False))

    def _append(self, count: int) -> None:
        """Move the first `count` closes from the tables to the rows."""
        done = self.tables[:, :count].reshape(len(self.tables), -1)
        cells = np.flatnonzero(done.any(axis=0))
        close, asset = np.divmod(cells, self.tables.shape[2])
        values = close + self.first, asset, *done.take(cells, axis=1)
        for (name, column), own in zip(self.columns.items(), values, strict=True):
            column += own.astype(self.kinds[name], copy=False).tobytes()
        self.tables, self.first = np.roll(self.tables, -count, axis=1), self.first + count
        self.tables[:, -count:] = 0

    def _keep(self, detail: Detail, close: int, row: Floats) -> None:
        if close - self.first == self.tables.shape[1]:  # the close before has yet to earn
            self._append(close - self.first - 1)
        if detail != "contributions":
            self.tables[int(detail == "trades"), close - self.first] += row
            return
        self.tables[2, close - self.first - 1] += row
        if self.plan.overnight is not None:
            self.tables[3, close - self.first - 1] += np.where(self.held < 0, row, 0)


def is_small(plan: Plan) -> bool:
    """Whether its positions are worth keeping. Larger ones are simulated again when they are asked for."""
    return plan.returns.size <= _KEPT_CELLS


def constant_plan(plan: Plan) -> Plan | None:
    """The plan that restores the mean target at each decision; None unless its assets trade throughout."""
    is_gap = (
        np.isnan(plan.returns) if plan.is_bare else np.isnan(plan.returns[:10]).all(axis=0, keepdims=True)
    )
    is_passing = np.array(is_gap.any(axis=0))
    is_passing[plan.delistings.asset] = is_passing[plan.breaks.asset[plan.breaks.kind == Break.STOP]] = True
    lengths, mean = np.diff(plan.fills, append=len(plan.returns)), np.zeros(len(plan.assets))
    if not isinstance(plan.targets, FixedTargets):
        return None
    for first in range(0, len(lengths), _BLOCK):
        targets = np.nan_to_num(plan.targets.block(first, first + _BLOCK))
        if targets[:, is_passing].any():
            return None
        mean += lengths[first : first + _BLOCK] @ targets / len(plan.returns)
    return replace(plan, targets=FixedTargets(mean[None], np.zeros(len(lengths), np.intp), None), stop=None)
