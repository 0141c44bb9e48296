"""Welch and Goyal's equity premium predictors: a workbook with a monthly, a quarterly and an annual sheet."""

from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.facts import build
from quantml.facts.quotes import NEW_YORK
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info
from quantml.sources import cells, web
from quantml.sources.table import Table, key
from quantml.sources.upload import Options, Reading, Upload

# Each yearly edition has its own address. This is the one with data to 2025.
SITE = web.Site(
    "Amit Goyal's spreadsheet",
    "QUANTML_GOYAL_URL",
    "https://docs.google.com/spreadsheets/d/1qwpl2R_DNujpU5YUkk8lacP1tTeMb9iJ",
)
_SHEETS = {"yyyymm": ("M", ""), "yyyyq": ("Q", "quarterly/"), "yyyy": ("Y", "annual/")}
_RETURNS = {
    "market": "S&P 500 total return (CRSP_SPvw)",
    "index_return": "S&P 500 return from Index and D12",
    "Rfree": "Risk-free return",
    "CRSP_SPvw": "S&P 500 total return",
    "CRSP_SPvwx": "S&P 500 return without dividends",
    "ltr": "Return on long-term government bonds",
    "corpr": "Return on long-term corporate bonds",
}
_MARKET = {
    "Index": "S&P 500 level",
    "tbl": "Treasury bill rate",
    "lty": "Long-term government bond yield",
    "AAA": "Aaa corporate bond yield",
    "BAA": "Baa corporate bond yield",
    "svar": "Sum of squared daily S&P 500 returns",
    "tms": "Term spread, lty - tbl",
    "dfy": "Default yield spread, BAA - AAA",
    "dfr": "Default return spread, corpr - ltr",
}
_REPORTED = {
    "D12": "Dividends over 12 months",
    "E12": "Earnings over 12 months",
    "D3": "Dividends over 3 months",
    "E3": "Earnings over 3 months",
    "dp": "log D12 - log Index",
    "dy": "log D12 - log of the previous Index",
    "ep": "log E12 - log Index",
    "de": "log D12 - log E12",
    "bm": "Book to market ratio of the Dow",
    "ntis": "Net equity expansion",
    "eqis": "Equity's share of new issues",
    "csp": "Cross-sectional premium",
    "ik": "Investment to capital ratio",
    "infl": "Consumer price inflation",
    "cay": "Consumption, wealth and income ratio",
}
_DESCRIPTIONS = _RETURNS | _MARKET | _REPORTED
_FIELDS = {key(field): field for field in _DESCRIPTIONS}
_ONLY_IN = {"eqis": "Y", "cay": "QY", "ik": "QY", "D3": "Q", "E3": "Q"}
_PAPER = "paper/"  # the same values, dated as in Welch and Goyal (2008)
_WAITING = [field for field in _REPORTED if field != "cay"]
NAMES = [
    f"goyal/{timing}{prefix}{field}"
    for timing, fields in (("", _DESCRIPTIONS), (_PAPER, _WAITING))
    for freq, prefix in _SHEETS.values()
    for field in fields
    if freq in _ONLY_IN.get(field, "MQY")
]

_REVISED = "Welch and Goyal's data is not kept in vintages: each edition holds revised values."
_WAIT = 3  # months, by when a quarter's accounts have been filed
_PUBLISHED = (
    "Dividends, earnings, book values, issues and investment are assumed known three months after their "
    "period ends."
)
_AS_PAPER = (
    "As in Welch and Goyal (2008), the goyal/paper/ series count as known at their period's end, months "
    "before many were published. That is look-ahead, for replicating the paper."
)
_INTERPOLATED = ("D12", "E12", "dp", "dy", "ep", "de")
_BY_QUARTER = "Monthly dividends and earnings are interpolated, so they wait for their quarter's accounts."
_INFLATION = "Welch and Goyal's inflation is assumed known a month after its period ends."
_CAY = "cay is estimated on the whole sample, so all of it is known only from a year after the last value."


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """All three sheets of the workbook."""
    web.require_name(name, NAMES)
    body = SITE.get("export", {"format": "xlsx"})
    with SITE.parsing(name):
        upload = Upload.from_bytes("PredictorData.xlsx", body)
        reading = read(upload, Options()) if upload.format == "workbook" else None
        if reading is None:
            raise InputError("It is not the workbook of predictors.")
    web.require_name(name, reading.facts)
    return dict(reading.facts)


def read(upload: Upload, options: Options) -> Reading | None:
    """The workbook, or one of its sheets saved as text."""
    sheets = list(upload.sheets) if upload.format == "workbook" else [None]
    mine = [sheet for sheet in sheets if any(map(_is_header, upload.top(sheet)))]
    if not mine:
        return None
    tables = [upload.table(replace(options, sheet=sheet), _is_header) for sheet in mine]
    frames = {_sheet(table): _frame(table) for table in tables}
    fields, paper = {}, {}
    for sheet, frame in frames.items():
        freq, prefix = _SHEETS[sheet]
        if freq != "M" and "yyyymm" in frames:
            frame = _compounded(frame, frames["yyyymm"], freq)
        for field, column in _with_predictors(frame, freq).dropna(axis=1, how="all").items():
            fields[prefix + field] = _facts(field, freq, column, options)
            if field in _WAITING:
                paper[_PAPER + prefix + field] = _as_paper(field, fields[prefix + field])
    timing = f"Market data is known at the close of its period. {_PUBLISHED} {_BY_QUARTER} {_INFLATION}"
    remarks: tuple[str, ...] = (_REVISED, _AS_PAPER, *[_CAY] * any(table.find("cay") for table in tables))
    if others := {
        name for table in tables for name in table.names if key(name) not in {*_FIELDS, *_SHEETS, ""}
    }:
        remarks += (f"Left out, as they are not Welch and Goyal's: {', '.join(sorted(others))}.",)
    return Reading(
        options.named("goyal", fields | paper), "Welch and Goyal's predictors, in decimals", timing, remarks
    )


def _is_header(row: list[str]) -> bool:
    keys = set(map(key, row))
    return {"index", "d12", "e12"} <= keys and not keys.isdisjoint(_SHEETS)


def _sheet(table: Table) -> str:
    return next(sheet for sheet in _SHEETS if table.find(sheet))


def _frame(table: Table) -> pd.DataFrame:
    """A sheet's known columns, by the last day of each period."""
    date, freq = table.require(_sheet(table)), _SHEETS[_sheet(table)][0]
    if all(map(cells.is_number, table.sample(date))):  # 19471 is 1947Q1
        texts = map(cells.cell_text, table.numbers(date).tolist())
        spelled = [f"{text[:4]}Q{text[4:]}" if freq == "Q" else text for text in texts]
        days = periods.to_days(spelled, table.where(date)(-1))
    else:
        days = periods.end_of(table.dates(date), freq)
    repeated = pd.Index(days).duplicated()
    if repeated.any():
        raise InputError(
            f"{table.where(date)(int(repeated.argmax()))} repeats an earlier period. Remove one."
        )
    return pd.DataFrame(
        {field: table.numbers(name) for name in table.names if (field := _FIELDS.get(key(name)))}, days
    )


def _compounded(frame: pd.DataFrame, monthly: pd.DataFrame, freq: str) -> pd.DataFrame:
    """The market's returns compounded from months, as the 2025 edition's slower sheets have them wrong."""
    columns = [name for name in ("CRSP_SPvw", "CRSP_SPvwx") if name in frame and name in monthly]
    growth = (1 + monthly[columns]).groupby(periods.end_of(monthly.index.to_numpy(), freq))
    compounded = growth.prod(min_count=3 if freq == "Q" else 12) - 1
    return frame.assign(**{name: compounded[name].combine_first(frame[name]) for name in columns})


def _with_predictors(frame: pd.DataFrame, freq: str) -> pd.DataFrame:
    raw = frame.reindex(columns=list(_DESCRIPTIONS))
    before = periods.start_of(frame.index.to_numpy(), freq) - 1
    previous = raw["Index"].reindex(before).set_axis(frame.index)
    dividends, earnings, price = (np.log(raw[name].where(raw[name] > 0)) for name in ("D12", "E12", "Index"))
    return frame.assign(
        market=raw["CRSP_SPvw"],
        index_return=(raw["Index"] + raw["D12"] / {"M": 12, "Q": 4, "Y": 1}[freq]) / previous - 1,
        dp=dividends - price,
        dy=dividends - np.log(previous),
        ep=earnings - price,
        de=dividends - earnings,
        tms=raw["lty"] - raw["tbl"],
        dfy=raw["BAA"] - raw["AAA"],
        dfr=raw["corpr"] - raw["ltr"],
    )


def _facts(field: str, freq: str, column: pd.Series, options: Options) -> Facts:
    days, known_at = column.index.to_numpy(), None
    info = Info(timing="close", description=_DESCRIPTIONS[field], notes=(_REVISED,))
    if field in _RETURNS:
        info = replace(info, kind="returns", extra=NEW_YORK)
    elif field == "infl":
        info, known_at = (
            replace(info, timing="assumed", notes=(_REVISED, _INFLATION)),
            periods.end_of(days + 1, "M"),
        )
    elif field == "cay":
        info = replace(info, timing="download", full_vintages=True, notes=(_REVISED, _CAY))
        known_at = np.full(len(days), min(days.max() + 365, options.download_day))  # editions are yearly
    elif field not in _MARKET:
        is_interpolated = freq == "M" and field in _INTERPOLATED
        notes = (_REVISED, _PUBLISHED, *[_BY_QUARTER] * is_interpolated)
        info = replace(info, timing="assumed", notes=notes, extra={"delay": 31 * _WAIT})
        ended = periods.end_of(days, "Q") if is_interpolated else days
        known_at = periods.period_end(periods.period_number(ended, "M") + _WAIT, "M")
    return build.from_columns(field, freq, days, known_at, column.to_numpy(), info)


def _as_paper(field: str, facts: Facts) -> Facts:
    """The paper lets only monthly inflation wait."""
    if (field, facts.freq) == ("infl", "M"):
        return facts
    return replace(
        facts, known_at=facts.period, info=replace(facts.info, notes=(_REVISED, _AS_PAPER), extra={})
    )
