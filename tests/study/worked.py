"""Tiny worked tables in the default store, and a study of them."""

import pandas as pd
from sklearn.dummy import DummyRegressor

import quantml as qm

MONTHS = pd.date_range("2020-01-31", periods=12, freq="ME")


def market(name, values, dates=MONTHS, kind="returns", **options):
    data = qm.Data()
    table = pd.DataFrame(values, dates) if isinstance(values, dict) else pd.Series(values, dates, dtype=float)
    data.add(name, table, kind=kind, **options)
    return data[name]


def levels(name, values):
    return market(name, values, kind="price")


def mean_study(target, x, **settings):
    defaults = {"decide": qm.month_ends("2020"), "refit": qm.month_ends("2020-06")}
    return qm.Study({"x": x}, target, {"mean": DummyRegressor()}, **defaults | settings)


def published(name, values, dates, freq, known_at=None):
    """Store a series or panel as a long table with no kind, known on its own dates unless told otherwise."""
    is_panel = isinstance(values, dict)
    wide = pd.DataFrame(values if is_panel else {"": values}, pd.DatetimeIndex(dates, name="period"))
    rows = wide.reset_index().melt("period", var_name="entity").dropna()
    rows["known_at"] = rows["period"] if known_at is None else known_at
    qm.Data().add(name, rows if is_panel else rows.drop(columns="entity"), freq=freq)
    return qm.Data()[name]
