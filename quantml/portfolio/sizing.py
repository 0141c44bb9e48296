"""Sizing rules, which turn forecasts into target weights.

Forecasts are a Series by decision date, or a frame of decision date by asset in which NaN means outside the
universe. A rule is called on them and gives weights of the same shape. Rules that adjust another rule take
it first, and it may be your own function:

>>> import pandas as pd
>>> scores = pd.DataFrame({"A": [3.0], "B": [2.0], "C": [1.0]}, pd.to_datetime(["2024-01-31"]))
>>> Capped(TopN(2), position=0.4)(scores).iloc[0].tolist()
[0.4, 0.4, 0.0]

A side input (cap, volatility, variance, breakpoints) is a feature, or a Series or frame by date, and is read
as it stood on each decision date. Rules that read the holdings or the returns, such as `Policy`,
`RiskParity` and `Optimize`, work inside a `qm.Portfolio`.
"""

from typing import Any as _Any

from quantml.portfolio.combine import Combine
from quantml.portfolio.optimize import Optimize
from quantml.portfolio.overlays import (
    Capped,
    InverseVolatility,
    Overlapping,
    Stop,
    ValueWeight,
    VolatilityTarget,
)
from quantml.portfolio.parity import RiskParity
from quantml.portfolio.policy import Policy
from quantml.portfolio.ranking import EqualWeight, LongOnly, LongShort, RankWeight, TopN
from quantml.portfolio.rule import Custom
from quantml.portfolio.timing import Fixed, MeanVariance, PerAsset, Scale, Switch

__all__ = [
    "Capped",
    "Combine",
    "Custom",
    "EqualWeight",
    "Fixed",
    "InverseVolatility",
    "LongOnly",
    "LongShort",
    "MeanVariance",
    "Optimize",
    "Overlapping",
    "PerAsset",
    "Policy",
    "RankWeight",
    "RiskParity",
    "Scale",
    "Stop",
    "Switch",
    "TopN",
    "ValueWeight",
    "VolatilityTarget",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> _Any:
    """`Book` and `Covariance` go with the rules but are none, so editors do not offer them here."""
    from quantml.errors import suggest
    from quantml.portfolio.covariance import Covariance
    from quantml.portfolio.policy import Book

    if name not in (others := {"Book": Book, "Covariance": Covariance}):
        raise AttributeError(f"qm.sizing has no {name!r}.{suggest(name, [*__all__, *others])}")
    return others[name]
