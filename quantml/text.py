"""How each statistic is named, explained and rounded for a reader, and the one writer of text tables."""

import re
import textwrap
from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import pandas as pd


class Term(NamedTuple):
    """A statistic's label, its format specification, and what it means."""

    label: str
    form: str = ".3f"
    meaning: str = ""


TERMS: dict[Hashable, Term] = {
    "auc": Term("AUC", ".3f", "area under the ROC curve; 0.5 is chance"),
    "auc_ovo": Term("AUC, one against one", ".3f", "mean over pairs of classes"),
    "brier": Term("Brier score", ".4f", "squared error of the probability; lower is better"),
    "log_loss": Term("Log loss", ".3f", "lower is better"),
    "brier_skill": Term("Brier skill", ".1%", "share of the benchmark’s squared error removed"),
    "rmse": Term("RMSE", "#.4g", "in the target’s units"),
    "mae": Term("MAE", "#.4g", "in the target’s units"),
    "mse": Term("MSE", "#.4g", "in the square of the target’s units"),
    "r2": Term("R²", ".2%", "against the scored outcomes’ own mean, which nobody knew at the time"),
    "estimate": Term("Estimate", ".4g"),
    "se": Term("Standard error", ".4g"),
    "t": Term("t", ".2f"),
    "p_value": Term("p-value", "p"),
    "relative_rmse": Term("Relative RMSE", ".3f", "over the benchmark’s; below 1 is better"),
    "oos_r2": Term("Out-of-sample R²", ".2%", "share of the benchmark’s squared error removed"),
    "pinball": Term("Pinball loss", "#.4g", "in the target’s units; lower is better"),
    "relative_pinball": Term("Relative pinball loss", ".3f", "over the benchmark’s; below 1 is better"),
    "pinball_skill": Term("Pinball skill", ".1%", "share of the benchmark’s pinball loss removed"),
    "coverage": Term("Coverage", ".1%", "share of outcomes between the outer quantiles, or below a lone one"),
    "crps": Term("CRPS", "#.4g", "error of the whole distribution, in the target’s units"),
    "below": Term("Outcomes below", ".1%", "should be near the quantile"),
    "hit_rate": Term("Hit rate (recall)", ".1%", "share of the rows with the event that it caught"),
    "false_alarm_rate": Term(
        "False alarm rate", ".1%", "share of the rows without the event that it flagged"
    ),
    "directional_accuracy": Term("Accuracy", ".1%", "share of all predictions, yes or no, that were right"),
    "accuracy": Term("Accuracy", ".1%", "share of rows on which the likeliest class came true"),
    "always_up": Term("Event rate", ".1%", "also the accuracy of always predicting the event"),
    "precision": Term("Precision", ".1%", "share of predictions of the event that came true"),
    "f1": Term("F1"),
    "rank_ic": Term("Rank IC", ".3f", "mean rank correlation with the outcome"),
    "forecast": Term("Forecasts", ".4g"),
    "freq": Term("Frequency"),
    "rank_ic_t": Term("t of the rank IC", ".2f", "allows for serial correlation"),
    "n": Term("Count", ",.0f"),
    "diebold_mariano_p": Term(
        "Diebold-Mariano p-value", "p", "small if its errors differ from the benchmark’s, either way"
    ),
    "clark_west_p": Term(
        "Clark-West p-value",
        "p",
        "small if it adds information to a nested benchmark, even with larger errors",
    ),
    "pesaran_timmermann_p": Term("Pesaran-Timmermann p-value", "p", "small if its accuracy beats chance"),
    "rank_ic_p": Term("Rank IC p-value", "p", "small if the mean IC differs from zero, either way"),
    "confidence_set_p": Term("Model confidence set p-value", "p", "small if another model is better"),
    "brier_gap": Term("Brier less the benchmark’s", ".4f", "negative is better"),
    "cagr": Term("Return a year", ".1%", "compounded, after costs"),
    "volatility": Term("Volatility", ".1%", "a year"),
    "sharpe": Term("Sharpe ratio", ".2f", "over cash, a year"),
    "sortino": Term("Sortino ratio", ".2f"),
    "max_drawdown": Term("Deepest drawdown", ".1%"),
    "calmar": Term("Calmar ratio", ".2f"),
    "win_rate": Term("Winning periods", ".1%", "share with a return above zero"),
    "var_95": Term("Value at risk", ".1%", "95%, one period"),
    "cvar_95": Term("Expected shortfall", ".1%", "95%, one period"),
    "beta": Term("Beta", ".2f", "to the benchmark"),
    "information_ratio": Term("Information ratio", ".2f"),
    "turnover": Term("Turnover", ",.0%", "buys plus sells over wealth, a year"),
    "excess_return": Term("Excess return", ".2%", "its return a year less the benchmark’s"),
    "tracking_error": Term("Tracking error", ".1%", "volatility of the difference, a year"),
    "alpha": Term("Alpha", ".2%", "mean return a year that its beta does not explain"),
    "alpha_t": Term("t of the alpha", ".2f", "Newey-West; does not allow for other trials"),
    "trailing": Term("Trailing returns", ".1%"),
    "weight": Term("Weight", ".1%"),
    "trade": Term("Trade", ".2%"),
    "mean_weight": Term("Mean weight", ".1%"),
    "contribution": Term("Contribution", ".2%"),
    "gross_cagr": Term("Return before costs", ".1%", "compounded, a year"),
    "cost": Term("Costs", ".2%", "of wealth, a year"),
    "cost_bps": Term("Costs per unit traded", ",.1f", "basis points"),
    "break_even_bps": Term(
        "Break-even cost", ",.0f", "basis points that erase its mean lead; negative if it has none"
    ),
    "gross_exposure": Term("Gross exposure", ".0%", "mean of long plus short"),
    "net_exposure": Term("Net exposure", ".0%", "mean of long less short"),
    "sharpe_gap": Term("Sharpe less the benchmark’s", ".2f"),
    "certainty_equivalent_gain": Term(
        "Certainty-equivalent gain", ".2%", "over the benchmark, a year, at a risk aversion of 3"
    ),
    "cagr_over_constant_mix": Term(
        "Over a constant mix",
        ".2%",
        "a year, against its own mean weights; if its assets come and go, the benchmark at its mean exposure",
    ),
    "probabilistic_sharpe": Term(
        "Probabilistic Sharpe", ".1%", "confidence that it beats cash, as the only trial"
    ),
    "deflated_sharpe": Term(
        "Deflated Sharpe", ".1%", "confidence that it beats the best of as many unskilled trials"
    ),
    "fits": Term("Fits", ",.0f"),
    "flagged": Term("Base-rate fits", ",.0f"),
    "at_edge": Term("At a grid’s edge", ",.0f"),
    "peak": Term("Peak forecast", ".2f"),
    "first_call": Term("First predicted"),
    "std": Term("Standard deviation", ".4g"),
    "lead": Term("Lead", ".0f"),
    "depth": Term("Depth", ".1%"),
    "missing": Term("Missing", ".1%"),
}


def term(name: Hashable) -> Term:
    """The term for a column. One that is not listed is shown under its own name."""
    return TERMS.get(name) or Term(str(name).replace("_", " ").capitalize(), ".4g")


def number(value: Any, form: str = ".4g") -> str:
    """A value as text: a dash if missing, a date without its time, and no minus sign on a rounded zero."""
    if pd.isna(value) is True:
        return "–"
    if isinstance(value, pd.Timestamp):
        return str(value.date())
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if not pd.api.types.is_number(value):
        return str(value)
    if form == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if form == ".4g" and (isinstance(value, Integral) or abs(value) >= 1000):
        form = ",.0f"
    text = format(value, ".2e" if abs(value) >= 1e12 else f"z{form}")
    return f"−{text[1:]}" if text.startswith("-") else text


def shown(name: Hashable, value: object) -> str:
    """A statistic, or a bound on it, in its own format."""
    return number(value, term(re.sub("_(low|high)$", "", str(name))).form)


def counted(count: int, noun: str) -> str:
    """As in "1 model" and "1,200 models"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def date_range(dates: pd.Index) -> str:
    """As in "from 2001-01-31 to 2018-11-30"."""
    return f"from {number(dates[0])} to {number(dates[-1])}"


def shortened(name: object, max_chars: int | None) -> str:
    """A name on one line and without control characters, cut in the middle if it is too long."""
    text = "".join(char if char.isprintable() else " " for char in str(name))
    if max_chars is None or len(text) <= max_chars:
        return text
    half = (max_chars - 2) // 2
    return f"{text[:half]}..{text[-half:]}"


def ascii_signs(text: str) -> str:
    """Minus signs, the dash of a missing number and apostrophes, as any terminal can show them."""
    return text.replace("−", "-").replace("–", "-").replace("’", "'")


def text_table(
    table: pd.DataFrame,
    formats: str | Mapping[Hashable, str] | None = None,
    *,
    width: int | None = 80,
    max_chars: int | None = 40,
    max_rows: int | None = None,
    index: bool = True,
) -> str:
    """Write a table for a terminal, with ASCII signs and a dash for each missing value.

    Parameters
    ----------
    table : DataFrame
        Either axis may have several levels. The names of the axes are shown.
    formats : str or mapping, optional
        A format specification such as ".1%", for all numbers or by column. Other columns take the format of
        the statistic that they are named after, or else four significant digits.
    width : int or None
        Columns that do not fit in this many characters continue below.
    max_chars : int or None
        Longer row labels and cells are cut in the middle, as are column labels of over 40.
    max_rows : int, optional
        A longer table shows only its first and last rows.
    index : bool
        Whether to show the row labels.

    Examples
    --------
    >>> table = pd.DataFrame({"cagr": [-0.051, None], "size": [1.5, 2]}, ["a", "b"])
    >>> print(text_table(table, {"size": ".2f"}))
        cagr  size
    a  -5.1%  1.50
    b      -  2.00
    """
    by_column = dict.fromkeys(table, formats) if isinstance(formats, str) else formats or {}

    def cell(name: Hashable, value: object) -> str:
        text = number(value, by_column[name]) if name in by_column else shown(name, value)
        return shortened(ascii_signs(text), max_chars)

    cells = {
        place: [cell(name, value) for value in column] for place, (name, column) in enumerate(table.items())
    }
    frame = pd.DataFrame(cells, _labels(table.index, max_chars), dtype=object)
    frame.columns = _labels(table.columns, max_chars and max(max_chars, 40))
    line_width = None if width is None else width - 2  # pandas adds a backslash to a line that continues
    return frame.to_string(line_width=line_width, max_rows=max_rows, index=index)


def _labels(axis: pd.Index, max_chars: int | None) -> pd.Index:
    def label(value: object) -> str:
        return shortened(number(value) if isinstance(value, pd.Timestamp) else value, max_chars)

    levels = [[label(value) for value in axis.get_level_values(level)] for level in range(axis.nlevels)]
    if len(levels) == 1:
        return pd.Index(levels[0], name=axis.name)
    return pd.MultiIndex.from_arrays(levels, names=axis.names)


def model_table(table: pd.DataFrame) -> str:
    """A table of model by statistic within 80 columns."""
    return text_table(table.rename_axis(None), max_chars=18)


def text_list(sentences: list[str], width: int = 80) -> str:
    """Sentences as a wrapped list."""
    lines = (shortened(sentence, 600) for sentence in sentences)
    return "\n".join(
        textwrap.fill(line, width, initial_indent="- ", subsequent_indent="  ") for line in lines
    )
