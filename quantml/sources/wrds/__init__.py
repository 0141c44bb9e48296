"""CRSP and Compustat, from WRDS's PostgreSQL server. `exports` reads the same data from web downloads."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from quantml.errors import FetchError, UnknownNameError, suggest

if TYPE_CHECKING:
    from quantml.facts.store import Store
    from quantml.facts.table import Facts

_TRADED = ("returns", "delisting", "price", "cap", "volume")
_CRSP = (*_TRADED, *(f"daily/{field}" for field in _TRADED), "common", "exchange", "sic", "permno", "sp500")
_ITEMS = {
    "annual": ("at", "ceq", "seq", "lt", "dltt", "sale", "cogs", "ib", "ni", "oancf", "capx"),
    "quarterly": ("atq", "ceqq", "seqq", "ltq", "saleq", "ibq", "niq", "epspxq", "oancfy", "capxy"),
}
NAMES = (
    *(f"{source}/{field}" for source in ("crsp", "crsp_legacy") for field in _CRSP),
    *(f"{source}/{span}/{item}" for source in ("comp", "ccm") for span in _ITEMS for item in _ITEMS[span]),
    "ccm/permno",
)


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """The facts behind one of `NAMES` or any other Compustat item, with all that come from the same tables.

    The whole history is read whatever `store` holds, since both publishers correct old values.
    """
    if name not in NAMES and not re.fullmatch(r"(comp|ccm)/(annual|quarterly)/[a-z0-9_]+", name):
        raise UnknownNameError(
            f"WRDS has no {name!r}.{suggest(name, NAMES)} Names are like crsp/returns, crsp/daily/price, "
            "comp/annual/ceq and ccm/quarterly/ibq."
        )
    from quantml.sources.wrds import queries, server

    with server.connect() as connection:
        downloaded = queries.download(connection, name, store.path / ".downloads")
    tables = {found: facts for found, facts in downloaded.items() if len(facts)}
    if name not in tables:
        raise FetchError(
            f"WRDS has no values for {name}. Check the name, and QUANTML_WRDS_START if it is set."
        )
    return tables
