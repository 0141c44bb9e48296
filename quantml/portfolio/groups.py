"""Each asset's group, such as its sector, as it was known on given days."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.errors import InputError
from quantml.features.feature import Feature
from quantml.inputs.labels import entity_positions
from quantml.portfolio.side_inputs import SideInput


def group_reader(groups: object, days: Days, assets: pd.Index) -> Callable[[int], np.ndarray]:
    """Return a function from the position of a day to each asset's label, or None where it has none."""
    labels, columns = group_table(groups, days, assets)
    return lambda day: np.where(columns >= 0, labels[min(day, len(labels) - 1), columns], np.array(None))


def group_table(groups: object, days: Days, assets: pd.Index) -> tuple[np.ndarray, Days]:
    """Return the labels, with a row for each day or one for all, and each asset's column; -1 for none."""
    if isinstance(groups, Mapping | pd.Series):
        table = pd.DataFrame([pd.Series(groups, dtype=object)])
    elif isinstance(groups, pd.DataFrame):
        codes, names = pd.factorize(groups.to_numpy(object).ravel())
        numbered = pd.DataFrame(codes.reshape(groups.shape), groups.index, groups.columns)
        known = SideInput(numbered.where(numbered >= 0), "groups", days).known
        table = pd.DataFrame(np.append(names, [None])[known.fillna(-1).to_numpy(int)], columns=known.columns)
    elif isinstance(groups, Feature) and groups.node.entities is not None:
        table = groups.at(periods.to_dates(days))
    else:
        raise InputError(f"groups= takes a dict or Series by asset, or a panel by date, not {groups!r}.")
    columns = entity_positions(table.columns, assets, "groups")
    if (columns < 0).all():
        raise InputError(
            f"groups= names none of the assets, such as {assets[0]!r}. Map each asset to its group, under "
            "the labels of the returns."
        )
    return table.to_numpy(), columns
