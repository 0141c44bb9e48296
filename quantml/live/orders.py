"""The trades from what is held to the target weights: as weights, as money, and in shares."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.data import Data
from quantml.errors import InputError
from quantml.features.expressions import Source
from quantml.features.feature import Feature
from quantml.inputs.tables import by_entity
from quantml.live.holdings import Holdings
from quantml.portfolio.portfolio import Portfolio
from quantml.portfolio.simulator import buffered

Prices: TypeAlias = Feature | pd.Series | Mapping[Hashable, float]


def trades(holdings: Holdings, weights: pd.DataFrame, buffer: float) -> pd.DataFrame:
    """Return by (model, asset) the weight `held`, the `target` and the `trade`.

    Holdings in money add its `amount`, and then any prices add the `price` and the `shares`.
    """
    assets = pd.Index(
        list(dict.fromkeys([*weights.index, *holdings.weights.index])), dtype=object, name="asset"
    )
    held, tables = holdings.weights.reindex(assets, fill_value=0.0), {}
    price = holdings.prices.rename(str).reindex(assets.map(str)).set_axis(assets)
    for model, column in weights.set_axis(weights.index.astype(object)).items():
        target = column.reindex(assets, fill_value=0.0)
        trade = buffered(target.to_numpy(), held.to_numpy(), buffer) - held
        trade = trade.mask(trade.abs() < 1e-12, 0.0)  # rounding error
        moves = pd.DataFrame({"held": held, "target": target, "trade": trade})
        if holdings.wealth is not None:
            moves["amount"] = trade * holdings.wealth
            if price.notna().any():
                moves = moves.assign(price=price, shares=_shares(moves["amount"] / price, target))
        tables[model] = moves[(held != 0) | (target != 0)]
    return pd.concat(tables, names=["model", "asset"])


def _shares(exact: pd.Series, target: pd.Series) -> pd.Series:
    """Whole shares, rounded towards zero. A position that is closed goes with its fractions."""
    exact = exact.round(6)
    return exact.where(target == 0, np.trunc(exact)) + 0.0


def known_prices(given: Prices | None, portfolio: Portfolio, data: Data, day: int) -> pd.Series:
    """Return the prices that were given, or else the raw ones stored beside the returns, by asset."""
    if given is None:
        with suppress(InputError):  # none was published by that day
            return _by_asset(_stored(portfolio, data), portfolio, day)
    return _by_asset(given, portfolio, day)


def _stored(portfolio: Portfolio, data: Data) -> Feature | None:
    node = portfolio.returns.node if isinstance(portfolio.returns, Feature) else None
    if not isinstance(node, Source) or not node.name.endswith("/returns"):
        return None
    name = node.name.removesuffix("returns") + "price"
    return data[name] if name in data and data.source(name).stored.info.kind == "price" else None


def _by_asset(prices: Prices | None, portfolio: Portfolio, day: int) -> pd.Series:
    if isinstance(prices, Feature):
        known = prices.at(periods.to_dates([day])).iloc[0]
        known = known if isinstance(known, pd.Series) else pd.Series({asset_name(portfolio): known})
        return known[known > 0]
    if not isinstance(prices, pd.Series | Mapping | None):
        raise InputError(f"prices takes a feature, or a dict or Series by asset, not {prices!r}.")
    known = pd.Series(prices, dtype=object)
    values = by_entity(known, known.index, "prices")
    if (wrong := (values <= 0) | np.isinf(values)).any():
        raise InputError(
            f"prices has {values[wrong][0]:g} for {known.index[wrong][0]!r}. Give one above zero."
        )
    return pd.Series(values, known.index)


def asset_name(portfolio: Portfolio) -> str:
    """The name of a portfolio's one asset."""
    if isinstance(portfolio.returns, Feature):
        return portfolio.returns.node.text
    return str(getattr(portfolio.returns, "name", None) or "asset")
