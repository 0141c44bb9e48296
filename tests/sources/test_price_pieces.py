"""Prices that arrive in several files give the facts of one file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError
from quantml.facts.store import Store

DAYS = pd.bdate_range("2021-01-04", "2021-04-30")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frame, file):
    frame.to_csv(file, index=False)
    return file


def random_bars(rng, layout, dates):
    tables = []
    for ticker in "ABC":
        own = dates[rng.integers(0, 5) :]
        if ticker == "B":
            start = rng.integers(5, 25)
            own = own.delete(slice(start, start + rng.integers(1, 11)))
        close = 50 * np.exp(rng.normal(0, 0.02, len(own)).cumsum())
        table = pd.DataFrame(
            {"date": own, "ticker": ticker, "open": close * 1.01, "close": close, "volume": 9}
        )
        paid = (rng.random(len(own)) < 0.1) * 0.5
        if layout == "adjusted":
            table["adj_close"] = close * np.cumprod(1 + paid / 50) / 2.2
        elif layout == "raw":
            split = np.where(np.arange(len(own)) == rng.integers(1, len(own)), 4.0, 1)
            table = table.assign(close=close / split.cumprod(), split_ratio=split, dividend=paid)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def assert_same_facts(data, prefix):
    store = Store(data.path)
    names = [name for name in store.names() if name.startswith("whole/")]
    assert [name.replace("whole", prefix) for name in names] == [
        n for n in store.names() if n.startswith(prefix)
    ]
    for name in names:
        other = name.replace("whole", prefix)
        pd.testing.assert_frame_equal(data.facts(other), data.facts(name), atol=1e-12, rtol=0)
        assert store.read(other).info.extra.keys() == store.read(name).info.extra.keys()


@pytest.mark.parametrize("seed", range(18))
def test_any_split_in_any_order_gives_the_facts_of_the_whole(seed):
    rng, data = np.random.default_rng(seed), qm.Data()
    freq = "DM"[seed // 9]
    dates = DAYS[:50] if freq == "D" else pd.date_range("2015-01-31", periods=50, freq="ME")
    bars = random_bars(rng, ["adjusted", "raw", "close"][seed % 3], dates)
    by_date = np.searchsorted(np.sort(rng.choice(dates, 3)), bars["date"])
    keys = [by_date, by_date * 2 + (bars["ticker"] == "C"), rng.integers(0, 3, len(bars))][seed // 3 % 3]
    files = [saved(part, f"{key}.csv") for key, part in bars.groupby(keys)]
    rng.shuffle(files)
    # A raw close that is parted from the row of its split looks like a crash until that row comes.
    options = {"freq": freq, "suspects": "keep" if seed % 9 == 7 else None}
    data.import_files(saved(bars, "whole.csv"), name="whole", **options)
    data.import_files(*files, name="once", **options)
    for file in files:
        data.import_files(file, name="time", **options)
    assert_same_facts(data, "once")
    assert_same_facts(data, "time")


def flat(ticker, level, first, last):
    days = DAYS[(first <= DAYS) & (last >= DAYS)]
    return saved(pd.DataFrame({"date": days, "ticker": ticker, "adj_close": level}), f"{ticker}{first}.csv")


def wealth(data, **terms):
    returns = data["p/returns"]
    portfolio = qm.Portfolio(returns, qm.sizing.EqualWeight(), cost_bps=0, **terms)
    study = qm.Study(
        {},
        qm.forward_return(returns),
        {"m": returns},
        qm.month_ends("2021-01"),
        fill="same_close",
        portfolio=portfolio,
    )
    return (1 + study.run().backtests["m"].returns).prod()


def test_a_joint_that_looks_like_a_split_is_refused_until_the_user_decides():
    data = qm.Data()
    data.import_files(flat("B", 100, "2021-01-04", "2021-04-30"), name="p")
    data.import_files(flat("A", 100, "2021-01-04", "2021-02-26"), name="p")
    later = flat("A", 50, "2021-03-01", "2021-04-30")
    with pytest.raises(InputError, match=r"2021-03-01, A moves by -50.0%.*2 for 1.*--suspects keep"):
        data.import_files(later, name="p")
    assert "1 open joints" in str(data.import_files(later, name="p", suspects="drop"))
    assert wealth(data, missing=-0.2) == pytest.approx(0.9)
    data.import_files(later, name="p", suspects="keep")
    assert wealth(data) == pytest.approx(0.75)


def test_an_overlap_joins_downloads_from_either_side_of_a_split():
    data = qm.Data()
    data.import_files(flat("A", 100, "2021-01-04", "2021-02-26"), name="p")
    data.import_files(flat("A", 50, "2021-02-26", "2021-04-30"), name="p")
    assert data.facts("p/returns")["value"].tolist() == [0] * (len(DAYS) - 1)


def test_a_dividend_between_two_downloads_is_no_loss():
    data = qm.Data()
    for days, adjusted in ((DAYS[:5], 100), (DAYS[5:10], 98)):
        table = pd.DataFrame({"Date": days, "Close": 100, "Adj Close": adjusted})
        data.import_files(saved(table, "x.csv"))
    assert data.facts("x/returns")["value"].tolist() == [0] * 9


@pytest.mark.parametrize("others", [True, False])
def test_a_missing_piece_is_a_stop_that_check_names_until_it_comes(others):
    data = qm.Data()
    files = [flat("A", 100, "2021-01-04", "2021-02-05"), flat("A", 80, "2021-03-08", "2021-04-30")]
    data.import_files(*files, *[flat("B", 100, "2021-01-04", "2021-04-30")] * others, name="p")
    assert "Open joints: 1" in str(check := data.check("p/returns"))
    assert check.joints.astype(str).to_numpy().tolist() == [["A", "2021-03-08"]]
    with pytest.raises(InputError, match="missing="):
        wealth(data)
    data.import_files(flat("A", 90, "2021-02-08", "2021-03-05"), name="p")
    assert data.check("p/returns").joints.empty
    assert wealth(data) == pytest.approx(0.95 * (1 - 1 / 18) if others else 0.8)


def test_returns_stored_without_levels_join_only_through_an_overlap():
    data = qm.Data()
    data.add("p/returns", pd.DataFrame({"A": 0.0}, DAYS[1:40]), kind="returns")
    data.import_files(flat("A", 80, "2021-03-01", "2021-04-30"), name="p")
    assert data.check("p/returns").joints["period"].astype(str).tolist() == ["2021-03-01"]
    table = pd.DataFrame({"date": DAYS[39:41], "ticker": "A", "adj_close": [100, 80]})
    data.import_files(saved(table, "both.csv"), name="p")
    assert wealth(data) == pytest.approx(0.8)


def test_returns_worked_out_file_by_file_leave_an_open_joint():
    data = qm.Data()
    for days in (DAYS[:20], DAYS[20:]):
        table = pd.DataFrame({"date": days, "ticker": "A", "ret": [None, *[0.01, -0.01] * 40][: len(days)]})
        data.import_files(saved(table, "r.csv"), name="p", units="decimal")
    assert data.check("p/returns").joints["period"].astype(str).tolist() == ["2021-02-01"]


@pytest.mark.parametrize(
    ("names", "entities"),
    [
        (["2020", "2021"], None),
        (["old", "new"], None),
        (["AA_2020", "AA_2021", "BB_2020", "BB_2021"], ["AA", "BB"]),
        (["2020-12_AA", "2021-01_AA", "BB-20201221", "BB-20210101"], ["AA", "BB"]),
        (["AA", "AA (1)", "BB_part1", "BB_part2"], ["AA", "BB"]),
    ],
)
def test_files_without_a_ticker_are_joined_by_their_names(names, entities):
    days, data = pd.bdate_range("2020-12-21", "2021-01-15"), qm.Data()
    parts = [
        pd.DataFrame({"Date": days[days.year == year], "Adj Close": year - 2010}) for year in (2020, 2021)
    ]
    data.import_files(*(saved(parts[n % 2], f"{name}.csv") for n, name in enumerate(names)), name="p")
    facts = data.facts("p/returns")
    assert facts["value"].sum() == pytest.approx(0.1 * len(names) / 2)
    assert (sorted(set(facts["entity"])) if "entity" in facts else None) == entities


def test_a_download_that_is_only_rescaled_or_rounded_adds_nothing_and_a_correction_does():
    data, close = qm.Data(), 20 * np.exp(np.random.default_rng(0).normal(0, 0.02, len(DAYS)).cumsum())

    def download(scale, decimals):
        table = pd.DataFrame({"Open": close * 1.01, "Close": close}).mul(scale).round(decimals)
        done = data.import_files(saved(table.assign(Date=DAYS, Volume=1000), "x.csv"))
        return {change.name: change.added for change in done.changes if change.added}

    download(1, 2)
    assert download(0.97, 6) == download(0.97, 2) == download(1, 4) == {}
    close[-1] *= 1.005
    assert download(1, 6) == {"x/returns": 1}


def test_levels_are_no_feature_and_go_with_their_returns():
    data = qm.Data()
    data.import_files(flat("A", 100, "2021-01-04", "2021-02-26"), name="p")
    assert list(data.summary().index) == ["p/returns"]
    Path(data.path, "facts/p/returns.parquet").unlink()
    data.import_files(flat("A", 80, "2021-03-01", "2021-04-30"), name="p")
    assert not data.facts("p/returns")["value"].any()


def test_replacing_one_ticker_keeps_the_levels_of_the_others():
    data = qm.Data()
    data.import_files(*(flat(ticker, 100, "2021-01-04", "2021-02-26") for ticker in "AB"), name="p")
    data.import_files(flat("A", 10, "2021-02-01", "2021-02-26"), name="p", replace=True)
    data.import_files(
        flat("A", 11, "2021-03-01", "2021-03-05"), flat("B", 90, "2021-03-01", "2021-03-05"), name="p"
    )
    assert data["p/returns"].as_of().sum().tolist() == pytest.approx([0.1, -0.1])


def test_files_imported_together_prove_a_close_raw_for_each_other():
    data, close = qm.Data(), np.where(DAYS < "2021-03-10", 100, 25)
    split = pd.DataFrame({"Date": DAYS, "Close": close, "Adj Close": 24.0})
    files = {"A_part1": split[:20], "A_part2": split[20:], "B": split.assign(Close=25)}
    data.import_files(*(saved(table, f"{name}.csv") for name, table in files.items()), name="p")
    assert data["p/price"].as_of().to_dict("list") == {"A": close.tolist()}
