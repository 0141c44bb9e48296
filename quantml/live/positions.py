"""Finding the positions in a broker's export, among its summaries, accounts and transactions."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from quantml.errors import InputError
from quantml.sources.blocks import Block
from quantml.sources.cells import MISSING, cell_text, is_figure, is_number
from quantml.sources.table import Grid, Table, key
from quantml.sources.upload import Options, Upload

# Each list is in order of preference.
ASSET = (
    "asset", "entity", "ticker", "symbol", "symbolcusip", "tickersymbol", "permno", "id", "code",
    "instrument", "security", "stock",
)  # fmt: skip
AMOUNT = (
    "marketvalue", "mktval", "mktvalue", "currentvalue", "positionvalue", "totalvalue", "endingvalue",
    "value", "amount", "balance",
)  # fmt: skip
WEIGHT = ("weight", "weights", "allocation", "ofaccount", "ofportfolio", "portfolioweight", "%")
SHARES = ("shares", "quantity", "qty", "units", "position")
PRICE = ("price", "lastprice", "marketprice", "shareprice", "markprice", "closeprice", "last", "close")
PERCENT = re.compile(r"%|percent(age)?|pct", re.IGNORECASE)
CASH = re.compile(
    r"(total|net|usd|eur|gbp|core|settled)?cash(balance|usd|eur|gbp|sweep|(and)?(cash)?[a-z]*(ents|market))?"
    r"|usd|eur|gbp|(pending|unsettled)(activity|cash|funds|transactions?|trades?|settlements?)?"
    r"|accrued(interest|dividends?|income)"
)
TOTAL = re.compile(r"(grand|account|portfolio|positions|sub)?totals?(value)?|sum|nav")
_MONEY_FUND = re.compile(r"money ?market|\bsweep\b|settlement fund|core position", re.IGNORECASE)
_TRANSACTIONS = {
    "tradedate", "settlementdate", "rundate", "transactiondate", "transactiontype", "activitydate", "action",
    "buysell",
}  # fmt: skip


class Listing(NamedTuple):
    """A table of holdings, the cells that stand alone in their rows as notes do, and what was left out."""

    table: Table
    alone: list[str]
    remarks: tuple[str, ...] = ()


def read_file(upload: Upload, options: Options) -> Listing:
    """Return the positions of all the accounts in a file, as one table."""
    for sheet in upload.sheets or [""]:
        top = upload.top(sheet)
        headers = [row for row in top if _is_header(row)]
        if header := next((row for row in headers if _names(row, ASSET)), headers[0] if headers else None):
            found = upload.blocks(replace(options, sheet=sheet), header.__eq__)
            lists = [block for block in found if _is_header(list(map(cell_text, block.header)))]
            lists = [lists[0], *(block for block in lists[1:] if _names(block.header, ASSET))]
            table = _as_one([_table(block, upload, options) for block in lists])
            left = len(found) - len(lists)
            remark = f"Tables in {upload.name} that list no positions, and are left out: {left}."
            return Listing(
                table, [cell for block in lists for cell in _lone_cells(block)], (remark,) * bool(left)
            )
    raise no_columns(upload.name)


def _table(block: Block, upload: Upload, options: Options) -> Table:
    """The table of a block, which may be an account that holds nothing."""
    if not any(column.null_count < len(column) for column in block.columns[1:]) and len(block.rows):
        block = replace(block, columns=[column[:0] for column in block.columns], rows=block.rows[:0])
    if len(block.rows):
        return block.table(upload.name, options, upload.separator)
    empty = {cell_text(name): pa.nulls(0, pa.string()) for name in block.header if name}
    return Table(upload.name, empty, block.rows, options, upload.separator)


def _lone_cells(block: Block) -> list[str]:
    return alone([block.row(row) for row in range(len(block.rows))])


def alone(rows: Grid) -> list[str]:
    """Return the cells that stand alone in their rows."""
    filled = ([text for text in map(cell_text, row) if text] for row in rows)
    return [texts[0] for texts in filled if len(texts) == 1]


def _bare(name: str) -> str:
    """A column's name without its unit."""
    bare = re.sub(r"(in)?(usd|eur|gbp)$", "", key(PERCENT.sub("", re.sub(r"[(\[].*", "", name))))
    return bare or ("%" if PERCENT.search(name) else "")


def _names(header: object, spellings: tuple[str, ...]) -> bool:
    return isinstance(header, list) and any(_bare(cell_text(cell)) in spellings for cell in header)


def _is_header(row: list[str]) -> bool:
    is_positions = _names(row, (*AMOUNT, *WEIGHT, *SHARES)) and _TRANSACTIONS.isdisjoint(map(key, row))
    return is_positions and len(row) > 1 and not any(map(is_number, row))


def column(table: Table, spellings: tuple[str, ...]) -> str | None:
    """Return the column with the first of these names, whatever its unit."""
    return next((name for spelling in spellings for name in table.names if _bare(name) == spelling), None)


def no_columns(name: str) -> InputError:
    """Return the refusal of a table that names no assets or no sizes."""
    return InputError(
        f"{name} needs a header that names the assets and their size: asset,weight for shares of wealth, "
        "asset,value for money (with a row for cash), or asset,shares,price."
    )


def _as_one(tables: list[Table]) -> Table:
    """Stack tables under the first one's names. Each must give the size in the same way."""
    first = tables[0]
    if len(tables) == 1:
        return first
    roles = {column(first, role): role for role in (ASSET, AMOUNT, WEIGHT, SHARES, PRICE)}
    size = next((role for role in (AMOUNT, WEIGHT, SHARES) if column(first, role)), SHARES)
    columns: dict[str, list[str | None]] = {name: [] for name in first.names}
    for table in tables:
        if column(table, size) is None and len(table):
            raise InputError(
                f"{table.source} lists more positions from row {table.rows[0]}, with no column like "
                f"{column(first, size)!r}. Put them in the first table, or remove them."
            )
        for name, cells in columns.items():
            own = column(table, roles[name]) if name in roles else table.find(name)
            cells += [None] * len(table) if own is None else [text or None for text in _texts(table, own)]
    stacked = {name: pa.array(cells, pa.string()) for name, cells in columns.items()}
    return replace(first, columns=stacked, rows=np.concatenate([table.rows for table in tables]))


def _texts(table: Table, name: str) -> list[str]:
    return [cell_text(cell) for cell in table.columns[name].to_pylist()]


def with_cash_named(table: Table, ids: str, known: set[str]) -> Table:
    """Return the table with an id in every row that describes itself, and money market funds as cash.

    A fund that the study trades stays an asset. `known` holds the study's ids in lower case.
    """
    labels = _texts(table, ids)
    others = [_texts(table, name) for name in table.names if name != ids]
    for row, label in enumerate(labels):
        words = [cells[row] for cells in others if not is_figure(cells[row])]
        bare = label.rstrip("*")
        if bare.casefold() in known:
            labels[row] = bare
        elif re.fullmatch(r"[A-Z]{3}XX|\w+\*\*", label) or any(map(_MONEY_FUND.search, [label, *words])):
            labels[row] = "Cash balance"
        elif label.lower() in MISSING and label.lower() != "na":
            # A column of account types may say "Cash" of any position, so a description comes first.
            described = _description(table, row) or words
            labels[row] = next(
                (w for w in described if CASH.fullmatch(key(w)) or TOTAL.fullmatch(key(w))), ""
            )
    return replace(
        table, columns=table.columns | {ids: pa.array([label or None for label in labels], pa.string())}
    )


def _description(table: Table, row: int) -> list[str]:
    name = table.find("description", "investment_name", "security_name", "security_description", "name")
    text = "" if name is None else cell_text(table.columns[name][row].as_py())
    return [] if text.lower() in MISSING else [text]
