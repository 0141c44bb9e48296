"""Do Welch and Goyal's predictors forecast next month's equity premium? Hold stocks in proportion if so.

Each predictor gets a regression of its own under Campbell and Thompson's restrictions. Their combinations
then meet machine learning on all the predictors at once. Amit Goyal's workbook is downloaded on first use;
a copy that you already have goes in with `quantml import PredictorData2025.xlsx`.

    quantml run strategies/equity_premium.py --out out/equity_premium
"""

from sklearn.dummy import DummyRegressor

import quantml as qm

RAISE_THE_PREMIUM = ("dp", "dy", "ep", "de", "bm", "svar", "ltr", "tms", "dfy", "dfr")
LOWER_THE_PREMIUM = ("ntis", "tbl", "lty", "infl")
SIGNS = dict.fromkeys(RAISE_THE_PREMIUM, 1) | dict.fromkeys(LOWER_THE_PREMIUM, -1)


def predictors(data: qm.Data, accounts: str) -> dict[str, qm.Feature]:
    """The latest published accounts, over each month's own price."""
    dividends, earnings, book, issues = (
        data[f"{accounts}/{name}"].latest() for name in ("D12", "E12", "bm", "ntis")
    )
    price = data["goyal/Index"]
    return {
        "dp": (dividends / price).log(),
        "dy": (dividends / price.lag(1)).log(),
        "ep": (earnings / price).log(),
        "de": (dividends / earnings).log(),
        "bm": book,
        "ntis": issues,
        **{
            name: data[f"goyal/{name}"] for name in ("svar", "ltr", "tms", "dfy", "dfr", "tbl", "lty", "infl")
        },
    }


def study(data: qm.Data, accounts: str = "goyal") -> qm.Study:
    """With accounts="goyal/paper", they count as known at their period's end, before they were published."""
    market, bills = data["goyal/market"], data["goyal/Rfree"]
    return qm.Study(
        title="The equity premium, from Welch and Goyal's predictors",
        features=predictors(data, accounts),
        target=qm.forward_return(market, 1, excess=bills),
        models={
            **{name: qm.models.SignedRegression({name: sign}, floor=0) for name, sign in SIGNS.items()},
            **{how: qm.Average(*SIGNS, how=how) for how in ("mean", "median", "discounted")},
            **{name: qm.model(name, "regression") for name in ("ols", "ridge", "elastic_net", "pcr")},
            "random_forest": qm.model("random_forest", "regression", max_depth=2),
            "xgboost": qm.model("xgboost", "regression", max_depth=1),
            "history": DummyRegressor(),  # The historical mean, traded by the same rule as the others.
        },
        decide=qm.month_ends("1927-06"),
        refit=qm.year_ends("1964"),
        tune=qm.year_ends("1964", every=5),
        portfolio=qm.Portfolio(
            market, qm.sizing.MeanVariance(market.rolling(60, 12).var()), cost_bps=10, cash=bills
        ),
        fill="same_close",
    )
