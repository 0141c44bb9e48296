"""Small real studies that the tests of results share. They record nothing."""

from functools import cache

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import quantml as qm
from quantml.engine import run as running


def recession(models, **options):
    data = qm.Data()
    market, bills = data["sample/Mkt"], data["sample/RF"]
    aaa, baa = data["sample/aaa"].assume_lag("5D"), data["sample/baa"].assume_lag("5D")
    return qm.Study(
        features={
            "curve": aaa - 400 * bills.compound(3),
            "credit": (baa - aaa).diff(6),
            "stocks": market.compound(6),
            "constant": market * 0,
        },
        target=qm.ahead(data["nber/recession"], 12, how="any", settle=12),
        models=models,
        decide=qm.month_ends("1959"),
        refit=["1979-12-31", "1994-12-31", "2009-12-31"],
        portfolio=qm.Portfolio(market, qm.sizing.Switch(0.5, above=0, below=1), cost_bps=10, cash=bills),
        fill="next_close",
        **options,
    )


@cache
def fitted():
    grid = {"max_depth": [1, 2, 3], "max_features": [None, 1.0], "criterion": ["gini"]}
    models = {
        "lasso": make_pipeline(
            StandardScaler(), LogisticRegression(l1_ratio=1, solver="saga", random_state=0, tol=1e-2)
        ),
        "tree": GridSearchCV(DecisionTreeClassifier(), grid, cv=2, scoring="neg_brier_score"),
        "svm": make_pipeline(StandardScaler(), SVC()),
        "mean": qm.Average("lasso", "tree"),
    }
    return running.run(recession(models), n_jobs=1)


def simulated(**options):
    market = qm.Data().simulate(assets=8, periods=30, features=3, seed=1)
    returns = market["sim/returns"]
    settings = {
        "title": "Eight simulated firms",
        "features": {"x1": market["sim/x1"], "x2": market["sim/x2"]},
        "target": qm.forward_return(returns, 1),
        "models": {"ols": qm.model("ols", "regression"), "raw": market["sim/signal"]},
        "decide": qm.month_ends("2023-08"),
        "refit": qm.year_ends("2024"),
        "portfolio": qm.Portfolio(returns, qm.sizing.TopN(2), cost_bps=10),
        "fill": "same_close",
    }
    return qm.Study(**settings | options)
