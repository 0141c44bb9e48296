"""What a portfolio is compared with: a fixed mix, a feature to weight its universe by, or an index."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.errors import InputError
from quantml.features.expressions import Source
from quantml.features.feature import Feature
from quantml.features.market import Market
from quantml.inputs.labels import is_dated, require_known
from quantml.inputs.values import require_number
from quantml.portfolio.cash import between_closes
from quantml.portfolio.market_data import MarketData
from quantml.portfolio.side_inputs import Input
from quantml.portfolio.weights import Sized, Weights

Benchmark: TypeAlias = Mapping[Hashable, float] | Input
Form: TypeAlias = Literal["equal", "mix", "weighted", "index"]
_MOST_NAMED = 3  # assets in the name of a mix


def checked(benchmark: object) -> Benchmark | None:
    """Return a benchmark with any mix as a dict, or refuse what is none."""
    if isinstance(benchmark, pd.DataFrame) and benchmark.shape[1] == 1:
        benchmark = benchmark.iloc[:, 0]
    if isinstance(benchmark, pd.Series) and not is_dated(benchmark.index):
        benchmark = benchmark.to_dict()
    if isinstance(benchmark, Mapping):
        for asset, weight in benchmark.items():
            require_number(f"The benchmark's weight in {asset!r}", weight, -10, 10)
        if not any(benchmark.values()):
            raise InputError("benchmark= holds nothing. Give shares of wealth, as {'SPY': 0.6, 'IEF': 0.4}.")
        return dict(benchmark)
    if not isinstance(benchmark, Feature | pd.Series | pd.DataFrame | None):
        raise InputError(
            "benchmark= takes fixed weights such as {'SPY': 0.6, 'IEF': 0.4}, a panel of market values to "
            f"weight by, or one series of returns, not {benchmark!r}."
        )
    node = benchmark.node if isinstance(benchmark, Feature) else None
    if isinstance(node, Source) and node.entities is not None and node.stored.info.kind == "returns":
        raise InputError(
            f"benchmark= is {node.text}, the returns of several assets. Give one index's returns, a dict of "
            "weights, or market values to weight by."
        )
    return benchmark


def form_of(benchmark: Benchmark | None) -> Form:
    """Tell a mix, a panel to weight by and an index's returns apart."""
    if benchmark is None or isinstance(benchmark, Mapping):
        return "equal" if benchmark is None else "mix"
    is_panel = benchmark.node.entities is not None if isinstance(benchmark, Feature) else benchmark.ndim == 2
    return "weighted" if is_panel else "index"


def name_of(benchmark: Benchmark) -> str:
    """The benchmark as a report's sentences name it."""
    if isinstance(benchmark, Mapping):
        parts = ", ".join(f"{100 * weight:.3g}% {asset}" for asset, weight in benchmark.items())
        return parts if len(benchmark) <= _MOST_NAMED else f"the fixed mix of {len(benchmark):,} assets"
    if form_of(benchmark) == "weighted":
        return "the weighted universe"
    text = benchmark.node.text if isinstance(benchmark, Feature) else benchmark.name
    is_telling = isinstance(text, str) and len(text) <= 40 and text != "returns"
    return str(text).removesuffix("/returns") if is_telling else "the index"


def mix_weights(mix: Mapping[Hashable, float], days: Days, data: MarketData) -> Weights:
    """The same weights at each decision. The one weight of a lone asset may go by any name."""
    table = pd.DataFrame(dict(mix), periods.to_dates(days, "decided_at"), dtype=float)
    is_lone = data.market.assets is None and len(mix) == 1
    if not is_lone:
        require_known(table.columns, data.assets, "benchmark", "returns")
    return Weights.from_blocks([Sized(table.iloc[:, 0] if is_lone else table, table.index[:0])])


def index_market(
    index: MarketData, data: MarketData, interest: Floats, first: int
) -> tuple[MarketData, Floats]:
    """An index's returns between the portfolio's closes, from close `first` on, and what cash earns there.

    `interest` sets the end. Daily closes at which the index was shut are left out. If the portfolio starts at
    an open and the index has none, the index is held from the close before.
    """
    if periods.PER_YEAR[index.freq[0]] < periods.PER_YEAR[data.freq[0]]:
        raise InputError(
            f"The benchmark's returns are {periods.freq_name(index.freq)} and the portfolio's are "
            f"{periods.freq_name(data.freq)}. Give an index that is quoted at least as often."
        )
    end = len(interest)
    returns = between_closes(index, index.returns[:, 0], data)[first:end]
    if (lacking := np.isnan(returns)).any():
        period = periods.period_text(data.closes[first + 1 + lacking.argmax()], data.freq)
        raise InputError(
            f"The benchmark has no return for {period}, a period of the backtest. Give an index that covers "
            "it, or cut the decisions to the dates that it covers."
        )
    is_kept = np.ones(end, bool)
    if data.freq == "D":
        is_kept[first:-1] = np.isin(data.days[first : end - 1], index.days[~np.isnan(index.returns[:, 0])])
    kept = np.flatnonzero(is_kept)
    values = np.append(np.zeros(first), returns)[kept]
    market = Market(None, data.freq, data.market.ends[kept], values[None], None, data.market.calendar)
    own = replace(index, market=market, index=data.index[kept], is_bare=True, nearby=data.nearby)
    if data.overnight is not None:
        night = pd.Series(0.0 if index.overnight is None else index.overnight[:, 0], index.market.ends)
        night = night.reindex(market.ends).fillna(0) * (index.freq == data.freq)
        own = replace(own, overnight=night.to_numpy()[:, None])
    return own, np.multiply.reduceat(1 + interest, np.append(0, kept[:-1] + 1)) - 1
