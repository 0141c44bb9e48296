"""Files, frames and `data.add` date their values by the same rules."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError

MONTHS = pd.date_range("2020-01-01", periods=24, freq="MS")


@pytest.fixture(params=["add", "frame", "file"])
def store(request, tmp_path):
    """Store a long table by one of the three ways in, and return its feature."""

    def store(table, **options):
        data, frame = qm.Data(), pd.DataFrame(table)
        frame.to_csv(tmp_path / "x.csv", index=False)
        if request.param == "add":
            data.add("my/x", frame, **options)
        else:
            data.import_files(
                frame if request.param == "frame" else tmp_path / "x.csv", name="my/x", **options
            )
        return data["my/x"]

    return store


def download(values, day, months=MONTHS):
    series = pd.Series(values, months, name="level").dropna()
    qm.Data().import_files(series, name="my/x", known_at=day, freq="M")
    return qm.Data()["my/x"]


@pytest.mark.parametrize(("freq", "days"), [("MS", 0), ("BMS", 0), ("MS", 10), ("QS", 45), ("YS", 90)])
def test_a_value_is_not_known_before_it_could_be_measured(store, freq, days):
    starts = pd.date_range("2010-01-01", periods=8, freq=freq)
    table = {"period": starts, "known_at": starts + pd.Timedelta(days=days), "value": range(8)}
    with pytest.raises(InputError, match="before it could have been measured"):
        store(table)
    assert len(store(table, kind="forecast").as_of()) == 8


def test_a_survey_may_come_out_in_its_month_and_a_fiscal_year_end_in_june(store):
    assert (
        len(store({"period": MONTHS, "known_at": MONTHS + pd.Timedelta(days=19), "value": 1}).as_of()) == 24
    )
    years = {
        "period": ["2020-06-30", "2021-06-30"],
        "known_at": ["2020-08-01", "2021-08-01"],
        "value": [1, 2],
    }
    assert store(years, replace=True).as_of("2020-08-01").tolist() == [1]


@pytest.mark.parametrize(
    "ends", [["2019-12-29", "2021-01-03", "2022-01-02"], ["2021-01-02", "2022-01-01", "2022-12-31"]]
)
def test_years_of_52_weeks_follow_each_other(store, ends):
    table = {"period": ends, "known_at": pd.to_datetime(ends) + pd.Timedelta(days=50), "value": [1, 2, 3]}
    assert store(table).diff().as_of().dropna().tolist() == [1, 1]


def test_a_changed_fiscal_year_is_no_revision(store):
    ends = pd.to_datetime(["2018-03-31", "2019-03-31", "2020-03-31", "2020-12-31"])
    table = {"period": ends, "known_at": ends + pd.Timedelta(days=50), "value": [1, 2, 3, 4]}
    with pytest.raises(InputError, match="2020-03-31 and 2020-12-31"):
        store(table)
    assert store(table, freq="M").as_of().dropna().tolist() == [1, 2, 3, 4]


def releases(*vintages):
    rows = [(MONTHS[n], MONTHS[12 + v], x) for v, values in enumerate(vintages) for n, x in values.items()]
    return pd.DataFrame(rows, columns=["period", "known_at", "value"])


def test_a_full_vintage_withdraws_what_it_lacks(store):
    table = releases({0: 1, 1: 2, 2: 3}, {0: 1, 1: 2, 2: 3, 3: 4}, {2: 30, 3: 40, 4: 50})
    assert store(table).as_of().tolist() == [30, 40, 50]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_releases_of_recent_months_withdraw_nothing(store, size):
    table = releases(*({n: n for n in range(last - size + 1, last + 1)} for last in range(size - 1, 10)))
    assert store(table).as_of().tolist() == list(range(10))


def test_a_missing_value_withdraws_one_that_was_stored_earlier(store):
    store(releases({0: 1, 1: 2}))
    assert store(releases({}, {0: np.nan, 2: 3})).as_of().dropna().tolist() == [2, 3]


@pytest.mark.parametrize(
    ("first", "scale", "kept"), [(18, 1, 24), (17, 1.1, 24), (12, 1.001, 24), (12, 0.5, 12), (17, 0.1, 7)]
)
def test_a_download_of_recent_months_withdraws_older_ones_only_if_rebased(first, scale, kept):
    values, month = 100 * 1.05 ** np.arange(24), np.arange(24)
    download(np.where(month < 18, values, np.nan), "2021-07-10")
    assert len(download(np.where(month >= first, values * scale, np.nan), "2022-01-10").as_of()) == kept


@pytest.mark.parametrize("scale", [1, 0.5])
def test_an_assumed_lag_covers_the_months_between_downloads_on_one_base(scale):
    values = 100 * 1.01 ** np.arange(24)
    download(values[:8], "2020-09-10", MONTHS[:8])
    growth = download(values * scale, "2022-01-10").assume_lag("5D").pct_change()
    np.testing.assert_allclose(growth.at(MONTHS[2:] + pd.Timedelta(days=4)), 0.01)


def test_weeks_with_a_late_date_stay_apart_and_take_later_downloads():
    fridays = pd.date_range("2020-01-03", periods=8, freq="7D")
    values = pd.Series(range(8), fridays + pd.to_timedelta([0, -1, 0, 1, 0, -1, 0, 0], "D"), name="rate")
    qm.Data().import_files(values[:6], name="my/x", known_at="2020-02-10")
    qm.Data().import_files(values[6:], name="my/x", known_at="2020-03-10")
    assert qm.Data()["my/x"].as_of().tolist() == list(range(8))


def stamped(zone, days, hour=0):
    stamps = (days + pd.Timedelta(hours=hour)).tz_localize(zone).tz_convert("UTC")
    return {"period": stamps, "known_at": days + pd.Timedelta(days=40), "value": range(len(days))}


@pytest.mark.parametrize(
    ("zone", "hour"),
    [("Europe/Berlin", 0), ("Asia/Kolkata", 0), ("America/New_York", 0), ("America/New_York", 16)],
)
def test_stamps_in_utc_keep_their_local_day(store, zone, hour):
    days = pd.bdate_range("2023-03-06", periods=20)
    store(stamped(zone, days, hour))
    assert qm.Data().facts("my/x")["period"].astype(str).tolist() == days.astype(str).tolist()


@pytest.mark.parametrize(
    ("zone", "freq"), [("Asia/Tokyo", "B"), ("Europe/Berlin", "MS"), ("Europe/Berlin", "D")]
)
def test_stamps_that_may_be_a_day_early_need_their_zone(store, zone, freq):
    days = pd.date_range("2023-05-01", periods=10, freq=freq)
    with pytest.raises(InputError, match=r"UTC.*--timezone"):
        store(stamped(zone, days))
    store(stamped(zone, days), timezone=zone)
    assert qm.Data().facts("my/x")["period"].dt.start_time.tolist() == days.tolist()


def test_weekly_returns_dated_at_their_start_are_known_at_their_end():
    data = qm.Data()
    mondays = pd.Series([0.01, -0.02, 0.03], pd.date_range("2021-03-01", periods=3, freq="7D"))
    data.add("my/monday", mondays, kind="returns")
    assert data.facts("my/monday")["known_at"].iloc[0] == pd.Timestamp("2021-03-07")
    with pytest.raises(InputError, match="dated="):
        data.add("my/wednesday", mondays.shift(2, "D"), kind="returns")
    data.add("my/wednesday", mondays.shift(2, "D"), kind="returns", dated="end")
    assert data.facts("my/wednesday")["known_at"].iloc[0] == pd.Timestamp("2021-03-03")
