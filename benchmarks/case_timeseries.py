"""ARMA and GARCH as features, refitted on each of 480 monthly vintages, against their libraries."""

import warnings
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from arch import arch_model
from statsmodels.tsa.arima.model import ARIMA

import quantml as qm
from benchmarks.harness import Case

EVERY = 10


def history():
    """An ARMA(1, 1) whose shocks follow a GARCH(1, 1)."""
    values, shock, variance = [0.0], 0.0, 1.0
    for draw in np.random.default_rng(0).normal(size=719):
        variance = 0.05 + 0.15 * shock**2 + 0.8 * variance
        previous, shock = shock, draw * variance**0.5
        values.append(0.6 * values[-1] + shock - 0.3 * previous)
    return pd.Series(values, pd.date_range("1960-01-31", periods=720, freq="ME"))


def arma(values):
    """Standardised, as ours is: where the optimiser stops depends on the units."""
    mean, scale = values.mean(), values.std()
    return mean + scale * ARIMA((values - mean) / scale, order=(1, 0, 1)).fit(cov_type="none").forecast(1)[0]


def garch(values):
    scale = values.std()
    return scale * arch_model(values / scale).fit(disp="off").forecast().variance.iloc[-1, 0] ** 0.5


def from_cold(forecast, values):
    with warnings.catch_warnings(action="ignore"):
        return [forecast(values[: month + 1]) for month in range(240, 720, EVERY)]


def cases():
    series = history()
    with TemporaryDirectory() as store:
        data = qm.Data(store)
        data.add(
            "own/series",
            pd.DataFrame({"period": series.index, "known_at": series.index, "value": series.to_numpy()}),
            freq="M",
        )
        for model, name, peer in (
            (qm.models.ARMA(), "statsmodels", arma),
            (qm.models.GARCH(), "arch", garch),
        ):
            yield Case(
                work=f"{model.__name__} on 480 vintages of up to 720 months",
                ours=lambda model=model: data["own/series"].pipe(model).at(series.index[240:]),
                peer_name=f"{name} from cold, timed on one vintage in {EVERY}",
                peer=partial(from_cold, peer, series.to_numpy()),
                agree=lambda ours, peer: np.testing.assert_allclose(ours[::EVERY], peer, rtol=0, atol=1e-4),
                target=5,
                every=EVERY,
            )
