"""Figures of subset selection, components, clusters and classifiers. `report.diagnostics` offers them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap

from quantml.errors import InputError, require_choice, require_count
from quantml.figures import style
from quantml.figures.drawing import Drawn, LegendKey, heat_map, label_ticks, named, percent, require_column
from quantml.inputs.values import Values
from quantml.metrics.diagnostics.inputs import labelled_rows, numeric_frame
from quantml.tracebacks import entry_point

_CRITERIA = {
    "r2": "R²",
    "adjusted_r2": "Adjusted R²",
    "cp": "Cp",
    "aic": "AIC",
    "bic": "BIC",
    "cv_error": "CV error",
}
_GRID = 200
_MOST_DOTS = 5000
_MOST_LEAVES = 30


@entry_point
def plot_subset_path(table: pd.DataFrame, criterion: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw criteria against the number of features, and mark the best size by each.

    The model with no feature, which usually dwarfs the rest, is drawn only where it is the best.

    Parameters
    ----------
    table : DataFrame
        As returned by `subset_path`.
    criterion : {"r2", "adjusted_r2", "cp", "aic", "bic", "cv_error"}, optional
        By default all six, as panels inside the Axes.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    require_column(table, "bic", "subset_path")
    if criterion is not None:
        require_choice("criterion", criterion, _CRITERIA)
        return _criterion(table, criterion, style.axes(ax, x="Number of features"))
    ax = style.axes(ax)
    ax.set_axis_off()
    for place, name in enumerate(_CRITERIA):
        row, column = divmod(place, 3)
        panel = ax.inset_axes((0.06 + column * 0.335, 0.59 - row * 0.51, 0.26, 0.35))
        _criterion(table, name, style.axes(panel, x="Number of features" if row else ""))
        panel.tick_params(labelsize="x-small")
    return ax


def _criterion(table: pd.DataFrame, name: str, ax: Axes) -> Axes:
    losses = (-table[name] if name.endswith("r2") else table[name]).dropna()
    best = None if losses.empty or name == "r2" else losses.idxmin()
    shown = table if best == 0 or len(table) == 1 else table.iloc[1:]
    ax.plot(shown.index, shown[name], marker="o", markersize=3)
    if name == "cv_error":
        low, high = shown[name] - shown["cv_se"], shown[name] + shown["cv_se"]
        ax.fill_between(shown.index, low, high, color=style.COLORS[0], alpha=0.15, linewidth=0)
    if best is not None:
        ax.plot(best, table.loc[best, name], "X", color=style.COLORS[1], markersize=8)
    title = _CRITERIA[name] + ("" if best is None else f": best at {best}")
    ax.set_title(title, loc="left", fontweight="bold", fontsize="small")
    ax.locator_params("x", integer=True)
    return ax


@entry_point
def plot_scree(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each principal component's share of the variance, and the running total.

    Parameters
    ----------
    table : DataFrame
        As returned by `explained_variance`.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    require_column(table, "cumulative", "explained_variance")
    ax = style.axes(ax, x="Principal component", y="Share of the variance", title="Scree plot")
    numbers, kept, drawn = np.arange(1, len(table) + 1), table["kept"].to_numpy(), Drawn()
    for label, which, color in (("Kept", kept, style.COLORS[0]), ("Dropped", ~kept, style.GREY)):
        if which.any():
            drawn[label] = ax.bar(numbers[which], table["share"][which], color=color)[0]
    (drawn["Cumulative"],) = ax.plot(numbers, table["cumulative"], "o-", color=style.COLORS[1], markersize=3)
    ax.set(ylim=(0, 1.03), xlim=(0.4, len(table) + 0.6))
    ax.locator_params("x", integer=True, min_n_ticks=1)
    percent(ax.yaxis)
    return named(ax, drawn)


@entry_point
def plot_loadings(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each feature's weight in each principal component, as a heat map.

    Parameters
    ----------
    table : DataFrame
        As returned by `loadings`.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    require_column(table, "PC1", "loadings")
    ax, largest = style.axes(ax, title="Loadings"), float(table.abs().max(axis=None))
    image = heat_map(ax, table, style.DIVERGING, -largest, most=12, high=largest)
    ax.figure.colorbar(image, ax=ax, label="Loading")
    return ax


@entry_point
def plot_dendrogram(X: Values, method: str = "ward", n_clusters: int = 3, ax: Axes | None = None) -> Axes:
    """Draw the hierarchical clustering of the standardised rows, as `qm.models.Regimes` finds it.

    Parameters
    ----------
    X : DataFrame or array
        A row for each thing to cluster, up to 10,000. With over 30, a leaf is a group, and gives its size.
    method : {"ward", "complete", "average", "single"}
        The linkage.
    n_clusters : int, default 3
        How many clusters to colour.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    from scipy.cluster.hierarchy import dendrogram

    from quantml.models.unsupervised import merges, standard_units

    require_count("n_clusters", n_clusters, 2)
    frame = numeric_frame(X)
    tree = merges(standard_units().fit_transform(frame.to_numpy()), method)
    cut = np.append(0, tree[:, 2])[-min(n_clusters, len(frame)) :][:2].mean()
    shape = dendrogram(tree, _MOST_LEAVES, "lastp", cut, no_plot=True, above_threshold_color="above")
    ax = style.axes(ax, y="Distance at which clusters merge", title=f"Dendrogram, {method} linkage")
    colors = list(dict.fromkeys(color for color in shape["color_list"] if color != "above"))
    for x, heights, color in zip(shape["icoord"], shape["dcoord"], shape["color_list"], strict=True):
        own = style.GREY if color == "above" else style.COLORS[colors.index(color) % len(style.COLORS)]
        ax.plot((np.array(x) - 5) / 10, heights, "-", color=own, linewidth=1.2)
    ax.axhline(cut, color=style.GREY, linestyle="--", linewidth=0.8)
    rows = frame.index.strftime("%Y-%m-%d") if isinstance(frame.index, pd.DatetimeIndex) else frame.index
    sizes = np.append(np.ones(len(frame), int), tree[:, 3].astype(int))
    leaves = [str(rows[leaf]) if leaf < len(frame) else f"{sizes[leaf]:,} rows" for leaf in shape["leaves"]]
    label_ticks(ax.xaxis, pd.Index(leaves))
    ax.tick_params("x", labelrotation=90)
    ax.set_ylim(bottom=0)
    ax.grid(False, axis="x")
    return ax


@entry_point
def plot_decision_regions(
    fitted: Any, X: Values, y: Values, features: Sequence[Hashable] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the class that a classifier predicts over the plane of two features, with the rows on top.

    An SVM of two classes also shows its boundary and margins, and rings the rows on or inside a margin or
    beyond it on the wrong side. Among its training rows, those are the support vectors.

    Parameters
    ----------
    fitted : classifier
        A fitted model, which may be wrapped in a pipeline or a search.
    X : DataFrame or array
        Every feature of the model. Those not drawn are held at their medians.
    y : Series or array
        The class of each row. A seeded sample of 5,000 rows stands for more.
    features : pair of column names, optional
        The horizontal and vertical features; by default the first two.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes
    """
    if not hasattr(fitted, "classes_"):
        raise InputError("Decision regions need a fitted classifier. Call fit(X, y) on one first.")
    X, y = labelled_rows(X, y)
    pair = _pair(X, features)
    shown = np.sort(np.random.default_rng(0).permutation(len(X))[:_MOST_DOTS])
    plane, X, y, classes = _plane(X, pair), X.iloc[shown], y.to_numpy()[shown], fitted.classes_
    if strangers := [label for label in pd.unique(y) if label not in list(classes)]:
        raise InputError(f"y holds {strangers[0]}, which is no class of the model. Give the y of its fit.")
    title = "Decision regions" + (", other features at their medians" if X.shape[1] > 2 else "")
    regions = pd.Index(classes).get_indexer(np.ravel(fitted.predict(_as_fitted(fitted, plane))))
    has_margins = len(classes) == 2 and _is_svm(fitted)
    scores = fitted.decision_function(_as_fitted(fitted, plane)) if has_margins else None
    if scores is not None and ((scores > 0) != regions).any():
        title += "\nShaded by calibrated probability, not by the boundary"
    ax = style.axes(ax, x=pair[0], y=pair[1], title=title)
    ax.grid(False)
    colors = [style.COLORS[number % len(style.COLORS)] for number in range(len(classes))]
    look: dict[str, Any] = {
        "cmap": ListedColormap(colors),
        "vmin": -0.5,
        "vmax": len(classes) - 0.5,
        "alpha": 0.15,
    }
    left, right, bottom, top = plane[pair].iloc[[0, -1]].to_numpy().T.ravel()
    ax.imshow(
        regions.reshape(_GRID, _GRID),
        extent=(left, right, bottom, top),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        **look,
    )
    drawn = Drawn()
    for label, color in zip(classes, colors, strict=True):
        across, up = X.loc[y == label, pair].to_numpy().T
        drawn[LegendKey(str(label))] = ax.scatter(across, up, s=12, c=color, linewidths=0)
    if scores is not None:
        drawn |= _margins(ax, scores, plane[pair])
        margins = fitted.decision_function(_as_fitted(fitted, X)) * np.where(y == classes[1], 1, -1)
        drawn["Support vectors"] = _rings(ax, X.loc[margins < 1.001, pair])  # libsvm stops within 0.001
    return named(ax, drawn)


def _is_svm(fitted: Any) -> bool:
    from sklearn.svm import SVC, LinearSVC, NuSVC

    from quantml.models.estimators import parts

    is_margin_machine = any(isinstance(part, SVC | NuSVC | LinearSVC) for part in parts(fitted))
    return is_margin_machine and hasattr(fitted, "decision_function")


def _margins(ax: Axes, scores: np.ndarray, plane: pd.DataFrame) -> Drawn:
    across, up, scores = (values.reshape(_GRID, _GRID) for values in (*plane.to_numpy().T, scores))
    drawn = Drawn()
    for label, levels, dashes in (("SVM boundary", [0], "-"), ("Margins", [-1, 1], "--")):
        if inside := [level for level in levels if scores.min() < level < scores.max()]:
            ax.contour(across, up, scores, inside, colors="black", linestyles=dashes, linewidths=0.9)
            (drawn[label],) = ax.plot([], [], dashes, color="black", linewidth=0.9)
    return drawn


def _rings(ax: Axes, rows: pd.DataFrame) -> PathCollection:
    """Grey and beneath the dots: on noisy data most rows are support vectors, and would be blotted out."""
    across, up = rows.to_numpy().T
    return ax.scatter(across, up, s=40, facecolors="none", edgecolors="0.55", linewidths=0.5, zorder=0.9)


def _pair(X: pd.DataFrame, features: Sequence[Hashable] | None) -> list[Hashable]:
    pair = list(X.columns[:2] if features is None else [features] if isinstance(features, str) else features)
    if len(pair) != 2 or pair[0] == pair[1] or not all(name in X and X[name].notna().any() for name in pair):
        raise InputError(
            f"features must name two of X's columns that have values, not {pair}. Choose from: "
            f"{', '.join(map(str, X))}."
        )
    return pair


def _plane(X: pd.DataFrame, pair: list[Hashable]) -> pd.DataFrame:
    """Rows on a grid a little wider than the two features, with the others at their medians."""
    plane = pd.DataFrame(np.tile(X.median(), (_GRID**2, 1)), columns=X.columns)
    ends = [(X[name].min(), X[name].max()) for name in pair]
    lines = [low + np.linspace(-0.05, 1.05, _GRID) * (high - low or 1) for low, high in ends]
    plane[pair] = np.column_stack([values.ravel() for values in np.meshgrid(*lines)])
    return plane


def _as_fitted(fitted: Any, X: pd.DataFrame) -> pd.DataFrame | np.ndarray:
    """The rows as the model was given them: by name, or as an array."""
    names = list(getattr(fitted, "feature_names_in_", ()))
    if absent := [name for name in names if name not in X]:
        raise InputError(f"X lacks {absent[0]!r}, which the model was fitted on. Give all its features.")
    return X[names] if names else X.to_numpy()
