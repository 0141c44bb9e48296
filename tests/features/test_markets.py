"""Features and labels on any calendar: closures, halts, stops, delistings and other markets' closes."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.engine.dataset import build_dataset
from quantml.errors import InputError
from tests.markets import DAYS, random_listings, store


def study(r, n=1, fill="next_close", decide=None, features=None, stop=-0.3, target=None):
    portfolio = qm.Portfolio(r, qm.sizing.EqualWeight(), missing=stop)
    target, decide = target or qm.forward_return(r, n), decide or qm.week_ends("2021-01-15")
    return qm.Study(features or {}, target, {"m": r}, decide, fill=fill, portfolio=portfolio)


def earned(listing, start, end, stop):
    """From the asset's first close on or after `start` to its first on or after `end`, by its prices."""
    prices = listing.prices
    bought, sold = prices[start:].head(1), prices[end:].head(1)
    if bought.empty:
        return 0.0 if listing.end == "delisting" else np.nan
    if sold.empty:
        last = prices.iloc[-1] * (1 + stop * (listing.end == "stop"))
        return last / bought.iloc[0] - 1 if listing.end else np.nan
    return np.nan if bought.index[0] == sold.index[0] else sold.iloc[0] / bought.iloc[0] - 1


@pytest.mark.parametrize("seed", range(30))
def test_a_label_is_what_a_holder_earned(seed):
    rng = np.random.default_rng(seed)
    listings, n, fill = random_listings(rng), seed % 3 + 1, ["next_close", "same_close"][seed % 2]
    r = store(qm.Data(), listings)
    outcomes = study(r, n, fill).frame().outcome
    closes, decisions = r.as_of().index.to_timestamp(), outcomes.index.unique(0)
    fills = closes[
        np.minimum(closes.searchsorted(decisions, "right") - (fill == "same_close"), len(closes) - 1)
    ]
    checked = 0
    for (day, ticker), outcome in outcomes[: decisions[-n - 3]].items():
        listing = [one for one in listings if one.ticker == ticker and one.prices.index[1] <= day][-1]
        start, end = fills[decisions.get_loc(day)], fills[decisions.get_loc(day) + n]
        assert outcome == pytest.approx(earned(listing, start, end, -0.3), nan_ok=True), (day, ticker)
        checked += 1
    assert checked > 50


@pytest.mark.parametrize("seed", range(100, 124))
def test_rows_features_and_labels_depend_on_nothing_later(seed, tmp_path):
    rng = np.random.default_rng(seed)
    listings, cut = random_listings(rng), pd.Timestamp("2021-03-05") + pd.Timedelta(weeks=rng.integers(25))

    def seen(path, until):
        r = store(qm.Data(tmp_path / path), listings, until)
        features = {"sum": r.rolling(5).sum(), "month": r.resample("M").compound().fillna(0)}
        target = [qm.forward_return(r, 2), qm.forward_return(r).rank(), qm.ahead(r, 7, "sum")][seed % 3]
        decide = pd.date_range("2021-02-05", cut if until else "2021-09-24", freq="W-FRI")
        table = build_dataset(
            qm.Study(features, target, {"m": r}, decide, decide, portfolio=study(r).portfolio)
        )
        days = table.fit_days[table.fit_days <= (cut - pd.Timestamp(0)).days][-4:]
        labels = {day: table.rows.labels.as_of(day) for day in days}
        return table.features.join(pd.DataFrame(labels, table.rows.index))[:cut]

    pd.testing.assert_frame_equal(seen("all", None), seen("then", cut), check_index_type=False)


@pytest.mark.parametrize("seed", range(8))
def test_windows_count_each_assets_own_trading_days(seed):
    r = store(qm.Data(), random_listings(np.random.default_rng(seed), exchanges=3))
    table, dates = r.as_of().to_timestamp(), DAYS[20::3]
    ours = (r.rolling(5).std() + r.lag(2) + r.ewm(span=3).mean()).at(dates)
    for ticker, column in table.items():
        own = column.dropna()
        expected = own.rolling(5).std() + own.shift(2) + own.ewm(span=3).mean()
        np.testing.assert_allclose(ours[ticker], expected.reindex(dates, method="ffill", tolerance="10D"))


def test_a_window_ahead_skips_an_entitys_own_holiday():
    days, data = pd.bdate_range("2024-03-25", periods=8), qm.Data()
    table = pd.DataFrame({"EAST": np.arange(1.0, 9), "WEST": np.arange(1.0, 9)}, days)
    table.loc["2024-03-29", "WEST"] = np.nan
    data.add("t/p", table, kind="price")
    p = data["t/p"]
    outcomes = qm.Study({}, qm.ahead(p, 2, "sum"), {"m": p}, ["2024-03-27"]).frame().outcome
    assert outcomes.tolist() == [4 + 5, 4 + 6]


def test_a_fit_sees_a_halt_as_a_stop_until_it_ends():
    days, data = pd.bdate_range("2021-01-04", "2021-06-30"), qm.Data()
    table = pd.DataFrame({"CALM": 0.0, "HALT": 0.0}, days)
    table.loc["2021-02-10":"2021-04-13", "HALT"], table.loc["2021-04-14", "HALT"] = np.nan, 0.5
    data.add("t/r", table, kind="returns")
    r, decide = data["t/r"], qm.month_ends("2021")
    built = build_dataset(
        qm.Study({}, qm.forward_return(r), {"m": r}, decide, decide, portfolio=study(r).portfolio)
    )
    seen = [built.rows.labels.as_of(day)[1] for day in built.fit_days[1:4]]
    np.testing.assert_allclose(seen, [np.nan, -0.3, 0.5])


def series(name, calendar, named=True):
    """Each day's number in the year, in thousandths, on the sessions of an exchange."""
    import exchange_calendars

    days = exchange_calendars.get_calendar(calendar, "2018-01-01", "2019-12-31").sessions
    data = qm.Data()
    data.add(
        name, pd.Series(days.day_of_year / 1000, days), kind="returns", calendar=calendar if named else None
    )
    return data[name]


@pytest.mark.parametrize(
    ("traded", "other", "named", "sees_today"),
    [
        ("XTKS", "XNYS", True, False),
        ("XNYS", "XTKS", True, True),
        ("XNYS", "XTSE", True, True),
        ("XNYS", "24/7", True, False),
        ("XNYS", "XTKS", False, False),
        ("XNYS", "XLON", False, False),
        ("XNYS", "XNYS", False, True),
    ],
)
def test_a_same_close_decision_sees_another_market_only_if_it_closes_first(traded, other, named, sees_today):
    r, x = series("t/r", traded, named=named), series("t/x", other, named=named)
    rows = study(r, fill="same_close", decide=["2019-06-12", "2019-06-19"], features={"x": x, "r": r}).frame()
    assert rows.r.iloc[0] == pytest.approx(0.163)
    assert rows.x.iloc[0] == pytest.approx(0.163 if sees_today else 0.162)
    assert study(r, decide=["2019-06-12"], features={"x": x}).frame().x.iloc[0] == pytest.approx(0.163)


@pytest.mark.parametrize(
    ("calendar", "seen"), [(None, [162, 162]), ({"JP": "XTKS", "US": "XNYS"}, [163, 162])]
)
def test_in_a_panel_of_two_markets_new_york_does_not_move_tokyos_trade(calendar, seen):
    table = pd.DataFrame({"JP": series("t/a", "XTKS").as_of(), "US": series("t/b", "XNYS").as_of()})
    qm.Data().add("t/r", table, kind="returns", calendar=calendar)
    r = qm.Data()["t/r"]
    rows = study(r, fill="same_close", decide=["2019-06-12", "2019-06-19"], features={"r": r}).frame()
    assert (1000 * rows.r["2019-06-12"]).round().tolist() == seen


def test_a_calendar_tells_a_halt_from_a_holiday_and_ends_a_month_at_its_last_close():
    tokyo = series("t/a", "XTKS")
    month = tokyo.resample("M").last().at(["2019-04-25", "2019-04-26"])  # shut from 27 April to 6 May
    assert month.tolist() == pytest.approx([0.088, 0.116])
    table = pd.DataFrame({"A": tokyo.as_of(), "B": tokyo.as_of().drop(pd.Period("2019-06-12"))})
    qm.Data().add("t/r", table, kind="returns", calendar="xtks")
    r = qm.Data()["t/r"]
    rows = study(r, decide=["2019-06-12", "2019-06-13"], features={"two": r.rolling(2).sum()}).frame()
    assert rows.two.notna().to_dict() == {
        (pd.Timestamp(f"2019-06-{day}"), asset): asset == "A"
        for day, asset in [(12, "A"), (13, "A"), (13, "B")]
    }


@pytest.mark.parametrize(
    ("calendar", "message"), [("XTK", "Did you mean 'XTKS'"), ({"C": "XTKS"}, "names 'C', which t/r lacks")]
)
def test_an_unknown_calendar_or_entity_is_refused(calendar, message):
    with pytest.raises(InputError, match=message):
        qm.Data().add("t/r", pd.DataFrame(0.0, DAYS, ["A", "B"]), kind="returns", calendar=calendar)


@pytest.mark.parametrize(
    ("calendar", "last_seen"), [(None, [27, 29]), ("XTKS", [28, 27]), ("24/7", [31, 30])]
)
def test_a_month_end_decision_sees_no_day_after_the_last_close(calendar, last_seen):
    """Tokyo last closes on 29 March and 28 June. A seven-day market may close after it, or an unnamed one."""
    data, days = qm.Data(), pd.date_range("2024-01-01", "2024-07-31")
    months = pd.date_range("2024-01-31", periods=7, freq="ME")
    data.add("t/r", pd.Series(0.01, months), kind="returns", calendar=calendar)
    data.add("t/day", pd.DataFrame({"period": days, "known_at": days, "value": days.day}), "D")
    rows = study(
        data["t/r"], fill="same_close", decide=qm.month_ends("2024"), features={"d": data["t/day"]}
    ).frame()
    second = {None: "2024-04-30", "XTKS": "2024-06-30", "24/7": "2024-06-30"}[calendar]
    assert rows.d[["2024-03-31", second]].tolist() == last_seen  # 29 March was Good Friday


def test_a_month_is_complete_at_the_last_close_before_a_long_holiday():
    tokyo = series("t/r", "XTKS", named=False)
    month = {"last": tokyo.resample("M").last()}
    rows = study(tokyo, fill="same_close", decide=qm.month_ends("2018-02"), features=month).frame()
    np.testing.assert_allclose(rows["last"], rows.index.day_of_year / 1000)


def test_a_thin_day_is_no_decision_and_the_check_names_it():
    table = pd.DataFrame(0.01, pd.bdate_range("2021-01-04", "2021-02-26"), range(30))
    table.loc["2021-02-15", 1:] = np.nan
    qm.Data().add("t/r", table, kind="returns")
    rows = study(qm.Data()["t/r"], decide=qm.business_days("2021-02-10", "2021-02-18")).frame()
    assert rows.groupby("decided_at").size().to_dict() == {
        pd.Timestamp(2021, 2, day): 30 for day in (10, 11, 12, 16, 17, 18)
    }
    assert qm.Data().check("t/r").thin_days.astype(str).to_numpy().tolist() == [["2021-02-15", "1"]]


@pytest.mark.parametrize(("code", "days"), [("XNYS", 252), ("24/7", 365), ("XTKS", 244.3)])
def test_a_year_has_as_many_periods_as_the_market_has_trading_days(code, days):
    returns = series("t/r", code).as_of()
    assert (qm.metrics.volatility(returns) / returns.std()) ** 2 == pytest.approx(days, abs=0.7)


def test_a_long_closure_makes_no_close_stale():
    days = pd.to_datetime(["2021-02-04", "2021-02-05", "2021-02-17"])  # Taipei's lunar new year
    qm.Data().add("t/taipei", pd.Series([0.01, 0.02, 0.03], days), kind="returns", calendar="XTAI")
    assert qm.Data()["t/taipei"].at(["2021-02-16"]).tolist() == [0.02]
    r, tokyo = series("t/r", "XNYS", named=False), series("t/x", "XTKS", named=False)
    rows = study(r, fill="same_close", decide=["2019-05-07"], features={"x": tokyo}).frame()
    assert rows.x.tolist() == [0.116]  # of 26 April, as that day's own close is not seen
