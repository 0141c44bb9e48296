"""What a simulated market publishes besides prices: characteristics, filings, codes and a macro series."""

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.facts.build import from_columns
from quantml.facts.table import Facts
from quantml.sources.sim.world import World, simulated

SECTORS = 10
_DRIVERS = 3  # how many characteristics make up the signal


def characteristics(world: World, count: int) -> tuple[dict[str, Facts], Floats]:
    """The characteristics and the planted signal as facts, and the signal as a matrix."""
    paths = {f"x{n + 1}": world.slow(f"x{n + 1}", world.shape[0]) for n in range(max(count, _DRIVERS))}
    signal = np.sum(list(paths.values())[:_DRIVERS], axis=0) / np.sqrt(_DRIVERS)
    tables = {name: world.monthly(paths[name], f"characteristic {name}") for name in list(paths)[:count]}
    return tables | {"signal": world.monthly(signal, "planted signal, (x1 + x2 + x3) / sqrt(3)")}, signal


def macro(world: World) -> tuple[dict[str, Facts], Floats]:
    """A series released 15 days after each month and revised twice, and its true values."""
    truth, months = world.slow("macro", 1, persistence=0.9)[0], world.clock.months
    errors = np.array([[0.3], [0.15], [0]]) * world.random("releases").standard_normal((3, len(truth)))
    released = periods.period_end(periods.period_number(months, "M") + np.arange(3)[:, None], "M") + 15
    info = simulated("activity index, revised twice")
    facts = from_columns("macro", "M", np.tile(months, 3), released.ravel(), (truth + errors).ravel(), info)
    return {"macro": facts}, truth


def filings(world: World) -> dict[str, Facts]:
    """Quarterly accounts in $ millions. One filing in 20 is months late, and one in 10 is restated."""
    random, months = world.random("filings"), world.clock.months
    filed = (periods.end_of(months, "Q") == months) & ~world.left
    firm, period = world.firm[filed], np.broadcast_to(months, world.shape)[filed]
    rows = len(firm)
    age = (period - np.broadcast_to(months, world.shape)[world.listed][firm]) / 365
    assets = world.size[firm] * np.exp(0.04 * age + 0.3 * world.slow("assets", world.shape[0])[filed])
    debt = assets * 0.8 / (1 + np.exp(0.5 - world.leverage[filed]))
    earnings = assets * (0.01 + 0.012 * world.profit[filed])
    known_at = period + random.integers(25, 60, rows) + (random.random(rows) < 0.05) * 90
    restated = random.random(rows) < 0.1
    restated_at = (known_at + random.integers(90, 365, rows))[restated]
    overstated = restated * assets * random.normal(0.003, 0.005, rows)
    items = {"assets": assets, "debt": debt, "book_equity": 0.85 * assets - debt, "earnings": earnings}
    return {
        name: world.sparse(
            "Q",
            np.append(firm, firm[restated]),
            np.append(period, period[restated]),
            np.append(known_at, restated_at),
            np.append(final + overstated * (name != "debt"), final[restated]),
            simulated(f"{name.replace('_', ' ')}, $ millions, as filed and restated"),
        )
        for name, final in items.items()
    }


def sectors(world: World) -> np.ndarray:
    """Each seat's sector, counted from 0."""
    return world.random("sector").integers(SECTORS, size=world.shape[0])


def states(world: World) -> dict[str, Facts]:
    """Sector and exchange codes, and the default flag."""
    sector = np.repeat(sectors(world)[:, None] + 1.0, world.shape[1], axis=1)
    luck = world.random("exchange").standard_normal(len(world.ids))
    exchange = np.select([np.log(world.size) + luck > 7.5, luck > 0.8], [1.0, 2.0], 3.0)
    tables = {
        "sector": world.monthly(sector, f"sector, 1 to {SECTORS}", kind="state"),
        "exchange": world.monthly(exchange[world.firm], "exchange: 1 (large firms), 2 or 3", kind="state"),
    }
    if world.exits:
        flag = world.defaulted.astype(float)
        tables["default"] = world.monthly(flag, "default: 1 in its month, else 0", exits=world.exits)
    return tables
