"""What to write in place of a pandas method or a NumPy function that features lack."""

from collections.abc import Callable, Iterable

import numpy as np

from quantml.errors import suggest
from quantml.features.panels import REDUCTIONS

TO_PANDAS = "To get its values as a pandas object, call .as_of() or .at(dates)."
_OF_WINDOWS = {"skew": "", "kurt": "", "argmax": "", "argmin": "", "quantile": "0.9", "corr": "y", "cov": "y"}
_KEEP_THE_INDEX = ("interpolate", "bfill", "isna", "notna", "isnull", "notnull")
_INSTEAD = {
    "shift": ".lag(n) for the past, or qm.ahead(feature, n) for a target",
    "expanding": ".rolling(100_000, min_periods=1).mean() or another statistic",
    "mask": ".where(~condition)",
    "sqrt": "feature ** 0.5",
    "pow": "feature ** n",
    "demean": ".neutralize()",
    "head": ".as_of().head()",
    "tail": ".as_of().tail()",
    "describe": ".as_of().describe()",
    "hist": ".as_of().hist()",
    "groupby": '.across("mean", by=groups)',
}


def for_method(name: str, is_panel: bool, methods: Iterable[str]) -> str:
    """A sentence on what does the work of a missing method."""
    if name in _INSTEAD:
        return f"Use {_INSTEAD[name]}."
    if name in REDUCTIONS or name in _OF_WINDOWS:
        across = f", or .across({name!r}) over entities" if is_panel and name in REDUCTIONS else ""
        return f"Use .rolling(n).{name}({_OF_WINDOWS.get(name, '')}) over time{across}."
    if name in _KEEP_THE_INDEX:
        return f"For pandas' own, use .pipe(lambda x: x.{name}())."
    return f"{suggest(name, methods)} {TO_PANDAS}".strip()


def for_function(function: Callable[..., object], methods: Iterable[str]) -> str:
    """A sentence on what does the work of a NumPy function such as `np.where` or `np.mean`."""
    name = function.__name__.removeprefix("nan")
    if name in ("where", "select"):
        return "Use qm.where(condition, a, b)."
    if name in REDUCTIONS or name in _OF_WINDOWS:
        return f"{for_method(name, False, ())} {TO_PANDAS}"
    return f"Use the feature's own .{name}()." if name in methods else TO_PANDAS


def for_ufunc(ufunc: np.ufunc, method: str) -> str:
    """A sentence on how to apply a NumPy function that cannot take features."""
    if method != "__call__" or ufunc.nout != 1 or ufunc.signature or not any("d" in t for t in ufunc.types):
        return TO_PANDAS
    others = "" if ufunc.nin == 1 else ", other_feature"
    return f"Use .pipe(np.{ufunc.__name__}{others}, causal=True)."
