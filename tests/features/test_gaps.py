"""Money across gaps that the whole data has, and what same-close decisions see beside slower returns."""

import json
from zlib import crc32

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import quantml as qm
from quantml.errors import InputError

DAYS = pd.bdate_range("2019-01-01", "2021-12-31")
FRIDAYS = pd.date_range("2019-01-04", "2021-12-31", freq="W-FRI")
MONTHS = pd.date_range("2019-01-01", "2021-12-31", freq="BME")
LONG = qm.sizing.Switch(-9, 1, 1)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def halved(dates, until):
    """Prices that are missing from 10 March 2020 to `until`, and then half of what they were."""
    prices = pd.Series(np.where(dates < "2020-03-10", 100.0, 50.0), dates, name="Adj Close")
    return prices[(dates < "2020-03-10") | (dates > until)]


def imported(prices, name="p", **options):
    data = qm.Data()
    prices.to_csv("prices.csv", index_label="Date")
    data.import_files("prices.csv", name=name, **options)
    return data[f"{name}/returns"]


def hold(r, sizing=LONG, decide=None, **options):
    portfolio, decide = qm.Portfolio(r, sizing, **options), decide or qm.month_ends("2019-06")
    return qm.Study({}, qm.forward_return(r), {"m": r}, decide, fill="same_close", portfolio=portfolio).run()


def wealth(result):
    return result.backtests["m"].wealth.iloc[-1]


def weekdays_but(holiday):
    """Weekdays less one day in each month, as a market with holidays of its own has."""
    return DAYS[DAYS.day != holiday]


@pytest.mark.parametrize("dates", [FRIDAYS, MONTHS], ids=["weekly", "monthly"])
@pytest.mark.parametrize("missing", ["raise", "hold", -0.3])
def test_the_holder_of_one_slow_series_earns_the_move_across_its_halt(dates, missing):
    result = hold(imported(halved(dates, "2020-09-05")), missing=missing)
    assert wealth(result) == pytest.approx(0.5)
    assert (1 + result.outcomes).prod() == pytest.approx(0.5)


def test_a_month_lost_between_two_imports_is_no_halt():
    prices = pd.Series(np.where(MONTHS < "2020-03-10", 100.0, 55.0), MONTHS, name="Adj Close")
    imported(prices[:"2020-02"])
    with pytest.raises(InputError, match="no return for 2020-03"):
        hold(imported(prices["2020-04":]))
    assert wealth(hold(imported(prices["2020-02":"2020-03"]))) == pytest.approx(0.55)


def test_a_week_in_which_the_market_never_opened_is_held_through():
    days = DAYS[(DAYS < "2019-04-27") | (DAYS > "2019-05-06")]  # Tokyo's longest holiday
    daily, data = pd.Series(np.where(days == "2019-05-07", -0.1, 0), days), qm.Data()
    data.add("t/daily", daily, kind="returns")
    data.add("t/weekly", daily.resample("W-FRI").sum(min_count=1).dropna(), kind="returns", calendar="XTKS")
    for r in (data["t/daily"].resample("W").compound(), data["t/weekly"]):
        assert wealth(hold(r, decide=qm.week_ends("2019-02"))) == pytest.approx(0.9)


def test_a_month_that_only_the_bills_lack_is_no_halt():
    data = qm.Data()
    data.add("t/r", pd.Series(0.001, DAYS), kind="returns")
    data.add("t/bills", pd.Series(0.0, DAYS).drop(DAYS[DAYS.to_period("M") == "2020-03"]), kind="returns")
    with pytest.raises(InputError, match="no return for 2020-03"):
        hold(data["t/r"].resample("M").compound() - data["t/bills"].resample("M").compound())


def test_a_daily_series_that_breaks_off_for_over_a_year_has_stopped():
    r = imported(halved(DAYS, "2021-06-05"))
    with pytest.raises(InputError, match="is held but has no return"):
        hold(r)
    result = hold(r, missing=-0.3)
    assert wealth(result) == pytest.approx(0.7)
    assert (1 + result.outcomes).prod() == pytest.approx(0.7)


def test_a_window_spans_a_halt_but_not_a_gap_of_over_a_year():
    data, table = qm.Data(), pd.DataFrame({"HALT": 0.01, "GONE": 0.01, "CALM": 0.01}, DAYS)
    table.loc["2021-03-01":"2021-06-04", "HALT"] = table.loc["2020-03-01":"2021-06-04", "GONE"] = np.nan
    data.add("t/r", table, kind="returns")
    sums = data["t/r"].rolling(5).sum().at(["2021-06-08", "2021-06-11"])
    assert sums["HALT"].tolist() == pytest.approx([0.05, 0.05])
    assert sums["GONE"].tolist() == pytest.approx([np.nan, 0.05], nan_ok=True)


def as_first_release_stored(name, returns):
    """Store returns with the header of the first release, which made none across a gap of over ten days."""
    data = qm.Data()
    data.add(name, returns, kind="returns")
    [path] = data.path.rglob("*.parquet")
    table = pq.read_table(path)
    header = json.loads(table.schema.metadata[b"quantml"])
    del header["spans_halts"]
    text = json.dumps(header).encode()
    pq.write_table(table.replace_schema_metadata({"quantml": text, "quantml_crc32": str(crc32(text))}), path)
    return qm.Data()


def test_a_halt_whose_move_an_old_store_lacks_is_refused_until_it_is_imported_again():
    prices = pd.DataFrame({"A": halved(DAYS, "2020-03-25"), "B": pd.Series(100.0, DAYS)})
    data = as_first_release_stored("p/returns", prices / prices.shift() - 1)
    data.add("p/returns", pd.DataFrame({"B": 0.0}, pd.bdate_range("2022-01-03", periods=3)), kind="returns")
    equal = qm.sizing.EqualWeight()
    with pytest.raises(InputError, match=r"'A' is held but has no return for 2020-03-10.*--replace"):
        hold(data["p/returns"], equal)
    assert wealth(hold(imported(prices, kind="adjusted", replace=True), equal)) == pytest.approx(0.75)


def test_an_old_store_says_that_one_series_may_have_lost_a_move():
    data = as_first_release_stored("p/returns", halved(DAYS, "2020-03-25") * 0)
    assert any("may be lost" in str(note) for note in hold(data["p/returns"]).notes)


def test_an_old_store_without_long_gaps_needs_no_note():
    data = as_first_release_stored("p/returns", pd.Series(0.0, DAYS))
    assert not any("may be lost" in str(note) for note in hold(data["p/returns"]).notes)


def test_arithmetic_that_drops_the_returns_of_another_market_is_not_traded():
    data = qm.Data()
    data.add("t/coin", pd.Series(0.001, pd.date_range(DAYS[0], DAYS[-1])), kind="returns")
    data.add("t/bills", pd.Series(0.0, DAYS), kind="returns")
    excess = data["t/coin"] - data["t/bills"]
    for r in (excess, excess.resample("M").compound()):
        with pytest.raises(InputError, match=r"t/coin on 312 days, from 2019-01-05 on.*excess="):
            qm.forward_return(r)
    assert excess.at(["2020-01-06"]).tolist() == [0.001]


def test_a_few_returns_that_arithmetic_drops_are_counted():
    data = qm.Data()
    data.add("t/r", pd.Series(0.001, DAYS), kind="returns")
    data.add("t/bills", pd.Series(0.0, DAYS.drop(["2019-10-14", "2019-11-11"])), kind="returns")
    notes = map(str, hold(data["t/r"] - data["t/bills"]).notes)
    assert any("a return of t/r" in note and "2, from 2019-10-14" in note for note in notes)


@pytest.mark.parametrize(("own", "named"), [("XTKS", "XNYS"), ("24/7", "XNYS"), ("XNYS", "24/7")])
def test_the_calendar_of_another_market_is_refused(own, named):
    import exchange_calendars

    days = exchange_calendars.get_calendar(own, "2019-01-04", "2020-12-30").sessions
    qm.Data().add("t/right", pd.Series(0.0, days), kind="returns", calendar=own)
    with pytest.raises(InputError, match=f"calendar='{named}' does not fit t/wrong"):
        qm.Data().add("t/wrong", pd.Series(0.0, days), kind="returns", calendar=named)


def seen_days(r, other, decide):
    """For each same-close decision, the date of the latest value of `other`, which holds its day number."""
    study = qm.Study({"x": other}, qm.forward_return(r), {"m": other}, decide, fill="same_close")
    return pd.to_datetime(study.frame()["x"], unit="D")


def day_numbers(days):
    return pd.Series((days - pd.Timestamp(0)).days, days)


@pytest.mark.parametrize("west", [None, "XNYS"])
def test_a_month_that_ends_on_a_weekend_does_not_show_a_later_close_of_its_last_friday(west):
    data = qm.Data()
    data.add("t/r", pd.Series(0.0, MONTHS + pd.offsets.MonthEnd(0)), kind="returns", calendar="XTKS")
    data.add("t/west", day_numbers(DAYS), kind="price", calendar=west)
    seen = seen_days(data["t/r"], data["t/west"], qm.month_ends("2019-02", "2020-12"))
    assert seen["2019-03-31"] == pd.Timestamp("2019-03-28")  # Tokyo closed on Friday the 29th
    assert seen["2019-07-31"] == pd.Timestamp("2019-07-30")


def test_resampled_returns_keep_the_closes_of_their_days():
    data = qm.Data()
    data.add("t/r", pd.Series(0.0, weekdays_but(15)), kind="returns")
    data.add("t/other", day_numbers(weekdays_but(20)), kind="price")
    seen = seen_days(data["t/r"].resample("W").compound(), data["t/other"], qm.week_ends("2019-02", "2020"))
    assert seen["2019-03-08"] == pd.Timestamp("2019-03-07")
    assert seen["2019-03-15"] == pd.Timestamp("2019-03-13")  # that week closed on Thursday


def test_a_blend_of_two_markets_sees_neither_on_the_day():
    data = qm.Data()
    for name, holiday in (("west", 20), ("east", 15)):
        data.add(f"t/{name}", pd.Series(0.0, weekdays_but(holiday)), kind="returns")
    data.add("t/price", day_numbers(weekdays_but(20)), kind="price")
    blend = (data["t/west"].resample("W").compound() + data["t/east"].resample("W").compound()) / 2
    seen = seen_days(blend, data["t/price"], qm.week_ends("2019-02", "2020"))
    assert seen["2019-03-08"] == pd.Timestamp("2019-03-07")


def test_returns_that_lose_the_day_after_each_holiday_are_refused():
    prices, data = pd.DataFrame({"A": pd.Series(1.0, weekdays_but(15)), "B": pd.Series(1.0, DAYS)}), qm.Data()
    with pytest.raises(InputError, match=r"A on 2019-01-16.*pct_change\(\) loses"):
        data.add("t/lossy", prices / prices.shift() - 1, kind="returns")
    data.add("t/whole", prices.ffill().pct_change().where(prices.notna()), kind="returns")
    assert list(data.summary().index) == ["t/whole"]
