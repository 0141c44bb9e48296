"""The names that need no download, and how to get the prices that none of them holds."""

import re
import textwrap
from typing import Any

from quantml.sources import nber, sample, sim

NAMES = (nber.NAME, *sample.NAMES, *sim.NAMES)

_DAILY = [name for name in sim.NAMES if name.startswith("sim/daily/")]
GROUPS = {
    "US recessions, as the NBER announced them": [nber.NAME],
    "Real US returns, yields and macro series, up to 2018": list(sample.NAMES),
    "A simulated stock market, monthly": [name for name in sim.NAMES if name not in _DAILY],
    "A smaller one, daily": _DAILY,
}
_TICKER = re.compile(r"(?:(?:yahoo|yfinance|yf)/)?(\^?[A-Z0-9][A-Z0-9.=-]{0,11}|[a-z]{1,5})")


def listing() -> str:
    """Every built-in name, under what it is."""
    lines = ["Built in, with no download:"]
    for what, names in GROUPS.items():
        lines.append(f"  {what}")
        lines += textwrap.wrap(
            ", ".join(names), 80, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
    return "\n".join(lines)


def prices_advice(name: str, stored: Any) -> str:
    """How to get a ticker's prices; empty if the name does not look like one. `stored` is the store."""
    if (found := _TICKER.fullmatch(name)) is None:
        return ""
    ticker = found[1].upper()
    prefix = re.sub(r"\W", "_", ticker.lower()).strip("_")
    if f"{prefix}/returns" in stored:
        return f'Its returns are data["{prefix}/returns"].'
    return (
        'Names are source/field, such as "sample/Mkt"; see `quantml list`. If this is a ticker, get its '
        "prices with yfinance (pip install yfinance):\n\n"
        "    import yfinance as yf\n"
        f'    data.import_files(yf.download("{ticker}", period="max"), name="{prefix}")\n'
        f'    returns = data["{prefix}/returns"]'
    )
