"""The figures of one fit's permutation importance and partial dependence, and the words that go with them.

A model has either `effects_left_out`, one row with the `reason`, or three tables:

- `effects_basis`: one row that says which fit was judged, and on which rows.
- `permutation_importance`: by feature, as `quantml.metrics.diagnostics` gives it.
- `partial_dependence`: likewise, by (`feature`, `value`).
"""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from quantml.report.blocks import Block, Chart, Notes
from quantml.report.plots import MOST_FEATURES
from quantml.text import counted, shortened

Tables = Mapping[str, pd.DataFrame]

_MOST_NAMES = 6
_REMEDY = (
    "To draw them, run the study in Python and call result.plot.permutation_importance(model=name) or "
    "result.plot.partial_dependence(feature, model=name). These make every fit again."
)


def charts(model: str, tables: Tables, color: str) -> list[Block]:
    """A model's importances, and a curve for each of its leading features."""
    if "effects_basis" not in tables:
        return []
    from quantml.report.diagnostics import plot_importances, plot_partial_dependence

    basis, importance = tables["effects_basis"].iloc[0], tables["permutation_importance"]
    top = importance.nlargest(MOST_FEATURES, "importance").rename(index=lambda name: shortened(name, 20))
    note = f"{_sample(basis)} {_shuffling(basis, len(importance))}"
    blocks: list[Block] = [Chart(partial(plot_importances, top, color=color), note, model)]
    for feature, rows in tables["partial_dependence"].groupby(level="feature", sort=False):
        name = shortened(feature, 40)
        note = (
            f"The mean forecast of the fit of {basis['fitted_at']} on the same {basis['rows']:,} later rows, "
            f"with {name} set to each marked value and the other features as they were."
        )
        curve = rows.droplevel("feature").rename_axis(name)
        blocks.append(Chart(partial(plot_partial_dependence, curve, color=color), note, model))
    return blocks


def _sample(basis: pd.Series) -> str:
    drawn = "all" if basis["rows"] == basis["later_rows"] else f"a seeded sample of {basis['rows']:,} of the"
    return (
        f"One fit only: that of {basis['fitted_at']}, on {counted(basis['training_rows'], 'training row')}. "
        f"It is judged, with no refit, on {drawn} {basis['later_rows']:,} later rows that have an outcome, "
        f"from {basis['first']} to {basis['last']}."
        + ("" if basis["outcomes_vary"] else " The outcome is the same on every row used.")
    )


def _shuffling(basis: pd.Series, features: int) -> str:
    text = "Each feature is shuffled across them once."
    if basis["repeats"] > 1:
        text = (
            f"Bars are the mean of {basis['repeats']} shuffles across them; whiskers are one standard "
            "deviation between shuffles, not a confidence interval."
        )
    return text + (f" The {MOST_FEATURES} largest of {features:,}." if features > MOST_FEATURES else "")


def left_out(by_model: Mapping[str, Tables]) -> list[Block]:
    """Which models lack the figures, why, and how to get them."""
    models: dict[str, list[str]] = {}
    for name, tables in by_model.items():
        if "effects_left_out" in tables:
            models.setdefault(tables["effects_left_out"]["reason"].iloc[0], []).append(shortened(name, 40))
    sentences = [f"{_listed(names)}: {reason}." for reason, names in models.items()]
    title = "Left out: permutation importance and partial dependence"
    return [Notes(title, [*sentences, _REMEDY])] if sentences else []


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
