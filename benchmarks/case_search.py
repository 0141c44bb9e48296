"""Searches whose candidates nest, on one core: 480 monthly refits on 720 months of 20 features."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import quantml as qm
from benchmarks.walks import on_arrays, search_case, walk

EVERY = 40


def in_every_fold(step, search):
    search = clone(search)
    search.estimator.steps.insert(0, ("first", step))
    return search


def cases():
    series, events = (walk(720, 20, range(240, 720), classify=classify) for classify in (False, True))
    gaps = np.random.default_rng(1).random(series.X.shape) < 0.05
    gaps[0] = False  # training starts once every feature has had a value
    gappy = replace(series, X=series.X.mask(gaps))
    ridge = qm.model("ridge", "regression")
    ridges = {
        "behind `Winsorize`": (series, make_pipeline(qm.models.Winsorize(), ridge)),
        "with `Winsorize` in every fold": (series, in_every_fold(qm.models.Winsorize(), ridge)),
        "behind median imputation": (gappy, make_pipeline(qm.models.impute("median"), ridge)),
        "behind `DropCollinear`": (series, make_pipeline(qm.models.DropCollinear(), ridge)),
        "chosen by MAE": (series, qm.model("ridge", "regression", scoring="neg_mean_absolute_error")),
    }
    for name, (rows, model) in ridges.items():
        yield search_case(f"Ready ridge {name}, 480 refits on 720 x 20", rows, model, 50, EVERY)
    wrapped = TransformedTargetRegressor(ridge, func=np.arcsinh, inverse_func=np.sinh)
    peer = clone(wrapped).set_params(regressor=on_arrays(ridge))
    yield search_case("Ready ridge inside a wrapper", series, wrapped, 2, EVERY, peer)
    logit = make_pipeline(qm.models.Winsorize(), qm.model("ridge", "classification"))
    yield search_case("Ready ridge logit behind `Winsorize`", events, logit, 2, EVERY)
    pcr, pls = qm.model("pcr", "regression", n_components=[1, 2, 3, 5, 8, 13, 20]), qm.model("pls")
    peer = clone(pcr).set_params(estimator__reduce=PCA(svd_solver="full"))
    yield search_case("Ready `pcr`", series, pcr, 50, EVERY, peer)
    peer = clone(pls).set_params(estimator__model=PLSRegression(scale=False))
    yield search_case("Ready `pls`", series, pls, 50, EVERY, peer)
    for task, rows in {"regression": series, "classification": events}.items():
        yield search_case(f"Ready pruned `tree`, {task}", rows, qm.model("tree", task), 10, EVERY)
    for name in ("lasso", "elastic_net"):
        yield search_case(f"Ready `{name}` logit", events, qm.model(name, "classification"), 5, EVERY)
