"""A small economy in vintages, with a ragged edge, revisions, and series that come and go."""

import numpy as np
import pandas as pd

import quantml as qm
from tests import histories

MONTHS = pd.period_range("1995-01", "2003-12", freq="M")
FIRST_VINTAGE = pd.Timestamp("2000-01-01")


def released(rng, values, lag, first=FIRST_VINTAGE):
    """Facts that come out `lag` days after each period with an error, which is corrected 70 days later."""
    out = values.index.end_time.normalize() + pd.Timedelta(days=lag)
    early = pd.DataFrame({"period": values.index, "known_at": out, "value": values.to_numpy()})
    final = early.assign(known_at=out + pd.Timedelta(days=70))
    facts = pd.concat([early.assign(value=early["value"] + rng.normal(0, 0.2, len(early))), final])
    facts["known_at"] = facts["known_at"].clip(lower=first)
    return facts.drop_duplicates(["period", "known_at"], keep="last").reset_index(drop=True)


def frames(seed=0):
    """By name: `late` is first published in 2002, `short` starts in 1999, `gone` ends in 2001."""
    rng = np.random.default_rng(seed)
    cycle = pd.Series(rng.normal(size=len(MONTHS)), MONTHS).ewm(alpha=0.3).mean() * 3

    def noisy():
        return cycle + rng.normal(0, 0.5, len(MONTHS))

    return {
        "db/jobs": released(rng, noisy(), 5),
        "db/sales": released(rng, noisy(), 45),
        "db/prices": released(rng, noisy(), 15),
        "db/late": released(rng, noisy(), 10, pd.Timestamp("2002-03-01")),
        "db/short": released(rng, noisy()["1999":], 10),
        "db/gone": released(rng, noisy()[:"2001-03"], 10),
        "q/gdp": released(rng, noisy().groupby(MONTHS.asfreq("Q")).mean(), 28),
    }


def store(path, facts):
    data = qm.Data(path)
    for name, frame in facts.items():
        if len(frame):
            data.add(name, frame)
    return data


def vintage(facts, name, date):
    """One series as known on a date, in plain pandas."""
    return histories.vintage(facts[name], pd.Timestamp(date), "Q" if name.startswith("q/") else "M")
