import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.facts import build
from quantml.facts.table import Info
from quantml.sources.check import check

DAYS = periods.to_days(pd.bdate_range("2019-01-01", "2020-12-31").drop(pd.Timestamp("2019-07-04")))


def noise():
    return np.random.default_rng(0).normal(0, 0.01, (len(DAYS), 3))


def checked(returns):
    return check(
        "r", build.from_matrix("r", "D", DAYS, list("ABC"), returns, Info(kind="returns", timing="close"))
    )


def test_a_clean_panel_has_only_its_survivorship_against_it():
    found = checked(noise())
    assert found.coverage["values"].to_dict() == {2019: 3 * 260, 2020: 3 * 262}
    assert [len(frame) for frame in (found.gaps, found.stale, found.jumps, found.revisions)] == [0] * 4
    assert "nobody ever dies" in str(found)


def test_planted_faults_are_each_found():
    returns = noise()
    returns[50, 0], returns[100:115, 1], returns[200, 1], returns[400:, 2] = np.nan, 0, -0.5, np.nan
    found = checked(returns)
    assert found.gaps[["entity", "missing"]].to_numpy().tolist() == [["A", 1]]
    assert found.stale[["entity", "length"]].to_numpy().tolist() == [["B", 15]]
    assert found.jumps[["entity", "value"]].to_numpy().tolist() == [["B", -0.5]]
    assert found.coverage["exits"].to_dict() == {2019: 0, 2020: 1}
    assert not found.survivors_only


def test_revisions_run_from_the_first_value_to_the_latest():
    period = periods.to_days(["2020-01"] * 3 + ["2020-04"])
    known_at = periods.to_days(["2020-02", "2020-03", "2020-04", "2020-05"])
    found = check("x", build.from_columns("x", "M", period, known_at, [10, 15, 12, 13], Info()))
    assert found.revisions[["first", "latest", "change", "times"]].to_numpy().tolist() == [[10, 12, 2, 2]]
    assert found.gaps["missing"].tolist() == [2]


def test_a_change_of_base_is_no_revision():
    months = periods.to_days(pd.period_range("2020-01", periods=8, freq="M"))
    values = 100.0 + np.arange(8)
    table = np.column_stack([values, 2 * values, 2 * values + 3 * (values == 107)])
    vintages = periods.to_days(["2020-09", "2020-10", "2020-11"])
    found = check("x", build.from_vintages("x", "M", months, vintages, table, Info()))
    assert found.revisions[["first", "latest", "change", "times"]].to_numpy().tolist() == [[214, 217, 3, 1]]


def test_facts_of_which_nothing_is_known_yet_can_be_checked():
    facts = build.from_matrix("r", "D", DAYS, list("ABC"), noise(), Info())
    assert str(check("r", facts.until(0))).startswith("r holds no values.")
