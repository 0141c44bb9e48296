"""Opens: each period's return, parted into the move up to its open and the rest.

The opens of `P/returns` are `P/open_ratio`, each bar's open over its close. So the *overnight* return, from
one close to the next open, is (1 + return) * ratio - 1. A delisting return comes after the open. An asset
without an open trades at that bar's close.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import LAST_DAY, Floats
from quantml.errors import InputError
from quantml.features import vintages
from quantml.features.market import Market
from quantml.features.nodes import Node, Source, entities_among, sources
from quantml.inputs.labels import entity_positions

_CASH_VOLATILITY = 0.02  # a year
_read: WeakKeyDictionary[Source, Source] = WeakKeyDictionary()  # the opens, by their returns


def opens_of(returns: Source) -> Source | None:
    """The open ratios that are stored beside some returns, seen as those are. They are read once."""
    if (
        returns not in _read
        and returns.read_opens is not None
        and (facts := returns.read_opens()) is not None
    ):
        name = (returns.panel or returns.name).removesuffix("returns") + "open_ratio"
        _read[returns] = replace(returns, name=name, stored=facts, exits=None, panel=None, read_opens=None)
    return _read.get(returns)


def open_sources(*nodes: Node) -> list[Source]:
    """The open ratios of every table of returns that these expressions read."""
    return [opens for opens in map(opens_of, sources(*nodes)) if opens is not None]


def has_opens(node: Node) -> bool:
    """Whether these are stored returns with opens, or a pick or panel of such."""
    if node.assembles:
        return all(map(has_opens, node.inputs))
    return isinstance(node, Source) and opens_of(node) is not None


def overnight(node: Node, market: Market, day: int = LAST_DAY) -> Floats:
    """Asset by period of the node's market: the return from the last close to the open; NaN without one."""
    if not has_opens(node):
        remedy = (
            "Import bars that have an Open column, or store open / close as P/open_ratio beside P/returns."
        )
        if open_sources(node):
            remedy = "Trade the stored returns themselves, and use universe=, excess= or cash= for the rest."
        raise InputError(
            f"fill='next_open' needs the opens of {node.text}, which has none. {remedy} Or use "
            "fill='next_close'."
        )
    return from_ratios(market.returns, _ratios(node, market.ends, day), node.text)


def from_ratios(returns: Floats, ratios: Floats, what: str) -> Floats:
    """The overnight returns of bars with these returns and opens over closes."""
    known = ratios[~np.isnan(ratios) & ~np.isnan(returns)]
    if not len(known):
        raise InputError(f"No open of {what} shares a date and an asset with its returns. Check the labels.")
    if not (0.8 < np.median(known) < 1.25 and known.min() > 0 and known.max() < np.inf):
        raise InputError(
            f"The open ratios of {what} run from {known.min():.4g} to {known.max():.4g}, but each must be "
            "positive and most near 1. Give each bar's open over its close, and NaN where there is no open."
        )
    return np.where(returns == -1, np.nan, (1 + returns) * ratios - 1)


def _ratios(node: Node, ends: np.ndarray, day: int) -> Floats:
    """Each open over the value at which its return ends, which is the close less any loss at delisting."""
    if not isinstance(node, Source):
        return np.vstack([_ratios(series, ends, day) for series in node.inputs])
    opens = opens_of(node)
    assert opens is not None
    if opens.freq != node.freq or (opens.entities is None and node.entities is not None):
        raise InputError(
            f"{opens.name} must have the frequency and the assets of {node.text}. Store it again."
        )
    ratios = vintages.vintage(opens, day).on(ends).values
    if opens.entities is not None:
        ids = node.entities
        if ids is None:  # one asset that was picked from a panel, and is named after it
            ids = pd.Index([id for id in opens.entities.tolist() if node.name.endswith(f"[{id!r}]")] or [""])
        rows = entity_positions(opens.entities, ids)
        ratios = np.where(rows[:, None] < 0, np.nan, ratios[rows])
    exits = node.exits
    if exits is not None and (exits.entities is None) == (node.entities is None):
        exits = exits.take(exits.in_force(day))
        asset, last = entities_among(exits, node.entities), periods.end_of(exits.period, node.freq)
        ours = (asset >= 0) & np.isin(last, ends)
        left = np.where(exits.value > -1, 1 + exits.value, np.nan)
        if node.lens is not None:  # which may have taken the loss out of the returns again
            seen, stored = (
                1 + facts.lookup(entities_among(exits, facts.entities), last, LAST_DAY)
                for facts in (node.facts, node.stored)
            )
            left *= seen / np.where(stored > 0, stored, np.nan)
        ratios[asset[ours], np.searchsorted(ends, last[ours])] /= left[ours]
    return ratios


def accrued(market: Market, what: str) -> Floats:
    """The overnight part of returns on cash, which have no opens: all of a day's, and none of a month's."""
    if np.nanstd(market.returns) * periods.PER_YEAR[market.freq[0]] ** 0.5 > _CASH_VOLATILITY:
        raise InputError(
            f"fill='next_open' needs the opens of {what}, which has none and moves too much to be cash. "
            "Import its bars, or use the target's .demean() or .rank() in place of excess=."
        )
    return market.returns * (market.freq == "D")


def halved(market: Market, night: Floats) -> Market:
    """The market with two columns a period, so that open i is the close before column 2i + 1."""
    night = np.where(np.isnan(night), market.returns, night)
    with np.errstate(invalid="ignore"):
        rest = np.where(night == -1, 0, (1 + market.returns) / (1 + night) - 1)
    exits = market.exits and (market.exits[0], 2 * market.exits[1] + 1)
    halves = np.stack([night, rest], axis=2).reshape(len(night), -1)
    return replace(market, ends=market.ends.repeat(2), returns=halves, exits=exits)
