"""What is held now, from a file as a broker or a spreadsheet saves it."""

import os
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError
from quantml.live import positions
from quantml.live.positions import Listing
from quantml.sources.cells import cell_text, is_number
from quantml.sources.table import Table, key
from quantml.sources.upload import Options, Upload

HoldingsSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series | Mapping[Any, float]

_MOST_GROSS = 5  # bare weights that add up to more than this may be percentages or money


@dataclass(frozen=True, eq=False)
class Holdings:
    """Shares of wealth by asset, without cash; the wealth, if money was given; notes; and any prices."""

    weights: pd.Series
    wealth: float | None
    notes: list[str]
    prices: pd.Series


def read(source: HoldingsSource, decimal: str | None = None) -> Listing:
    """Read a file, a frame or weights by asset into a table of cells."""
    options = Options(decimal=decimal)
    if isinstance(source, str | os.PathLike):
        return positions.read_file(Upload.from_path(Path(source).expanduser()), options)
    rows: list[list[Any]]
    if isinstance(source, Mapping | pd.Series):
        rows = [["asset", "weight"], *([list(item) for item in source.items()] or [["cash", 1]])]
    elif isinstance(source, pd.DataFrame):
        frame = source if isinstance(source.index, pd.RangeIndex) else source.reset_index()
        rows = [list(frame.columns), *frame.to_numpy(object).tolist()]
    else:
        raise InputError(f"holdings takes a file, a frame or a dict, not a {type(source).__name__}.")
    return Listing(Table.from_rows("holdings", rows, options), positions.alone(rows))


def interpret(listing: Listing, known: Mapping[str, Hashable], prices: pd.Series | None = None) -> Holdings:
    """Return the holdings in a listing. `known` gives the study's asset for each way of spelling one.

    `prices` serve where the listing shows none.
    """
    table, prices = listing.table, pd.Series(dtype=float) if prices is None else prices
    amount, weight, shares, price = sizes = [
        positions.column(table, spellings)
        for spellings in (positions.AMOUNT, positions.WEIGHT, positions.SHARES, positions.PRICE)
    ]
    ids = positions.column(table, positions.ASSET) or next(
        (name for name in table.names if name not in sizes), None
    )
    if ids is None or not (amount or weight or (shares and (price or len(prices)))):
        raise positions.no_columns(table.source)
    table, labels = _positions(listing, ids, known)
    is_cash = _cash_rows(table.source, labels, known)
    assets = _assets(labels, known)
    if amount or not weight:
        if amount or price:
            values = _amounts(table, amount, shares, price, is_cash)
        else:
            values = _valued(table, shares, assets, prices, is_cash)
        prices = _with_own_prices(prices, table, shares, price, pd.Series(values, assets).mask(is_cash))
        wealth = scale = float(values.sum())
        reading = f"money, {wealth:,.2f} in all" + ("" if is_cash.any() else ", as no row names any cash")
    else:
        values, wealth = _numbers(table, weight), None
        scale = _weight_scale(table, weight, values, bool(is_cash.any()))
        reading = "percentages" if scale == 100 else "shares of wealth"
    weights = pd.Series(values / scale, assets)[~is_cash].groupby(level=0, sort=False).sum()
    notes = [f"{table.source} is read as {reading}; {1 - weights.sum():z.1%} is in cash.", *listing.remarks]
    if unknown := [asset for asset in weights.index[weights != 0] if str(asset) not in known]:
        notes.append(
            f"{len(unknown)} of {len(weights)} holdings are not in the study's data, and are sold: "
            f"{', '.join(unknown[:10])}{', ...' if len(unknown) > 10 else ''}. "
            f"Its ids look like {next(iter(known))}."
        )
    return Holdings(weights, wealth, notes, prices)


def _positions(listing: Listing, ids: str, known: Mapping[str, Hashable]) -> tuple[Table, list[str]]:
    """The table without its totals, and each row's label. An asset with no size is not taken for a note."""
    table = positions.with_cash_named(listing.table, ids, {spelling.casefold() for spelling in known})
    rows = zip(*(column.to_pylist() for column in table.columns.values()), strict=True)
    has_number = np.array([any(map(is_number, row)) for row in rows], bool)  # a row of units has none
    table = table.take(has_number | (table.ids(ids, allow_missing=True).codes >= 0))
    labels = [str(label).strip("\0") for label in table.ids(ids)]
    if not labels:
        raise InputError(f"{table.source} lists no holdings. If all is in cash, add the row cash,100%.")
    has_cash = any(positions.CASH.fullmatch(key(label)) for label in labels)
    for label, asset in zip(listing.alone, _assets(listing.alone, known), strict=True):
        if str(asset) in known or (positions.CASH.fullmatch(key(label)) and not has_cash):
            raise InputError(f"{table.source} gives no size for {label!r}. Fill it in, or remove the row.")
    keep = [label in known or not positions.TOTAL.fullmatch(key(label)) for label in labels]
    return table.take(np.array(keep)), list(compress(labels, keep))


def _assets(labels: list[str], known: Mapping[str, Hashable]) -> pd.Index:
    """The asset that each label names, whatever its letter case and leading zeros; else the label itself."""
    loose = {spelling.casefold().lstrip("0"): asset for spelling, asset in known.items()}
    return pd.Index(
        [known.get(label, loose.get(label.casefold().lstrip("0"), label)) for label in labels], dtype=object
    )


def _cash_rows(source: str, labels: list[str], known: Mapping[str, Hashable]) -> Mask:
    """Which rows are cash. A firm's ticker may be CASH too."""
    like_cash = np.array([bool(positions.CASH.fullmatch(key(label))) for label in labels], dtype=bool)
    is_asset = np.array([label in known for label in labels], dtype=bool)
    if (like_cash & is_asset).any() and not (like_cash & ~is_asset).any():
        raise InputError(
            f"{source} holds {labels[(like_cash & is_asset).argmax()]!r}, which may be cash or the asset "
            "of that name. Put the cash, even if it is 0, in a row named 'Cash balance'."
        )
    return like_cash & ~is_asset


def _numbers(table: Table, column: str, spared: Mask | bool = False) -> Floats:
    values = table.numbers(column)
    lacking = ~np.isfinite(values) & ~np.asarray(spared)
    if lacking.any():
        raise InputError(
            f"{table.where(column)(int(lacking.argmax()))} has no number. Fill it in, or remove the row."
        )
    return values


def _amounts(table: Table, amount: str | None, shares: Any, price: Any, is_cash: Mask) -> Floats:
    if amount is None:
        values = _numbers(table, shares) * np.nan_to_num(_numbers(table, price, spared=is_cash), nan=1)
    else:
        values = _with_stray_cash(table, _numbers(table, amount, spared=is_cash), amount)
        if _has_percent_signs(table, amount) or (not is_cash.any() and np.abs(values).sum() <= _MOST_GROSS):
            raise InputError(f"{table.where(amount)(-1)} looks like weights, not money. Name it 'weight'.")
    return _with_wealth(table, values)


def _with_stray_cash(table: Table, values: Floats, amount: str) -> Floats:
    """Fill in cash that is its row's only sum of money but in another column, as at Fidelity."""
    values = values.copy()
    for row in np.flatnonzero(~np.isfinite(values)):
        cells = {name: cell_text(column[row].as_py()) for name, column in table.columns.items()}
        sums = [name for name, cell in cells.items() if is_number(cell) and re.search("[$€£]", cell)]
        values[row] = _numbers(
            table.take(np.arange(len(table)) == row), sums[0] if len(sums) == 1 else amount
        )[0]
    return values


def _valued(table: Table, shares: Any, assets: pd.Index, prices: pd.Series, is_cash: Mask) -> Floats:
    """Shares at the known prices. Those of cash are money."""
    unit = np.where(is_cash, 1, prices.rename(str).reindex(assets.map(str)))
    if np.isnan(unit).any():
        raise InputError(
            f"{table.source} holds shares of {assets[np.isnan(unit)][0]!r}, whose price is not known. Add a "
            "column named 'price' or 'value'."
        )
    return _with_wealth(table, _numbers(table, shares) * unit)


def _with_own_prices(
    prices: pd.Series, table: Table, shares: str | None, price: str | None, values: pd.Series
) -> pd.Series:
    """The prices, with the listing's own in their place, so that selling a position sells all its shares."""
    with suppress(InputError):  # beside a value, these columns may hold anything
        if shares:
            prices = pd.concat([prices, values / pd.Series(table.numbers(shares), values.index)])
        elif price:
            prices = pd.concat([prices, pd.Series(table.numbers(price), values.index)[values.notna()]])
    return prices[(prices > 0) & (prices < np.inf)].groupby(str, sort=False).last()


def _with_wealth(table: Table, values: Floats) -> Floats:
    if values.sum() <= 0:
        raise InputError(
            f"{table.source} adds up to {values.sum():,.2f}. Add a row for cash, short proceeds included."
        )
    return values


def _has_percent_signs(table: Table, column: str) -> bool:
    return any("%" in cell for cell in table.sample(column))


def _weight_scale(table: Table, column: str, values: Floats, has_cash: bool) -> int:
    """What the whole of wealth counts as: 1 or 100."""
    total, gross = values.sum(), np.abs(values).sum()
    if _has_percent_signs(table, column) or abs(total - 1) < 0.01:
        scale = 1
    elif positions.PERCENT.search(column) or abs(total - 100) < 1:
        scale = 100
    elif gross <= _MOST_GROSS:
        scale = 1
    else:
        raise InputError(
            f"{table.where(column)(-1)} adds up to {total:,g}, which is neither 1 nor 100. Write "
            "percentages with a % sign, or name the column 'value' if it holds money."
        )
    if has_cash and abs(total / scale - 1) > 0.02:
        raise InputError(
            f"{table.where(column)(-1)} adds up to {total / scale:.1%} with its cash. Correct it, or "
            "remove the cash row to have the rest taken as cash."
        )
    return scale
