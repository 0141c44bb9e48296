"""What follows a run of a fast ridge, each against that run.

One series has 20 features, and is refitted monthly from 1978. If QUANTML_REFERENCE_DATA names the folder of
publishers' files, so are a daily panel of 200 stocks and 800 vintages of payrolls.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import quantml as qm
from benchmarks.case_sweep import fitted_study
from benchmarks.cliffs.inputs import Inputs
from benchmarks.cliffs.studies import payrolls
from benchmarks.harness import Case
from quantml.study import files

DAY = "2015-07-31"  # a Friday, and a month's end


def _study(data: qm.Data) -> qm.Study:
    return fitted_study(qm.model("ridge", "regression"), qm.month_ends, data)


def _is_clean(audit: Any, result: qm.Result) -> None:
    dates = result.forecasts.index.get_level_values(0).nunique()
    assert not audit.leaks and f"all {dates:,} forecast dates" in " ".join(audit.checked)


def _same_forecast(prediction: Any, result: qm.Result) -> None:
    np.testing.assert_allclose(np.ravel(prediction.forecasts), np.ravel(result.forecasts.loc[DAY]), rtol=1e-9)


def _same_errors(errors: pd.DataFrame, result: qm.Result) -> None:
    squares = (result.forecasts.iloc[:, 0] - result.outcomes) ** 2
    fit = errors.index.searchsorted(squares.index.get_level_values(0), side="right") - 1
    np.testing.assert_allclose(errors["test"], squares.groupby(fit).mean().reindex(range(len(errors))))


def _same_result(second: qm.Result, result: qm.Result) -> None:
    pd.testing.assert_frame_equal(second.forecasts, result.forecasts, check_exact=True)


def _cases(what: str, study: Callable[[qm.Data], qm.Study], data: qm.Data) -> Iterator[Case]:
    def run() -> qm.Result:
        return study(data).run(n_jobs=1)

    def case(work: str, ours: Callable[[], Any], agree: Callable[..., None], runs: float) -> Case:
        return Case(f"{work}, fast ridge on {what}", ours, agree, "one run of it", run, target=1 / runs)

    result = run()
    yield case("`audit`", lambda: qm.audit(study, data), _is_clean, 3)
    yield case("`predict`", lambda: qm.predict(study, data, as_of=DAY, n_jobs=1), _same_forecast, 1)
    yield case("`explain().errors()`", lambda: result.explain().errors(), _same_errors, 3)
    if study is _study:  # on a panel, trading and scoring, which are not reused, are over half of a run
        yield case("Two runs in a row", lambda: (run(), run())[1], _same_result, 1.6)


def _audits(real: Inputs) -> Iterator[Case]:
    """The same study of stocks, on features whose windows are long or have no end."""
    stocks = files.load(real.study_file)
    kinds: dict[str, Callable[[qm.Feature], qm.Feature]] = {
        "252-day windows": lambda returns: returns.rolling(252, 200).std(),
        "`ewm`": lambda returns: returns.ewm(span=21).mean(),
        "`resample`": lambda returns: returns.resample("M").compound(),
        "a function given to `.pipe`": lambda returns: returns.pipe(
            lambda r: r.rolling(21).mean(), causal=True
        ),
    }
    for what, make in kinds.items():

        def study(data: qm.Data, make: Callable[[qm.Feature], qm.Feature] = make) -> qm.Study:
            lags = {f"lag {n}": make(data["p/returns"].lag(n)).rank().fill_median() for n in range(5)}
            return replace(stocks(data), features=lags)

        yield next(_cases(f"200 stocks, with {what}", study, real.data))


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as folder:
        yield from _cases("one series", _study, qm.Data(folder))
        if os.environ.get("QUANTML_REFERENCE_DATA"):
            real = Inputs(10, Path(folder, "real"))
            yield from _cases("200 stocks", files.load(real.study_file), real.data)
            yield from _audits(real)
            yield from _cases("800 vintages", partial(payrolls, first=real.releases[0]), real.macro)
