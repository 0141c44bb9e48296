"""`qm.screen`: many features against one target, on the rows that a study would have."""

from collections.abc import Iterable, Mapping

import pandas as pd

from quantml.clock.fills import Fill
from quantml.clock.schedules import Dates
from quantml.features.block import FeatureBlock
from quantml.features.feature import Feature, node_of
from quantml.features.targets import Target
from quantml.metrics import screening
from quantml.metrics.screening import Screen
from quantml.study.pricing import panel_dataset
from quantml.tracebacks import entry_point


@entry_point
def screen(
    features: Mapping[str, Feature],
    target: Target,
    decide: Dates,
    *,
    universe: Feature | None = None,
    by: Feature | None = None,
    fill: Fill | None = None,
    period: str = "Y",
    lags: Iterable[int] = (0, 1, 2, 5, 10),
    fdr: float = 0.05,
    dtype: str = "float64",
) -> Screen:
    """Measure how well each feature orders the entities, allowing for the number of features tried.

    Features that you pick with it have seen these dates. Test them on later ones.

    Parameters
    ----------
    features : dict of Feature
        By name. Each is scored on the dates and entities for which it has a value.
    target : Target
        A panel's outcome at one horizon, such as `qm.forward_return(returns)`.
    decide, universe, fill, dtype
        As in `qm.Study`.
    by : Feature, optional
        Numeric codes, such as sectors, for the IC within each group.
    period : {"W", "M", "Q", "Y"}
        The periods by which the IC is averaged.
    lags : iterable of int
        For the IC's decay: by how many decisions the outcomes are later.
    fdr : float
        The false discovery rate: the share of the discoveries that may be false, on average.

    Returns
    -------
    Screen
        Print it for the strongest features. Its `table`, `ic`, `decay`, `by_period`, `by_group` and
        `correlation` are frames.

    Examples
    --------
    >>> import quantml as qm
    >>> data = qm.Data()
    >>> features = {name: data[f"sim/{name}"] for name in ("x1", "x2")}
    >>> target = qm.forward_return(data["sim/returns"])
    >>> found = qm.screen(features, target, qm.month_ends("2010", "2014"), fill="same_close")
    >>> found.table["n"].tolist()
    [60, 60]
    """
    lags, period = screening.checked_options(lags, period, fdr)
    block = dict(FeatureBlock(features))
    group = "by=".ljust(max(len(str(name)) for name in block) + 1)  # unlike any feature's name
    if by is not None:
        node_of(by, "by=")
        block |= FeatureBlock({group: by})
    dataset = panel_dataset(block, target, decide, universe=universe, fill=fill, dtype=dtype)
    X, outcomes = dataset.features, dataset.outcomes.mask(dataset.provisional.to_numpy())
    groups = None if by is None else _whole_numbers(X[group])
    options = {"period": period, "lags": lags, "fdr": fdr, "horizon": dataset.horizon}
    return screening.screen(X.iloc[:, : len(features)], outcomes, by=groups, **options)  # type: ignore[arg-type]


def _whole_numbers(codes: pd.Series) -> pd.Series:
    return codes.astype("Int64") if (codes.dropna() % 1 == 0).all() else codes
