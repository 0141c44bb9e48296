"""The importer's checks hold whichever way the data comes in: a file, a frame or `data.add`."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError

DAYS = pd.bdate_range("2020-08-17", periods=20, name="Date")
MONTHS = pd.date_range("2005-01-01", periods=20, freq="MS")
PRICES = pd.Series(100 + np.sin(np.arange(20)), DAYS)
LATE = np.arange(20) >= 10  # from 31 August
WAYS = {
    "adjusted": lambda data, prices, **k: data.import_files(prices, name="p", kind="adjusted", **k),
    "returns": lambda data, prices, **k: data.import_files(
        prices.pct_change(), name="p", kind="returns", units="decimal", **k
    ),
    "add": lambda data, prices, **k: data.add("p/returns", prices.pct_change(), kind="returns", **k),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("ratio", [4, 9, 100, 0.1])
def test_a_split_or_a_new_unit_is_refused_or_left_out(way, ratio):
    data, prices = qm.Data(), pd.DataFrame({"A": PRICES / np.where(LATE, ratio, 1), "B": PRICES})
    with pytest.raises(InputError, match="A on 2020-08-31"):
        WAYS[way](data, prices)
    WAYS[way](data, prices, suspects="drop")
    assert set(data.facts("p/returns")["entity"]) == {"B"}


@pytest.mark.parametrize("way", WAYS)
def test_an_exact_halving_is_refused_unless_it_is_kept(way):
    data, prices = qm.Data(), PRICES.mask(LATE, PRICES / PRICES.iloc[10] * PRICES.iloc[9] / 2).to_frame("A")
    with pytest.raises(InputError, match=r"A on 2020-08-31.*2 for 1"):
        WAYS[way](data, prices.assign(B=PRICES))
    WAYS[way](data, prices.assign(B=PRICES), suspects="keep")
    assert data.facts("p/returns")["value"].min() == pytest.approx(-0.5)


@pytest.mark.parametrize("loss", [-0.5, -0.75])
def test_an_exact_split_in_monthly_returns_is_refused_unless_it_is_kept(loss):
    returns = pd.Series(np.sin(np.arange(20)) / 50, MONTHS).mask(np.arange(20) == 10, loss)
    with pytest.raises(InputError, match="looks like a split"):
        qm.Data().add("my/r", returns, kind="returns")
    assert qm.Data().add("my/r", returns, kind="returns", suspects="keep").rows == 20


@pytest.mark.parametrize("way", WAYS)
def test_a_download_with_noise_adds_nothing(way):
    data = qm.Data()
    for noise in (0, 1e-5, 2e-5):
        WAYS[way](data, (PRICES + noise * np.cos(np.arange(20))).to_frame("A").assign(B=PRICES))
    assert len(data.facts("p/returns")) == 38


def test_raw_prices_may_split_but_not_change_their_unit():
    data = qm.Data()
    data.add("my/price", PRICES / np.where(LATE, 4, 1), kind="price")
    with pytest.raises(InputError, match="100-fold"):
        data.add("my/pence", PRICES / np.where(LATE, 100, 1), kind="price")
    with pytest.raises(InputError, match="100-fold"):
        data.import_files(PRICES / np.where(LATE, 100, 1), name="p", kind="raw")


@pytest.mark.parametrize("days", [0, 16])
def test_a_return_is_not_known_before_its_close(days):
    table = pd.DataFrame({"period": MONTHS, "known_at": MONTHS + pd.Timedelta(days=days), "value": 0.01})
    with pytest.raises(InputError, match="before it could have been measured"):
        qm.Data().add("my/r", table, kind="returns")
    with pytest.raises(InputError, match="before it could have been measured"):
        qm.Data().import_files(table, name="p", kind="returns", units="decimal")


def test_a_survey_is_known_in_its_month_but_a_label_is_no_release():
    thursdays, middles = pd.date_range("2005", periods=20, freq="WOM-3THU"), MONTHS + pd.Timedelta(days=14)
    table = pd.DataFrame({"period": thursdays, "known_at": thursdays, "value": PRICES.to_numpy()})
    assert qm.Data().add("my/survey", table).rows == 20
    with pytest.raises(InputError, match="before it could have been measured"):
        qm.Data().add("my/mean", table.assign(period=middles, known_at=middles))


def test_bars_that_may_be_dated_at_their_start_are_not_known_then():
    data, fridays = qm.Data(), pd.date_range("2021-03-05", periods=20, freq="7D")
    history = pd.DataFrame({"Open": PRICES, "Close": PRICES, "Stock Splits": 0})
    with pytest.raises(InputError, match="--dated"):
        data.import_files(history.set_axis(fridays), name="w")
    quarters = history.set_axis(pd.date_range("2015-02-01", periods=20, freq="3MS"))
    with pytest.raises(InputError, match="--dated"):
        data.import_files(quarters, name="q")
    data.import_files(quarters, name="q", dated="start")
    assert data.facts("q/returns")["known_at"].iloc[0] == pd.Timestamp("2015-09-30")  # May to July
    data.import_files(PRICES.set_axis(fridays + pd.Timedelta(days=3)), name="my/vix", kind="market")
    assert data.facts("my/vix")["known_at"].iloc[0] == pd.Timestamp("2021-03-14")


@pytest.mark.parametrize(
    "others",
    [
        {"Volume": 900, "Adj Close": PRICES * 0.99},
        {"Splits": 0, "Adj Close": PRICES},
        {"Adj Close": PRICES / 1.501},
    ],
    ids=["former layout", "no splits", "later dividends"],
)
def test_what_does_not_prove_a_close_raw(others):
    bars = pd.DataFrame(dict.fromkeys(["Open", "High", "Low", "Close"], PRICES) | others)
    assert "p/price" not in qm.Data().import_files(bars, name="p").names


def test_a_close_that_was_proved_raw_stays_so_in_later_files():
    close = PRICES / np.where(np.arange(20) >= 4, 4, 1)
    bars, data = pd.DataFrame({"Ticker": "A", "Close": close, "Adj Close": PRICES / 4}), qm.Data()
    for piece in (bars[~LATE], bars[LATE]):
        data.import_files(piece, name="p")
    assert data.facts("p/price")["value"].tolist() == close.tolist()


@pytest.mark.parametrize("name", ["adj_open", "SPY_adj_close", "BidAdjusted"])
def test_no_adjusted_level_is_market_data(name):
    with pytest.raises(InputError, match="adjusted for later splits"):
        qm.Data().import_files(PRICES.to_frame(name), name="p", kind="market")


def test_a_volume_under_a_foreign_heading_is_no_stock():
    bars = pd.DataFrame({"Schluss": PRICES, "Umsatz": np.resize([1000, 1400, 900], 20)})
    with pytest.raises(InputError, match="volume in 'Umsatz'"):
        qm.Data().import_files(bars, name="p", kind="adjusted")


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize(("first", "scale", "left"), [(12, 1.2, 7), (18, 1, 19)], ids=["rebased", "update"])
def test_a_short_release_after_full_vintages(at_once, first, scale, left):
    data, values = qm.Data(), PRICES.to_numpy()
    releases = [
        pd.DataFrame({"period": MONTHS[a:b], "known_at": MONTHS[b], "value": values[a:b] * k})
        for a, b, k in ((0, 16, 1), (0, 17, 1), (0, 18, 1), (first, 19, scale))
    ]
    for table in [pd.concat(releases)] if at_once else releases:
        data.add("my/x", table, "M")
    assert len(data["my/x"].as_of()) == left


def test_a_year_filed_again_with_its_total_unchanged_revises_the_fourth_quarter():
    first = pd.DataFrame(
        {
            "symbol": "A",
            "end_date": ["2015-03-31", "2015-06-30", "2015-09-30", "2015-12-31"],
            "period_focus": ["Q1", "Q2", "Q3", "FY"],
            "first_seen": ["2015-05-11", "2015-08-10", "2015-11-09", "2016-03-17"],
            "net_income": [2, 2, 2, 10],
        }
    )
    again = first.assign(first_seen="2016-05-02", net_income=[1, 1, 1, 10])
    (data := qm.Data()).import_files(pd.concat([first, again], ignore_index=True), name="p")
    assert data.facts("p/net_income")["value"].tolist()[-2:] == [4, 7]


def test_files_of_bars_read_ahead_give_what_their_frames_give(tmp_path):
    frames = {f"T{n}": pd.DataFrame({"Open": PRICES, "Close": PRICES + n, "Volume": 9}) for n in range(7)}
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"{name}.csv")
    data = qm.Data()
    names = data.import_files(*tmp_path.glob("*.csv"), name="files").names
    for ours, twin in zip(names, data.import_files(frames, name="frames").names, strict=True):
        pd.testing.assert_frame_equal(data.facts(ours), data.facts(twin))


@pytest.mark.parametrize("by_ticker", [True, False])
def test_a_ticker_that_is_left_out_of_one_file_is_left_out_of_all(by_ticker):
    prices = pd.DataFrame({"A": PRICES / np.where(np.arange(20) >= 15, 4, 1), "B": PRICES, "C": PRICES})
    pieces = {"part1": prices[~LATE], "part2": prices[LATE]}
    if by_ticker:
        pieces = {f"{ticker}_{part}": piece[[ticker]] for part, piece in pieces.items() for ticker in prices}
    (data := qm.Data()).import_files(pieces, name="p", kind="adjusted", suspects="drop")
    assert data.facts("p/returns")["entity"].tolist() == ["B"] * 19 + ["C"] * 19
