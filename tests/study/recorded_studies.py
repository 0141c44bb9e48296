"""The studies in `records_v1`, a store's runs and track records as the first release wrote them.

Never edit a study here, or write that folder again with later code: users hold folders like it. It was made
by `python -m tests.study.recorded_studies FOLDER`, with the first release ahead on the path.
"""

import sys
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import quantml as qm
from quantml.clock import periods

RUN_ON, LIVE_ON = "2014-12-31", ("2014-12-31", "2015-01-31")
SPAN = 6


def fill(data):
    """Invented returns of six assets, their market and a slow series, from arithmetic alone."""
    months = pd.date_range("2008-01-31", periods=96, freq="ME")
    noise = (np.arange(96 * 7).reshape(96, 7) ** 2 * 7919 % 1009 - 480) / 8192
    data.add("my/stocks", pd.DataFrame(noise[:, :6], months, list("ABCDEF")), kind="returns")
    data.add("my/market", pd.Series(noise[:, 6], months), kind="returns")
    data.add("my/bills", pd.Series(1 / 1024, months), kind="returns")
    return data


def smooth(values, weight=0.5):
    return weight * values.rolling(SPAN).mean() + sum(values.shift(lag) for lag in (1, 2))


class Halve(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X / 2


class Shrunk(RegressorMixin, BaseEstimator):
    def __init__(self, share: float = 0.5):
        self.share = share

    def fit(self, X, y):
        self.fit_ = LinearRegression().fit(X, y)
        return self

    def predict(self, X):
        return self.share * self.fit_.predict(X)


@dataclass(frozen=True)
class Tilt:
    size: float = 20.0

    def __call__(self, forecasts):
        return np.tanh(self.size * forecasts)


def _timing(data, title, target, models, sizing):
    market = data["my/market"]
    return qm.Study(
        {"trend": market.compound(3), "swing": market.ewm(span=4).std()},
        target,
        models,
        qm.month_ends("2009"),
        qm.year_ends("2012"),
        portfolio=qm.Portfolio(market, sizing, 10, data["my/bills"]),
        fill="same_close",
        title=title,
    )


def estimators(data):
    models = {
        "ridge": make_pipeline(StandardScaler(), Ridge(3.0)),
        "search": GridSearchCV(Ridge(), {"alpha": [0.01, 0.1]}, cv=qm.splitters.Forward(2)),
        "own": make_pipeline(Halve(), Shrunk(0.25)),
        "average": qm.Average("ridge", "own"),
    }
    target = qm.forward_return(data["my/market"], excess=data["my/bills"])
    return _timing(data, "Estimators", target, models, Tilt())


def ready(data):
    models = {name: qm.model(name, "regression") for name in ("ols", "pcr")}
    return _timing(data, "Ready", qm.ahead(data["my/market"], 2, "sum"), models, qm.sizing.Scale(-0.1, 0.1))


def classifiers(data):
    models = {
        "logit": qm.model("logit", "classification"),
        "ridge": qm.model("ridge", "classification", cv=2),
    }
    return _timing(
        data, "Classifiers", qm.forward_return(data["my/market"]) > 0, models, qm.sizing.Switch(0.5)
    )


def pipes(data, months=3):
    market = data["my/market"]
    models = {
        "named": market.pipe(smooth, causal=True),
        "first": market.pipe(lambda r: r.rolling(months).sum()), "second": market.pipe(lambda r: -r.diff()),
        "numpy": market.pipe(np.tanh),
    }  # fmt: skip
    return _timing(data, "Pipes", qm.ahead(market, 1, settle=1) <= 0.01, models, qm.sizing.Switch())


def signals(data, cost=10):
    stocks, sizing = data["my/stocks"], qm.sizing
    risk = qm.library.volatility(stocks, 6)
    rule = sizing.Overlapping(sizing.Capped(sizing.InverseVolatility(sizing.TopN(3), risk), position=0.5), 2)
    return qm.Study(
        {},
        qm.forward_return(stocks).demean().rank(),
        {
            "momentum": qm.library.momentum(stocks, 6).rank().fill_median(),
            "rsi": qm.library.rsi(stocks, 4).winsorize(0.1).neutralize(),
            "quarter": qm.Forecast(stocks.assume_lag("0D").resample("Q").mean().latest("200D").fillna(0)),
        },
        qm.month_ends("2010"),
        universe=risk > 0,
        portfolio=qm.Portfolio(stocks, rule, cost, buffer=0.01),
        fill="same_close",
        title="Signals",
    )


def untraded(data, rule=None):
    market = data["my/market"]
    target = qm.ahead(market, 1).classes(-0.01, 0.01)
    return qm.Study({}, target, {"last": market}, qm.month_ends("2010"), title="Untraded")


TRADED = (estimators, ready, classifiers, pipes, signals)


def on(date):
    """Make it this date."""
    return patch.object(periods, "today", lambda: periods.to_day(date))


if __name__ == "__main__":
    from tests.study import recorded_studies as studies

    store = fill(qm.Data(sys.argv[1]))
    for study in (*studies.TRADED, studies.untraded):
        with on(RUN_ON):
            qm.sweep(study, store.as_of(RUN_ON), [{}], n_jobs=1)
    with on(RUN_ON):
        qm.sweep(studies.pipes, store.as_of(RUN_ON), [{"months": 9}], n_jobs=1)
    for day in LIVE_ON:
        with on(day):
            qm.predict(studies.estimators, store, n_jobs=1)
            qm.predict(studies.signals, store, parameters={"cost": 10})
            qm.predict(studies.untraded, store, parameters={"rule": Ridge(2.0)})
