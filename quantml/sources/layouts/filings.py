"""One row for each 10-Q or 10-K, as pystock-crawler writes them, with the day each was first seen."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.errors import InputError
from quantml.facts import build
from quantml.facts.merge import merge, overwrite
from quantml.facts.releases import FILINGS, fiscal_ends
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info
from quantml.inputs.labels import entity_positions
from quantml.sources.layouts.records import known_column
from quantml.sources.options import Options, Reading
from quantml.sources.pooling import Piece
from quantml.sources.table import Table, key
from quantml.sources.upload import Upload

_BALANCES = ("assets", "cur_assets", "cur_liab", "cash", "equity")
_INCOMES = ("revenues", "op_income", "net_income")
_PER_SHARE = ("eps_basic", "eps_diluted", "dividend")
_CASH_FLOWS = ("cash_flow_op", "cash_flow_inv", "cash_flow_fin")
_YEAR_END = "annual/end_month"
_KEY = ["entity", "period", "known_at"]
_LAYOUT = (
    "A period is the calendar quarter or year in which the fiscal one ends. Fourth-quarter income is the "
    "year's less three quarters; figures per share have none. Cash flows (_ytd) run from the start of the "
    "fiscal year."
)


def read(upload: Upload, options: Options) -> Piece | None:
    """Recognise a table of reports."""
    if not {"symbol", "enddate", "periodfocus"} <= set(map(key, upload.header(options))):
        return None
    return Piece(upload.table(options), upload.stem, _read)


def _read(table: Table, stem: str) -> Reading:
    """Keep quarterly and yearly figures apart, since a 10-K's income covers four quarters."""
    options = table.options
    reports = _reports(table)
    possible = reports[reports["ended"] <= reports["known_at"]]
    yearly = possible["is_year"]
    wanted = {key(table.require(name)) for name in options.columns}
    fields = {}
    for name in (*_BALANCES, *_INCOMES, *_PER_SHARE, *_CASH_FLOWS):
        if (column := table.find(name)) is None or (wanted and key(name) not in wanted):
            continue
        rows = possible.assign(value=table.numbers(column)[possible.index])
        if name in _BALANCES + _CASH_FLOWS:
            fields[name + "_ytd" * (name in _CASH_FLOWS)] = _facts(name, "Q", rows)
        else:
            fields[name] = _facts(name, "Q", rows[~yearly])
        if name not in _BALANCES:
            fields[f"annual/{name}"] = _facts(name, "Y", rows[yearly])
    if not fields.keys().isdisjoint(_INCOMES):
        years = possible[yearly]
        months = periods.period_number(years["period"].to_numpy(), "M") % 12 + 1
        fields[_YEAR_END] = _facts(_YEAR_END, "Y", years.assign(value=months))
    dropped = (
        f"{len(reports) - len(possible):,} reports were seen before their period ended, and are left out."
    )
    return Reading(
        replace(options, as_prefix=options.as_prefix or _YEAR_END in fields).named(
            stem, {name: facts for name, facts in fields.items() if len(facts)}
        ),
        "company filings",
        "Each figure is known from the day its report was first seen. An amendment is a revision.",
        (_LAYOUT, dropped) if len(possible) < len(reports) else (_LAYOUT,),
    )


def _reports(table: Table) -> pd.DataFrame:
    known, amend = known_column(table), table.find("amend")
    if known is None:
        raise InputError(
            f"{table.source} does not say when each report was filed. Name that column with --known-column."
        )
    ended = table.dates(table.require("end_date"))
    return pd.DataFrame(
        {
            "entity": table.ids(table.require("symbol")),
            "ended": ended,
            "period": fiscal_ends(ended, are_ends=True),
            "known_at": table.dates(known, intraday=True),
            "is_year": table.ids(table.require("period_focus"), allow_missing=True).isin(["FY", "fy"]),
            "amend": 0 if amend is None else np.nan_to_num(table.numbers(amend)),
        }
    )


def _facts(name: str, freq: str, rows: pd.DataFrame) -> Facts:
    """Of one day's reports on a period, an amendment counts; others that disagree say nothing."""
    rows = rows.assign(period=periods.end_of(rows["period"].to_numpy(), freq)).dropna(subset="value")
    rows = rows[rows["amend"] == rows.groupby(_KEY, observed=True)["amend"].transform("max")]
    rows = rows.drop_duplicates([*_KEY, "value"]).drop_duplicates(_KEY, keep=False)
    period = rows["period"].to_numpy()
    info = Info(extra={FILINGS: True})
    return build.from_columns(name, freq, period, rows["known_at"], rows["value"], info, rows["entity"])


def with_fourth_quarters(tables: Mapping[str, Facts], store: Store, overwriting: bool) -> dict[str, Facts]:
    """Add the fourth quarters that new filings complete. A year's other reports may be in the store."""

    def whole(name: str) -> Facts | None:
        new, stored = tables.get(name), store.read(name) if name in store else None
        if new is None or stored is None:
            return stored if new is None else new
        return overwrite(stored, new) if overwriting else merge(name, stored, new, periods.today())

    completed = dict(tables)
    filed = [name.rpartition("/") for name, facts in tables.items() if facts.info.extra.get(FILINGS)]
    incomes = {
        (folder.removesuffix("/annual"), field): None
        for folder, _, field in filed
        if folder and field in _INCOMES
    }
    for prefix, field in incomes:
        name = f"{prefix}/{field}"
        if (ends := whole(f"{prefix}/{_YEAR_END}")) is None:
            continue
        quarters, years = whole(name), whole(f"{prefix}/annual/{field}")
        if quarters is not None and years is not None:
            fourth = _fourth_quarters(name, quarters, years, ends)
            if overwriting:  # which replaces whole entities
                fourth = fourth.take((_codes(tables.get(name, fourth), fourth) >= 0) & (name in tables))
            completed[name] = build.stack([tables[name], fourth], fourth.info) if name in tables else fourth
    return {name: facts for name, facts in completed.items() if name in tables or len(facts)}


def _codes(among: Facts, rows: Facts) -> Days:
    """Each row's entity as a position among another table's, or -1."""
    return entity_positions(pd.Index(among.entities), pd.Index(rows.entities))[rows.entity]


def _fourth_quarters(name: str, quarters: Facts, years: Facts, ends: Facts) -> Facts:
    """Each year less its first three quarters, as those stood when the year was filed.

    A year that is filed again with the same total leaves no row. It shows in that all three are restated.
    """
    dated = replace(quarters, value=quarters.known_at.astype(float))

    def places(years: Facts) -> tuple[Days, Days, Days, Days]:
        month = np.nan_to_num(ends.lookup(_codes(ends, years), years.period, years.known_at)).astype(int)
        last = 4 * periods.period_number(years.period, "Y") + (month - 1) // 3
        all_four = periods.period_end(last[:, None] - [3, 2, 1, 0], "Q")
        return month, _codes(quarters, years), all_four[:, :3], all_four[:, 3]

    _, entity, earlier, _ = places(years)
    restated_at = dated.lookup(entity[:, None], earlier, periods.NEVER)
    is_refiled = (np.ptp(restated_at, axis=1) == 0) & (restated_at[:, 0] > years.known_at)
    is_refiled &= years.in_force(periods.NEVER)
    refiled = replace(years.take(is_refiled), known_at=restated_at[is_refiled, 0].astype(np.int32))
    years = build.concatenate([years, refiled], years.info)
    month, entity, earlier, period = places(years)
    first_three = quarters.lookup(entity[:, None], earlier, years.known_at[:, None]).sum(axis=1)
    reported_at = dated.lookup(entity, period, years.known_at)
    rows = (month > 0) & ~np.isnan(first_three) & (reported_at != years.known_at)
    ids = pd.Categorical.from_codes(years.entity[rows], years.entities)
    value = (years.value - first_three)[rows]
    return build.from_columns(name, "Q", period[rows], years.known_at[rows], value, quarters.info, ids)
