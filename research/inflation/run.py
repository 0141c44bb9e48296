"""How much of a random forest's gain in forecasting inflation survives true vintages."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

import quantml as qm
from research import common

HERE = Path(__file__).parent
HORIZONS = [1, 3, 6, 12]
PRICES = re.compile(r"CPI|CU[SU]R|PPI|WPS|PCEPI|D\w+RG3M|OILPRICE")  # the paper differences their logs once
FINAL = "2016-02-29"  # a day on which the paper's vintage, that of January 2016, was the latest


def study(features: dict[str, qm.Feature], inflation: qm.Feature, model: object) -> qm.Study:
    return qm.Study(
        features=features,
        target=qm.ahead(inflation, HORIZONS, start="published"),
        models={"model": model},
        decide=qm.month_ends("2001", "2015"),
        refit=qm.month_ends("2001", "2015", every=12),
        train_on="vintage",
        window=480,
        benchmark=inflation,
    )


def forecasts(database: qm.FeatureBlock) -> dict[int, pd.DataFrame]:
    """By horizon, the forecasts of the random walk, an AR(4) and the forest, beside the outcome."""
    inflation = 100 * database["CPIAUCSL"].log().diff()
    series = database.transformed({name: 5 for name in database if PRICES.match(name)})
    everything = series.lags(4) | series.factors(4, window=495).lags(4)
    forest = RandomForestRegressor(75, max_features=1 / 3, min_samples_leaf=5)
    ar = study(qm.FeatureBlock({"inflation": inflation}).lags(4), inflation, LinearRegression()).run()
    trees = study(everything, inflation, forest).run()
    return {
        h: pd.DataFrame(
            {
                "outcome": ar[h].outcomes,
                "walk": ar[h].benchmark,
                "ar": ar[h].forecasts["model"],
                "forest": trees[h].forecasts["model"],
            }
        ).dropna()
        for h in HORIZONS
    }


def scores(table: pd.DataFrame, horizon: int) -> dict[str, float]:
    rmse = table.sub(table["outcome"], axis=0).pow(2).mean() ** 0.5
    test = qm.metrics.diebold_mariano(table["outcome"], table["forest"], table["ar"], horizon=horizon)
    return {
        "walk's RMSE": rmse["walk"],
        "forest's RMSE": rmse["forest"],
        "AR / walk": rmse["ar"] / rmse["walk"],
        "forest / walk": rmse["forest"] / rmse["walk"],
        "forest / AR": rmse["forest"] / rmse["ar"],
        "p, forest = AR": test["p_value"],
        "months": len(table),
    }


def main() -> None:
    with common.fred_md_files() as files, TemporaryDirectory() as folder:
        true, final = qm.Data(Path(folder, "true")), qm.Data(Path(folder, "final"))
        true.import_files(*files.values())
        final.import_files(files["2016-01"])
        made = {
            # With this lag, each decision's last month is the one that its true vintage has.
            "final vintage": forecasts(final.as_of(FINAL)["fred_md/*"].assume_lag("32D")),
            "true vintages": forecasts(true.as_of(FINAL)["fred_md/*"]),
        }
    rows = {(data, h): scores(table, h) for data, tables in made.items() for h, table in tables.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["data", "horizon"])
    common.write_table(table, HERE / "scores.md")
    gains = 1 - table[["forest / walk", "forest / AR"]].groupby(level="data").mean()
    print(f"\nMean gain in RMSE\n{gains.round(3)}")


if __name__ == "__main__":
    main()
