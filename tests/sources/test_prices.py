"""Bars, raw prices, what is refused at the door, and what goes beside prices."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError
from quantml.facts import parquet
from quantml.facts.store import Store

DAYS = pd.bdate_range("2020-08-17", periods=20)
WIGGLE = 1 + 0.01 * np.sin(np.arange(20))
LATE = np.arange(20) >= 10  # from 31 August


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(table, file="x.csv", dates=DAYS, **options):
    pd.DataFrame({"Date": dates, **table}).to_csv(file, index=False)
    (data := qm.Data()).import_files(file, **options)
    return data


def text(content, file="x.csv", **options):
    Path(file).write_text(content)
    (data := qm.Data()).import_files(file, **options)
    return data


def test_nothing_that_is_stored_shows_a_later_split():
    for name, split in (("before", 1), ("after", 4)):
        close = 100 * WIGGLE / split
        bar = {"Open": close * 0.99, "High": close * 1.02, "Low": close * 0.98, "Close": close}
        data = load({**bar, "Adj Close": close * 0.9, "Volume": 500 * split}, name=name)
    fields = ["dollar_volume", "high_ratio", "low_ratio", "open_ratio", "returns"]
    assert list(data.summary().index) == [
        f"{name}/{field}" for name in ("after", "before") for field in fields
    ]
    for field in fields:
        pd.testing.assert_frame_equal(data.facts(f"before/{field}"), data.facts(f"after/{field}"))
    assert data.facts("after/high_ratio")["value"].tolist() == pytest.approx([1.02] * 20)
    assert data.facts("after/dollar_volume")["value"].tolist() == pytest.approx(50_000 * WIGGLE)
    assert Store().read("after/returns").info.extra["opens"] == "after/open_ratio"


def test_a_close_is_raw_only_for_the_entities_that_prove_it():
    close = np.r_[np.where(LATE, 25, 100), np.full(20, 2.5)]
    columns = {"Ticker": np.repeat(["RAW", "NV"], 20), "Close": close, "Adj Close": np.repeat([25, 2.4], 20)}
    assert set(load(columns, dates=DAYS.append(DAYS)).facts("x/price")["entity"]) == {"RAW"}


def test_an_adjusted_level_is_no_market_data():
    data = load({"ticker": "A", "adjClose": 2.5 * WIGGLE, "spread": 0.1}, kind="market")
    assert data.summary()["timing"].to_dict() == {"x/returns": "close", "x/spread": "close"}


@pytest.mark.parametrize(
    ("column", "factor", "message"),
    [
        ("Close", 1 / 2, "2 for 1"),
        ("Close", 1 / 7, "7 for 1"),
        ("Close", 10, "1 for 10"),
        ("Close", 2 / 3, "3 for 2"),
        ("Adj Close", 100, "100-fold"),
        ("Adj Close", 1 / 100, "100-fold"),
    ],
)
def test_a_split_or_a_new_unit_is_refused_and_can_be_overruled(column, factor, message):
    columns = {column: 300 * WIGGLE * np.where(LATE, factor, 1)}
    with pytest.raises(InputError, match=f"2020-08-31.*{message}.*--suspects keep"):
        load(columns)
    returns = load(columns, suspects="keep")["x/returns"].as_of()
    assert returns["2020-08-31"] == pytest.approx(factor * WIGGLE[10] / WIGGLE[9] - 1)


@pytest.mark.parametrize(
    "evidence",
    [{"Volume": np.where(np.arange(20) == 10, 9000, 1000)}, {"Open": np.where(np.arange(20) > 10, 50, 100)}],
)
def test_a_crash_that_the_bar_shows_to_be_real_comes_in(evidence):
    assert load({"Close": np.where(LATE, 50, 100), **evidence})["x/returns"].as_of().min() == -0.5


@pytest.mark.parametrize("bad", [np.where(LATE, 25.0, 100), np.where(LATE, -1.0, 100)])
def test_one_bad_ticker_can_be_left_out(bad):
    columns = {"Ticker": np.repeat(["OK", "BAD"], 20), "Close": np.r_[WIGGLE, bad]}
    with pytest.raises(InputError, match=r"BAD on 2020-08-31.*--suspects drop"):
        load(columns, dates=DAYS.append(DAYS))
    data = load(columns, dates=DAYS.append(DAYS), suspects="drop")
    assert list(data["x/returns"].as_of()) == ["OK"]
    for ticker, close in (("A", WIGGLE), ("B", bad), ("C", WIGGLE)):
        pd.DataFrame({"Date": DAYS, "Close": close}).to_csv(f"{ticker}.csv", index=False)
    assert "B.csv" in str(data.import_files("A.csv", "B.csv", "C.csv", name="p", suspects="drop"))
    assert list(data["p/returns"].as_of()) == ["A", "C"]


@pytest.mark.parametrize("first", pd.date_range("2021-02-27", periods=7))
def test_a_weekly_bar_is_never_known_before_its_last_day(first):
    starts, close = pd.date_range(first, periods=4, freq="7D"), [50, 50, 45, 45]
    bars = {"Open": 50, "High": 50, "Low": close, "Close": close, "Adj Close": close}
    if first.day_name() != "Monday":
        with pytest.raises(InputError, match="--dated start"):
            load(bars, dates=starts)
    for dated, least, most in (("start", 6, 8), ("end", 0, 0)):
        fall = load(bars, dates=starts, dated=dated, name=dated).facts(f"{dated}/returns").query("value < 0")
        assert least <= (fall["known_at"].item() - starts[2]).days <= most


def test_a_dividend_row_joins_its_month_and_a_row_for_today_ends_the_history():
    data = text(
        "Date,Close,Dividend,Split Ratio\n2020-01-01,100,0,1\n2020-02-01,100,0,1\n2020-02-07,,2,\n"
        "2020-03-01,110,0,1\n2020-04-01,110,0,1\n2020-05-01,120,0,1\n2020-05-12,121,0,1\n"
    )
    assert data.facts("x/returns")["value"].tolist() == pytest.approx([0.02, 0.1, 0])


def test_one_assets_bars_under_unknown_names_are_not_several_assets():
    close = 100 * WIGGLE
    bars = {"Ouverture": close[::-1], "Haut": 102, "Bas": 98, "Dernier": close, "Titres": 9000 * WIGGLE}
    with pytest.raises(InputError, match=r"'Haut'.*--column"):
        load(bars, kind="adjusted")
    assert load(bars, kind="adjusted", columns=["Dernier"])["x/returns"].as_of().ndim == 1
    assets = {name: level * WIGGLE for name, level in zip("ABCD", (100, 104, 108, 112), strict=True)}
    assert list(load(assets, name="y", kind="adjusted")["y/returns"].as_of()) == list("ABCD")


def test_returns_made_from_pence_among_pounds_are_refused_in_a_frame_too():
    returns = pd.Series(WIGGLE * np.where(np.arange(20) == 10, 100, 1), DAYS).pct_change()
    with pytest.raises(InputError, match=r"2020-08-31.*100-fold"):
        qm.Data().add("my/r", returns, kind="returns")
    assert qm.Data().add("my/r", returns, kind="returns", suspects="keep").rows == 19


def test_pct_change_beside_an_asset_that_trades_every_day_is_refused():
    prices = pd.DataFrame({"COIN": 1.0, "STOCK": 1.0}, pd.date_range("2021-01-01", periods=60))
    prices.loc[prices.index.day_of_week > 4, "STOCK"] = np.nan
    prices = pd.concat([pd.DataFrame({"STOCK": 1.0}, pd.bdate_range("2020-11-02", "2020-12-31")), prices])
    with pytest.raises(InputError, match=r"STOCK on 2021-01-04.*suspects='keep'"):
        qm.Data().add("my/r", prices / prices.shift() - 1, kind="returns")
    assert qm.Data().add("my/r", prices / prices.shift() - 1, kind="returns", suspects="keep").rows
    assert qm.Data().add("my/s", prices.ffill().pct_change().where(prices.notna()), kind="returns").rows


PRICES = "date,ticker,adj_close\n" + "".join(
    f"2020-0{month}-28,{ticker},{level}\n"
    for ticker, levels in {"A": [10, 10, 10, 10], "B": [10, 9], "C": [10, 10, 8]}.items()
    for month, level in enumerate(levels, 1)
)
DELISTINGS = "ticker,delisting_date,delisting_return\nB,2020-03-10,-30%\nC,2020-03-31,-50%\nZ,2020-03-02,0%\n"


@pytest.mark.parametrize("files", [(PRICES, DELISTINGS), (DELISTINGS, PRICES)])
def test_delisting_returns_from_a_file_end_the_returns(files):
    for content in files * 2:
        data = text(content, name="p")
    returns = data["p/returns"]
    assert returns.as_of().loc["2020-03"].tolist() == pytest.approx([0, -0.3, -0.6])
    assert data.as_of("2020-03-30")["p/returns"].as_of().index[-1] == pd.Period("2020-02")
    weights = pd.DataFrame(1 / 3, pd.to_datetime(["2020-02-29"]), list("ABC"))
    backtest = qm.Portfolio(returns, lambda given: given, cost_bps=0).run(weights, fill="same_close")
    assert (1 + backtest.returns).prod() == pytest.approx(0.7)


def test_sectors_as_text_hold_from_their_dates():
    text("ticker,date,sector\nA,2020-01-02,Energy\nB,2020-01-02,Retail\n", name="my/sector")
    data = text("ticker,date,sector\nB,2021-06-01,Energy\n", name="my/sector")
    assert data.facts("my/sector")["label"].tolist() == ["Energy", "Retail", "Energy"]
    assert data["my/sector"].at(["2021-05-31", "2021-06-01"]).nunique(axis=1).tolist() == [2, 1]


def test_earnings_per_share_follow_later_splits():
    text("date,ticker,close,split_ratio\n2020-08-28,A,80,1\n2020-08-31,A,20,4\n2020-09-01,A,10,2\n", name="p")
    filed = {"entity": "A", "period": ["2020Q2", "2020Q3"], "known_at": ["2020-07-30", "2020-10-30"]}
    (data := qm.Data()).add("my/eps", pd.DataFrame({**filed, "value": [8, 1.1]}))
    eps = data.per_share("my/eps", "p/split_ratio")
    assert eps.at(["2020-08-28", "2020-08-31", "2020-09-01", "2020-10-30"])["A"].tolist() == [8, 2, 1, 1.1]
    assert eps.pct_change().at(["2020-10-30"])["A"].item() == pytest.approx(0.1)


def test_a_portfolio_refuses_a_volume_in_shares():
    data = load({"Close": WIGGLE, "Volume": 100, "Split Ratio": 1})
    terms = {"capital": 1e6, "max_participation": 0.1}
    with pytest.raises(InputError, match="x/dollar_volume"):
        qm.Portfolio(
            data["x/returns"], qm.sizing.EqualWeight(), volume=data["x/volume"].rolling(5).mean(), **terms
        )
    qm.Portfolio(
        data["x/returns"], qm.sizing.EqualWeight(), volume=data["x/volume"] * data["x/price"], **terms
    )


def test_check_names_what_the_first_release_stored_wrongly():
    data, returns = qm.Data(), pd.Series(np.where(np.arange(20) == 5, -0.75, WIGGLE - 1), DAYS)
    data.add("my/r", returns.drop(pd.Timestamp("2020-09-01")), kind="returns", suspects="keep")
    assert data.check("my/r").faults == ()
    parquet.write(Store().file("my/r"), "my/r", Store().read("my/r"), True)
    data.add("my/r", pd.Series(0.0, pd.bdate_range("2020-09-14", periods=2)), kind="returns")
    split, joint = data.check("my/r").faults
    assert "2020-08-24" in split and "4 for 1" in split and "2020-09-02" in joint
    data.add("my/r", returns, kind="returns", suspects="keep", replace=True)
    assert data.check("my/r").faults == ()


def test_an_add_does_not_list_the_store_and_still_knows_its_spellings(monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "facts/store_v1", "old")
    data, returns = qm.Data("old"), pd.Series(0.0, DAYS)
    data.add("my/first", returns, kind="returns")
    monkeypatch.setattr(Store, "names", None)
    with pytest.raises(InputError, match="letter case"):
        data.add("my/Members", returns, kind="returns")
    Path("old/facts/my/members.parquet").unlink()
    assert data.add("my/Members", returns, kind="returns").rows == 20


def test_real_adjusted_bars_come_in_whole(reference):
    file = reference / "equity/prices/sp500_ohlcv_adjusted_2013_2018.parquet"
    (data := qm.Data()).import_files(file, name="p")
    bars = pd.read_parquet(file).sort_values(["ticker", "date"])
    np.testing.assert_allclose(data.facts("p/low_ratio")["value"], bars["low"] / bars["close"])
