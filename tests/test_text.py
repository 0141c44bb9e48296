import numpy as np
import pandas as pd
import pytest

from quantml.text import text_table

pytestmark = pytest.mark.filterwarnings("error")


def cells(text):
    return [line.split() for line in text.splitlines()]


def test_formats_come_from_the_caller_or_else_from_the_statistic():
    table = pd.DataFrame({"cagr": [-0.0512, np.nan], "x": [1.23456, 12345.0]}, ["a", "b"])
    assert cells(text_table(table))[1:] == [["a", "-5.1%", "1.235"], ["b", "-", "12,345"]]
    assert cells(text_table(table, {"x": ".1f"}))[1] == ["a", "-5.1%", "1.2"]
    assert cells(text_table(table, ".2f", index=False))[1] == ["-0.05", "1.23"]


def test_labels_keep_their_levels_and_years_get_no_comma():
    index = pd.MultiIndex.from_product([[2020], pd.to_datetime(["2020-01-31"])], names=["year", "day"])
    table = pd.DataFrame([[1, True, "a\x1bb"]], index, ["x", "x", "text"])
    assert cells(text_table(table)) == [
        ["x", "x", "text"],
        ["year", "day"],
        ["2020", "2020-01-31", "1", "yes", "a", "b"],
    ]


def test_a_table_is_cut_only_as_asked():
    table = pd.DataFrame("long" * 20, [f"row{number}" for number in range(100)], list("abc"))
    assert max(map(len, text_table(table).splitlines())) <= 80
    whole = text_table(table, width=None, max_chars=None)
    assert whole.count("long" * 20) == 300
    assert len(whole.splitlines()) == 101
    ends = cells(text_table(table, width=None, max_rows=4))
    assert [row[0] for row in ends[1:]] == ["row0", "row1", "...", "row98", "row99"]
