"""Estimators, splitters, and the diagnostics of data and models with their figures."""
# ruff: noqa: E501

import numpy as np
import pandas as pd
import statsmodels.api as sm
from arch import arch_model
from scipy.cluster.hierarchy import linkage
from sklearn import decomposition, inspection
from sklearn import model_selection as ms
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, lasso_path
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from statsmodels.tsa.stattools import adfuller
from xgboost import XGBClassifier, XGBRegressor

import quantml as qm
from benchmarks.cliffs import floors
from quantml import models, splitters
from quantml.metrics import diagnostics as d
from quantml.report import diagnostics as figures

ALPHAS = [0.1, 1, 10, 100, 1000]
BY_VINTAGE = "Each of the four series is computed inside each vintage, and handed over in pandas: 1.5 ms"
TREES = {"max_depth": 3, "n_estimators": 20, "n_jobs": 1}
NETWORK = {"hidden_layer_sizes": (32, 16, 8), "max_iter": 5}


def fits(model, times=1, target="y"):
    """Plain fits on arrays, each with its forecasts."""
    return lambda s: [
        model.fit(X := s.X.to_numpy(), getattr(s, target).to_numpy()).predict(X) for _ in range(times)
    ]


def logits(times):
    return fits(LogisticRegression(), times, "c")


def step(transformer, floor):
    return lambda s: transformer.fit_transform(s.X, s.y), floor


def scaled(s):
    return StandardScaler().fit_transform(s.X)


def fitted(s, model, target="y"):
    return s.once(repr(model), lambda: model.fit(s.X, getattr(s, target)))


def ridge(s):
    return fitted(s, make_pipeline(models.DropConstant(), StandardScaler(), Ridge()))


def tree(s):
    return fitted(s, DecisionTreeRegressor(min_samples_leaf=5))


def pca(s):
    return fitted(s, models.PCA(n_components=5))


def walked(s):
    return s.once("walked", lambda: {day: Ridge().fit(s.X[:day], s.y[:day]) for day in s.X.index[200::100]})


def walk(s, model, **settings):
    return qm.walk_forward(
        model, s.X, s.y, known_at=s.known_at, refit=s.X.index[200::100], n_jobs=1, **settings
    )


def refits(model):
    return lambda s: [
        model.fit(s.X.to_numpy()[:stop], s.y.to_numpy()[:stop]).predict(s.X.to_numpy()[stop : stop + 100])
        for stop in range(200, len(s.X), 100)
    ]


def figure(name, table, panels=1):
    return {
        f"report.diagnostics.plot_{name}": (
            lambda s: floors.drawn(getattr(figures, f"plot_{name}")(s.once(name, lambda: table(s)))),
            floors.chart if panels == 1 else lambda s: [floors.chart(s) for _ in range(panels)],
        )
    }


def on_vintages(s, model):
    """A model of whole vintages, at every tenth release."""
    return s.nowcast(
        qm.ahead(s.jobs.diff(), 1, start="published"), model, decide=s.releases[::10], refit=None
    ).run(n_jobs=1)


def vintage_fits(s):
    floors.vintage_fits(s, every=10)


def changes(s):
    return [
        vintage.dropna().diff().to_numpy()[1:][-120:] for _, vintage in s.payrolls_table.iloc[:, ::40].items()
    ]


def factor_model(s):
    block = s.block[["PAYEMS", "INDPRO", "RPI"]].transformed()
    model = models.DynamicFactor(maxiter=3, start="1990")
    return qm.Study(block, qm.ahead(block["INDPRO"], 1), {"model": model}, s.md_dates[::4]).run(n_jobs=1)


def plain_factor_model(s):
    return [
        sm.tsa.DynamicFactorMQ(
            np.log(table[["PAYEMS", "INDPRO", "RPI"]].dropna()).diff().iloc[372:].to_numpy(),
            factor_orders=2,
            idiosyncratic_ar1=False,
        ).fit(maxiter=3)
        for table in s.md_tables[::4]
    ]


# fmt: off
CASES = {
    "walk_forward": (lambda s: walk(s, DecisionTreeRegressor(max_depth=2)), refits(DecisionTreeRegressor(max_depth=2))),
    "walk_forward: the plain loop, with weights and checkpoints": (lambda s: walk(s, Ridge(), fast=False, half_life=500, checkpoints=s.path()), refits(Ridge())),
    "model model_names models.model models.model_names": (lambda s: fits(qm.model("ridge", "regression"))(s), fits(Ridge(), 5 * 20)),
    "models.Search": (fits(models.Search(Ridge(), {"alpha": ALPHAS})), fits(Ridge(), 26)),
    "models.Calibrated": (fits(models.Calibrated(LogisticRegression()), 1, "c"), logits(5)),
    "models.CostThreshold": (fits(models.CostThreshold(LogisticRegression(), false_negative=3), 1, "c"), logits(6)),
    "models.Probit": (fits(models.Probit(), 1, "c"), logits(1)),
    "models.LinearQuantile": (fits(models.LinearQuantile(quantile=0.1)), lambda s: sm.QuantReg(s.y, s.X).fit(0.1)),
    "models.SignedRegression": (lambda s: models.SignedRegression(dict.fromkeys(s.X, 1)).fit(s.X, s.y).predict(s.X), fits(LinearRegression(positive=True))),
    "models.Trimmed": (fits(models.Trimmed(Ridge(), deviations=3)), fits(Ridge())),
    "models.StepwiseRegressor": (fits(models.StepwiseRegressor()), fits(LinearRegression(), 10)),
    "models.StepwiseClassifier": (fits(models.StepwiseClassifier(), 1, "c"), logits(55)),
    "models.NeuralNetworkRegressor": (fits(models.NeuralNetworkRegressor(**NETWORK)), fits(MLPRegressor(**NETWORK), 3)),
    "models.NeuralNetworkClassifier": (fits(models.NeuralNetworkClassifier(**NETWORK), 1, "c"), fits(MLPClassifier(**NETWORK), 3, "c")),
    "models.XGBoostRegressor": (fits(models.XGBoostRegressor(**TREES)), fits(XGBRegressor(**TREES), 2)),
    "models.XGBoostClassifier": (fits(models.XGBoostClassifier(**TREES), 1, "c"), fits(XGBClassifier(**TREES), 2, "c")),
    "models.DropCollinear": step(models.DropCollinear(max_correlation=0.8), lambda s: s.X.corr()),
    "models.DropConstant models.DropMissing models.impute models.standardize": step(make_pipeline(models.DropConstant(), models.DropMissing(), models.impute(), models.standardize()), lambda s: (s.X.median(), scaled(s))),
    "models.Winsorize": step(models.Winsorize(), scaled),
    "models.Interactions": (lambda s: models.Interactions(by=list(s.X)[:3]).fit_transform(s.X), lambda s: np.einsum("ij,ik->ijk", s.X, s.X.iloc[:, :3])),
    "models.PCA": step(models.PCA(n_components=3), lambda s: decomposition.PCA(3).fit_transform(scaled(s))),
    "models.Regimes": step(models.Regimes(), lambda s: KMeans(3, n_init=10).fit(scaled(s))),
    "models.forest_selector": (lambda s: models.forest_selector("regression").fit(s.X[::4], s.y[::4]), lambda s: RandomForestRegressor(max_features=1 / 3, min_samples_leaf=5).fit(s.X[::4], s.y[::4])),
    "models.rank_ic": (lambda s: models.rank_ic(s.once("on rows", lambda: Ridge().fit(s.bands.rename(columns=str), s.o)), s.bands.rename(columns=str), s.o), floors.rank_ic),
    "models.ARMA": (lambda s: s.jobs.diff().pipe(models.ARMA(window=120)).at(s.releases[::40]), lambda s: [sm.tsa.ARIMA(values, order=(1, 0, 1)).fit() for values in changes(s)]),
    "models.GARCH": (lambda s: s.jobs.diff().pipe(models.GARCH(window=120)).at(s.releases[::40]), lambda s: [arch_model(values, rescale=True).fit(disp="off") for values in changes(s)]),
    "models.Vintage models.VintageModel": (lambda s: on_vintages(s, lambda vintage: vintage.target.tail(4).mean()), vintage_fits, BY_VINTAGE),
    "models.Bridge": (lambda s: on_vintages(s, models.Bridge()), vintage_fits, f"{BY_VINTAGE}. Completing them in pandas takes as long again"),
    "models.VAR": (lambda s: on_vintages(s, models.VAR(features=["jobs_lag2"])), vintage_fits, f"{BY_VINTAGE}. statsmodels' fit and its smoother, which the floor lacks, take as long again"),
    "models.DynamicFactor": (factor_model, plain_factor_model),
    **{f"splitters.{name}": (lambda s, name=name: list(getattr(splitters, name)(known_at=s.known_at).split(s.X)), lambda s: list(ms.KFold(15).split(s.X))) for name in ("Forward", "HoldOut", "PurgedKFold", "CombinatorialPurged")},

    "metrics.diagnostics.describe": (lambda s: d.describe(s.R), lambda s: s.R.describe()),
    "metrics.diagnostics.correlation": (lambda s: d.correlation(s.R), lambda s: s.R.corr()),
    "metrics.diagnostics.variance_inflation": (lambda s: d.variance_inflation(s.R.fillna(0)), lambda s: np.linalg.inv(s.R.fillna(0).cov())),
    "metrics.diagnostics.stationarity": (lambda s: d.stationarity(s.y.to_frame()), lambda s: adfuller(s.y)),
    "metrics.diagnostics.regression_summary metrics.diagnostics.Summary": (lambda s: d.regression_summary(s.X, s.y), lambda s: sm.OLS(s.y, s.X).fit(cov_type="HAC", cov_kwds={"maxlags": 8}).summary()),
    "metrics.diagnostics.classification_summary": (lambda s: d.classification_summary(s.X, s.c), lambda s: sm.Logit(s.c, s.X).fit().summary()),
    "metrics.diagnostics.bias_variance": (lambda s: d.bias_variance(Ridge(), s.X, s.y, draws=10), fits(Ridge(), 50)),
    "metrics.diagnostics.bias_variance_curve": (lambda s: d.bias_variance_curve(Ridge(), s.X, s.y, "alpha", [1, 10], draws=5), fits(Ridge(), 50)),
    "metrics.diagnostics.train_test_error": (lambda s: d.train_test_error(Ridge(), s.X, s.y), fits(Ridge(), 5)),
    "metrics.diagnostics.learning_curve": (lambda s: d.learning_curve(Ridge(), s.X, s.y), fits(Ridge(), 25)),
    "metrics.diagnostics.validation_curve": (lambda s: d.validation_curve(Ridge(), s.X, s.y, "alpha", ALPHAS), fits(Ridge(), 25)),
    "metrics.diagnostics.pruning_curve": (lambda s: d.pruning_curve(DecisionTreeRegressor(min_samples_leaf=5), s.X, s.y), fits(DecisionTreeRegressor(min_samples_leaf=5), 6)),
    "metrics.diagnostics.coefficient_path": (lambda s: d.coefficient_path("lasso", "regression", s.X, s.y), lambda s: lasso_path(scaled(s), s.y), "40 separate fits, each read as a table, which serves all the models and tasks: 5 ms each at either size"),
    "metrics.diagnostics.subset_path": (lambda s: d.subset_path(models.StepwiseRegressor(), s.X, s.y), fits(LinearRegression(), 10)),
    "metrics.diagnostics.partial_dependence": (lambda s: d.partial_dependence(tree(s), s.X, s.X.columns[0]), lambda s: [tree(s).predict(s.X) for _ in range(20)]),
    "metrics.diagnostics.permutation_importance": (lambda s: d.permutation_importance(tree(s), s.X, s.y), lambda s: inspection.permutation_importance(tree(s), s.X, s.y)),
    "metrics.diagnostics.coefficients metrics.diagnostics.kept_features metrics.diagnostics.interpret": (lambda s: (d.coefficients(ridge(s)), d.kept_features(ridge(s)), d.interpret(ridge(s))), lambda s: pd.Series(ridge(s)[-1].coef_)),
    "metrics.diagnostics.importances metrics.diagnostics.tree_nodes": (lambda s: (d.importances(tree(s)), d.tree_nodes(tree(s))), lambda s: pd.DataFrame(tree(s).tree_.__getstate__()["nodes"])),
    "metrics.diagnostics.explained_variance metrics.diagnostics.loadings": (lambda s: (d.explained_variance(pca(s)), d.loadings(pca(s))), lambda s: s.X.head().copy()),
    "metrics.diagnostics.support_vectors": (lambda s: d.support_vectors(fitted(s, SVC(), "c")), lambda s: s.c.value_counts()),
    "metrics.diagnostics.by_refit": (lambda s: d.by_refit(d.coefficients, walked(s)), lambda s: pd.DataFrame([pd.Series(0.0, s.X.columns) for _ in s.X.index[200::100]])),

    **figure("bias_variance", lambda s: d.bias_variance_curve(Ridge(), s.X, s.y, "alpha", [1, 10], draws=3)),
    **figure("coefficient_path", lambda s: d.coefficient_path("lasso", "regression", s.X, s.y)),
    **figure("correlation", lambda s: s.R),
    **figure("distributions", lambda s: s.industries),
    **figure("missing", lambda s: s.R),
    **figure("errors", lambda s: d.train_test_error(Ridge(), s.X, s.y)),
    **figure("importances", lambda s: d.importances(tree(s))),
    **figure("kept_features", lambda s: d.by_refit(d.kept_features, walked(s))),
    **figure("over_time", lambda s: d.by_refit(d.coefficients, walked(s))),
    **figure("loadings", lambda s: d.loadings(pca(s))),
    **figure("scree", lambda s: d.explained_variance(pca(s))),
    **figure("partial_dependence", lambda s: d.partial_dependence(tree(s), s.X, s.X.columns[0])),
    **figure("residuals", lambda s: d.regression_summary(s.X, s.y)),
    **figure("subset_path", lambda s: d.subset_path(models.StepwiseRegressor(), s.X, s.y), panels=6),
    **figure("tree", lambda s: d.tree_nodes(tree(s))),
    "report.diagnostics.plot_dendrogram": (lambda s: floors.drawn(figures.plot_dendrogram(s.X)), lambda s: (linkage(s.X, "ward"), floors.chart(s))),
    "report.diagnostics.plot_decision_regions": (lambda s: floors.drawn(figures.plot_decision_regions(fitted(s, LogisticRegression(), "c"), s.X, s.c, list(s.X)[:2])), floors.chart),
}
