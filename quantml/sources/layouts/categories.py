"""Dated categories, such as sectors, written as text. Each holds from its date until the entity's next."""

import re
from dataclasses import replace
from hashlib import sha256

import numpy as np

from quantml.errors import InputError
from quantml.facts.build import from_columns
from quantml.facts.table import LABEL, Facts, Info
from quantml.sources import cells
from quantml.sources.layouts.records import ENTITIES, date_column, entity_column, known_column
from quantml.sources.layouts.shapes import tidy_table
from quantml.sources.options import Options, Reading
from quantml.sources.table import Table, key
from quantml.sources.upload import Upload

_NAMES = re.compile(r"sector|industry|category|group|rating|region|exchange|country|class|gics")
_ENDS = ("end", "end_date", "to", "thru", "valid_to", "until")


def read(upload: Upload, options: Options) -> Reading | None:
    """Read a table of ids, dates and text: one with --kind category, or with a sector or the like alone."""
    if options.kind not in (None, "category"):
        return None
    if options.kind is None and not any(_NAMES.search(key(name)) for name in upload.header(options)):
        return None
    table = tidy_table(upload, options)
    entity = entity_column(table)
    samples = {name: table.sample(name) for name in table.names if name != entity}
    dated = [name for name, sample in samples.items() if sample and all(map(cells.is_date, sample))]
    texts = [
        name
        for name, sample in samples.items()
        if name not in dated and not all(map(cells.is_number, sample))
    ]
    names = [table.require(name) for name in options.columns] or [
        name for name in texts if _NAMES.search(key(name))
    ]
    if options.kind is None:
        others = {name for name, sample in samples.items() if sample} - {*dated, *texts}
        is_spells = table.find(*_ENDS) is not None  # of an index's members, unless the user says otherwise
        if entity is None or not dated or not names or others or is_spells:
            return None
    names = names or [name for name in texts if key(name) not in map(key, ENTITIES)]
    if entity is None or not dated or not names:
        raise InputError(
            f"{upload.name} needs a column of ids, one of the dates from which each row holds, and one of "
            "categories. Name them with --entity-column, --date-column and --column."
        )
    fields = {re.sub(r"[/\\\s]+", "_", name): _facts(table, entity, name, dated) for name in names}
    timing = "Each category is known from its date, and holds until the entity's next."
    remark = "Categories are stored as numeric codes; data.facts(NAME) shows the label of each."
    return Reading(options.named(upload.stem, fields), "dated categories", timing, (remark,))


def _facts(table: Table, entity: str, name: str, dated: list[str]) -> Facts:
    known = known_column(table)
    period = table.dates(date_column(table) if dated != [known] else dated[0])
    known_at = period if known is None else np.maximum(table.dates(known, intraday=True), period)
    labels = table.ids(name, allow_missing=True)
    # A code depends on its label alone, so that files imported at different times agree.
    codes = {str(text): int(sha256(str(text).encode()).hexdigest()[:10], 16) for text in labels.categories}
    info = Info("state", "close", extra={f"{LABEL}{code}": text for text, code in codes.items()})
    value = np.array([*codes.values(), np.nan])[labels.codes]
    facts = from_columns(name, "D", period, known_at, value, info, table.ids(entity))
    return facts if known is None else replace(facts, info=replace(info, timing="published"))
