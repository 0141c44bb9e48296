"""`sample/*`: real series that the arch and statsmodels packages ship, for working offline."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from quantml.clock import periods
from quantml.facts.build import from_columns
from quantml.facts.quotes import NEW_YORK
from quantml.facts.table import Facts, Info

_FRENCH = {"Mkt": "total return", "Mkt-RF": "excess return", "SMB": "size factor", "HML": "value factor"}
_FRENCH_NOTE = "Ken French rewrites this history with each update; these are the values of early 2019."
# name: file, column, frequency, description, and the day of the copy
_DOWNLOADS = {
    "aaa": ("default/default", "AAA", "M", "Moody's Aaa corporate yield, percent", "2019-01-31"),
    "baa": ("default/default", "BAA", "M", "Moody's Baa corporate yield, percent", "2019-01-31"),
    "core_cpi": ("core_cpi/core-cpi", "CPILFESL", "M", "Core consumer price index", "2019-01-31"),
}
_MACRO = {"real_gdp": "realgdp", "unemployment": "unemp", "tbill": "tbilrate"}
_MACRO_COPIED = "2009-12-15"

NAMES = tuple(
    f"sample/{field}" for field in (*_FRENCH, "RF", *_DOWNLOADS, *_MACRO, "sp500/price", "sp500/returns")
)


def builtin(name: str) -> Facts:
    """One of `NAMES`. Market data is known at its close; the rest only from the day it was copied."""
    field = name.removeprefix("sample/")
    if field in _DOWNLOADS:
        file, column, freq, description, copied = _DOWNLOADS[field]
        return _facts(
            name, freq, _arch(file)[column], Info(timing="download", description=description), copied
        )
    if field in _MACRO:
        table = pd.read_csv(_package("statsmodels") / "datasets/macrodata/macrodata.csv")
        table.index = pd.PeriodIndex.from_fields(year=table["year"], quarter=table["quarter"], freq="Q")
        info = Info(timing="download", description=f"US {field.replace('_', ' ')}, quarterly")
        return _facts(name, "Q", table[_MACRO[field]], info, _MACRO_COPIED)
    if field.startswith("sp500/"):
        close = _arch("sp500/sp500")["Close"]
        if field == "sp500/price":
            return _facts(name, "D", close, Info("price", "close", description="S&P 500 index close"))
        info = Info(
            "returns", "close", description="S&P 500 price return", notes=("It leaves out dividends.",)
        )
        return _facts(name, "D", close.pct_change(), info)
    factors = _arch("frenchdata/frenchdata", "%Y%m")
    factors["Mkt"] = factors["Mkt-RF"] + factors["RF"]
    description = "One-month bill return" if field == "RF" else f"Fama-French market: {_FRENCH[field]}"
    info = Info(
        "returns", "close", description=description, notes=(_FRENCH_NOTE,), excess=field not in ("Mkt", "RF")
    )
    return _facts(name, "M", factors[field] / 100, info)


def _package(name: str) -> Path:
    """Where a package lies. Importing it to use its own loader would take over a second."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"sample/* reads its data from the {name} package. Install it.")
    return Path(spec.origin).parent


def _arch(file: str, date_format: str = "%m/%d/%Y") -> pd.DataFrame:
    table = pd.read_csv(_package("arch") / f"data/{file}.csv.gz", dtype={"Date": str})
    return table.set_index(pd.to_datetime(table.pop("Date"), format=date_format))


def _facts(name: str, freq: str, values: pd.Series, info: Info, copied: str | None = None) -> Facts:
    known_at = None if copied is None else periods.to_day(copied)
    info = replace(info, extra=NEW_YORK) if info.timing == "close" else info
    return from_columns(name, freq, periods.to_days(values.index), known_at, values.to_numpy(float), info)
