"""Periods join as intervals, ids join in any spelling, and what has two readings is refused."""

import numpy as np
import pandas as pd
import pytest

from quantml.errors import InputError
from quantml.inputs.labels import date_codes, entity_positions, is_same_index, panel_codes, positions
from quantml.inputs.tables import by_entity, dated
from quantml.inputs.values import numbers


def dates(freq, count=12, start="2020-01-01"):
    return pd.date_range(start, periods=count, freq=freq)


def join(index, wanted):
    return positions(index, wanted, "a", "b").tolist()


@pytest.mark.parametrize("freq", ["W", "M", "Q", "Y", "Y-JUN", "W-FRI"])
def test_every_spelling_of_a_period_joins_every_other(freq):
    spans = pd.period_range("2020-01-01", periods=12, freq=freq)
    ends = spans.end_time.normalize()
    spellings = [spans, ends, ends.tz_localize("Asia/Tokyo"), ends.map(pd.offsets.BDay().rollback)]
    spellings += [pd.Index(ends.date), ends.strftime("%Y-%m-%d")]
    assert join(spans.start_time[2:], spans) == [-1, -1, *range(10)]
    if "-" not in freq:
        spellings.append(spans.start_time)
    for first in spellings:
        for second in spellings:
            assert join(first[2:], second) == [-1, -1, *range(10)]


def test_panels_join_by_period_and_id_in_either_order_of_levels():
    starts = pd.MultiIndex.from_product([dates("MS", 3), [7, 10]])
    ends = pd.MultiIndex.from_product([["10", "7"], dates("ME", 3)])
    assert join(ends, starts) == [3, 0, 4, 1, 5, 2]
    assert join(dates("BME", 3), starts) == [0, 0, 1, 1, 2, 2]
    days, date, entities, entity = panel_codes(ends, "a")
    assert (len(days), date.tolist(), entities[entity].tolist()) == (3, [0, 1, 2] * 2, ["10"] * 3 + ["7"] * 3)
    assert is_same_index(starts, starts.copy(deep=True).remove_unused_levels())
    assert not is_same_index(starts, starts[::-1])


def test_markets_that_close_a_month_on_different_days_share_a_cross_section():
    index = pd.MultiIndex.from_arrays([dates("ME").append(dates("BME")), ["A"] * 12 + ["B"] * 12])
    codes, found = date_codes(index)
    assert codes.tolist() == [*range(12)] * 2
    assert found.tolist() == dates("ME").tolist()


def test_a_sample_of_dates_joins_by_date():
    assert join(dates("B", 70), dates("BME", 2)) == [22, 42]
    assert join(dates("ME"), dates("BQE", 2)) == [2, 5]
    assert join(dates("28D", 30)[1:], dates("28D", 30)) == [-1, *range(29)]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (dates("B", 300), dates("ME"), "b is monthly but a is daily"),
        (dates("MS"), dates("QE"), "b is quarterly but a is monthly"),
        (dates("ME").to_period(), dates("QE").to_period(), "b is quarterly but a is monthly"),
        (dates("YS-JUL"), dates("YE-JUN"), "either side of 2020-06-30"),
        (dates("W-WED").to_period(), dates("W-FRI").to_period(), "cover different days"),
        (dates("28D", 30), dates("ME", 30), "a has duplicate rows for 2020-01-29"),
        (dates("ME"), dates("ME", start="2030"), "share no label"),
        (dates("ME"), pd.RangeIndex(12), "share no label"),
        (dates("h"), dates("D"), "intraday"),
    ],
)
def test_an_ambiguous_join_is_refused_by_name(first, second, message):
    with pytest.raises(InputError, match=message):
        join(first, second)


def test_ids_match_in_any_spelling():
    assert entity_positions(pd.Index([7.0, 8.5]), pd.Index(["8.5", "7", "07"])).tolist() == [1, 0, -1]
    assert entity_positions(pd.Index(["A", 7.0]), pd.Index([7])).tolist() == [1]
    np.testing.assert_array_equal(by_entity(pd.Series({"7": 2}), pd.Index([7, 8]), "a"), [2, np.nan])
    with pytest.raises(InputError, match="a names '7' twice"):
        dated(pd.DataFrame({7: 1.0, "7": 2.0}, dates("D")), "a")


def test_what_is_no_number_is_named():
    frame = pd.DataFrame({"x": [1, None], "y": ["2", "n/a"]}, dates("D", 2))
    np.testing.assert_array_equal(numbers(frame.iloc[:1], "a"), [[1, 2]])
    with pytest.raises(InputError, match="for 'y' on 2020-01-02 it has 'n/a'"):
        numbers(frame, "a")
    with pytest.raises(InputError, match="Move dates to the index"):
        numbers(dates("D").to_series(), "a")
    with pytest.raises(InputError, match="a is infinite in row 2"):
        numbers([1, np.inf], "a")


def test_floats_are_not_copied_and_nullable_numbers_become_nan():
    frame = pd.DataFrame(np.ones((3, 2)))
    assert np.shares_memory(numbers(frame, "a"), frame.to_numpy())
    mixed = pd.DataFrame({"count": pd.array([1, None], "Int64"), "flag": [True, False]})
    np.testing.assert_array_equal(numbers(mixed, "a"), [[1, 1], [np.nan, 0]])
