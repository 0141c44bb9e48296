import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError

MONTHS = pd.date_range("2010-01-31", periods=60, freq="ME")
RETURNS = pd.DataFrame(np.random.default_rng(0).normal(0.01, 0.05, (60, 3)), MONTHS, list("ABC"))
SHAPES = {
    "series": lambda frame: frame["C"],
    "wide": lambda frame: frame,
    "stacked": lambda frame: frame.stack(),
    "long": lambda frame: frame.stack().rename_axis(["period", "entity"]).reset_index(name="value"),
    "dated": lambda frame: pd.DataFrame({"period": MONTHS, "known_at": MONTHS, "value": frame["C"]}),
}
WRONG = {
    "percent": (100 * RETURNS, "loss of more than 100%"),
    "prices": (50 * (1 + RETURNS).cumprod(), "looks like prices"),
    "gross": (1 + RETURNS, "looks like prices"),
    "one_price": (RETURNS.assign(C=20 + RETURNS["C"]), "looks like prices"),
    "code": (RETURNS.assign(C=RETURNS["C"].mask(MONTHS == "2012-03-31", -99)), "-99 for (C in )?2012-03"),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("wrong", WRONG)
def test_what_is_no_return_is_not_stored(shape, wrong):
    data, (values, message) = qm.Data(), WRONG[wrong]
    with pytest.raises(InputError, match=message):
        data.add("my/r", SHAPES[shape](values), kind="returns")
    assert "my/r" not in data


@pytest.mark.parametrize(
    "values",
    [[0.1, -0.2, -1.0], [0, 0, 0, 9, -0.9, 0, 1, -0.5], [-1, -1, -0.3, -0.55], [0.0, 0.3, 0.02], [0.8, 2.4]],
    ids=["delisting", "penny", "failures", "mergers", "boom"],
)
@pytest.mark.parametrize("freq", ["B", "ME", "YE"])
def test_wild_but_real_returns_are_stored(values, freq):
    data, dates = qm.Data(), pd.date_range("2000-01-03", periods=len(values), freq=freq)
    data.add("my/r", pd.Series(values, dates), kind="returns")
    exits = pd.DataFrame({"entity": range(len(values)), "period": dates, "value": values})
    data.add("my/exits", exits, kind="returns")
    assert data.facts("my/r")["value"].tolist() == data.facts("my/exits")["value"].tolist() == values
