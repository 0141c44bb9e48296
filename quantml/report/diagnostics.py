"""Figures of features and models. Each takes a frame and optionally `ax`, and returns the matplotlib Axes."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from quantml.errors import require_choice
from quantml.figures import style
from quantml.figures.drawing import heat_map, label_ticks, plottable, require_column, zero_line
from quantml.metrics.diagnostics.features import correlation
from quantml.metrics.diagnostics.inputs import INTERCEPT, numeric_frame
from quantml.report.method_figures import (
    plot_decision_regions,
    plot_dendrogram,
    plot_loadings,
    plot_scree,
    plot_subset_path,
)
from quantml.tracebacks import entry_point

__all__ = [
    "plot_bias_variance",
    "plot_coefficient_path",
    "plot_correlation",
    "plot_decision_regions",
    "plot_dendrogram",
    "plot_distributions",
    "plot_errors",
    "plot_importances",
    "plot_kept_features",
    "plot_loadings",
    "plot_missing",
    "plot_over_time",
    "plot_partial_dependence",
    "plot_residuals",
    "plot_scree",
    "plot_subset_path",
    "plot_tree",
]

_MOST_LINES = 14
_ERROR = "Mean squared error or Brier score"
_Features: TypeAlias = pd.DataFrame | pd.Series | np.ndarray


@entry_point
def plot_distributions(X: _Features, ax: Axes | None = None) -> Axes:
    """Draw one feature as a histogram, or several as box plots of their standardised values.

    Parameters
    ----------
    X : DataFrame or array
        A column per feature.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    frame = numeric_frame(X)
    if frame.shape[1] == 1:
        ax = style.axes(ax, x=frame.columns[0], y="Rows", title="Distribution")
        ax.hist(frame.iloc[:, 0].dropna(), bins=40, color=style.COLORS[0])
        return ax
    ax = style.axes(ax, x="Deviations from the mean (whiskers at the extremes)", title="Distributions")
    scores = (frame - frame.mean()) / frame.std().where(frame.max() > frame.min(), 1.0)
    low, first, median, third, high = scores.quantile([0, 0.25, 0.5, 0.75, 1]).to_numpy()
    rows = np.arange(frame.shape[1])
    ax.hlines(rows, low, high, color=style.GREY, linewidth=0.8)
    ax.barh(rows, third - first, 0.6, first, color=style.COLORS[5], zorder=2)
    ax.vlines(median, rows - 0.3, rows + 0.3, color="black", zorder=3)
    label_ticks(ax.yaxis, frame.columns)
    ax.invert_yaxis()
    return ax


@entry_point
def plot_missing(X: _Features, ax: Axes | None = None) -> Axes:
    """Draw the share of each feature that is missing, along the dates or rows.

    Parameters
    ----------
    X : DataFrame or array
        A column per feature.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    from quantml.models.validation import row_dates

    frame = numeric_frame(X)
    dates = row_dates(frame)
    shares = frame.isna().groupby(np.arange(len(frame)) if dates is None else dates).mean()
    stretch = np.arange(len(shares)) * min(len(shares), 500) // len(shares)  # No more than pixels can show.
    firsts = shares.index[np.unique(stretch, return_index=True)[1]]
    ax = style.axes(ax, x="Row" if dates is None else "Date", title="Missing values")
    image = heat_map(ax, shares.groupby(stretch).mean().set_axis(firsts).T, style.SEQUENTIAL, 0, most=6)
    ax.figure.colorbar(image, ax=ax, label="Share missing", format=PercentFormatter(1))
    return ax


@entry_point
def plot_correlation(X: _Features, after: _Features | None = None, ax: Axes | None = None) -> Axes:
    """Draw the correlations of the features as a heat map.

    Parameters
    ----------
    X : DataFrame or array
        A column per feature.
    after : DataFrame or array, optional
        The same features once transformed. Their correlations are drawn above the diagonal.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    table = correlation(X)
    if after is not None:
        later = correlation(after)
        names = table.columns.append(later.columns).unique()
        table, later = (part.reindex(index=names, columns=names) for part in (table, later))
        table = table.where(np.tri(len(names), dtype=bool), later)
    ax = style.axes(
        ax, title="Correlation" if after is None else "Correlation before (below) and after (above)"
    )
    ax.figure.colorbar(heat_map(ax, table, style.DIVERGING, -1), ax=ax, label="Correlation")
    ax.tick_params("x", labelrotation=90)
    return ax


@entry_point
def plot_residuals(summary: Any, kind: str = "fitted", ax: Axes | None = None) -> Axes:
    """Draw a regression's residuals.

    Parameters
    ----------
    summary : Summary
        A regression summary from `qm.metrics.diagnostics`.
    kind : {"fitted", "time", "normal", "autocorrelation"}
        Against the fitted values, the dates or the normal quantiles; or their autocorrelation by lag.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    from scipy.special import ndtri

    from quantml.metrics.overlap import autocovariances
    from quantml.models.validation import row_dates

    require_choice("kind", kind, ("fitted", "time", "normal", "autocorrelation"))
    residuals, dates, unit = summary.residuals, row_dates(summary.residuals), "Residual (units of y)"
    series = residuals.reset_index(drop=True) if dates is None else residuals.groupby(dates).mean()
    dots: dict[str, Any] = {
        "s": 10,
        "alpha": 0.6,
        "linewidths": 0,
        "color": style.COLORS[0],
        "rasterized": True,
    }
    if kind == "fitted":
        ax = style.axes(ax, x="Fitted value (units of y)", y=unit, title="Residuals")
        ax.scatter(summary.fitted, residuals, **dots)
    elif kind == "time":
        ax = style.axes(ax, x="Row" if dates is None else "Date", y=unit, title="Residuals in order")
        ax.plot(plottable(series.index), series.to_numpy(), linewidth=0.8)
    elif kind == "normal":
        ax = style.axes(
            ax, x="Normal quantile (standard deviations)", y=unit, title="Residuals against the normal"
        )
        ax.scatter(ndtri((np.arange(len(residuals)) + 0.5) / len(residuals)), np.sort(residuals), **dots)
        ax.axline((0, residuals.mean()), slope=residuals.std(), color=style.GREY, linewidth=0.8)
    else:
        ax = style.axes(ax, x="Lag (periods)", y="Autocorrelation", title="Residuals, with a 95% band")
        covariances = autocovariances(series.to_numpy())[:25]
        ax.axhspan(-1.96 / len(series) ** 0.5, 1.96 / len(series) ** 0.5, color=style.SHADE)
        ax.bar(range(1, len(covariances)), covariances[1:] / covariances[0], color=style.COLORS[0])
    zero_line(ax)
    return ax


@entry_point
def plot_errors(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw training and test error.

    Parameters
    ----------
    table : DataFrame
        As returned by `train_test_error`, `validation_curve`, `pruning_curve` or `learning_curve`.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    require_column(table, "test", "train_test_error, validation_curve or learning_curve")
    ax = style.axes(ax, y=_ERROR, title="Training and test error")
    x = _along(ax, table.index)
    lines = ax.plot(x, table[["train", "test"]].to_numpy(), marker="o", markersize=4)
    if "test_se" in table:
        low, high = table["test"] - table["test_se"], table["test"] + table["test_se"]
        ax.fill_between(x, low, high, color=lines[1].get_color(), alpha=0.15, linewidth=0)
    style.legend(ax, lines, ["Training", "Test, ± 1 s.e." if "test_se" in table else "Test"])
    return ax


def _along(ax: Axes, index: pd.Index) -> np.ndarray:
    """Set up the horizontal axis for a hyperparameter's values, and return their places on it."""
    names: dict[Any, str] = {"fold": "Fold", "rows": "Training rows", "leaves": "Leaves"}
    ax.set_xlabel(style.text(names.get(index.name, index.name or "")))
    if not pd.api.types.is_numeric_dtype(index) or index.hasnans:
        label_ticks(ax.xaxis, index)
        return np.arange(len(index))
    if index.min() > 0 and index.max() >= 100 * index.min():
        ax.set_xscale("log")
    elif pd.api.types.is_integer_dtype(index):
        ax.locator_params("x", integer=True)
    return index.to_numpy(float)


@entry_point
def plot_bias_variance(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw how an error splits into bias and variance.

    Parameters
    ----------
    table : DataFrame
        As returned by `bias_variance_curve`, which gives lines against flexibility; or by `bias_variance`, or
        several of those side by side with a column for each model, which gives bars.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    if isinstance(table, pd.DataFrame) and "bias2_and_noise" in table:
        ax = style.axes(ax, y=_ERROR, title="Bias and variance")
        parts = table[["bias2_and_noise", "variance", "error"]].to_numpy()
        lines = ax.plot(_along(ax, table.index), parts, marker="o", markersize=4)
        style.legend(ax, lines, ["Squared bias and noise", "Variance", "Test error"])
        return ax
    require_column(table.T, "variance", "bias_variance or bias_variance_curve")
    ax = style.axes(ax, x=_ERROR, title="Bias and variance")
    bias, rows = table.loc["bias2_and_noise"], range(table.shape[1])
    bars = [ax.barh(rows, bias), ax.barh(rows, table.loc["variance"], left=bias)]
    label_ticks(ax.yaxis, table.columns)
    style.legend(ax, bars, ["Squared bias and noise", "Variance"])
    return ax


@entry_point
def plot_coefficient_path(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each coefficient against the strength of the penalty.

    Parameters
    ----------
    table : DataFrame
        As returned by `coefficient_path`.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    along = f"{table.index.name} ({'higher' if table.index.name == 'alpha' else 'lower'} shrinks more)"
    ax = style.axes(ax, x=along, y="Coefficient, per standard deviation", title="Coefficient path")
    ax.set_xscale("log")
    return _lines(ax, table)


@entry_point
def plot_over_time(table: pd.DataFrame, unit: str = "Coefficient", ax: Axes | None = None) -> Axes:
    """Draw coefficients (without the intercept), importances or support vectors at each refit.

    Parameters
    ----------
    table : DataFrame
        As returned by `by_refit`.
    unit : str
        The label of the vertical axis.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax, x="Fitted on", y=unit, title=f"{unit} at each refit")
    return _lines(ax, table.loc[:, table.columns.get_level_values(-1) != INTERCEPT])


@entry_point
def plot_kept_features(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw which features each refit kept.

    Parameters
    ----------
    table : DataFrame
        As returned by ``by_refit(kept_features, fits)``.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    ax = style.axes(ax, x="Fitted on", title="Features kept (dark) at each refit")
    heat_map(ax, table.T.astype(float), style.SEQUENTIAL, 0, most=6)
    return ax


@entry_point
def plot_importances(table: pd.DataFrame, ax: Axes | None = None, color: str = style.COLORS[0]) -> Axes:
    """Draw the 20 largest importances as bars.

    Parameters
    ----------
    table : DataFrame
        As returned by `importances` or `permutation_importance`.
    ax : Axes, optional
        Where to draw; by default on a new figure.
    color : str, optional
        A matplotlib colour.

    Returns
    -------
    Axes
    """
    require_column(table, "importance", "importances or permutation_importance")
    loss = table.attrs.get("loss", "squared error")
    unit = f"Rise in {loss} when shuffled" if "std" in table else "Share of the fall in impurity"
    ax = style.axes(ax, x=unit, title="Permutation importance" if "std" in table else "Importance")
    top = table.nlargest(20, "importance")[::-1]
    spread = top["std"].fillna(0) if "std" in top else None
    ax.barh(range(len(top)), top["importance"], xerr=spread, color=color, ecolor=style.GREY)
    label_ticks(ax.yaxis, top.index)
    return ax


@entry_point
def plot_partial_dependence(
    table: pd.DataFrame, ax: Axes | None = None, color: str = style.COLORS[0]
) -> Axes:
    """Draw the mean forecast against one feature's value.

    Parameters
    ----------
    table : DataFrame
        As returned by `partial_dependence`.
    ax : Axes, optional
        Where to draw; by default on a new figure.
    color : str, optional
        A matplotlib colour.

    Returns
    -------
    Axes
    """
    is_amount = "forecast" in table or table.columns.name == "quantile"
    unit = "Mean forecast (units of y)" if is_amount else "Mean probability"
    ax = style.axes(ax, x=table.index.name, y=unit, title="Partial dependence")
    lines = ax.plot(table.index, table.to_numpy(), marker="o", markersize=3)
    if len(lines) == 1:
        lines[0].set_color(color)
    else:
        style.legend(ax, lines, table.columns)
    return ax


@entry_point
def plot_tree(nodes: pd.DataFrame, depth: int = 3, ax: Axes | None = None) -> Axes:
    """Draw a decision tree. A branch that goes on ends in an ellipsis.

    Parameters
    ----------
    nodes : DataFrame
        As returned by `tree_nodes`.
    depth : int, default 3
        How many levels of splits to draw.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    require_column(nodes, "threshold", "tree_nodes")
    ax = style.axes(ax, title="Tree (left where the test holds)")
    ends: list[int] = []

    def draw(number: int) -> float:
        node = nodes.loc[number]
        is_leaf = pd.isna(node["left"])
        if is_leaf or node["depth"] >= depth:
            x, fill = float(len(ends)), style.SHADE
            ends.append(number)
            value = f"{node['value']:.4g}" if isinstance(node["value"], float) else node["value"]
            label = f"{value}\n{node['rows']:,} rows" + ("" if is_leaf else "\n…")
        else:
            left, right = draw(node["left"]), draw(node["right"])
            x, fill, label = (left + right) / 2, "white", f"{node['feature']} ≤ {node['threshold']:.4g}"
            ax.plot(
                [left, left, right, right], -node["depth"] - np.array([1, 0, 0, 1]), "-", color=style.GREY
            )
        box = {"boxstyle": "round", "facecolor": fill, "edgecolor": style.GREY}
        ax.text(x, -node["depth"], style.text(label), ha="center", va="center", fontsize="small", bbox=box)
        return x

    draw(0)
    ax.set(xlim=(-0.5, len(ends) - 0.5), ylim=(-nodes.loc[ends, "depth"].max() - 0.4, 0.3))
    ax.set_axis_off()
    return ax


def _lines(ax: Axes, table: pd.DataFrame) -> Axes:
    """A line per column. The largest are named and the rest are grey."""
    order = np.argsort(-table.abs().max().to_numpy(float), kind="stable")
    named, rest = table.iloc[:, order[:_MOST_LINES]], table.iloc[:, order[_MOST_LINES:]]
    x = plottable(table.index)
    if rest.shape[1]:
        ax.plot(x, rest.to_numpy(), "-", color=style.SHADE, linewidth=0.8)
    lines = ax.plot(x, named.to_numpy(), marker="o" if len(table) == 1 else "")
    zero_line(ax)
    style.legend(
        ax, lines, [": ".join(map(str, name)) if isinstance(name, tuple) else name for name in named]
    )
    return ax
