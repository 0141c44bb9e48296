"""Figures of forecasts. Each takes plain frames and optionally `ax`, and returns the matplotlib Axes.

`forecasts` has a column per model, on the index of `outcomes`. With `by_class`, it has one model's columns
of probabilities, and each class is judged against the rest.
"""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from quantml import metrics
from quantml.figures import drawing, style
from quantml.metrics.date_blocks import mean_by_date
from quantml.text import shown
from quantml.walkforward.forecasts import percent

_MOST_BANDS = 6
_MOST_KEYS = 10


def plot_probabilities(
    forecasts: pd.DataFrame,
    outcomes: pd.Series,
    threshold: float,
    spells: pd.DataFrame,
    ax: Axes | None = None,
) -> Axes:
    """Probabilities over the shaded dates that the event followed, and the darker `spells` of the event."""
    is_panel = outcomes.index.nlevels > 1
    unit = "Mean probability" if is_panel else "Probability"
    ax = style.axes(ax, x="Decided on", y=unit, title="Forecast probability")
    drawn = drawing.lines(ax, mean_by_date(forecasts))
    drawing.percent(ax.yaxis)
    if is_panel:
        drawn |= _outcome_line(ax, outcomes, "Share with the event")
        return drawing.named(ax, drawn)
    # A linear probability model can leave the range from 0 to 1.
    ax.set(xlim=ax.get_xlim(), ylim=(min(0, forecasts.min().min()), max(1, forecasts.max().max()) + 0.02))
    drawn[drawing.LegendKey(f"Threshold of {threshold:.0%}")] = ax.axhline(
        threshold, color="black", ls=":", linewidth=0.8
    )
    edges = np.append(outcomes.index, outcomes.index[-1:])
    runs = np.flatnonzero(np.diff(outcomes.to_numpy() > 0, prepend=False, append=False)).reshape(-1, 2)
    if 0 < len(runs) <= 400:  # more would be narrower than a pixel
        drawn[drawing.LegendKey("The event followed")] = _shade(
            ax, edges[runs[:, 0]], edges[runs[:, 1]], "#ECECEC"
        )
    if 0 < len(spells) <= 400:
        drawn[drawing.LegendKey(spells["name"].iloc[0])] = _shade(
            ax, spells["start"], spells["end"], "#C4C4C4"
        )
    return drawing.named(ax, drawn)


def _shade(ax: Axes, starts: ArrayLike, ends: ArrayLike, color: str) -> Artist:
    low, high = ax.get_ylim()
    spans = list(zip(date2num(starts), date2num(ends) - date2num(starts), strict=True))
    return ax.broken_barh(spans, (low, high - low), facecolors=color, linewidth=0, zorder=0)


def _outcome_line(ax: Axes, outcomes: pd.Series, label: str) -> drawing.Drawn:
    means = mean_by_date(outcomes).to_frame("outcome")
    (line,) = drawing.lines(ax, means, color="#BDBDBD", linestyle="-", linewidth=0.8, zorder=1.8).values()
    return {drawing.LegendKey(label): line}


def plot_amounts(forecasts: pd.DataFrame, outcomes: pd.Series | None, ax: Axes | None = None) -> Axes:
    """Forecasts beside outcomes that do not dwarf them. For raw signals, `outcomes` is None."""
    unit = "Signal (its own units)" if outcomes is None else "Forecast (target’s units)"
    title = "Mean forecast" if forecasts.index.nlevels > 1 else "Forecasts"
    ax, means = style.axes(ax, x="Decided on", y=unit, title=title), mean_by_date(forecasts)
    drawn = drawing.lines(ax, means)
    if outcomes is not None and mean_by_date(outcomes).std() < 3 * means.std().max():
        drawn |= _outcome_line(ax, outcomes, "Outcome")
    return drawing.named(ax, drawn)


def plot_class_shares(probabilities: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """One model's probability of each class, on average by date."""
    ax = style.axes(ax, x="Decided on", y="Probability", title="Probability of each class")
    drawing.percent(ax.yaxis)
    shares = mean_by_date(probabilities).add_prefix("Class ")
    return drawing.named(ax, drawing.lines(style.painted(ax, style.palette(shares)), shares))


def plot_fan(quantiles: pd.DataFrame, outcomes: pd.Series, title: str, ax: Axes | None = None) -> Axes:
    """Bands between pairs of quantiles, from the outermost in, a line for one left over, and the outcome."""
    ax, drawn = style.axes(ax, x="Decided on", y="Target’s units", title=title), drawing.Drawn()
    levels, dates, pairs = list(quantiles), drawing.plottable(quantiles.index), quantiles.shape[1] // 2
    places = range(0, pairs, -(-pairs // _MOST_BANDS) or 1)
    for place, shade in zip(places, np.linspace(0.22, 0.6, len(places)), strict=True):
        low, high = levels[place], levels[-1 - place]
        drawn[f"{percent(low)} to {percent(high)}"] = ax.fill_between(
            dates, quantiles[low], quantiles[high], color=colormaps[style.SEQUENTIAL](shade), linewidth=0
        )
    if len(levels) % 2:
        middle = quantiles[levels[pairs]].to_frame(f"{percent(levels[pairs])} quantile")
        drawn |= drawing.lines(ax, middle, color=colormaps[style.SEQUENTIAL](0.9))
    drawn |= drawing.lines(ax, outcomes.to_frame("Outcome"), color="black", linestyle="-", linewidth=0.7)
    return drawing.named(ax, drawn)


def plot_gain(losses: pd.DataFrame, ax: Axes | None = None, loss: str = "Squared error") -> Axes:
    """The running sum of the `benchmark` column's mean `loss` by date, less each model's."""
    ax = style.axes(ax, x="Decided on", y=f"{loss} saved, summed", title="Gain over the benchmark")
    gains = losses.drop(columns="benchmark").rsub(losses["benchmark"], axis=0).cumsum()
    drawn = drawing.lines(ax, gains)
    drawing.zero_line(ax)
    return drawing.named(ax, drawn)


def _pairs(
    outcomes: pd.Series, forecasts: pd.DataFrame, by_class: bool
) -> Iterator[tuple[Hashable, pd.Series, pd.Series]]:
    for name, forecast in forecasts.items():
        if by_class:
            yield f"Class {name}", (outcomes == name).astype(float).where(outcomes.notna()), forecast
        else:
            yield name, outcomes, forecast


def _curve(ax: Axes, name: Hashable, x: pd.Series, y: pd.Series) -> Line2D:
    kept = np.unique(np.linspace(0, len(x) - 1, min(len(x), 800)).astype(int))
    return ax.plot(x.to_numpy()[kept], y.to_numpy()[kept], color=style.color(ax, name), linewidth=1.3)[0]


def _unit_square(ax: Axes, *, diagonal: bool = True) -> None:
    if diagonal:
        ax.plot([0, 1], [0, 1], color=style.GREY, linestyle=":", linewidth=0.8)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    drawing.percent(ax.xaxis, ax.yaxis)


def _traced(
    ax: Axes, curves: dict[Hashable, pd.DataFrame], labels: Mapping[Hashable, str], *, diagonal: bool
) -> Axes:
    """Each curve's second column against its first. `labels` replace names in the legend."""
    drawn: drawing.Drawn = {
        labels.get(name, name): _curve(ax, name, curve.iloc[:, 0], curve.iloc[:, 1])
        for name, curve in curves.items()
    }
    _unit_square(ax, diagonal=diagonal)
    return drawing.named(ax, drawn)


def plot_roc(
    outcomes: pd.Series,
    forecasts: pd.DataFrame,
    by_class: bool = False,
    ax: Axes | None = None,
    aucs: pd.Series | None = None,
) -> Axes:
    """The hit rate against the false alarm rate, over all thresholds. `aucs` are by model, of all rows."""
    ax = style.axes(ax, x="False alarm rate", y="Hit rate (recall)", title="ROC curve")
    curves, labels = {}, {}
    for name, *pair in _pairs(outcomes, forecasts, by_class):
        auc = metrics.auc(*pair) if by_class or aucs is None else aucs[name]
        curves[name], labels[name] = metrics.roc_curve(*pair), f"{name} (AUC {shown('auc', auc)})"
    return _traced(ax, curves, labels, diagonal=True)


def plot_precision_recall(
    outcomes: pd.Series, forecasts: pd.DataFrame, by_class: bool = False, ax: Axes | None = None
) -> Axes:
    """Precision against recall, over all thresholds."""
    pairs = _pairs(outcomes, forecasts, by_class)
    curves = {name: metrics.precision_recall_curve(*pair) for name, *pair in pairs}
    ax = style.axes(ax, x="Hit rate (recall)", y="Precision", title="Precision and recall")
    return _traced(ax, curves, {}, diagonal=False)


def plot_calibration(
    outcomes: pd.Series, forecasts: pd.DataFrame, by_class: bool = False, ax: Axes | None = None
) -> Axes:
    """How often the event followed each band of probability. A dot's size shows its band's share of rows."""
    ax = style.axes(ax, x="Forecast probability", y="Share with the event", title="Calibration")
    drawn: drawing.Drawn = {}
    for name, outcome, forecast in _pairs(outcomes, forecasts, by_class):
        bands = metrics.calibration_table(outcome, forecast, 10 if len(outcome) > 2000 else 5)
        drawn[name] = line = _curve(ax, name, bands["forecast"], bands["event_rate"])
        sizes = 6 + 120 * bands["n"] / bands["n"].sum()
        ax.scatter(bands["forecast"], bands["event_rate"], sizes, color=line.get_color(), zorder=3)
    _unit_square(ax)
    return drawing.named(ax, drawn)


def plot_confusion(counts: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table of `confusion_matrix`, shaded by each cell's share of its outcome."""
    ax = style.axes(ax, x="Predicted", y="Outcome", title="Confusion matrix")
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    size, colors = len(counts), colormaps[style.SEQUENTIAL]
    ax.imshow(shares, colors, vmin=0, vmax=1, aspect="auto", interpolation="none")
    for (row, column), share in np.ndenumerate(shares if size <= 8 else np.empty((0, 0))):
        label = f"{counts.iloc[row, column]:,}" + (f"\n{share:.1%} of its row" if size <= 3 else "")
        ax.text(column, row, label, ha="center", va="center", color="white" if share > 0.6 else "black")
    drawing.label_ticks(ax.xaxis, counts.columns, 10)
    drawing.label_ticks(ax.yaxis, counts.index, 10)
    ax.grid(False)
    return ax


def plot_ic(ics: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The running sum of each column's rank IC."""
    ax = style.axes(ax, x="Decided on", y="Rank IC, summed over dates", title="Cumulative rank IC")
    drawn = drawing.lines(ax, ics.fillna(0).cumsum())
    drawing.zero_line(ax)
    return drawing.named(ax, drawn)


def plot_ic_decay(means: pd.DataFrame, step: str, ax: Axes | None = None) -> Axes:
    """The mean rank IC by lag, with a column per model. `step` is what a lag is called."""
    ax = style.axes(ax, x=f"Delay before use, in {step}s", y="Mean rank IC", title="Decay of the IC")
    return drawing.named(ax, drawing.bars(ax, means))


def plot_quantiles(means: pd.DataFrame, noun: str, ax: Axes | None = None) -> Axes:
    """The mean outcome, which is called `noun`, by quantile of the forecast, with a column per model."""
    along = f"Quantile of the forecast (1 is lowest, {len(means)} highest)"
    ax = _outcome_axes(ax, noun, along, f"Mean {noun}", "by quantile")
    drawn = drawing.bars(ax, means)
    ax.set_xticks(means.index[:: -(-len(means) // _MOST_KEYS)].to_numpy(float))
    return drawing.named(ax, drawn)


def plot_quantiles_over_time(means: pd.DataFrame, noun: str, ax: Axes | None = None) -> Axes:
    """The running sum of a table of date by quantile, from purple for the lowest to green for the highest."""
    ax = _outcome_axes(ax, noun, "Decided on", f"Mean {noun}, summed", "by quantile over time")
    sums, count, drawn = means.fillna(0).cumsum(), means.shape[1], drawing.Drawn()
    for place, shade in enumerate(colormaps["viridis"](np.linspace(0, 0.85, count))):
        end = {0: " (lowest)", count - 1: " (highest)"}.get(place, "")
        line = sums.iloc[:, place].to_frame(f"{place + 1}{end}")
        own = drawing.lines(ax, line, color=shade, linestyle="-", linewidth=1.8 if end else 0.8)
        drawn |= own if end or count <= _MOST_KEYS else {}
    drawing.zero_line(ax)
    return drawing.named(ax, drawn)


def _outcome_axes(ax: Axes | None, noun: str, x: str, y: str, how: str) -> Axes:
    ax = style.axes(
        ax, x=x, y=y if noun == "return" else f"{y} (target’s units)", title=f"{noun.capitalize()} {how}"
    )
    if noun == "return":
        drawing.percent(ax.yaxis)
    return ax
