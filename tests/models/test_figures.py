import io

import pandas as pd
import pytest
from matplotlib.figure import Figure

import quantml as qm
from quantml.metrics import diagnostics as tables
from quantml.report import diagnostics as figures
from tests.models.samples import sample

NAME = r"_cost in $\frac$"  # Not valid as mathematics, and hidden from an ordinary legend.
X, y = sample(dates=100)
X = X.rename(columns={"signal": NAME})
OLS = qm.model("ols", "regression").fit(X, y)
TREE = qm.model("tree", "regression", ccp_alpha=0.01).fit(X, y)
FITS = dict.fromkeys(X.index[-3:], OLS)
NAMED = {
    "histogram": lambda ax: figures.plot_distributions(X[NAME], ax),
    "boxes": lambda ax: figures.plot_distributions(X.assign(empty=None, flat=1), ax),
    "missing": lambda ax: figures.plot_missing(X.mask(X > 1), ax),
    "correlation": lambda ax: figures.plot_correlation(X, X.iloc[:, :2].abs(), ax),
    "path": lambda ax: figures.plot_coefficient_path(
        tables.coefficient_path("ridge", "regression", X, y, [1e3, 1]), ax
    ),
    "over_time": lambda ax: figures.plot_over_time(tables.by_refit(tables.coefficients, FITS), ax=ax),
    "kept": lambda ax: figures.plot_kept_features(tables.by_refit(tables.kept_features, FITS), ax),
    "impurity": lambda ax: figures.plot_importances(tables.importances(TREE), ax),
    "permutation": lambda ax: figures.plot_importances(tables.permutation_importance(OLS, X, y), ax),
    "dependence": lambda ax: figures.plot_partial_dependence(tables.partial_dependence(TREE, X, NAME), ax),
    "tree": lambda ax: figures.plot_tree(tables.tree_nodes(TREE), ax=ax),
    "loadings": lambda ax: figures.plot_loadings(tables.loadings(qm.models.PCA().fit(X)), ax),
    "dendrogram": lambda ax: figures.plot_dendrogram(X.T, ax=ax),
    "regions": lambda ax: figures.plot_decision_regions(qm.model("logit").fit(X, y > 0), X, y > 0, ax=ax),
    "bias": lambda ax: figures.plot_bias_variance(
        tables.bias_variance(OLS, X, y, draws=3).set_axis([NAME], axis=1), ax
    ),
}

pytestmark = pytest.mark.filterwarnings("error")


def drawn(plot):
    """The Axes and the picture as SVG, in which each piece of text comes with a comment."""
    ax, picture = Figure().add_subplot(), io.StringIO()
    assert plot(ax) is ax
    ax.figure.savefig(picture, format="svg")
    return ax, picture.getvalue()


@pytest.mark.parametrize("name", NAMED)
def test_a_users_name_is_drawn_as_text(name):
    assert "_cost in" in drawn(NAMED[name])[1]


@pytest.mark.parametrize("kind", ["fitted", "time", "normal", "autocorrelation"])
def test_residual_plots_label_both_axes(kind):
    ax, _ = drawn(lambda ax: figures.plot_residuals(tables.regression_summary(X, y), kind, ax))
    assert ax.get_xlabel() and ax.get_ylabel()


def test_an_error_curve_draws_its_table():
    table = pd.DataFrame(
        {"train": [1.0, 2], "test": [4.0, 3], "test_se": 0.1}, pd.Index([0.01, 10], name="alpha")
    )
    ax, _ = drawn(lambda ax: figures.plot_errors(table, ax))
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1, 2], [4, 3]]
    assert (ax.get_xlabel(), ax.get_xscale()) == ("alpha", "log")
