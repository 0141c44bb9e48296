"""Monthly CPI inflation up to a year past the last release, from all of FRED-MD as each month knew it.

FRED-MD's vintages are downloaded on first use; files that you already have go in with `quantml import`.

    quantml run strategies/inflation.py --out out/inflation
"""

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline, make_pipeline

import quantml as qm


def least_squares_on(pattern: str) -> Pipeline:
    """A regression on the features whose names match."""
    columns = make_column_transformer(("passthrough", make_column_selector(pattern)))
    return make_pipeline(columns, SimpleImputer(), LinearRegression())


def study(data: qm.Data) -> qm.Study:
    levels = data["fred_md/*"]
    inflation, database = 100 * levels["CPIAUCSL"].log().diff(), levels.transformed()
    series = {"inflation": inflation, **database.factors(4, window=375), **database.without_outliers()}
    return qm.Study(
        title="US CPI inflation, on true vintages",
        features=qm.FeatureBlock(series).lags(4),
        target=qm.ahead(inflation, [1, 3, 6, 12], start="published"),
        models={
            "ar": least_squares_on("^inflation"),
            "factors": least_squares_on("^inflation|^factor"),
            "ridge": qm.model("ridge", "regression"),
        },
        decide=qm.month_ends("2000"),
        train_on="vintage",
        window=360,
        tune=qm.year_ends("2000"),
        benchmark=inflation,  # the random walk
    )
