"""Results of every shape, made by hand from seeded numbers."""

import html
import re

import numpy as np
import pandas as pd

import quantml as qm
from quantml.results import views
from quantml.walkforward.forecasts import Kind


def made(
    *, dates=120, entities=0, skills=(1.0,), task="regression", classes=0, freq="ME", trade=True, **fields
):
    """Each model forecasts its `skills` times the true signal, and trades the outcome."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2000-01-31", periods=dates + 1, freq=freq, name="decided_at", unit="us")
    index = days[:-1]
    if entities:
        index = pd.MultiIndex.from_product([index, range(entities)], names=["decided_at", "entity"])
    signal, noise = rng.normal(size=(2, len(index)))
    names = fields.pop("names", [f"m{number}" for number in range(len(skills))])
    scores = {
        name: skill * signal + 0.2 * rng.normal(size=len(index))
        for name, skill in zip(names, skills, strict=True)
    }
    scores, gains = pd.DataFrame(scores, index), pd.Series(0.02 * (signal + noise), index, name="outcome")
    outcomes, forecasts, benchmark = gains, 0.02 * scores, pd.Series(0.001, index, name="benchmark")
    if classes:
        outcomes = pd.Series(pd.qcut(gains, classes, labels=False), dtype=float, name="outcome")
        odds = {
            name: pd.DataFrame(np.exp(np.outer(one, np.linspace(-1, 1, classes))), index)
            for name, one in scores.items()
        }
        forecasts = pd.concat(
            {name: one.div(one.sum(axis=1), axis=0) for name, one in odds.items()},
            axis=1,
            names=["model", "class"],
        )
        benchmark, task = pd.DataFrame(1 / classes, index, list(range(classes))), "classification"
    elif task == "classification":
        outcomes, forecasts, benchmark = (
            (gains > 0).astype(float),
            1 / (1 + np.exp(-1.5 * scores)),
            benchmark + 0.5,
        )
    kind = Kind.CLASSES if classes else Kind.MEAN if task == "regression" else Kind.PROBABILITY
    signals = fields.pop("signals", ())
    known = {"freq": "M", "known": "as published", "description": "Seeded numbers"}
    plain = {
        "title": "Made by hand",
        "target": "forward_return(my/returns, 1)",
        "task": task,
        "horizon": 1,
        "threshold": 0.5,
        "kinds": {name: Kind.SIGNAL if name in signals else kind for name in names},
        "forecasts": forecasts,
        "outcomes": outcomes,
        "provisional": pd.Series(False, index, name="provisional"),
        "benchmark": benchmark,
        "features": pd.DataFrame({"signal": signal}, index),
        "folds": pd.DataFrame(),
        "inputs": pd.DataFrame(known, pd.Index(["my/returns"], name="name")),
        "notes": (),
    }
    traded = _traded(scores, gains, days) if trade else {"backtests": {}, "passive": None}
    return qm.Result(**(plain | traded | fields))


def _traded(scores, gains, days):
    is_panel = gains.index.nlevels > 1
    wide = (lambda one: one.unstack()) if is_panel else (lambda one: one.rename(None))
    sizing = qm.sizing.LongShort(4) if is_panel else qm.sizing.Switch()
    portfolio = qm.Portfolio(wide(gains).set_axis(days[1:].rename(None)), sizing, cost_bps=10)
    return {
        "backtests": {name: portfolio.run(wide(one), "same_close") for name, one in scores.items()},
        "passive": portfolio.benchmark(wide(gains), "same_close"),
    }


def verdict(result):
    """The first screen's sentences, without drawing anything."""
    content = views.page(result)
    said = [text for one in content.findings for text in (one.headline, *one.sentences)]
    return " ".join([content.warning, *said, *content.caveats])


def words(markup):
    """What a reader sees of some HTML."""
    visible = re.sub(r"<style.*?</style>|<[^>]+>", " ", markup, flags=re.S)
    return " ".join(html.unescape(visible).split())


def first_screen(markup):
    return words(markup[: markup.index("<nav>")])


def sections(markup):
    return re.findall(r"<h2>(.*?)</h2>", markup)
