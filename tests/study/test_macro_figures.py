"""Figures on true vintages, which were also worked out in plain NumPy and statsmodels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression

import quantml as qm
from research import common
from strategies import inflation as inflation_study
from strategies import nowcast


@pytest.fixture(scope="module")
def alfred(reference, tmp_path_factory):
    data, names = qm.Data(tmp_path_factory.mktemp("alfred")), (*nowcast.GROWING, "UNRATE", "GDPC1")
    data.import_files(*(reference / f"macro/alfred/{name}.csv.gz" for name in names))
    return data


def rmse_by_month_of_quarter(result):
    errors = result.forecasts.iloc[:, 0] - result.outcomes
    return ((errors**2).groupby((errors.index.month - 1) % 3).mean() ** 0.5).tolist()


def test_the_bridge_equations_nowcasts_of_gdp(alfred):
    study = replace(
        nowcast.study(alfred),
        features=alfred["fred/*"][["PAYEMS", "TCU", "HOUST"]],
        models={"bridge": qm.models.Bridge(how="growth", start="1985")},
        decide=qm.month_ends("2000", "2019"),
        refit=None,
    )
    assert rmse_by_month_of_quarter(study.run(n_jobs=1)) == approx([1.598, 1.569, 1.442], abs=5e-4)


def test_the_factor_models_nowcasts_of_gdp(alfred):
    study = nowcast.study(alfred)
    study = replace(study, models={"factor": study.models["factor"]}, decide=qm.month_ends("2005", "2019"))
    assert rmse_by_month_of_quarter(study.run(n_jobs=1)) == approx([1.719, 1.647, 1.603], abs=5e-4)


def test_the_news_of_a_week_in_november_2008(alfred):
    news = qm.predict(nowcast.study, alfred, as_of="2008-11-21", since="2008-11-14", model="factor").news
    expected = {"previous": 0.784, "revisions": -0.039, "fred/TCU": 0.082, "fred/HOUST": 0, "forecast": 0.827}
    assert news["factor"].droplevel("date").to_dict() == approx(expected, abs=5e-4)


def test_an_autoregression_of_inflation_against_the_random_walk(reference):
    data = qm.Data()
    data.import_files(reference / "macro/fred_md/derived_CPIAUCSL_vintages.csv.gz")
    inflation = 100 * data["fred_md/CPIAUCSL"].log().diff()
    features, target = (
        qm.FeatureBlock({"cpi": inflation}).lags(4),
        qm.ahead(inflation, [1, 3, 6, 12], start="published"),
    )
    settings = {"train_on": "vintage", "window": 360, "benchmark": inflation}
    study = qm.Study(
        features, target, {"ar": LinearRegression()}, qm.month_ends("2000", "2019-01"), **settings
    )
    ratios = study.run(n_jobs=1).scores["relative_rmse"].xs("ar", level="model")
    assert ratios.tolist() == approx([0.859, 0.746, 0.759, 0.715], abs=5e-4)


def test_the_factor_forecast_of_inflation_in_one_vintage(reference):
    """All 229 vintages take too long here. benchmarks/case_macro.py holds them to their figures."""
    data = qm.Data()
    with common.fred_md_files(until="1999-12") as files:
        data.import_files(files["1999-12"])
        table = pd.read_csv(files["1999-12"], index_col=0).dropna(how="all")
    codes, levels = table.iloc[0], table.iloc[1:]
    coded = np.log(levels.loc[:, codes.isin([4, 5, 6])]).combine_first(levels)
    coded.loc[:, codes == 7] = levels.loc[:, codes == 7].pct_change(fill_method=None)
    for differenced in ([2, 3, 5, 6, 7], [3, 6]):
        coded[codes.index[codes.isin(differenced)]] = coded[codes.index[codes.isin(differenced)]].diff()
    panel = coded.tail(375).ffill(limit=2).dropna(axis=1)
    factors = np.linalg.svd((panel - panel.mean()) / panel.std(), full_matrices=False)[0][:, :4]
    inflation = (100 * np.log(levels["CPIAUCSL"]).diff()).tail(375).to_numpy()
    columns = pd.DataFrame(np.column_stack([inflation, factors]))
    X = pd.concat([columns.shift(lag) for lag in range(4)], axis=1).to_numpy()
    expected = LinearRegression().fit(X[-363:-3], inflation[-360:]).predict(X[-1:])

    study = inflation_study.study(data)
    study = replace(study, models={"factors": study.models["factors"]}, target=study.target.at(3))
    assert replace(study, decide=["2000-01-31"]).run().forecasts["factors"].tolist() == approx(expected)
