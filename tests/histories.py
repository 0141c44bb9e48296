"""Random revision histories and expressions, each with a plain pandas reading to check against."""

import numpy as np
import pandas as pd

FREQUENCIES = {"M": 30, "Q": 91, "D": 1, "W-FRI": 7}


def history(rng, freq, entities=None, n=40, style=None):
    """Facts that are, by `style`: known at their close, published late, or also revised and withdrawn."""
    style = style or rng.choice(["close", "late", "revised"])
    spacing = FREQUENCIES[freq]
    if freq == "D":
        periods = pd.bdate_range("2000-01-03", periods=n).to_period("D")
    else:
        periods = pd.period_range("2000-01-03", periods=n, freq=freq)
    rows = []
    for position, entity in enumerate(entities or [None]):
        start, stop = (0, n) if position == 0 else sorted(rng.choice(n, 2, replace=False) + np.array([1, 1]))
        for number, period in enumerate(periods[start:stop]):
            is_first = position == 0 and number == 0
            if rng.random() < 0.05 and not is_first:
                continue
            lag = 0 if style == "close" or is_first else int(rng.integers(1, 2 + 1.3 * spacing))
            known = period.end_time.normalize() + pd.Timedelta(days=lag)
            rows.append((entity, period, known, rng.normal()))
            while style == "revised" and rng.random() < 0.4:
                known += pd.Timedelta(days=int(rng.integers(1, 2 + 4 * spacing)))
                rows.append((entity, period, known, np.nan if rng.random() < 0.1 else rng.normal()))
    frame = pd.DataFrame(rows, columns=["entity", "period", "known_at", "value"])
    return frame if entities else frame.drop(columns="entity")


def rewritten_after(rng, frame, day):
    """The same facts up to `day`; later ones are changed or deleted."""
    later = frame["known_at"] > day
    changed = frame.assign(value=frame["value"].where(~later, rng.normal(50, 100, len(frame))))
    return changed[~later | (rng.random(len(frame)) < rng.choice([0, 0.6, 1]))]


def _centred(x):
    return x.rolling(3, center=True, min_periods=1).mean()


def _running_peak(x):
    return x.cummax()


# Each step is written twice: for a feature, and for a pandas object on an axis without holes.
STEPS = [
    (lambda f: f.lag(2), lambda x: x.shift(2)),
    (lambda f: f.log().ffill(2), lambda x: np.log(x.where(x > 0)).ffill(limit=2)),
    (lambda f: f.diff(), lambda x: x.diff()),
    (lambda f: (f.abs() + 1).pct_change(2), lambda x: (x.abs() + 1) / (x.abs() + 1).shift(2) - 1),
    (lambda f: f.log(), lambda x: np.log(x.where(x > 0))),
    (lambda f: f.compound(3), lambda x: (1 + x) * (1 + x.shift(1)) * (1 + x.shift(2)) - 1),
    (lambda f: f.rolling(3).mean(), lambda x: x.rolling(3).mean()),
    (lambda f: f.rolling(5, 2).sum(), lambda x: x.rolling(5, 2).sum()),
    (lambda f: f.rolling(4, 3).var(), lambda x: x.rolling(4, 3).var()),
    (lambda f: f.rolling(3, 1).max(), lambda x: x.rolling(3, 1).max()),
    (lambda f: f.rolling(4, 2).median(), lambda x: x.rolling(4, 2).median()),
    (lambda f: f.rolling(4, 2).quantile(0.3), lambda x: x.rolling(4, 2).quantile(0.3)),
    (lambda f: f.ewm(span=4).mean(), lambda x: x.ewm(span=4).mean()),
    (lambda f: f > 0.123, lambda x: (x > 0.123).astype(float).where(x.notna())),
    (lambda f: f.pipe(_running_peak, causal=True), _running_peak),
    (lambda f: f.pipe(_centred), _centred),
]


def expression(rng, slower=None):
    """A random function of two features. With `slower`, it may resample to that frequency."""
    chains = [[STEPS[i][0] for i in rng.integers(len(STEPS), size=rng.integers(3))] for _ in range(3)]
    stat = rng.choice(["last", "mean", "sum"]) if slower and rng.random() < 0.4 else None
    join = [lambda a, b: a - b, lambda a, b: a * b, lambda a, b: (a > 0.1) + b][rng.integers(3)]

    def build(a, b):
        def through(feature, chain):
            for step in chain:
                feature = step(feature)
            return feature

        joined = join(through(a, chains[0]), through(b, chains[1]))
        return through(getattr(joined.resample(slower), stat)() if stat else joined, chains[2])

    return build


def vintage(frame, day, freq):
    """One series as known on `day`, on an axis without holes."""
    known = frame[frame["known_at"] <= day].sort_values("known_at").drop_duplicates("period", keep="last")
    series = known.set_index("period")["value"].dropna().sort_index()
    if freq == "D" or series.empty:
        return series
    return series.reindex(pd.period_range(series.index[0], series.index[-1], freq=freq))
