"""A seeded, simulated market with a planted signal of known strength, for tests and offline examples."""

from functools import cache
from numbers import Real
from typing import Any

from quantml.errors import InputError, UnknownNameError, require_count, suggest
from quantml.facts.table import Facts
from quantml.sources.sim import economy, trading
from quantml.sources.sim.world import World, calendar

MAX_VALUES = 500_000_000  # 4 GB of numbers

_FEATURES = 5
_FIELDS = (
    *("returns", "delisting", "price", "cap", "volume", "market", "bill", "index", "sector", "exchange"),
    *("default", "assets", "debt", "book_equity", "earnings", "macro", "signal"),
    *("open_ratio", "high_ratio", "low_ratio", "dollar_volume"),
    *(f"x{number + 1}" for number in range(_FEATURES)),
)
_MARKETS: dict[str, dict[str, Any]] = {
    "sim": {},
    "sim/daily": {"assets": 12, "periods": 5217, "freq": "D", "volatility": 0.1, "delistings": False},
}
NAMES = tuple(
    f"{prefix}/{field}"
    for prefix, settings in _MARKETS.items()
    for field in _FIELDS
    if settings.get("delistings", True) or field not in ("delisting", "default")
)


def simulate(
    assets: int = 300,
    start: Any = None,
    periods: int = 300,
    freq: str = "M",
    features: int = _FEATURES,
    strength: float = 0.05,
    seed: int = 0,
    prefix: str = "sim",
    *,
    volatility: float = 0.3,
    delistings: bool = True,
    bars: bool = False,
) -> dict[str, Facts]:
    """A market of `assets` live firms over `periods` months ("M") or weekdays ("D"), as facts by name.

    It begins at `start`, or by default so as to end with 2025. A firm that leaves is replaced by a new one.
    The characteristics x1 to x`features` are monthly, standard normal and slow. The planted `signal` is
    (x1 + x2 + x3) / sqrt(3), and `strength` is its correlation with the next month's firm-specific log
    return, whose yearly deviation is about `volatility`. The macro series has about twice that correlation
    with the market. At `strength=0` every firm's expected return over bills is the same, at all times.
    With `bars` there are opens, highs, lows and dollar volume too.

    >>> market = simulate(assets=20, periods=24, seed=1)
    >>> len(market["sim/returns"])
    480
    """
    for argument, count, least in (("assets", assets, 1), ("periods", periods, 2), ("features", features, 0)):
        require_count(argument, count, least)
    require_count("seed", seed, 0)
    for argument, number, most in (("strength", strength, 0.5), ("volatility", volatility, 1)):
        if not isinstance(number, Real) or not 0 <= float(number) <= most:
            raise InputError(f"{argument} must be a number from 0 to {most}, not {number!r}.")
    clock = calendar(start, periods, freq)
    if assets * ((8 if bars else 4) * periods + (features + 12) * len(clock.months)) > MAX_VALUES:
        raise InputError(f"That market has over {MAX_VALUES:,} values. Ask for fewer assets or periods.")
    world = World(clock, assets, seed, delistings, exits=f"{prefix}/delisting" if delistings else None)
    traits, signal = economy.characteristics(world, features)
    macro, outlook = economy.macro(world)
    slow = traits | macro | economy.filings(world) | economy.states(world)
    tables = trading.tables(world, signal, outlook, strength, volatility, bars) | slow
    return {f"{prefix}/{field}": facts.until(int(clock.closes[-1])) for field, facts in tables.items()}


def builtin(name: str) -> Facts:
    """One of `NAMES`. Its market is simulated when first asked for."""
    if name not in NAMES:
        raise UnknownNameError(f"The simulated market has no {name!r}.{suggest(name, NAMES)}")
    return _market(name.rpartition("/")[0])[name]


@cache
def _market(prefix: str) -> dict[str, Facts]:
    return simulate(prefix=prefix, bars=True, **_MARKETS[prefix])
