"""The SEC's XBRL company facts, as panels by CIK in which each figure is known from its filing date.

1. Every fiscal quarter gets a calendar quarter, counted from the start of its fiscal year.
2. Quarters that a firm reports only within a year-to-date sum are derived from what was filed by then.
3. Where two dates share a period, a fiscal quarter's end beats any other date, and then the later date wins.

Each step reads only earlier filings, so a later download repeats what an earlier one said.
"""

import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days
from quantml.errors import FetchError, UnknownNameError
from quantml.facts import build
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info
from quantml.sources import web
from quantml.sources.offline import require_online
from quantml.sources.upload import NotDataError, Options, Reading, Upload

SITE = web.Site("the SEC", "QUANTML_SEC_URL", "https://data.sec.gov/api/xbrl/companyfacts", interval=0.12)
NAMES: list[str] = []  # tags are known only from a company's filings

_QUARTER = (77, 120)  # days: from 12 to 17 weeks
_YEAR = (350, 380)
_QUARTER_DAYS = 365.25 / 4
_PLAIN_UNITS = ("USD", "USD/shares", "shares", "pure")
_NOT_A_SUM = re.compile(r"Average|Maximum|Minimum|Highest|Lowest|PerShare|PerUnit")
_LONGEST_TAG = 160  # leaves room in a name for its prefix and unit
_TIMING = "Each figure is known from the day of its filing, and a restatement from the day of its own."
_PERIODS = (
    "SEC figures are listed under the calendar quarter or year that is nearest to the firm's fiscal one."
)


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """All the facts of the company sec/CIK, or of every company in a stored panel such as sec/Assets."""
    company = re.fullmatch(r"sec/(?:CIK)?(\d{1,10})", name, re.IGNORECASE)
    if company is None and name not in store:
        raise UnknownNameError(
            f"{name} is not stored, and the SEC serves its facts by company. Fetch each by its CIK, as in "
            "`quantml fetch sec/320193`; `quantml list` then shows the tags."
        )
    ciks = [company[1]] if company else list(store.read(name).to_frame().get("entity", pd.Series()).unique())
    parts = defaultdict(list)
    for cik in ciks:
        for field, facts in _download(f"CIK{cik:0>10}.json").items():
            parts[field].append(facts)
    return {field: build.stack(panels, panels[0].info) for field, panels in parts.items()}


def _download(file: str) -> dict[str, Facts]:
    require_online(SITE.label)
    contact = os.environ.get("QUANTML_SEC_CONTACT", "").strip()
    if "@" not in contact or not contact.isascii():
        raise FetchError(
            "The SEC serves only programs that say who runs them. Set QUANTML_SEC_CONTACT to your name and "
            "e-mail address, in ASCII, such as 'Ann Lee ann@example.com'."
        )
    body = SITE.get(file, agent=contact)
    with SITE.parsing(file):
        return dict(_read(Upload.from_bytes(file, body), Options()).facts)


def read(upload: Upload, options: Options) -> Reading | None:
    """One company's companyfacts file."""
    mine = upload.format == "json" and '"facts"' in upload.head and '"cik"' in upload.head
    return _read(upload, options) if mine else None


def _read(upload: Upload, options: Options) -> Reading:
    with web.well_formed(upload.name, "the SEC's"):
        company = json.loads(upload.text)
        cik, (filed, labels) = int(company["cik"]), _filed(upload.name, company["facts"])
    fields = {}
    rows = _by_period(filed)
    columns = [rows[column].to_numpy() for column in ("period", "filed", "value")]
    for (field, freq), at in rows.groupby(["field", "freq"]).indices.items():
        info = Info(description=labels[field], notes=(_PERIODS,))
        period, known_at, value = (column[at] for column in columns)
        name = f"annual/{field}" if freq == "Y" else field
        fields[name] = build.from_columns(name, freq, period, known_at, value, info, np.full(len(at), cik))
    layout = f"The SEC's company facts for {company.get('entityName')}, CIK {cik}"
    return Reading(options.named("sec", fields), layout, _TIMING, (_PERIODS,))


def _filed(file: str, taxonomies: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Every figure in the order of filing, and each field's label. `days` is 0 for a balance."""
    records, labels = [], {}
    for taxonomy, tags in taxonomies.items():
        for tag, concept in tags.items():
            for unit, field in _fields(taxonomy, tag, concept["units"]).items():
                labels[field] = f"{concept.get('label') or tag} ({unit})"
                sums = bool(re.fullmatch("[A-Z]{3}", unit)) and not _NOT_A_SUM.search(tag)
                records += [
                    (field, sums, f.get("start"), f["end"], f["filed"], f["accn"], f["form"], float(f["val"]))
                    for f in concept["units"][unit]
                ]
    if not records:
        raise NotDataError(f"{file} holds no facts: the company has filed none in XBRL.")
    rows = pd.DataFrame(records, columns=["field", "sums", "start", "end", "filed", "accn", "form", "value"])
    # Filers' typing errors reach years such as 3019.
    mistyped = [
        rows[column].astype(str).str.match(r"(?!19|20)\d{4}-", na=False) for column in ("start", "end")
    ]
    rows = rows[~(mistyped[0] | mistyped[1])].copy()
    for column in ("start", "end", "filed"):
        rows[column] = periods.to_days(rows[column], f"{file}: {column}", allow_missing=column == "start")
    rows["days"] = np.where(rows["start"] == NEVER, 0, rows["end"] - rows["start"] + 1)
    # What ends after its filing is a plan, and twelve months in a quarterly report are no fiscal year.
    trailing = rows["days"].between(*_YEAR) & rows["form"].str.startswith("10-Q")
    rows = rows[(rows["end"] <= rows["filed"]) & ~trailing]
    return rows.sort_values(["filed", "accn"], kind="stable"), labels


def _fields(taxonomy: str, tag: str, units: dict[str, list[dict[str, Any]]]) -> dict[str, str]:
    """A field for each unit of a tag, so that no panel mixes currencies."""
    if len(tag) > _LONGEST_TAG:
        tag = f"{tag[:_LONGEST_TAG]}_{zlib.crc32(tag.encode()):08x}"
    field = f"ifrs/{tag}" if taxonomy.startswith("ifrs") else tag
    usual = [unit for unit in _PLAIN_UNITS if units.get(unit)]
    plain = min(usual, key=lambda unit: min(fact["filed"] for fact in units[unit]), default=None)
    slugs = {unit: unit[:3] if re.match(r"[A-Z]{3}(/|$)", unit) else unit.lower() for unit in units}
    return {
        unit: field if unit == plain else f"{field}/{slugs[unit].replace('/', '_')[:12]}" for unit in units
    }


def _by_period(filed: pd.DataFrame) -> pd.DataFrame:
    """One row for each field, frequency, period and filing date."""
    reported = filed[(filed["days"] == 0) | filed["days"].between(*_QUARTER)]
    derived = pd.DataFrame(_derived(filed), columns=["field", "end", "filed", "value"])
    first_reported = reported.groupby(["field", "end"])["filed"].min().rename("reported_at")
    derived = derived[~(derived.join(first_reported, on=["field", "end"])["reported_at"] <= derived["filed"])]
    parts = [(derived, "Q"), (reported, "Q"), (filed[filed["days"].between(*_YEAR)], "Y")]
    if not any(len(part) for part, _ in parts):
        raise NotDataError(
            "The company's facts hold no balance, quarter or year, so there is nothing to store."
        )
    rows = pd.concat([part.assign(freq=freq) for part, freq in parts if len(part)], ignore_index=True)
    quarter, fiscal = _quarters(filed, rows["end"].to_numpy(), rows["filed"].to_numpy())
    # A year that ends in the first quarter lies mostly in the calendar year before.
    yearly = periods.end_of(periods.period_end(quarter - 1, "Q"), "Y")
    rows["period"] = np.where(rows["freq"] == "Y", yearly, periods.period_end(quarter, "Q"))
    rows["rank"] = rows["end"] + fiscal * NEVER
    rows = rows.sort_values(["filed", "rank"], kind="stable")
    cell = ["field", "freq", "period"]
    rows = rows[rows["rank"] == rows.groupby(cell)["rank"].cummax()]
    return rows.drop_duplicates([*cell, "filed"], keep="last")


def _quarters(filed: pd.DataFrame, end: Days, known_at: Days) -> tuple[Days, Days]:
    """The number of each date's calendar quarter, and whether the date was known to end a fiscal quarter.

    Counting from the year's start keeps quarters of 12 and 16 weeks apart. Any other date, such as that of a
    share count on a cover page, goes to the last quarter that had ended.
    """
    count = np.rint(filed["days"] / _QUARTER_DAYS)
    spans = filed[count.between(1, 4) & ((filed["days"] - count * _QUARTER_DAYS).abs() < 30)]
    eve = spans["start"] - 1
    anchor = periods.period_number(eve.to_numpy() - 45, "Q")
    ends = pd.concat(
        [
            spans.assign(quarter=anchor + np.rint(spans["days"] / _QUARTER_DAYS)),
            spans.assign(end=eve, quarter=anchor, days=0),
        ]
    )
    first = ends.sort_values(["filed", "days"], ascending=[True, False]).drop_duplicates("end")
    first = first.set_index("end").reindex(end)
    fiscal = (first["filed"] <= known_at).to_numpy()
    ended = periods.period_number(end + 10, "Q") - 1
    return np.where(fiscal, first["quarter"], ended).astype(np.int64), fiscal


def _derived(filed: pd.DataFrame) -> Iterator[tuple[str, int, int, float]]:
    """(field, end, filed, value) of each quarter that is the difference of two year-to-date sums."""
    sums = filed[filed["sums"] & filed["days"].between(_QUARTER[0], _YEAR[1])]
    sums = sums.sort_values(["field", "start", "filed"], kind="stable")
    rows = sums[["field", "start", "end", "filed", "form", "value"]].itertuples(index=False)
    for (field, _), year in groupby(rows, lambda row: (row.field, row.start)):
        for end, day, value in _differences(year):
            yield field, end, day, value


def _differences(year: Iterator[Any]) -> Iterator[tuple[int, int, float]]:
    """A restated sum revises its quarter only if it is an amendment or the shorter sum was filed anew.

    Otherwise the whole year's restatement would land on one quarter.
    """
    latest: dict[int, Any] = {}
    done: set[int] = set()
    for day, rows in groupby(year, lambda row: row.filed):
        before, latest = latest, latest | {row.end: row for row in rows}
        for end, longer in latest.items():
            shorter = next((latest[e] for e in latest if _QUARTER[0] <= end - e <= _QUARTER[1]), None)
            if shorter is None:
                continue
            if end not in done or (
                longer.filed == day and (shorter.filed > before[end].filed or longer.form.endswith("/A"))
            ):
                done.add(end)
                yield end, day, longer.value - shorter.value
