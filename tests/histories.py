"""Random revision histories and expressions, each with a plain pandas reading to check against."""

import numpy as np
import pandas as pd

import quantml as qm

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


def _r2(values):
    return np.corrcoef(values, range(len(values)))[0, 1] ** 2 if np.ptp(values) else np.nan


def _less(x, y):
    return x - y


def _against_the_rest(x, y):
    return x.sub(x.mean(axis=1), axis=0).add(y, axis=0)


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
    (lambda f: f.rolling(3).argmax(), lambda x: x.rolling(3).apply(np.argmax, raw=True)),
    (lambda f: f.rolling(3).argmin(), lambda x: x.rolling(3).apply(np.argmin, raw=True)),
    (lambda f: f.rolling(3).slope(), lambda x: x.diff(2) / 2 + 0 * x.shift()),
    (lambda f: f.rolling(3).r2(), lambda x: x.rolling(3).apply(_r2, raw=True)),
    (lambda f: f.rolling(3).residual(), lambda x: x.diff().diff() / 6),
    (lambda f: f.rolling(3).decay(), lambda x: (3 * x + 2 * x.shift() + x.shift(2)) / 6),
    (lambda f: f.cumsum(), lambda x: x.cumsum()),
    (lambda f: f.cummax(), lambda x: x.cummax()),
    (lambda f: (f - 0.123).sign(), lambda x: np.sign(x - 0.123)),
    (lambda f: qm.maximum(f, f.lag(), -1), lambda x: np.maximum(x, x.shift()).clip(lower=-1)),
    (lambda f: qm.minimum(0.5, f), lambda x: x.clip(upper=0.5)),
    (lambda f: qm.where(f > 0.123, f, -2 * f), lambda x: x.where(x > 0.123, -2 * x)),
    (lambda f: f.where(f > -0.9).lag(), lambda x: x.where(x > -0.9).shift()),
    (lambda f: f.log().fillna(0.5).diff(), lambda x: np.log(x.where(x > 0)).fillna(0.5).diff()),
    (lambda f: f.log().fillna(f).lag(), lambda x: np.log(x.where(x > 0)).fillna(x).shift()),
    (lambda f: f.pipe(_less, f.lag(), causal=True), lambda x: x.diff()),
]

# Each takes a panel with the entity "x", and any feature of its frequency, and gives such a panel.
PANEL_STEPS = [
    lambda p, other: p.rank(),
    lambda p, other: p.zscore().fillna(0),
    lambda p, other: p.winsorize(0.2).neutralize(),
    lambda p, other: p.fill_median().top(2),
    lambda p, other: p.fillna(other),
    lambda p, other: p.latest() * other,
    lambda p, other: p - p.across("mean"),
    lambda p, other: p.across("sum", by=other > 0, weights=p.abs()),
    lambda p, other: p.rolling(3, 2).cov(p.across("median")),
    lambda p, other: p - p["x"].lag(),
    lambda p, other: p.rank()[["x"]] + p,
    lambda p, other: qm.panel({"x": p["x"].lag(), "y": p.across("max").lag(), "z": p["x"].diff()}),
    lambda p, other: qm.panel({"x": p.rank()["x"], "w": p.across("count")}),
    lambda p, other: p.pipe(_against_the_rest, other, causal=True),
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
