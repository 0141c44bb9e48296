"""What follows a run of a fast ridge, each against that run: 20 features, refitted monthly from 1978."""

from collections.abc import Callable, Iterator
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import quantml as qm
from benchmarks.case_sweep import fitted_study
from benchmarks.harness import Case

DAY = "2015-06-30"


def _study(data: qm.Data) -> qm.Study:
    return fitted_study(qm.model("ridge", "regression"), qm.month_ends, data)


def _is_clean(audit: Any, result: qm.Result) -> None:
    assert not audit.leaks and f"all {len(result.forecasts):,} forecast dates" in " ".join(audit.checked)


def _same_forecast(prediction: Any, result: qm.Result) -> None:
    np.testing.assert_allclose(prediction.forecasts["model"], result.forecasts.loc[DAY, "model"], rtol=1e-9)


def _same_errors(errors: pd.DataFrame, result: qm.Result) -> None:
    squares = (result.forecasts["model"] - result.outcomes) ** 2
    np.testing.assert_allclose(errors["test"], squares)


def _same_result(second: qm.Result, result: qm.Result) -> None:
    pd.testing.assert_frame_equal(second.forecasts, result.forecasts, check_exact=True)


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as folder:
        data = qm.Data(folder)

        def run() -> qm.Result:
            return _study(data).run(n_jobs=1)

        def case(work: str, ours: Callable[[], Any], agree: Callable[..., None], runs: float) -> Case:
            return Case(f"{work}, fast ridge", ours, agree, "one run of the study", run, target=1 / runs)

        result = run()
        yield case("`audit`", lambda: qm.audit(_study, data), _is_clean, 3)
        yield case("`predict`", lambda: qm.predict(_study, data, as_of=DAY, n_jobs=1), _same_forecast, 1)
        yield case("`explain().errors()`", lambda: result.explain().errors(), _same_errors, 3)
        yield case("Two runs in a row", lambda: (run(), run())[1], _same_result, 1.6)
