"""What a backtest returns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from quantml.clock.fills import Fill
from quantml.clock.periods import Floats, max_age
from quantml.errors import InputError
from quantml.portfolio.plan import EVENTS, Path, Plan, Schedule
from quantml.portfolio.plotting import Plotted
from quantml.portfolio.positions import Groups, Positions, Recorder, constant_plan, is_small
from quantml.portfolio.stretches import simulate
from quantml.portfolio.weights import Weights


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Plotted):
    """The result of a backtest, dated the way its returns were.

    Attributes
    ----------
    returns, gross_returns, cash_returns, costs, contributions
        What is earned: a row for each period after the first fill, as decimals. A trade's cost falls in the
        period that ends at its close; that of the first trade falls in the first period.
    weights, trades, turnover, exposures, wealth
        What stands at a close: one row more, the first fill. Tables by asset are worked out on first use.
        Trades at an open are in their day's row, and the first row is the close before the first of them.
    targets, tied
        What a `Portfolio`'s sizing rule asked for, by decision.
    events, counts, ruined_at, notes
        What happened, and what was assumed.
    fill : {"next_close", "same_close", "next_open"}
    has_cash : bool
        Whether cash returns were given.
    name : str
        What a benchmark is, if the user named one; otherwise empty.
    capital : float or None
        The starting wealth, if market impact or volume depends on it.
    """

    _plan: Plan
    _path: Path
    fill: Fill
    has_cash: bool
    _targets: Weights | None = None
    caveats: tuple[str, ...] = ()
    name: str = ""
    capital: float | None = None
    _groups: "Groups | None" = None

    @property
    def tied(self) -> pd.Index:
        """The decisions at which tied scores straddled a cut-off of the sizing rule."""
        return pd.DatetimeIndex([]) if self._targets is None else self._targets.tied

    @cached_property
    def targets(self) -> pd.Series | pd.DataFrame | None:
        """The weights that a `Portfolio`'s sizing rule asked for, by decision; None from `qm.backtest`."""
        return None if self._targets is None else self._targets.to_pandas()

    @property
    def target_rows(self) -> pd.Series | None:
        """The non-zero `targets` by (decided_at, entity), or by decided_at alone for a single asset."""
        return None if self._targets is None else self._targets.to_rows()

    @property
    def target_axes(self) -> list[pd.Index]:
        """The axes of `targets`: the decisions and, for a frame, the assets. Empty without targets."""
        if self._targets is None:
            return []
        return [self._targets.decisions, *([] if self._targets.is_series else [self._targets.assets])]

    @cached_property
    def returns(self) -> pd.Series:
        """Simple returns net of all costs."""
        net = self._path.gross - self._costs().sum(axis=0)
        if self._path.ruined_at is not None:
            net[max(self._path.ruined_at - 1, 0)] = -1
        return pd.Series(net, self._plan.periods, name="returns", copy=False)

    @property
    def gross_returns(self) -> pd.Series:
        """Returns before costs: the assets' contributions plus the interest on cash."""
        return pd.Series(self._path.gross, self._plan.periods, name="gross_returns", copy=True)

    @property
    def costs(self) -> pd.DataFrame:
        """Gross less net returns, split into trading, impact, borrow and financing."""
        columns = ["trading", "impact", "borrow", "financing"]
        return pd.DataFrame(self._costs().T, self._plan.periods, columns, copy=False)

    @property
    def cash_returns(self) -> pd.Series:
        """What a unit of cash earned in each period; zero if no `cash` was given."""
        return pd.Series(self._plan.cash, self._plan.periods, name="cash_returns", copy=True)

    @property
    def wealth(self) -> pd.Series:
        """The growth of 1, from just before the first trade."""
        return pd.Series(np.append(1, np.cumprod(1 + self.returns)), self._plan.labels, name="wealth")

    @property
    def turnover(self) -> pd.Series:
        """Buys plus sells at each close, over wealth before them."""
        return pd.Series(self._path.turnover, self._plan.labels, name="turnover", copy=True)

    @cached_property
    def weights(self) -> pd.DataFrame:
        """Holdings by asset after each close's trades, as shares of wealth. They earn the next return."""
        return self._positions.table("weight")

    @cached_property
    def trades(self) -> pd.DataFrame:
        """Purchases (positive) and sales by asset at each close, over wealth before them."""
        return self._positions.table("trade")

    @cached_property
    def contributions(self) -> pd.DataFrame:
        """Each asset's part of the gross return."""
        return self._positions.table("earned").iloc[:-1].set_axis(self._plan.periods)

    @property
    def positions(self) -> Positions:
        """For the package's own use: the non-zero weights, trades and contributions."""
        return self._positions.grouped(self._groups)

    @property
    def _positions(self) -> Positions:
        rows = self._path.rows
        if rows is None:  # inputs are not copied, so make sure that they still give these totals
            self._require_same(again := Recorder(self._plan).recorded())
            rows = again.rows
            assert rows is not None
            if is_small(self._plan) or rows.memory_usage().sum() <= self._plan.returns.nbytes:
                self._path.rows = rows
        return Positions(self._plan.labels, self._plan.assets, rows)

    @property
    def has_positions(self) -> bool:
        """For the package's own use: true, as only some loaded backtests lack them."""
        return True

    @property
    def fees(self) -> pd.DataFrame:
        """The `trading` and `impact` costs of each close's trades, over wealth before them."""
        return pd.DataFrame(self._path.fees, self._plan.labels, ["trading", "impact"], copy=True)

    @cached_property
    def constant_mix(self) -> pd.Series | None:
        """The returns of restoring its mean weights at each decision, at the same costs.

        None if it held an asset that did not trade throughout.
        """
        plan = constant_plan(self._plan)
        try:
            return None if plan is None else self._on(plan).returns.rename("constant_mix")
        except InputError:  # an asset lacks a return or a cost on a date when the strategy did not hold it
            return None

    @property
    def is_capped(self) -> bool:
        """Whether `max_participation` limits its trades."""
        return self._plan.max_participation is not None

    def with_cost(self, rate: float) -> "Backtest":
        """For the package's own use: trade to the same targets, paying this share of all that is traded."""
        return self._on(
            replace(self._plan, cost=Schedule(np.array([[rate]]), np.zeros_like(self._plan.cost.rows)))
        )

    def with_capital(self, capital: float) -> "Backtest":
        """For the package's own use: trade to the same targets with another starting wealth."""
        volume = self._plan.volume
        assert volume is not None
        assert self.capital is not None
        volume = replace(volume, values=volume.values * (self.capital / capital))
        return replace(self._on(replace(self._plan, volume=volume)), capital=capital)

    @cached_property
    def exposures(self) -> pd.DataFrame:
        """Long, short (negative), gross, net and cash, as shares of wealth after each close's trades."""
        long, short = self._path.exposures.T
        columns = {"long": long, "short": short, "gross": long - short, "net": long + short}
        unfunded = self._plan.unfunded
        if unfunded is None or unfunded.all():
            invested = long + short if unfunded is None else 0
        else:
            invested = self.weights.to_numpy() @ ~unfunded
        return pd.DataFrame({**columns, "cash": 1.0 - invested}, self._plan.labels)

    @property
    def events(self) -> pd.DataFrame:
        """A row (date, asset, event) for each delisting, halt, use of `missing`, unfilled order and stop."""
        closes, kinds, assets = zip((0, "", np.empty(0, int)), *self._path.events, strict=True)
        sizes = [len(group) for group in assets]
        dates, names = self._plan.labels[np.repeat(closes, sizes)], self._plan.assets[np.concatenate(assets)]
        return pd.DataFrame({"date": dates, "asset": names, "event": np.repeat(kinds, sizes)})

    @property
    def counts(self) -> dict[str, int]:
        """How often each kind of event happened, and on how many decisions scores were tied."""
        counts = dict.fromkeys(EVENTS, 0)
        for _, kind, assets in self._path.events:
            counts[kind] += len(assets)
        return {**counts, "tied": len(self.tied)}

    @property
    def ruined_at(self) -> pd.Timestamp | pd.Period | None:
        """The close at which wealth reached zero, if it did. Later returns are zero."""
        return None if self._path.ruined_at is None else self._plan.labels[self._path.ruined_at]

    @property
    def notes(self) -> list[str]:
        """The assumptions made and the events met, as sentences for a report."""
        plan, counts = self._plan, self.counts
        labels = {
            "delisted": "Positions that ended in a delisting, with the proceeds going to cash",
            "halted": "Halts through which a position was held, taking the next return as the whole move",
            "exit_assumed": f"Missing returns booked as an exit return of {plan.missing}",
            "frozen": "Missing returns over which a position was frozen",
            "sold_stale": f"Frozen positions sold at their last price after {max_age(plan.freq)} days",
            "unfilled": "Orders left wholly or partly unfilled for want of a price or of volume",
            "stopped": "Positions that reached the limit of a stop",
            "no_open": "Orders that met no opening price, and waited for that day's close",
            "tied": "Decisions at which tied scores straddled a cut-off",
        }
        notes = {
            "Trades are filled at the close after the decision.": self.fill == "next_close",
            "Trades are filled at the same close that the decision saw.": self.fill == "same_close",
            "Trades are filled at the open after the decision.": self.fill == "next_open",
            "No cash return was given, so idle money earns nothing.": not self.has_cash,
            "No trading costs are charged.": not self._path.fees.any() and self._path.turnover.any(),
            f"All wealth was lost by {str(self.ruined_at)[:10]}.": self.ruined_at is not None,
            **{f"{label}: {counts[kind]:,}.": counts[kind] > 0 for kind, label in labels.items()},
        }
        return [*self.caveats, *(note for note, applies in notes.items() if applies)]

    def to_frame(self) -> pd.DataFrame:
        """The totals by period in one frame. The first row's turnover includes the first trade."""
        turnover = self.turnover.iloc[1:].copy()
        turnover.iloc[0] += self._path.turnover[0]
        parts = [
            self.returns,
            self.gross_returns,
            self.costs.add_suffix("_cost"),
            self.cash_returns,
            turnover,
        ]
        return pd.concat(parts, axis=1)

    def __repr__(self) -> str:
        first, last = (str(label)[:10] for label in self._plan.labels[[1, -1]])
        return f"<Backtest {first} to {last}: 1 grew to {self.wealth.iloc[-1]:.4g}>"

    def _costs(self) -> Floats:
        """Cost by period, each as a share of wealth at the period's start."""
        path, costs = self._path, np.empty((4, len(self._path.gross)))
        costs[:2], costs[2:] = path.fees[1:].T, path.carry.T
        costs[:2, 0] = path.fees[0] + (1 - path.fees[0].sum()) * costs[:2, 0]
        costs[:2] *= 1 + path.gross - (costs[2] + costs[3])
        return costs

    def _on(self, plan: Plan) -> "Backtest":
        return replace(self, _plan=plan, _path=simulate(plan))

    def _require_same(self, path: Path) -> None:
        if not (
            np.allclose(path.gross, self._path.gross) and np.allclose(path.turnover, self._path.turnover)
        ):
            raise InputError("The weights or returns were changed in place after the backtest. Run it again.")
