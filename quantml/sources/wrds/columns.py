"""The one shape in which WRDS rows are handled, whether they came from the database or from an export.

A frame has WRDS's own column names in lower case. Dates are days (NEVER if missing), text is "" if missing,
and every other column is float.
"""

from collections.abc import Mapping

import pandas as pd

DATES = frozenset(
    (
        *("date", "mthcaldt", "dlycaldt", "dlstdt", "dlpdt", "nextdt", "delistingdt", "deldlydt"),
        *(
            "namedt",
            "nameendt",
            "secinfostartdt",
            "secinfoenddt",
            "mbrstartdt",
            "mbrenddt",
            "start",
            "ending",
        ),
        *("datadate", "rdq", "linkdt", "linkenddt"),
    )
)
TEXTS = frozenset(
    (
        *("mthdelflg", "dlydelflg", "delactiontype", "delreasontype", "ticker", "shareclass", "shrcls"),
        *("sharetype", "securitytype", "securitysubtype", "usincflg", "issuertype"),
        *("primaryexch", "conditionaltype", "tradingstatusflg"),
        *("indfmt", "datafmt", "popsrc", "consol", "curcd", "curcdq", "linktype", "linkprim"),
    )
)


def matches(frame: pd.DataFrame, allowed: Mapping[str, tuple[object, ...]]) -> pd.Series:
    """Which rows hold an allowed value in each of these columns that the frame has."""
    passed = pd.Series(True, index=frame.index)
    for column in allowed.keys() & set(frame):
        passed &= frame[column].isin(allowed[column])
    return passed
