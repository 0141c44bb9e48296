"""The price of hindsight as a figure and as a page.

Each table is of shortcut by model. Its first row is the study as written, and each later one adds a shortcut.
"""

from collections.abc import Mapping
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from quantml.figures import drawing, style
from quantml.report.blocks import Block, Chart, Notes, of_one_statistic
from quantml.report.page import Page
from quantml.report.verdict import Finding, Tile
from quantml.text import counted, date_range, shortened, shown, term

Tables = Mapping[str, pd.DataFrame]  # by statistic

_MOST_MODELS = 7


def hindsight_figure(tables: Tables, title: str) -> Figure:
    """The main score and the Sharpe ratio, side by side."""
    tables = {name: tables[name] for name in _main(tables)}
    first = next(iter(tables.values()))
    figure = Figure(figsize=(3 + 3.2 * len(tables), 1.7 + 0.4 * len(first)), layout="constrained")
    panels = figure.subplots(1, len(tables), sharey=True, squeeze=False)[0]
    for ax, (name, table) in zip(panels, tables.items(), strict=True):
        _ladder(name, table, ax).set_title("", loc="left")
    for ax in panels[:-1]:
        ax.legend_.remove()
    heading = f"The price of hindsight: {style.text(title)}"
    figure.suptitle(heading, x=0.01, ha="left", fontweight="bold", fontsize="medium", wrap=True)
    return figure


def _ladder(name: str, table: pd.DataFrame, ax: Axes) -> Axes:
    """One statistic, read downwards from the honest first row."""
    ax, drawn = style.axes(ax, x=term(name).label, title=f"{term(name).label} by shortcut"), drawing.Drawn()
    for model, values in table.drop(columns="benchmark").items():
        [line] = ax.plot(values.to_numpy(), range(len(table)), marker="o")
        ax.axvline(values.iloc[0], color=line.get_color(), linewidth=0.7, linestyle=":")
        drawn[model] = line
    # The benchmark's scores can lie far from the models', but its returns are what they must beat.
    if name == "sharpe":
        [drawn["benchmark"]] = ax.plot(
            table["benchmark"].to_numpy(), range(len(table)), "--", color=style.GREY
        )
    if term(name).form.endswith("%"):
        drawing.percent(ax.xaxis)
    ax.locator_params("x", nbins=4)
    ax.set_yticks(range(len(table)), _labels(table))
    ax.set_ylim(len(table) - 0.5, -0.5)
    return drawing.named(ax, drawn)


def _labels(table: pd.DataFrame) -> list[str]:
    return [table.index[0], *(f"+ {name}" for name in table.index[1:])]


def hindsight_page(
    title: str, parts: Mapping[str, Tables], skipped: Mapping[str, str], decisions: pd.Index
) -> Page:
    """The page of one study, whose one part is named "", or of its horizons by name."""
    span = f" {date_range(decisions)}" if len(decisions) else ""
    charts = {part: _charts(tables) for part, tables in parts.items()}
    sections: dict[str, list[Block]] = {
        part or "Scores and returns": [*(charts[part] if part else []), *_tables(tables)]
        for part, tables in parts.items()
    }
    reasons = [f"{name}: {why}" for name, why in skipped.items()]
    return Page(
        title=f"The price of hindsight: {title}",
        subtitle="The study as written, then with one more common mistake in each row. "
        f"Scored on {counted(len(decisions), 'decision date')}{span}.",
        findings=[finding for part, tables in parts.items() for finding in _findings(part, tables)],
        lead=charts.get("", []),
        sections=sections | {"Shortcuts that do not apply": [Notes("Skipped", reasons)] if reasons else []},
    )


def _main(tables: Tables) -> list[str]:
    """The score that says most, and the Sharpe ratio if there is one."""
    return [name for place, name in enumerate(tables) if not place or name == "sharpe"]


def _charts(tables: Tables) -> list[Block]:
    note = "Each row adds a shortcut to those above it. Dotted lines mark the honest values."
    return [Chart(partial(_ladder, name, tables[name]), note) for name in _main(tables)]


def _tables(tables: Tables) -> list[Block]:
    filled = {name: table.dropna(axis=1, how="all") for name, table in tables.items()}
    return [
        of_one_statistic(
            name, "by shortcut", table.set_axis(_labels(table)).iloc[:, start : start + _MOST_MODELS]
        )
        for name, table in filled.items()
        for start in range(0, table.shape[1], _MOST_MODELS)
    ]


def _findings(part: str, tables: Tables) -> list[Finding]:
    """For the model that looks best after all the shortcuts, since a careless study would report that one."""
    if len(next(iter(tables.values()))) < 2:
        return [
            Finding(part or "Hindsight", "No shortcut applies to this study.", [], ["See the reasons below."])
        ]
    found = []
    for name in _main(tables):
        models = tables[name].drop(columns="benchmark").dropna(axis=1)
        if models.empty:
            continue
        values, label = models[models.iloc[-1].idxmax()], term(name).label
        honest, careless = (shown(name, value) for value in values.iloc[[0, -1]])
        is_name = name in ("auc", "brier", "sharpe")
        subject = f"the {label if is_name else label[0].lower() + label[1:]} of {shortened(values.name, 40)}"
        verb = "raise" if values.iloc[-1] > values.iloc[0] else "lower"
        change = (
            f"leave {subject} at {honest}"
            if honest == careless
            else f"{verb} {subject} from {honest} to {careless}"
        )
        step = int(values.diff().abs().argmax())
        before, after = (shown(name, value) for value in values.iloc[[step - 1, step]])
        largest = f"The largest change comes with “{values.index[step]}”: from {before} to {after}."
        sentences = ["No shortcut moves it." if before == after else largest]
        sentences += ["That model looks best once every shortcut is taken."] * (models.shape[1] > 1)
        tiles = [
            Tile(label, honest, "honest: as known at the time"),
            Tile(label, careless, f"with {counted(len(values) - 1, 'shortcut')}"),
        ]
        headline = f"{part}: hindsight would {change}." if part else f"Hindsight would {change}."
        found.append(
            Finding(f"{part}: {label}" if part else label, headline, [] if part else tiles, sentences)
        )
    return found
