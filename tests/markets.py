"""Random daily prices with closures, halts, stops, delistings, new listings and stray days."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

WEEKS = ["Mon Tue Wed Thu Fri"] * 3 + ["Sun Mon Tue Wed Thu", "Mon Tue Wed Thu Fri Sat Sun"]
DAYS = pd.date_range("2021-01-04", "2021-09-30")


@dataclass
class Listing:
    """One life of a ticker: its prices on the days it was quoted, and "delisting", "stop" or None."""

    ticker: str
    prices: pd.Series
    end: str | None


def random_listings(rng, assets=6, exchanges=None):
    calendars = []
    for _ in range(exchanges or rng.integers(1, 4)):
        days = pd.bdate_range(DAYS[0], DAYS[-1], freq="C", weekmask=rng.choice(WEEKS))
        calendars.append(days[(rng.random(len(days)) > 0.05) | (days < "2021-01-12") | (days > "2021-09-20")])
    listings = []
    for number in range(assets):
        ticker, days = f"A{number}", calendars[number % len(calendars)]
        fate = rng.choice(["lives", "delisting", "stop", "returns", "late"]) if number else "lives"
        if number and rng.random() < 0.6:
            start = rng.integers(15, len(days) - 60)
            days = days.delete(slice(start, start + rng.integers(1, 30)))
        if rng.random() < 0.3:
            days = days.union([DAYS[rng.integers(20, 200)]])
        cut = rng.integers(25, len(days) - 40)
        lives = {
            "lives": [(days, None)],
            "late": [(days[cut:], None)],
            "returns": [(days[:cut], "delisting"), (days[cut + rng.integers(0, 25) :], None)],
        }.get(fate, [(days[:cut], fate)])
        for own, end in lives:
            prices = pd.Series(50 * np.exp(rng.normal(0, 0.03, len(own)).cumsum()), own)
            listings.append(Listing(ticker, prices, end))
    return listings


def store(data, listings, until=None):
    """Store the returns that the prices had given by a date, and give them as a feature."""
    rows, exits = [], []
    for one in listings:
        returns = one.prices.pct_change().iloc[1:]
        table = pd.DataFrame({"entity": one.ticker, "period": returns.index, "value": returns.to_numpy()})
        rows.append(table[table.period <= (until or DAYS[-1])])
        if one.end == "delisting" and len(rows[-1]) == len(table):
            exits.append(table.tail(1))
    if exits:
        data.add("t/exits", pd.concat(exits), "D", kind="returns")
    data.add("t/r", pd.concat(rows), "D", kind="returns", exits="t/exits" if exits else None)
    return data["t/r"]
