"""Penalised regressions on many columns, on one core, against loops written by hand in NumPy.

The lasso needs macro/fred_md/2026-01.csv.gz in the folder that QUANTML_REFERENCE_DATA names.
"""

import os
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import enet_path

import quantml as qm
from benchmarks.harness import Case
from benchmarks.walks import Walk, forward_folds, walk

EVERY = 20


def fred_md():
    """Next month's growth of industrial production, from the transformed series of one vintage."""
    table = pd.read_csv(
        Path(os.environ["QUANTML_REFERENCE_DATA"], "macro/fred_md/2026-01.csv.gz"), index_col=0
    )
    codes, levels = table.iloc[0].astype(int), table.iloc[1:]
    columns = {}
    for name, code in codes.items():
        values = levels[name] / levels[name].shift() if code == 7 else levels[name]
        values = np.log(values) if code in (4, 5, 6) else values
        for _ in range({2: 1, 3: 2, 5: 1, 6: 2, 7: 1}.get(code, 0)):
            values = values.diff()
        columns[name] = values
    dates = pd.date_range("1960-01-31", periods=721, freq="ME")
    X = pd.DataFrame(columns).iloc[12:733].set_axis(dates).dropna(axis=1)
    known_at = pd.Series(dates[1:], dates[:-1])
    return Walk(X[:-1], X["INDPRO"].shift(-1)[:-1], known_at, dates[:-1], 1, range(240, 720))


def by_hand(series, path, alphas, every, window=None):
    """Standardise, tune on five folds and forecast. `path(X, y, alphas)` gives slopes by penalty."""
    X, y, forecasts = series.X.to_numpy(), series.y.to_numpy(), []

    def predictions(train, test, alphas):
        mean, scale, level = X[train].mean(axis=0), X[train].std(axis=0), y[train].mean()
        scale[scale < 1e-12] = 1
        return level + (X[test] - mean) / scale @ path((X[train] - mean) / scale, y[train] - level, alphas)

    for month in series.refits[every // 2 :: every]:
        first = max(month - (window or month), 0)
        folds = [(train + first, test + first) for train, test in forward_folds(month - first, 5)]
        errors = sum(((predictions(*fold, alphas) - y[fold[1], None]) ** 2).mean(axis=0) for fold in folds)
        forecasts.append(predictions(slice(first, month), [month], alphas[[errors.argmin()]]).item())
    return np.array(forecasts)


def warm_path(l1_ratio, X, y, alphas):
    """The folds stop at the default tolerance, or after 1,000 sweeps. Only the chosen penalty converges."""
    settings = {"l1_ratio": l1_ratio, "precompute": True, "tol": 1e-4 if len(alphas) > 1 else 1e-9}
    with warnings.catch_warnings(action="ignore"):
        return enet_path(X, y / y.std(), alphas=alphas, **settings)[1] * y.std()


def dual_path(X, y, alphas):
    values, vectors = np.linalg.eigh(X @ X.T)
    return X.T @ (vectors @ ((y @ vectors)[:, None] / (values[:, None] + alphas)))


def case(work, series, name, path, peer_name, target, tolerance, window=None):
    model = qm.model(name, "regression")
    (alphas,) = model.param_grid.values()
    return Case(
        work=work,
        ours=partial(series.ours, model, n_jobs=1, window=window),
        peer_name=f"{peer_name}, timed on one refit in {EVERY}",
        peer=partial(by_hand, series, path, np.array(alphas), EVERY, window),
        agree=series.agree(tolerance, EVERY),
        target=target,
        every=EVERY,
    )


def cases():
    wide, work = walk(480, 484, range(360, 480)), "Ready ridge, 120 refits on a rolling 360 x 484"
    yield case(work, wide, "ridge", dual_path, "NumPy's dual form", 0.5, 1e-8, window=360)
    if not os.environ.get("QUANTML_REFERENCE_DATA"):
        print("Lasso on FRED-MD: skipped, as QUANTML_REFERENCE_DATA is not set.", file=sys.stderr)
        return
    series, peer = fred_md(), "A warm `enet_path` loop"
    for name, l1_ratio in {"lasso": 1.0, "elastic_net": 0.5}.items():
        work = f"Ready `{name}` on FRED-MD, 720 x {series.X.shape[1]}, 480 refits"
        for window, kind in {None: "expanding", 240: "rolling"}.items():
            yield case(f"{work}, {kind}", series, name, partial(warm_path, l1_ratio), peer, 2, 1e-8, window)
