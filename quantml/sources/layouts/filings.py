"""One row for each 10-Q or 10-K, as pystock-crawler writes them, with the day each was first seen."""

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.facts import build
from quantml.facts.releases import fiscal_ends
from quantml.facts.table import Facts, Info
from quantml.sources.layouts.records import known_column
from quantml.sources.options import Options, Reading
from quantml.sources.table import Table, key
from quantml.sources.upload import Upload

_BALANCES = ("assets", "cur_assets", "cur_liab", "cash", "equity")
_INCOMES = ("revenues", "op_income", "net_income")
_PER_SHARE = ("eps_basic", "eps_diluted", "dividend")
_CASH_FLOWS = ("cash_flow_op", "cash_flow_inv", "cash_flow_fin")
_KEY = ["entity", "period", "known_at"]
_LAYOUT = (
    "A period is the calendar quarter or year in which the fiscal one ends. Fourth-quarter income is the "
    "year's less three quarters; figures per share have none. Cash flows (_ytd) run from the start of the "
    "fiscal year."
)


def read(upload: Upload, options: Options) -> Reading | None:
    """Quarterly and yearly figures apart, since a 10-K's income covers four quarters."""
    if not {"symbol", "enddate", "periodfocus"} <= set(map(key, upload.header(options))):
        return None
    table = upload.table(options)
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
            fourth = _fourth_quarters(name, rows[~yearly], rows[yearly]) if name in _INCOMES else rows[:0]
            fields[name] = _facts(name, "Q", pd.concat([rows[~yearly], fourth]))
        if name not in _BALANCES:
            fields[f"annual/{name}"] = _facts(name, "Y", rows[yearly])
    dropped = (
        f"{len(reports) - len(possible):,} reports were seen before their period ended, and are left out."
    )
    return Reading(
        options.named(upload.stem, {name: facts for name, facts in fields.items() if len(facts)}),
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
    return build.from_columns(name, freq, period, rows["known_at"], rows["value"], Info(), rows["entity"])


def _fourth_quarters(name: str, quarters: pd.DataFrame, years: pd.DataFrame) -> pd.DataFrame:
    """Each year less its first three quarters, as those stood when the year was filed."""
    known = _facts(name, "Q", quarters)
    entity = pd.Index(known.entities).get_indexer(years["entity"].to_numpy())
    earlier = periods.period_end(periods.period_number(years["period"], "Q")[:, None] - [1, 2, 3], "Q")
    first_three = known.lookup(entity[:, None], earlier, years["known_at"].to_numpy()[:, None]).sum(axis=1)
    return years.assign(value=years["value"] - first_three)
