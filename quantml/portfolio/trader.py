"""A portfolio at work: sizing and backtesting on the decision days of one run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.fills import Fill, resolve_fill
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError
from quantml.features import opens
from quantml.features.feature import Feature
from quantml.features.grid import Grid
from quantml.features.traded import Markets, returns_node
from quantml.inputs.labels import at_period_starts, entity_positions
from quantml.inputs.values import Table
from quantml.portfolio.backtest import Decisions, Terms, make_plan, priced, require_shares
from quantml.portfolio.benchmark import Benchmark, form_of, index_market, mix_weights, name_of
from quantml.portfolio.cash import Cash, cash_returns
from quantml.portfolio.desk import Blocks, Desk
from quantml.portfolio.groups import group_table
from quantml.portfolio.market_data import Exits, MarketData
from quantml.portfolio.plan import FixedTargets, Plan
from quantml.portfolio.positions import Groups
from quantml.portfolio.result import Backtest
from quantml.portfolio.rule import (
    Reads,
    Rule,
    Sizing,
    is_users_code,
    nested,
    reads,
    size_in_blocks,
)
from quantml.portfolio.side_inputs import Input, SideInput, market_data
from quantml.portfolio.sizing import EqualWeight, ValueWeight
from quantml.portfolio.stepping import Books, Stepper, stop_limits, with_orders
from quantml.portfolio.stops import stopped
from quantml.portfolio.stretches import simulate
from quantml.portfolio.weights import Weights

_UNCHECKED = (
    "Your own sizing code can read any data, so these returns are unchecked for look-ahead until the study "
    "is audited with qm.audit."
)


class Settings(Protocol):
    """What a trader reads of a `Portfolio`, beside the fields of `Terms`."""

    @property
    def returns(self) -> Input: ...
    @property
    def sizing(self) -> Sizing: ...
    @property
    def cash(self) -> Feature | pd.Series | Cash | None: ...
    @property
    def missing(self) -> str | float: ...
    @property
    def exits(self) -> Exits | None: ...
    @property
    def capital(self) -> float | None: ...
    @property
    def open_ratio(self) -> Table | None: ...
    @property
    def against(self) -> Benchmark | None: ...


@dataclass(frozen=True, eq=False)
class Trader:
    """A portfolio on the decision `days` of one run. All its backtests share one market, cash and costs.

    `closes_differ` says that the assets close at different times of day, so that a same-close decision has
    not seen that day's book. `books` is as for `Stepper`.
    """

    portfolio: Settings
    days: Days
    fill: str | None
    markets: Markets
    closes_differ: bool = False
    books: Books | None = None
    _lined_up: list[tuple[pd.Index, bool, Days, Plan]] = field(default_factory=list, init=False)
    _equal_parts: dict[Grid, Weights] = field(default_factory=dict, init=False)  # the default benchmark

    @cached_property
    def data(self) -> MarketData:
        data = market_data(self.portfolio.returns, "returns", self.days, self.markets)
        data = replace(data, exits=self.portfolio.exits)
        if self.fill != "next_open":
            return data
        if self.portfolio.open_ratio is not None or not isinstance(self.portfolio.returns, Feature):
            return data.with_opens(self.portfolio.open_ratio)
        node = returns_node(self.portfolio.returns, "A portfolio")
        return replace(data, overnight=opens.overnight(node, data.market).T)

    def fill_days(self) -> Days:
        """Return the day on which each decision fills; NEVER past the data."""
        closes = np.append(self.data.closes, [NEVER])
        return closes[np.minimum(self._fills() + (self.fill == "next_open"), len(closes) - 1)]

    def size_table(self, sizing: Sizing, forecasts: Table) -> Weights:
        """Size a tidy table of forecasts, less the assets that have delisted by each decision."""
        assets = forecasts.columns if forecasts.ndim == 2 and self._has_delistings else None
        block = self._listed(lambda rows: forecasts.iloc[rows], assets)
        return self._size(lambda: self.benchmark_table(forecasts), "", sizing, block)

    def size_rows(self, sizing: Sizing, grid: Grid, scores: Floats) -> Weights:
        """Size a score for each of a study's rows, which leave out the delistings that the returns mark."""

        def block(dates: slice) -> Table:
            return grid.between(dates).spread(scores[grid.bounds[dates.start] : grid.bounds[dates.stop]])

        listed = self._listed(block, None if self.portfolio.exits is None else grid.entities)
        width = 1 if grid.entities is None else len(grid.entities)
        return self._size(lambda: self.benchmark_rows(grid), "", sizing, listed, width)

    def take_over(self, other: Self) -> None:
        """Share the market, cash and lined-up plans of a trader whose portfolio differs only in its price."""
        vars(self).update(data=other.data, _interest=other._interest, _end=other._end)
        self._equal_parts.update(other._equal_parts)
        for assets, is_series, rows, plan in other._lined_up:
            terms = priced(self._terms, self.data, self._end[0], plan.closes, plan.assets)
            self._lined_up.append((assets, is_series, rows, plan.changed(**terms)))

    def run(self, weights: Weights, sizing: Sizing | None = None) -> Backtest:
        """Backtest the weights that a rule gave, by default the portfolio's own."""
        sizing = self.portfolio.sizing if sizing is None else sizing
        caveats = [_UNCHECKED] if any(map(is_users_code, nested(sizing))) else []
        caveats += [f"{note}: {count:,}." for note, count in weights.notes.items()]
        return self._backtest(weights, caveats, sizing)

    def stopped(self, weights: Weights) -> pd.Index:
        """Return the assets of the last decision but one that have reached a stop by the last."""
        limits, data = stop_limits(self.portfolio.sizing), self.data
        if limits is None or len(weights.days) < 2:
            return data.assets[:0]
        held = weights[-2:-1][0]
        columns = [0] if data.market.assets is None else entity_positions(data.assets, weights.assets)
        filled = data.fills(weights.days, self._convention)[-2]
        since = data.returns[filled : data.latest_closes(self.days)[-1], columns]
        if data.overnight is not None and len(since):  # prices count from the open
            since[0] = (1 + since[0]) / (1 + data.overnight[filled, columns]) - 1
        return weights.assets[stopped(limits, since, held)]

    def hold_table(self, universe: Table) -> Backtest:
        """Backtest the benchmark on the assets that a frame has values for; given a Series, on all."""
        return self._hold(lambda: self.benchmark_table(universe))

    def hold_rows(self, grid: Grid) -> Backtest:
        """Backtest the benchmark on the assets in a study's rows."""

        def weights() -> Weights:
            if self.portfolio.against is not None:
                return self.benchmark_rows(grid)
            if grid not in self._equal_parts:
                self._equal_parts[grid] = self.benchmark_rows(grid)
            return self._equal_parts[grid]

        return self._hold(weights)

    def benchmark_table(self, universe: Table) -> Weights:
        """The benchmark's weights at each decision, given the universe as for `hold_table`."""
        if isinstance(self.portfolio.against, Mapping):
            return mix_weights(self.portfolio.against, self.days, self.data)
        if self.data.market.assets is None:
            universe = pd.Series(1.0, universe.index)
        elif universe.ndim == 1:
            is_quoted = self.data.is_quoted(self.days)
            universe = pd.DataFrame(np.where(is_quoted, 1.0, np.nan), universe.index, self.data.assets)
        return self.size_table(self._benchmark_rule, universe)

    def benchmark_rows(self, grid: Grid) -> Weights:
        """The benchmark's weights at each decision, given a study's rows."""
        dates, form = grid.dates, form_of(self.portfolio.against)
        if grid.entities is None or self.data.market.assets is None or form == "mix":
            return self.benchmark_table(pd.Series(1.0, dates))
        if self.portfolio.exits is not None or form != "equal":
            return self.size_rows(self._benchmark_rule, grid, np.broadcast_to(1.0, len(grid)))
        return Weights(dates, grid.entities, False, grid.bounds, grid.entity, None, dates[:0])

    @property
    def _benchmark_rule(self) -> Rule:
        against = self.portfolio.against
        if form_of(against) == "index":
            raise InputError(
                "The sizing rule needs the benchmark's weights, but benchmark= is a series of returns. Give "
                "it a dict of weights, or market values to weight by."
            )
        return ValueWeight(EqualWeight(), against) if isinstance(against, Input) else EqualWeight()

    def _hold(self, weights: Callable[[], Weights]) -> Backtest:
        """The user's own benchmark pays no costs, as an index pays none."""
        against = self.portfolio.against
        if against is None:
            return self._backtest(weights())
        data, interest = self.data, self._interest[: self._end[0]]
        terms = Terms(0, self.portfolio.missing, None, None, None, None, None, None, None, 0)
        try:
            if isinstance(against, Input) and form_of(against) == "index":
                index = market_data(against, "benchmark", self.days, self.markets)
                first = min(int(data.fills(self.days[:1], self._convention)[0]), len(interest) - 1)
                if (
                    data.overnight is not None
                    and isinstance(against, Feature)
                    and opens.has_opens(against.node)
                ):
                    index = replace(index, overnight=opens.overnight(against.node, index.market).T)
                data, interest = index_market(index, data, interest, first)
                held = mix_weights({"index": 1}, self.days, data)
            else:
                held = weights()
            plan = make_plan(Decisions.of(held), data, interest, terms, self._convention)
            path = simulate(plan)
        except InputError as error:
            error.add_note("This concerns the portfolio's benchmark=.")
            raise
        return Backtest(
            plan, path, self._convention, self.portfolio.cash is not None, held, name=name_of(against)
        )

    def _listed(self, block: Blocks, assets: pd.Index | None) -> Blocks:
        """The forecasts less the assets that have delisted by each decision."""
        if assets is None:
            return block
        delistings = self.data.delistings.within(0, NEVER, entity_positions(assets, self.data.assets))
        seen = self.data.latest_closes(self.days)
        return lambda rows: block(rows).mask(delistings.mask(seen[rows], len(assets)))

    def _size(
        self, benchmark: Callable[[], Weights], name: str, sizing: Sizing, block: Blocks, width: int = 0
    ) -> Weights:
        """Size the whole rule, or the part of a `Combine` that has this name."""
        if reads(sizing) is Reads.FORECASTS:
            return size_in_blocks(sizing, block, self.days, width or block(slice(0, 1)).size, self.markets)

        def size_part(part: str, rule: Sizing, forecasts: Blocks) -> Weights:
            return self._size(benchmark, f"{name}/{part}", rule, forecasts)

        returns = SideInput(self.portfolio.returns, "returns", self.days, self.markets)
        desk = Desk(self.days, self._seen, self.data, returns, block, benchmark, size_part)
        return Stepper(desk, self._fills, self._plan, self.markets, name, self.books).size(sizing)

    def _fills(self) -> Days:
        return self.data.fills(self.days, self._convention)

    @property
    def _seen(self) -> Days:
        """The last close that each decision sees in full."""
        seen = np.minimum(self.data.latest_closes(self.days), len(self.data.days))
        return np.minimum(seen, np.maximum(self._fills() - 1, 0)) if self.closes_differ else seen

    def _plan(self, weights: Weights, end: int) -> Plan:
        """Decisions may outlast the cash returns, and so the backtest. Cash then earns nothing."""
        interest = self._interest[:end].copy()
        interest[self._end[0] :] = np.nan_to_num(interest[self._end[0] :])
        decisions = Decisions.of(_from_first_decision(weights, int(self.days[0])))
        return make_plan(decisions, self.data, interest, self._terms, self._convention)

    def _whole_plan(self, weights: Weights) -> Plan:
        """Weights for all the decisions and all the assets are lined up once."""
        is_whole = weights.days is self.days
        for assets, is_series, rows, plan in self._lined_up if is_whole else ():
            if is_series == weights.is_series and assets.equals(weights.assets):
                require_shares(weights)
                return plan.changed(targets=FixedTargets(weights, rows, None))
        plan = self._plan(weights, self._end[0])
        if is_whole and isinstance(plan.targets, FixedTargets) and plan.targets.columns is None:
            self._lined_up.append((weights.assets, weights.is_series, plan.targets.rows, plan))
        return plan

    def _backtest(
        self, weights: Weights, caveats: Sequence[str] = (), sizing: Sizing | None = None
    ) -> Backtest:
        plan, cut_short = self._whole_plan(weights), self._end[1]
        plan = plan if sizing is None else with_orders(plan, sizing, weights)
        has_cash = self.portfolio.cash is not None
        return Backtest(
            plan,
            simulate(plan),
            self._convention,
            has_cash,
            weights,
            (*caveats, *cut_short),
            capital=self.portfolio.capital,
            _groups=self._groups(self.portfolio.sizing if sizing is None else sizing),
        )

    def _groups(self, sizing: Sizing) -> "Groups | None":
        """The portfolio's groups, or else those of its rule. A mistake in them shows now, not at saving."""
        owners = [self.portfolio, *(rule for rule in nested(sizing) if not is_users_code(rule))]
        groups = next((own for owner in owners if (own := getattr(owner, "groups", None)) is not None), None)
        if groups is not None:
            group_table(groups, self.days[:1], self.data.assets)
        return groups

    @property
    def _has_delistings(self) -> bool:
        """Without any, sizing needs no market."""
        returns = self.portfolio.returns
        if self.portfolio.exits is None and isinstance(returns, Feature):
            return len(self.markets.of(returns_node(returns, "A portfolio")).exits[0]) > 0
        return self.portfolio.exits is not None

    @property
    def _convention(self) -> Fill:
        return resolve_fill(self.fill, self.data.freq)

    @cached_property
    def _interest(self) -> Floats:
        """What cash earns in each period of the returns."""
        cash = self.portfolio.cash
        if cash is None:
            return np.zeros(len(self.data.days))
        cash = cash if isinstance(cash, Cash) else Cash(cash)
        bills = market_data(cash.returns, "cash", self.data.closes, self.markets)
        return cash_returns(bills, cash.max_rate, self.data)

    @cached_property
    def _terms(self) -> Terms:
        """The portfolio's costs and limits, with each feature read at the closes."""
        closes = periods.to_dates(self.data.closes[: self._end[0] + 1])
        settings = (getattr(self.portfolio, field.name) for field in fields(Terms))
        return Terms(*(value.at(closes) if isinstance(value, Feature) else value for value in settings))

    @cached_property
    def _end(self) -> tuple[int, tuple[str, ...]]:
        """The close to stop at, and a note if cash or returns run out before the forecasts do."""
        closes, end = self.data.closes, self._last_close()
        covered = np.flatnonzero(~np.isnan(self._interest))
        if len(covered) and covered[-1] + 1 < end:
            cause, wanted, end = "cash returns", closes[end], covered[-1] + 1
        elif self.days[-1] - closes[-1] > periods.max_age(self.data.freq):
            cause, wanted = "portfolio's returns", self.days[-1]
        else:
            return end, ()
        last, due = periods.day_text(closes[end]), periods.day_text(wanted)
        return end, (f"The backtest stops on {last}, not {due}, because the {cause} end there.",)

    def _last_close(self) -> int:
        """The close at which the last decision is due for replacement, or the returns run out."""
        end, days = len(self.data.days), self.days
        if len(days) < 2:
            return end
        freq = periods.infer_freq(days)
        last, before = periods.period_number(days[[-1, -2]], freq)
        if freq == "D":
            following = days[-1]
        elif at_period_starts(days, freq):
            following = periods.period_end(2 * last - before - 1, freq) + 1
        else:
            following = periods.period_end(2 * last - before, freq)
        filled, replaced = self.data.fills(np.append(days, following), self._convention)[-2:]
        return min(end, max(replaced, filled + 1))


def _from_first_decision(weights: Weights, first: int) -> Weights | Table:
    """Start at the first decision, as the benchmark does: in cash, if a function gave no weights yet."""
    days = weights.days
    if days[0] == first:
        return weights
    kept = weights.to_pandas().set_axis(days).reindex(np.union1d(first, days[days > first]), method="ffill")
    return kept.set_axis(periods.to_dates(kept.index))
