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


class _Recorder(Simulator):
    """Keeps the rows of `Positions` as it goes. The columns grow in place, as they may be very long."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        amounts = _AMOUNTS[: 3 if plan.overnight is None else 4]
        kinds = {"close": "i4", "asset": "i4", **dict.fromkeys(amounts, "f8")}
        self.last = {name: np.empty(0, kind) for name, kind in kinds.items()}  # the last close's rows
        self.earlier = {name: bytearray() for name in self.last}
        self.traded = self.no_trades = np.zeros(len(plan.assets))

    def rows(self) -> pd.DataFrame:
        """End the record, and return it."""
        self._append()
        columns = {name: np.frombuffer(own, self.last[name].dtype) for name, own in self.earlier.items()}
        return pd.DataFrame(columns, copy=False)

    def _append(self) -> None:
        for name, column in self.earlier.items():
            column += self.last[name].tobytes()

    def _keep(self, detail: Detail, close: int, row: Floats) -> None:
        if detail == "trades":
            self.traded = self.traded + row
        elif detail == "contributions" and self.plan.overnight is not None:
            self._add_earned(close - 1, row)
        elif detail == "contributions":
            self.last["earned"] = row[self.last["asset"]]
        else:
            self._append()
            asset = np.flatnonzero((row != 0) | (self.traded != 0)).astype(np.int32)
            closes, earned = np.full(len(asset), close, np.int32), np.zeros(len(asset))
            values = {"weight": row[asset], "trade": self.traded[asset], "earned": earned}
            self.last = {"close": closes, "asset": asset, **values, "earned_short": earned}
            self.traded = self.no_trades

    def _add_earned(self, close: int, row: Floats) -> None:
        """Add part of a period's contributions to the last close's rows, with a row for each new position."""
        last = self.last
        asset = np.union1d(last["asset"], np.flatnonzero(row)).astype(np.int32)
        place = np.searchsorted(asset, last["asset"])
        wider = {name: np.bincount(place, last[name], len(asset)).astype(float) for name in _AMOUNTS}
        wider["earned"] += row[asset]
        wider["earned_short"] += np.where(self.held < 0, row, 0)[asset]
        self.last = {"close": np.full(len(asset), close, np.int32), "asset": asset, **wider}


def replay(plan: Plan) -> tuple[Positions, Path]:
    """Simulate a plan for its positions. The path shows whether it still gives the same totals."""
    recorder = _Recorder(plan)
    recorder.run()
    return Positions(plan.labels, plan.assets, recorder.rows()), recorder.path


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
