"""What a feature may see, on tiny worked tables."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError, LookAheadError, UnknownNameError


def feature(rows, freq="M", name="t/x", **options):
    data = qm.Data()
    columns = ["entity", "period", "known_at", "value"][-len(rows[0]) :]
    data.add(name, pd.DataFrame(rows, columns=columns), freq, **options)
    return data[name]


def at(feature, date):
    return feature.at([date]).iloc[0]


def market(values, dates, name="t/r"):
    data = qm.Data()
    data.add(name, pd.Series(values, pd.to_datetime(dates)), kind="price")
    return data[name]


def test_a_value_is_known_when_published_not_when_stamped():
    x = feature([("2021-01-01", "2021-02-14", 50), ("2021-02-01", "2021-03-14", 53)])
    np.testing.assert_equal(x.at(["2021-02-13", "2021-02-28", "2021-03-14"]).to_numpy(), [np.nan, 50, 53])


def test_growth_is_taken_inside_one_vintage():
    x = feature(
        [("2021-01", "2021-02-10", 200), ("2021-01", "2021-03-10", 196), ("2021-02", "2021-03-10", 198)]
    )
    assert at(x, "2021-02-28") == 200
    assert at(x.pct_change(), "2021-03-31") == pytest.approx(198 / 196 - 1)


def test_a_vintage_has_one_row_per_period():
    x = feature(
        [("2021Q1", day, v) for day, v in [("2021-06-29", 12), ("2021-04-28", 10), ("2021-05-26", 11)]], "Q"
    )
    assert x.as_of("2021-06-01").to_dict() == {pd.Period("2021Q1"): 11}


def test_a_centred_mean_sees_only_its_own_vintage():
    x = market([2, 2, 2, 14], pd.date_range("2021-01-31", periods=4, freq="ME"))
    assert at(x.rolling(3).mean(), "2021-03-31") == 2
    assert at(x.pipe(lambda s: s.rolling(3, center=True, min_periods=1).mean()), "2021-03-31") == 2


def test_first_of_month_and_month_end_stamps_are_the_same_period():
    fred = feature([("2021-04-01", "2021-05-05", 3)], name="t/fred")
    crsp = feature([("2021-04-30", "2021-04-30", 1)], name="t/crsp")
    assert (fred - crsp).as_of("2021-05-31").to_dict() == {pd.Period("2021-04"): 2}


def test_lags_count_periods_not_rows():
    x = feature([("2021-01", "2021-02-01", 1), ("2021-02", "2021-03-01", 2), ("2021-04", "2021-05-01", 7)])
    assert x.diff().as_of("2021-05-01").to_dict() == {pd.Period("2021-02"): 1}
    assert at(x.diff(2), "2021-05-01") == 5


def test_a_late_filer_is_lagged_from_its_own_latest_report():
    rows = [
        ("a", "2020Q3", "2020-11-01", 1),
        ("a", "2020Q4", "2021-02-01", 2),
        ("a", "2021Q1", "2021-05-01", 3),
    ]
    rows += [
        ("b", "2020Q3", "2020-11-02", 10),
        ("b", "2020Q4", "2021-02-01", 20),
        ("b", "2021Q1", "2021-07-20", 30),
    ]
    assert at(feature(rows, "Q").lag(1), "2021-06-30").to_dict() == {"a": 2, "b": 10}


def test_difference_uses_the_common_period_unless_latest_is_asked():
    a = feature([("2021-01", "2021-02-01", 10), ("2021-02", "2021-03-01", 20)], name="t/a")
    b = feature([("2021-01", "2021-02-20", 1), ("2021-02", "2021-03-20", 2)], name="t/b")
    assert at(a - b, "2021-03-10") == 9
    assert at(a.latest() - b.latest(), "2021-03-10") == 19


def test_mixed_frequencies_are_refused_with_both_remedies():
    data = qm.Data()
    with pytest.raises(InputError, match=r"\.resample\(\).*\.latest\(\)"):
        data["sample/Mkt"] - data["sample/sp500/returns"]


@pytest.mark.parametrize(("freq", "days"), [("D", 10), ("W", 35), ("M", 135), ("Q", 275), ("Y", 640)])
def test_values_go_stale(freq, days):
    x, end = feature([("2021-12-31", "2021-12-31", 1)], freq), pd.Timestamp("2021-12-31")
    dates = [end + pd.Timedelta(days=days), end + pd.Timedelta(days=days + 1)]
    np.testing.assert_equal(x.at(dates).to_numpy(), [1, np.nan])
    assert x.latest(max_age="1000D").at(dates).tolist() == [1, 1]


def test_history_in_a_first_vintage_needs_an_assumed_lag():
    x = feature([("2020-01", "2021-01-05", 1), ("2020-02", "2021-01-05", 2), ("2020-02", "2021-02-05", 5)])
    with pytest.raises(LookAheadError, match="assume_lag"):
        x.at(["2020-06-30"])
    lagged = x.assume_lag("45D")
    np.testing.assert_equal(lagged.at(["2020-03-15", "2020-03-16", "2020-04-14"]).to_numpy(), [np.nan, 1, 2])
    assert [lagged.as_of(day).iloc[-1] for day in ("2021-02-04", "2021-02-05")] == [2, 5]
    assert qm.Data().as_of("2020-03-31")["t/x"].assume_lag("45D").as_of("2030").tolist() == [1]


def test_a_resampled_month_counts_once_it_is_over_even_on_a_holiday():
    days = pd.bdate_range("2021-04-01", "2021-06-04").drop(pd.Timestamp("2021-05-31"))
    month = market(days.month.to_numpy(), days).resample("M").last()
    assert month.at(["2021-04-29", "2021-04-30", "2021-05-20", "2021-05-31", "2021-06-04"]).fillna(
        0
    ).tolist() == [0, 4, 4, 5, 5]


def test_a_quarter_total_needs_all_its_months():
    x = market([1, 1, 1, 1, 1], pd.date_range("2021-02-28", periods=5, freq="ME"))
    assert x.resample("Q").sum().as_of("2021-12-31").to_dict() == {pd.Period("2021Q2"): 3}


def test_a_zone_aware_stamp_keeps_its_local_date():
    late = pd.Timestamp("2021-02-14 23:30", tz="America/Los_Angeles")
    assert at(feature([("2021-01", late, 5)]), "2021-02-14") == 5


def test_dates_come_back_in_the_order_given():
    x = market([1, 2], ["2021-01-31", "2021-02-28"])
    assert x.at(["2021-02-28", "2021-01-31", "2021-02-28"]).tolist() == [2, 1, 2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("2021-01", "2021-02-01", 1), ("2021-01-31", "2021-02-01", 2)], "2021-01 has duplicate"),
        ([("2021-01", "2021-02-01", np.inf)], "2021-01 is infinite"),
        ([("2021-01", "2020-12-31", 1)], "before its period begins"),
        ([("2021-01", "01/02/2021", 1)], "day or the month comes first"),
        ([("2021-01", None, 1)], "row 1.*a date is needed"),
        ([("2021-01", "2021-02-01", "high")], "'high', which is not a number"),
        ([("2021-01-04 09:30", "2021-01-05", 1), ("2021-01-04 16:00", "2021-01-05", 1)], "intraday"),
    ],
)
def test_bad_facts_are_refused_with_the_culprit(rows, message):
    with pytest.raises(InputError, match=message):
        feature(rows)
    assert "t/x" not in qm.Data()


def test_an_unknown_name_gets_the_nearest():
    feature([("2021-01", "2021-02-01", 1)], name="fred/PAYEMS")
    with pytest.raises(UnknownNameError, match="Did you mean 'fred/PAYEMS'"):
        qm.Data()["fred/PAYMES"]


def test_a_feature_cannot_read_the_future():
    x = qm.Data()["sample/Mkt"]
    with pytest.raises(LookAheadError, match=r"qm\.ahead"):
        x.lag(-1)
    with pytest.raises(TypeError, match="looks ahead"):
        x + qm.ahead(x, 1)


def test_a_very_long_expression_is_evaluated():
    x = market([1, 2], ["2021-01-31", "2021-02-28"])
    assert at(sum(x * k for k in range(1500)), "2021-02-28") == 1500 * 1499


@pytest.mark.parametrize("stat", ["cov", "corr"])
def test_paired_windows_agree_with_pandas(stat):
    rng, dates = np.random.default_rng(0), pd.date_range("2000-01-31", periods=40, freq="ME")
    a, b = rng.normal(size=(2, 40))
    a[[5, 20]] = np.nan
    ours = getattr(market(a, dates, "t/a").rolling(8, 5), stat)(market(b, dates, "t/b"))
    np.testing.assert_allclose(ours.as_of(), getattr(pd.Series(a).rolling(8, 5), stat)(pd.Series(b)).dropna())


def test_no_older_period_stands_in_unless_asked():
    profit = feature(
        [("2021Q1", "2021-05-01", 8), ("2021Q2", "2021-08-01", -1), ("2021Q3", "2021-11-01", -2)], "Q"
    )
    dates = ["2021-06-30", "2021-09-30", "2021-12-31"]
    np.testing.assert_equal(profit.log().at(dates).to_numpy(), [np.log(8), np.nan, np.nan])
    np.testing.assert_equal(profit.log().ffill(1).at(dates).to_numpy(), [np.log(8), np.log(8), np.nan])


def test_lags_stay_apart_around_a_month_that_was_never_published():
    level = feature([(f"2021-0{m}", f"2021-0{m + 1}-10", m * m) for m in (1, 2, 3, 5)])
    lags = [at(level.diff().lag(k), "2021-06-30") for k in range(4)]
    np.testing.assert_equal(lags, [np.nan, np.nan, 5, 3])


@pytest.mark.parametrize(
    "source",
    [
        "for n in (2, 3): out.append(x.pipe(lambda s: s.rolling(n).sum()))",
        "out += [x.pipe(lambda s: s.rolling(n).sum()) for n in (2, 3)]",
        "def total(s): return s.rolling(n).sum()\nfor n in (2, 3): out.append(x.pipe(lambda s: total(s)))",
        "o = {}\nfor o['n'] in (2, 3): out.append(x.pipe(lambda s: s.rolling(o['n']).sum()))",
        "class T:\n  def __call__(me, s): return s.rolling(me.n).sum()\nt = T()\n"
        "for t.n in (2, 3): out.append(x.pipe(t))",
        "from functools import partial\n"
        "for n in (2, 3): out.append(x.pipe(partial(lambda s, k: s.rolling(n).sum() * k, k=1)))",
    ],
)
def test_a_piped_function_keeps_the_settings_of_its_moment(source):
    script = {
        "__name__": "script",
        "out": [],
        "x": market([0.1, 0.2, 0.4], ["2021-01", "2021-02", "2021-03"]),
    }
    exec(source, script)
    assert [at(one, "2021-03-31") for one in script["out"]] == pytest.approx([0.6, 0.7])


def test_absurd_horizons_and_windows_are_refused_or_cost_nothing():
    x = qm.Data()["sample/Mkt"]
    for build in (qm.forward_return, qm.ahead, lambda x, n: qm.ahead(x, 1, settle=n)):
        with pytest.raises(InputError, match="100 years"):
            build(x, 1201)
    for long in (x.lag(10**9), x.rolling(10**9).std(), x.compound(10**9), x.rolling(10**9).skew()):
        assert np.isnan(at(long, "2000-01-31"))
    with pytest.raises(InputError, match="limit"):
        x.lag(10**30)
