"""Files downloaded from WRDS's web forms, put through the same steps as the database's tables."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from string import ascii_uppercase

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantml.clock import periods
from quantml.clock.periods import NEVER
from quantml.errors import InputError
from quantml.facts.table import Facts
from quantml.sources import cells
from quantml.sources.table import Table, key
from quantml.sources.upload import NotDataError, Options, Reading, Upload
from quantml.sources.wrds import compustat, delistings, securities, stocks
from quantml.sources.wrds.columns import DATES, TEXTS

_DESCRIBING = ("siccd", "ticker", "shareclass", "shrcls", *securities.CIZ_COMMON, *securities.LEGACY_COMMON)
_DELISTING = (
    *("dlstdt", "dlstcd", "dlret", "dlpdt", "nextdt"),
    *("delistingdt", "deldlydt", "delret", "delactiontype", "delreasontype"),
)
_SP500 = ("mbrstartdt", "mbrenddt", "start", "ending")
_REQUIRED = {"permno", "gvkey", "date", "mthcaldt", "dlycaldt", "datadate", "linkdt", "mbrstartdt", "start"}
_NO_ITEMS = {
    *("gvkey", "fyear", "fyearq", "fqtr", "fyr", "fyrc", "lpermno", "lpermco", "liid", "iid"),
    *("cusip", "cik", "tic", "conm", "addzip", "phone", "fax", "ein", "apdedate", "pdate", "fdate"),
    *("apdedateq", "pdateq", "fdateq", "ipodate", "dldte", "", *DATES, *TEXTS),
}
_MISSING_RETURNS = (-44, -55, -66, -77, -88, -99)
_FROM_ITS_DAY = "Each change is known from the day on which it takes effect."
_PART_MONTH = (
    "The CRSP export lacks dlstdt. A delisting return that was paid within its month, with no later price "
    "(nextdt), is taken to cover only the part month, and a drop for poor performance gets the "
    "imputed loss too."
)


@dataclass(frozen=True, kw_only=True)
class _Stocks(Reading):
    """A stock file, and how to read it again with the rows of a delisting file."""

    is_ciz: bool
    with_delistings: Callable[[pd.DataFrame], Reading]


@dataclass(frozen=True, kw_only=True)
class _Delistings(Reading):
    """A delisting file. It has no facts of its own, and goes into the returns of the stock files."""

    is_ciz: bool
    rows: pd.DataFrame


def gathered(readings: list[tuple[str, Reading]]) -> list[tuple[str, Reading]]:
    """Files and their readings, with any delisting files booked in the stock files of their format."""
    for is_ciz in (True, False):
        lists = [
            (file, one) for file, one in readings if isinstance(one, _Delistings) and one.is_ciz == is_ciz
        ]
        if not lists:
            continue
        stock_files = {
            at: one
            for at, (_, one) in enumerate(readings)
            if isinstance(one, _Stocks) and one.is_ciz == is_ciz
        }
        if not stock_files:
            raise InputError(
                f"{lists[0][0]} holds only delistings, which are part of a stock file's returns. Import it "
                f"together with the {'CIZ' if is_ciz else 'legacy'} stock file, with --replace if that is "
                "stored already."
            )
        rows = pd.concat([one.rows for _, one in lists], ignore_index=True).drop_duplicates()
        readings = [
            (file, stock_files[at].with_delistings(rows) if at in stock_files else one)
            for at, (file, one) in enumerate(readings)
        ]
    return readings


def read(upload: Upload, options: Options) -> Reading | None:
    """A CRSP stock file, delisting file or S&P 500 list, Compustat's fundamentals, or CCM's links."""
    names = set(map(key, upload.header(options)))
    if options.kind or options.units or options.known_column:  # the user describes a table of their own
        return None
    if {"gvkey", "datadate"} <= names and names & {"fyear", "fyearq", "rdq", "indfmt"}:
        return _accounts(upload.table(options), options)
    if {"gvkey", "lpermno", "linkdt", "linkenddt"} <= names:
        rows = _frame(upload.table(options), names & {*compustat.LINK_COLUMNS})
        facts = {"permno": compustat.permnos("ccm/permno", compustat.links(rows))}
        return Reading(options.named("ccm", facts), "CCM links from gvkey to permno", _FROM_ITS_DAY)
    if "permno" not in names or options.columns:
        return None
    dated_by = next((name for name in ("mthcaldt", "dlycaldt", "date") if name in names), None)
    if dated_by and names & stocks.VALUE_COLUMNS:
        return _stock_file(upload.table(options), dated_by, options)
    if {"mbrstartdt", "mbrenddt"} <= names or {"start", "ending"} <= names:
        source = "crsp" if "mbrstartdt" in names else "crsp_legacy"
        facts = securities.sp500(source, _frame(upload.table(options), ("permno", *_SP500)))
        return Reading(_named(options, source, facts), "CRSP's S&P 500 members", _FROM_ITS_DAY)
    if names & {"dlstdt", "delistingdt", "deldlydt"}:
        rows = _frame(upload.table(options), ("permno", *_DELISTING))
        timing = "Each is booked in the stock file's returns, in the period of the delisting."
        return _Delistings({}, "CRSP's delistings", timing, is_ciz="dlstdt" not in names, rows=rows)
    return None


def _frame(table: Table, wanted: Iterable[str]) -> pd.DataFrame:
    """Those of these columns that the table has, in the shape of `columns`."""
    if not len(table):
        raise NotDataError(f"{table.source} has no rows. Check the dates and codes of the query.")
    found = {name: column for name in wanted if (column := table.find(name)) is not None}
    return pd.DataFrame({name: _column(table, name, column) for name, column in found.items()}, copy=False)


def _column(table: Table, name: str, column: str) -> pd.Series:
    if name in TEXTS:
        ids = table.ids(column, allow_missing=True)
        texts = np.array([*(str(text).upper() for text in ids.categories), ""], dtype=object)
        return pd.Series(texts[ids.codes], dtype=object)
    if name == "linkenddt":  # a running link ends at E
        ends = table.columns[column].cast(pa.string())
        ended = pc.if_else(pc.match_substring_regex(ends, r"^\s*(\.?[Ee]|9999.*)\s*$"), None, ends)
        table = replace(table, columns=table.columns | {column: ended})
    if name in DATES:
        return pd.Series(table.dates(column, allow_missing=name not in _REQUIRED))
    values = table.numbers(column, missing=() if name in _REQUIRED else tuple(ascii_uppercase))
    if name in _REQUIRED:
        _refuse(table, column, ~((values > 0) & (values < 10**6) & (values % 1 == 0)), f"is not a {name}")
    if name in ("ret", "mthret", "dlyret", "dlret", "delret"):
        lost_more_than_all = (values < -1) & ~np.isin(values, _MISSING_RETURNS)
        _refuse(table, column, lost_more_than_all, "is below -1, but CRSP's returns are decimals")
    _refuse(table, column, np.isinf(values), "is infinite")
    return pd.Series(values)


def _refuse(table: Table, column: str, bad: np.ndarray, complaint: str) -> None:
    if bad.any():
        raise InputError(
            f"{table.where(column)(int(bad.argmax()))} {complaint}. Correct it, or export again."
        )


def _named(options: Options, source: str, tables: dict[str, Facts]) -> dict[str, Facts]:
    """Apply --as to the names, and to the one by which returns refer to their delistings."""
    fields = {name.removeprefix(f"{source}/"): facts for name, facts in tables.items() if len(facts)}
    for field, facts in fields.items():
        if options.name and facts.info.exits:
            exits = options.name + facts.info.exits.removeprefix(source)
            fields[field] = replace(facts, info=replace(facts.info, exits=exits))
    return options.named(source, fields)


def _stock_file(table: Table, dated_by: str, options: Options) -> Reading:
    wanted = ("permno", dated_by, *stocks.VALUE_COLUMNS, "shrout", "mthdelflg", "dlydelflg")
    rows = _frame(table, (*wanted, *_DELISTING, *_DESCRIBING))
    freq = {"mthcaldt": "M", "dlycaldt": "D"}.get(dated_by)
    freq = freq or table.freq(table.require(dated_by), rows[dated_by].to_numpy())
    if freq not in ("M", "D"):
        raise InputError(f"The dates in {table.source} are neither monthly nor daily. Pass --freq M or D.")
    is_ciz = bool({"mthcaldt", "dlycaldt", "mthret", "dlyret"} & set(rows))
    unread = [name for name in table.names if name and key(name) not in rows]
    remarks = (f"Columns not read: {', '.join(unread)}.",) * bool(unread)

    def read_with(listed: pd.DataFrame | None) -> Reading:
        facts, notes = _stock_facts(rows, listed, freq, dated_by, is_ciz)
        return _Stocks(
            _named(options, "crsp" if is_ciz else "crsp_legacy", facts),
            f"CRSP {periods.freq_name(freq)} stock file, {'CIZ' if is_ciz else 'legacy'} format",
            "Each value is known at the close of its period.",
            notes + remarks,
            is_ciz=is_ciz,
            with_delistings=read_with,
        )

    return read_with(None)


def _stock_facts(
    rows: pd.DataFrame, listed: pd.DataFrame | None, freq: str, dated_by: str, is_ciz: bool
) -> tuple[dict[str, Facts], tuple[str, ...]]:
    """A stock file's facts, and notes on what it lacks. `listed` are the rows of a delisting file."""
    source = "crsp" if is_ciz else "crsp_legacy"
    prefix = source if freq == "M" else f"{source}/daily"
    history = securities.history(_spells(rows, dated_by))

    def events(flagged: pd.DataFrame) -> pd.DataFrame:
        gone = _own_delistings(rows, flagged, dated_by) if listed is None else listed
        if not is_ciz:
            return delistings.legacy(gone, history, freq)
        # Without the flag, nothing shows whether a return holds the delisting already, and most do.
        return delistings.ciz(gone if "flag" in flagged else gone.iloc[:0], flagged, history, freq)

    tables = stocks.tables(prefix, freq, [rows], events)
    columns = {*rows.columns, *(() if listed is None else listed.columns)}
    needed = ["dlret", "dlstcd"]
    if is_ciz:
        needed = ["mthdelflg" if freq == "M" else "dlydelflg", "delret", "delactiontype", "delreasontype"]
    notes: tuple[str, ...] = ()
    if absent := [column for column in needed if column not in columns]:
        remedy = " CRSP's delisting file can be imported with it." * (listed is None and "delret" in absent)
        notes = (
            f"The CRSP export lacks {', '.join(absent)}, so some delisting losses may be left out.{remedy}",
        )
    if freq == "M" and "dlpdt" in columns and "dlstdt" not in columns:
        notes += (_PART_MONTH,)
    if returns := tables.get(f"{prefix}/returns"):
        info = replace(returns.info, notes=returns.info.notes + notes)
        tables[f"{prefix}/returns"] = replace(returns, info=info)
    return tables | securities.tables(source, history), notes if returns else ()


def _own_delistings(rows: pd.DataFrame, flagged: pd.DataFrame, dated_by: str) -> pd.DataFrame:
    """The delistings in a stock file's own columns. The legacy form has no dlstdt, so the row dates them."""
    gone = rows.filter(["permno", dated_by, *_DELISTING])
    gone = gone[
        gone.filter(["dlstcd", "dlret", "delret"]).notna().any(axis=1) | gone.index.isin(flagged.index)
    ]
    if "dlstdt" in gone:
        return gone
    if {"dlpdt", "nextdt"} <= set(gone):  # a later price was found, so the return is no part month's
        gone = gone.assign(dlpdt=gone["dlpdt"].where(gone["nextdt"] == NEVER))
    return gone.assign(dlstdt=gone[dated_by])


def _spells(rows: pd.DataFrame, dated_by: str) -> pd.DataFrame:
    """The stretches over which each security's description stays the same."""
    dated = rows.filter(["permno", dated_by, *_DESCRIBING]).sort_values(["permno", dated_by], kind="stable")
    described = dated.drop(columns=dated_by).fillna(0)
    starts = dated[(described != described.shift()).any(axis=1)].rename(columns={dated_by: "start"})
    last = starts["permno"].map(dated.groupby("permno")[dated_by].max())
    return starts.assign(end=(starts.groupby("permno")["start"].shift(-1) - 1).fillna(last))


def _refuse_twins(table: Table, rows: pd.DataFrame) -> None:
    """Two statements for one fiscal period are two formats, which only the screening columns tell apart."""
    twins = rows.filter(["gvkey", "permno", "datadate", "fyearq", "fqtr"]).duplicated()
    if twins.any() and not {"indfmt", "datafmt", "popsrc", "consol"} <= set(rows):
        raise InputError(
            f"{table.source}, row {table.rows[twins.idxmax()]} repeats a company and date with other values. "
            "Export it with indfmt, datafmt, popsrc and consol, which show the standard statement."
        )


def _accounts(table: Table, options: Options) -> Reading:
    quarterly = bool(
        table.find("fyearq", "fqtr", "curcdq") or (table.find("rdq") and not table.find("fyear"))
    )
    columns = [table.require(name) for name in options.columns] or [
        name
        for name in table.names
        if key(name) not in _NO_ITEMS and any(map(cells.is_number, table.sample(name)))
    ]
    keys = _frame(table, (*compustat.QUARTER_COLUMNS, "curcd", "lpermno", "linktype", "linkprim"))
    values = pd.DataFrame({name.lower(): table.numbers(name) for name in columns}, index=keys.index)
    rows = compustat.standard(keys.join(values[values.columns.difference(keys.columns)]))
    source, span = "ccm" if "lpermno" in keys else "comp", "quarterly" if quarterly else "annual"
    rows = compustat.primary(rows) if source == "ccm" else rows
    _refuse_twins(table, rows.drop_duplicates())
    names = {f"{source}/{span}/{item}": item for item in values}
    tables = {
        name: compustat.item_facts(name, rows, item, "Q" if quarterly else "Y")
        for name, item in names.items()
    }
    if not any(map(len, tables.values())):
        raise NotDataError(f"{table.source} holds no values in Compustat's standard format and US dollars.")
    left_out = len(keys) - len(rows)
    return Reading(
        _named(options, source, tables),
        f"Compustat {span} fundamentals, by {'permno' if source == 'ccm' else 'gvkey'}",
        "Each value is known on its report date (rdq), or else six months after its fiscal period.",
        (f"{left_out:,} rows in other formats, currencies or links were left out.",) * bool(left_out),
    )
