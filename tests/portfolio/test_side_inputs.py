"""Nothing that a portfolio does up to a date depends on what was published after it."""

from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml import sizing
from quantml.portfolio.rule import Rule

DAYS = pd.bdate_range("2021-01-04", periods=110)
ASSETS = list("ABCDEFGH")
SHAPE = (len(DAYS), len(ASSETS))
DECIDE = DAYS[30::2]
LONG_SHORT = sizing.LongShort(3)

# For each side input: how to draw its values, and the portfolio's settings that put it to use.
SIDES = {
    "Portfolio.returns": (lambda rng: rng.normal(0, 0.02, SHAPE), lambda x: {"returns": x}),
    "Portfolio.cash": (lambda rng: rng.uniform(0, 4e-4, len(DAYS)), lambda x: {"cash": x}),
    "Portfolio.cost_bps": (lambda rng: rng.uniform(1, 50, SHAPE), lambda x: {"cost_bps": x}),
    "Portfolio.borrow_bps": (lambda rng: rng.uniform(1, 900, SHAPE), lambda x: {"borrow_bps": x}),
    "Portfolio.financing_bps": (
        lambda rng: rng.uniform(1, 900, len(DAYS)),
        lambda x: {"financing_bps": x, "sizing": sizing.PerAsset(sizing.Switch(above=4, below=1.6))},
    ),
    "Portfolio.volume": (
        lambda rng: rng.uniform(1e5, 1e7, SHAPE),
        lambda x: {"volume": x, "capital": 1e6, "impact_bps": 100, "max_participation": 0.1},
    ),
    "Portfolio.impact_bps": (
        lambda rng: rng.uniform(1, 300, SHAPE),
        lambda x: {"impact_bps": x, "capital": 1e6, "volume": 1e7},
    ),
    "Portfolio.halted": (lambda rng: 1.0 * (rng.random(SHAPE) < 0.3), lambda x: {"halted": x}),
    "MeanVariance.variance": (
        lambda rng: rng.uniform(0.02, 0.1, SHAPE),
        lambda x: {"sizing": sizing.PerAsset(sizing.MeanVariance(x))},
    ),
    "LongOnly.breakpoints": (
        lambda rng: 1.0 * (rng.random(SHAPE) < [1, *[0.5] * 7]),
        lambda x: {"sizing": sizing.LongOnly(3, x)},
    ),
    "LongShort.breakpoints": (
        lambda rng: 1.0 * (rng.random(SHAPE) < [1, *[0.5] * 7]),
        lambda x: {"sizing": sizing.LongShort(3, x)},
    ),
    "ValueWeight.cap": (
        lambda rng: rng.uniform(1, 9, SHAPE),
        lambda x: {"sizing": sizing.ValueWeight(LONG_SHORT, x)},
    ),
    "InverseVolatility.volatility": (
        lambda rng: rng.uniform(0.1, 0.9, SHAPE),
        lambda x: {"sizing": sizing.InverseVolatility(LONG_SHORT, x)},
    ),
    "VolatilityTarget.returns": (
        lambda rng: rng.normal(0, 0.02, SHAPE),
        lambda x: {"sizing": sizing.VolatilityTarget(LONG_SHORT, x, window=10)},
    ),
    "Policy.inputs": (
        lambda rng: rng.uniform(1, 9, SHAPE),
        lambda x: {"sizing": sizing.Policy(lambda _, book: (book.weights + book.cap / 50) / 2, cap=x)},
    ),
    "Combine.signals": (
        lambda rng: rng.normal(0, 1, SHAPE),
        lambda x: {"sizing": sizing.Combine([LONG_SHORT, sizing.TopN(3, drop=1)], signals={"1": x})},
    ),
    "Optimize.groups": (
        lambda rng: 1.0 * (rng.random(SHAPE) < [0, 1, *[0.5] * 6]),
        lambda x: {"sizing": sizing.Optimize(groups=x, group_weight=0.6)},
    ),
    "Portfolio.against": (
        lambda rng: rng.uniform(1, 9, SHAPE),
        lambda x: {"benchmark": x, "sizing": sizing.Policy(lambda _, book: book.benchmark)},
    ),
}
EARNED = ("Portfolio.returns", "Portfolio.cash")  # outcomes, which are taken from their latest vintage
FORMS = {"frame": None, "prompt": (0, None), "revised": (0, 9), "late": (4, None), "late_and_revised": (4, 9)}
STEPWISE = ("Policy.inputs", "Combine.signals", "Optimize.groups", "Portfolio.against")  # slower to run
ONLY = dict.fromkeys(EARNED, ("frame", "prompt")) | dict.fromkeys(STEPWISE, ("frame", "late_and_revised"))
CASES = [(side, form) for side in SIDES for form in ONLY.get(side, FORMS)]


def dated(values):
    return pd.Series(values, DAYS) if values.ndim == 1 else pd.DataFrame(values, DAYS, ASSETS)


def releases(side, form, rng, cut):
    """A side input, and its twin in which all that is published after the cut is drawn anew."""
    tables = [[], []]
    for delay in [0] if form == "frame" else np.cumsum([d for d in FORMS[form] if d is not None]):
        one, other = (dated(SIDES[side][0](rng)) for _ in range(2))
        known_at = DAYS + pd.Timedelta(days=int(delay))
        other[known_at <= cut] = one[known_at <= cut]
        if form == "frame":
            return one, other
        for parts, table in zip(tables, (one, other), strict=True):
            long = table if table.ndim == 1 else table.stack()
            rows = long.rename_axis(["period", "entity"][: table.ndim]).reset_index(name="value")
            parts.append(rows.assign(known_at=rows["period"] + pd.Timedelta(days=int(delay))))
    return [pd.concat(parts) for parts in tables]


def run(data, side, source, fill):
    returns = data["my/returns"]
    settings = {"returns": returns, "sizing": LONG_SHORT, **SIDES[side][1](source)}
    models, portfolio = {"m": qm.Forecast(data["my/score"])}, qm.Portfolio(**settings)
    study = qm.Study({}, qm.forward_return(returns), models, DECIDE, portfolio=portfolio, fill=fill)
    return study.run().backtests["m"]


def assert_same_until(cut, one, other):
    for name in ("targets", "returns"):
        pd.testing.assert_frame_equal(*(pd.DataFrame(getattr(b, name)).loc[:cut] for b in (one, other)))


@pytest.mark.parametrize(("side", "form"), CASES)
def test_later_data_changes_no_earlier_weight_or_return(side, form):
    seed = CASES.index((side, form))
    rng, data, fill = np.random.default_rng(seed), qm.Data(), ("same_close", "next_close")[seed % 2]
    cut = DECIDE[rng.integers(10, 25)]
    for name in ("returns", "score"):
        data.add(f"my/{name}", dated(rng.normal(0, 0.02, SHAPE)), kind="returns")
    one, other = releases(side, form, rng, cut)
    if form == "frame":
        truncated = one if side in EARNED else one.loc[:cut]
    else:
        data.add("my/one", one, "D")
        data.add("my/other", other, "D")
        one, other, truncated = data["my/one"], data["my/other"], data.as_of(cut)["my/one"]
    whole, rewritten = run(data, side, one, fill), run(data, side, other, fill)
    assert not np.allclose(whole.returns, rewritten.returns, rtol=0, atol=1e-12), "the input is not in use"
    assert_same_until(cut, whole, rewritten)
    assert_same_until(cut, whole, run(data.as_of(cut), side, truncated, fill))


def test_every_side_input_is_covered():
    rules = [rule for rule in vars(sizing).values() if isinstance(rule, type) and issubclass(rule, Rule)]
    found = {
        f"{owner.__name__}.{field.name}"
        for owner in filter(is_dataclass, [qm.Portfolio, *rules])
        for field in fields(owner)
        if any(
            word in str(field.type) for word in ("Input", "Table", "Feature", "Series", "DataFrame", "Groups")
        )
        and "Callable" not in str(field.type)
    }
    assert found == {*SIDES, "Portfolio.exits", "Portfolio.open_ratio", "Portfolio.groups"} - {
        "Policy.inputs"
    }


@pytest.mark.parametrize("seed", range(3))
def test_a_later_delisting_changes_nothing_before_it(seed):
    rng = np.random.default_rng(seed)
    returns, scores = (dated(rng.normal(0, 0.02, SHAPE)) for _ in range(2))
    exits = pd.Series(DAYS[rng.integers(61, 70, 4)], ASSETS[:4])
    whole, without = (
        qm.Portfolio(returns, LONG_SHORT, exits=known).run(scores) for known in (exits, exits[:0])
    )
    assert whole.counts["delisted"]
    assert_same_until(DAYS[60], whole, without)


def test_a_volatility_target_uses_the_returns_as_they_stood():
    data, rng = qm.Data(), np.random.default_rng(0)
    first, revised = (dated(rng.normal(0, 0.02, len(DAYS))) for _ in range(2))
    rows = [
        pd.DataFrame({"period": DAYS, "known_at": DAYS + pd.Timedelta(days=delay), "value": values})
        for delay, values in ((2, first), (9, revised))
    ]
    data.add("my/r", pd.concat(rows), "D")
    weights = sizing.VolatilityTarget(sizing.Switch(), data["my/r"], window=10)(pd.Series(1.0, DECIDE))
    for day, weight in weights.items():
        age = (day - DAYS).days
        seen = revised.where(age >= 9, first)[age >= 2].tail(10)
        assert weight == pytest.approx(0.1 / (seen.std() * 252**0.5))


def test_the_volume_of_a_month_is_not_known_at_its_start():
    volume = pd.Series([1e9, 1e9, 1.0, 1e9], pd.date_range("2020-12-01", periods=4, freq="MS"))
    weights = pd.Series([1.0, 0.0], pd.to_datetime(["2021-02-10", "2021-03-10"]))
    returns = pd.Series(0.0, DAYS)
    result = qm.backtest(weights, returns, capital=1e6, volume=volume, max_participation=0.1)
    assert result.turnover["2021-02-11"] == 1
    assert result.turnover["2021-03-11"] == pytest.approx(1e-7)
