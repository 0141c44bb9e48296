"""Returns in a simulated market, and all that follows from them: prices, caps, volume and an index."""

from typing import Any

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.facts.build import from_columns
from quantml.facts.table import Facts
from quantml.sources.sim.economy import SECTORS, sectors
from quantml.sources.sim.world import World, simulated

_PREMIUM, _MARKET_RISK, _SECTOR_RISK = 0.005, 0.045, 0.02  # a month
_DEFAULT_RETURN, _MERGER_RETURN = -0.6, 0.2  # on average
_SPLIT_PRICE = 120
_NIGHT = 0.25  # the share of a day's variance that comes before the open
_CLOSES_A_MONTH = {"M": 1.0, "D": 21.75}


def tables(
    world: World, signal: Floats, macro: Floats, strength: float, volatility: float, has_bars: bool
) -> dict[str, Facts]:
    """Every table that has the market's own frequency, and the index."""
    clock = world.clock
    firm, days = world.firm[:, clock.month_of].ravel(), np.tile(clock.closes, world.shape[0])

    def panel(values: Floats, description: str, **info: Any) -> Facts:
        about = simulated(description, timing="close", **info)
        return Facts(clock.freq, world.ids, firm, days, days, values.ravel(), about)

    def series(values: Floats, description: str) -> Facts:
        about = simulated(description, timing="close", kind="returns")
        return from_columns(description, clock.freq, clock.closes, None, values, about)

    bill = 0.002 * np.exp(0.6 * world.slow("bill", 1)[0][clock.month_of]) / _CLOSES_A_MONTH[clock.freq]
    growth = _log_returns(world, signal, macro, strength, volatility)
    growth += np.log1p(bill)
    ratios = _bars(world, growth) if has_bars else {}
    exits = _delist(world, growth)
    returns = np.expm1(growth)
    price, cap = _price_and_cap(world, growth)
    opening_cap = cap / (1 + returns)
    market = cap.sum(axis=0) / opening_cap.sum(axis=0) - 1
    index = _index(world, opening_cap[:, np.append(0, clock.last_close[:-1] + 1)])
    del opening_cap
    volume = _volume(world, price, cap)
    bars = {f"{name}_ratio": panel(ratio, f"{name} over the close") for name, ratio in ratios.items()}
    if has_bars:
        bars["dollar_volume"] = panel(volume * price, "value traded, $")
    return (
        exits
        | bars
        | {
            "returns": panel(
                returns, "total return, with delisting returns", kind="returns", exits=world.exits
            ),
            "price": panel(price, "raw price, which halves at a split", kind="price"),
            "cap": panel(cap, "market cap, $ millions"),
            "volume": panel(volume, "shares traded"),
            "market": series(market, "cap-weighted market return"),
            "bill": series(bill, "return on bills"),
            "index": index,
        }
    )


def _log_returns(world: World, signal: Floats, macro: Floats, strength: float, volatility: float) -> Floats:
    """Log returns over bills. Each risk is net of half its variance, so that none earns a premium."""
    random, month_of = world.random("returns"), world.clock.month_of
    share = 1 / _CLOSES_A_MONTH[world.clock.freq]
    own_risk = (volatility * np.sqrt(share / 12) * random.uniform(0.7, 1.3, len(world.ids)))[world.firm]
    market_risk = random.uniform(0.5, 1.5, world.shape[0])[:, None] * _MARKET_RISK * np.sqrt(share)
    # The macro value for month m comes out during m + 1, so the first month that it can forecast is m + 2.
    outlook = 2 * strength * _MARKET_RISK * share * np.append([0, 0], macro)[: len(macro)]
    seen = np.column_stack([np.zeros(len(signal)), signal[:, :-1]])
    drift = _PREMIUM * share + outlook + own_risk * strength * np.sqrt(share) * seen
    drift -= (own_risk**2 + market_risk**2 + _SECTOR_RISK**2 * share) / 2
    # Survivors are paid for the risk of leaving, or leverage would predict returns at strength 0.
    drift -= share * np.log1p(world.hazard * _DEFAULT_RETURN + world.merger_rate * _MERGER_RETURN)
    logs = random.standard_normal((world.shape[0], len(month_of)))
    logs *= (own_risk * np.sqrt(1 - strength**2))[:, month_of]
    logs += drift[:, month_of]
    logs += market_risk * random.standard_normal(len(month_of))
    logs += random.normal(0, _SECTOR_RISK * np.sqrt(share), (SECTORS, len(month_of)))[sectors(world)]
    return logs


def _bars(world: World, logs: Floats) -> dict[str, Floats]:
    """The open, high and low over the close: points on a Brownian bridge from the close before."""
    random, risk = world.random("bars"), logs.std(axis=1, keepdims=True)
    night = _NIGHT * _CLOSES_A_MONTH[world.clock.freq] / _CLOSES_A_MONTH["D"]
    opens = (night - 1) * logs + np.sqrt(night * (1 - night)) * risk * random.standard_normal(logs.shape)
    up, down = np.sqrt(opens**2 + 2 * (1 - night) * risk**2 * random.exponential(size=(2, *logs.shape)))
    return {"open": np.exp(opens), "high": np.exp((opens + up) / 2), "low": np.exp((opens - down) / 2)}


def _delist(world: World, logs: Floats) -> dict[str, Facts]:
    """Compound each delisting return into its firm's last return, and list them."""
    if not world.exits:
        return {}
    seat, month = np.nonzero(world.left)
    close = world.clock.last_close[month]
    exit_return = np.where(world.defaulted[seat, month], _DEFAULT_RETURN, _MERGER_RETURN)
    exit_return += world.random("delisting").uniform(-0.2, 0.2, len(seat))
    logs[seat, close] += np.log1p(exit_return)
    info = simulated("delisting return", timing="close", kind="returns")
    firm, day = world.firm[seat, month], world.clock.closes[close]
    return {"delisting": world.sparse(world.clock.freq, firm, day, None, exit_return, info)}


def _price_and_cap(world: World, logs: Floats) -> tuple[Floats, Floats]:
    """Uses up `logs`. A share splits two for one whenever its price passes _SPLIT_PRICE."""
    listing_price = world.random("price").uniform(8, 60, len(world.ids))
    seat, month = np.nonzero(world.listed)
    first_close = np.append(0, world.clock.last_close[:-1] + 1)[month]
    bounds = np.append(seat * logs.shape[1] + first_close, logs.size)
    price, cap = np.empty(logs.size), logs.ravel()
    for firm, life in enumerate(map(slice, bounds[:-1], bounds[1:])):
        growth = np.exp(np.cumsum(cap[life]))
        unsplit = listing_price[firm] * growth
        splits = np.ceil(np.log2(np.maximum.accumulate(unsplit) / _SPLIT_PRICE)).clip(0)
        price[life], cap[life] = unsplit / np.exp2(splits), world.size[firm] * growth
    return price.reshape(logs.shape), cap.reshape(logs.shape)


def _volume(world: World, price: Floats, cap: Floats) -> Floats:
    turnover = 0.1 * np.exp(0.5 * world.slow("turnover", len(cap))) / _CLOSES_A_MONTH[world.clock.freq]
    volume = world.random("volume").uniform(0.5e6, 1.5e6, cap.shape)
    volume *= turnover[:, world.clock.month_of]
    volume *= cap
    volume /= price
    return np.ceil(volume, out=volume)


def _index(world: World, opening_cap: Floats) -> Facts:
    """The largest third of the firms, chosen every six months. A firm that leaves is out the next day."""
    months = world.clock.months
    review = np.arange(len(months)) // 6 * 6
    chosen = opening_cap >= np.quantile(opening_cap, 2 / 3, axis=0)
    member = chosen[:, review] & (world.firm == world.firm[:, review])
    changed = member != (np.roll(member, 1, axis=1) & ~world.listed)
    gone = member & world.left
    first_day = np.maximum(
        periods.start_of(months, "M"), periods.start_of(world.clock.closes[:1], world.clock.freq)
    )
    day_after = world.clock.closes[world.clock.last_close] + 1
    return world.sparse(
        "D",
        np.append(world.firm[changed], world.firm[gone]),
        np.append(first_day[np.nonzero(changed)[1]], day_after[np.nonzero(gone)[1]]),
        None,
        np.append(member[changed], np.zeros(gone.sum())),
        simulated("index of the largest third of firms", kind="membership"),
    )
