"""Which of WRDS's tables and columns stand behind each name."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from quantml.errors import UnknownNameError, suggest
from quantml.facts.table import Facts
from quantml.sources.wrds import compustat, delistings, resuming, securities, stocks
from quantml.sources.wrds.server import Server

Stream = Callable[[str, Sequence[str], str], Iterator[pd.DataFrame]]  # of a table, columns and date column

_HISTORY = {
    "crsp": (
        "crsp.stksecurityinfohist",
        ["permno", "secinfostartdt", "secinfoenddt", "siccd", "ticker", "shareclass", *securities.CIZ_COMMON],
    ),
    "crsp_legacy": (
        "crsp.msenames",
        ["permno", "namedt", "nameendt", "siccd", "ticker", "shrcls", *securities.LEGACY_COMMON],
    ),
}
_SP500 = {
    "crsp": ("crsp.dsp500list_v2", ["permno", "mbrstartdt", "mbrenddt"]),
    "crsp_legacy": ("crsp.dsp500list", ["permno", "start", "ending"]),
}
_LINKS = ("crsp.ccmxpf_lnkhist", compustat.LINK_COLUMNS)
_ACCOUNTS = {
    "annual": ("comp.funda", compustat.ANNUAL_COLUMNS),
    "quarterly": ("comp.fundq", compustat.QUARTER_COLUMNS),
}


def download(server: Server, name: str, kept: Path) -> dict[str, Facts]:
    """The facts behind a well-formed name, and all others that come from the same tables.

    `kept` is the folder for the finished years of a daily file.
    """
    match name.split("/"):
        case ["ccm", "permno"]:
            return {name: compustat.permnos(name, compustat.links(server.read(*_LINKS)))}
        case ["comp" | "ccm" as source, span, item]:
            return {name: _accounts(server, name, span, item, by_permno=source == "ccm")}
        case [source, "sp500"]:
            return securities.sp500(source, server.read(*_SP500[source]))
        case [source, "common" | "exchange" | "sic" | "permno"]:
            return securities.tables(source, securities.history(server.read(*_HISTORY[source])))
    prefix, source = name.rpartition("/")[0], name.partition("/")[0]
    history = securities.history(server.read(*_HISTORY[source]))
    read = _ciz if source == "crsp" else _legacy
    if prefix == source:
        return read(server, server.stream, prefix, "M", history)
    return read(server, partial(resuming.by_year, server, kept=kept), prefix, "D", history)


def _ciz(server: Server, stream: Stream, prefix: str, freq: str, history: pd.DataFrame) -> dict[str, Facts]:
    gone = server.read("crsp.stkdelists", ["permno", "deldlydt", "delret", "delactiontype", "delreasontype"])
    table, stem = ("crsp.msf_v2", "mth") if freq == "M" else ("crsp.dsf_v2", "dly")
    columns = ["permno", *(stem + column for column in ("caldt", "ret", "prc", "cap", "vol", "delflg"))]
    batches = stream(table, columns, f"{stem}caldt")
    return stocks.tables(prefix, freq, batches, lambda flagged: delistings.ciz(gone, flagged, history, freq))


def _legacy(
    server: Server, stream: Stream, prefix: str, freq: str, history: pd.DataFrame
) -> dict[str, Facts]:
    stem = f"crsp.{freq.lower()}"
    gone = server.read(f"{stem}sedelist", ["permno", "dlstdt", "dlstcd", "dlret", "dlpdt"])
    batches = stream(f"{stem}sf", ["permno", "date", "ret", "prc", "shrout", "vol"], "date")
    return stocks.tables(prefix, freq, batches, lambda _: delistings.legacy(gone, history, freq))


def _accounts(server: Server, name: str, span: str, wanted: str, by_permno: bool) -> Facts:
    table, keys = _ACCOUNTS[span]
    # Only the server's own spelling of a column goes into a query.
    items = [column for column in server.numeric_columns(table) if column not in keys]
    if wanted not in items:
        raise UnknownNameError(f"{table} has no numeric item {wanted!r}.{suggest(wanted, items)}")
    item = items[items.index(wanted)]
    rows = compustat.standard(server.read(table, [*keys, item]))
    if span == "annual":
        rows = compustat.with_report_dates(rows, server.read(*_ACCOUNTS["quarterly"]))
    linked = compustat.links(server.read(*_LINKS)) if by_permno else None
    return compustat.item_facts(name, rows, item, "Y" if span == "annual" else "Q", linked)
