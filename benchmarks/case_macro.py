"""Inflation at twelve horizons, refitted monthly inside each of 229 vintages of FRED-MD.

Needs macro/fred_md/all_vintages.tar.xz in the folder that QUANTML_REFERENCE_DATA names.
"""

import os
import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression

import quantml as qm
from benchmarks.harness import Case
from research import common

# RMSE over the random walk's at 1, 3, 6 and 12 months, from a calculation in plain NumPy.
_EXPECTED = {"ar": [0.859, 0.746, 0.759, 0.715], "factors": [0.843, 0.765, 0.818, 0.764]}


def run(store: str) -> dict[str, Any]:
    data = qm.Data(store)
    inflation, series = 100 * data["fred_md/CPIAUCSL"].log().diff(), data["fred_md/*"].transformed()
    own = qm.FeatureBlock({"inflation": inflation}).lags(4)
    studies = {
        "ar": (own, LinearRegression()),
        "factors": (own | series.factors(4, window=375).lags(4), LinearRegression()),
        "ridge": (own | series.lags(4), qm.model("ridge", "regression")),
    }
    target, decide = qm.ahead(inflation, range(1, 13), start="published"), qm.month_ends("2000", "2019-01")
    settings: dict[str, Any] = {"train_on": "vintage", "window": 360, "benchmark": inflation}
    return {
        name: qm.Study(features, target, {name: model}, decide, **settings).run().scores["relative_rmse"]
        for name, (features, model) in studies.items()
    }


def _agree(scores: dict[str, Any], _: None) -> None:
    for name, expected in _EXPECTED.items():
        np.testing.assert_allclose([scores[name][h, name] for h in (1, 3, 6, 12)], expected, atol=1.5e-3)
    assert (scores["ridge"].xs("ridge", level="model") < 1).all()


def cases() -> Iterator[Case]:
    if not os.environ.get("QUANTML_REFERENCE_DATA"):
        print("Inflation on FRED-MD: skipped, as QUANTML_REFERENCE_DATA is not set.", file=sys.stderr)
        return
    with common.fred_md_files() as files, TemporaryDirectory() as store:
        qm.Data(store).import_files(*files.values())
        work = "Inflation, 12 horizons by 229 vintages: AR, factors, and a tuned ridge on about 500 columns"
        yield Case(work=work, ours=lambda: run(store), agree=_agree, limit=120)
