"""The rank IC as the score of a search, against SciPy's rank correlation of each date."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import LinearRegression

from quantml.models import rank_ic


def test_dates_of_unequal_size_with_ties_and_rows_in_any_order():
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([pd.bdate_range("2020", periods=12), range(40)])
    table = pd.DataFrame(rng.integers(0, 9, (len(rows), 2)), rows, ["x", "noise"])
    table = table.assign(y=table["x"] + table["noise"]).sample(frac=0.6, random_state=0)
    X, y = table[["x"]], table["y"]
    by_date = [spearmanr(own["x"], own["y"]).statistic for _, own in table.groupby(level=0)]
    assert rank_ic(LinearRegression().fit(X, y), X, y) == pytest.approx(np.mean(by_date), abs=1e-12)
