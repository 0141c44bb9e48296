"""Importing files of prices and returns."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import quantml as qm
from quantml.cli.main import app
from quantml.clock import periods
from quantml.errors import InputError
from quantml.sources.importing import import_files
from tests.sources.imported import as_of, load, store, write  # noqa: F401

# ruff: noqa: F811


CLOSES = "Date,Adj Close\n2020-01-13,{}\n2020-01-14,{}\n2020-01-15,{}\n2020-01-16,{}\n"


def test_one_ticker_files_form_a_panel_that_later_files_join(store, write, load):
    import_files(
        store,
        [write("NA.csv", CLOSES.format(10, 11, 11, 11)), write("B.csv", CLOSES.format(8, 4, 4, 4))],
        name="px",
    )
    load(CLOSES.format(4, 5, 5, 5), "C.csv", name="px")
    on_the_day = {
        entity: value for (entity, day), value in as_of(store, "px/returns").items() if day == "2020-01-14"
    }
    assert on_the_day == pytest.approx({"NA": 0.1, "B": -0.5, "C": 0.25})


def test_a_second_ticker_is_not_stored_as_a_revision_of_the_first(load):
    load(CLOSES.format(10, 11, 12, 13), "A.csv", name="px")
    with pytest.raises(InputError, match="another asset"):
        load(CLOSES.format(10, 9, 8, 7), "B.csv", name="px")


def test_a_split_leaves_the_price_of_its_day_alone(store, load):
    load("date,close,split_ratio,dividend\n2001-01-16,16,1,0\n2001-01-17,4,4,0\n2001-01-18,4,1,0.2\n")
    assert as_of(store, "x/price")["2001-01-16"] == 16
    assert list(as_of(store, "x/returns").values()) == pytest.approx([0, 0.05])


@pytest.mark.parametrize(
    "text",
    [
        "Date,Open,High,Low,Close,Adj Close,Volume\n2001-01-16,4,4,4,4,3.8,9\n2001-01-17,5,5,5,5,4.75,9\n",
        "Date,Close,Stock Splits\n2001-01-16,4,0\n2001-01-17,5,4\n",
        "Price,Close,Open\nTicker,X,X\nDate,,\n2001-01-16,4,4\n2001-01-17,5,5\n",
        "date,adj_close\n2001-01-16,4\n2001-01-17,5\n",
        "date,close\n2001-01-16,4\n2001-01-17,5\n",
    ],
)
def test_a_level_that_may_hold_later_splits_is_never_a_price(store, load, text):
    assert {name for name in load(text).names if not name.endswith("_ratio")} <= {
        "x/returns",
        "x/dollar_volume",
    }
    assert as_of(store, "x/returns") == pytest.approx({"2001-01-17": 0.25})


def test_a_close_four_times_the_adjusted_one_is_the_raw_price(store, load):
    load("Date,Open,High,Low,Close,Adj Close\n2001-01-16,1,1,1,16,4\n2001-01-17,1,1,1,20,5\n")
    assert as_of(store, "x/price") == {"2001-01-16": 16, "2001-01-17": 20}


def test_no_return_spans_two_entities_or_a_long_gap(store, load):
    load(
        "date,ticker,adj_close\n2020-01-14,B,50\n2020-01-13,A,10\n2020-01-14,A,11\n2020-01-15,B,55\n2021-01-14,A,99\n"
    )
    assert as_of(store, "x/returns") == pytest.approx({("A", "2020-01-14"): 0.1, ("B", "2020-01-15"): 0.1})


def test_a_weekly_bar_dated_on_its_monday_is_unknown_before_its_close(store, load):
    load("Date,Adj Close\n2020-01-06,10\n2020-01-13,11\n2020-01-20,12\n")
    assert as_of(store, "x/returns", "2020-01-16") == {}
    assert list(as_of(store, "x/returns", "2020-01-19").values()) == pytest.approx([0.1])


def test_the_month_under_way_has_no_close(store, load, monkeypatch):
    monkeypatch.setattr(periods, "today", lambda: periods.to_day("2020-03-10"))
    load("Date,Adj Close\n2020-01-01,10\n2020-02-01,11\n2020-03-01,12\n")
    assert list(as_of(store, "x/returns")) == ["2020-02"]


def test_percent_or_decimal_is_never_guessed(load):
    with pytest.raises(InputError, match="--units"):
        load("date,ret\n2020-01-31,0.5\n2020-02-29,-0.25\n")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("date,ret\n2020-01-31,\n2020-02-29,0.5\n", {"units": "percent"}),
        ("date,ret\n2020-01-31,\n2020-02-29,0.5%\n", {}),
        ("date,Return (%)\n2020-01-31,\n2020-02-29,0.5\n", {}),
        ("date,close,ret\n2020-01-31,200,\n2020-02-29,201,0.5\n", {}),
        ("date,close,ret\n2020-01-31,200,\n2020-02-29,201,0.005\n", {}),
    ],
)
def test_returns_are_stored_as_decimals_once_their_units_are_settled(store, load, text, options):
    load(text, **options)
    assert as_of(store, "x/returns") == pytest.approx({"2020-02": 0.005})


@pytest.mark.parametrize(
    "text",
    ["date,NA,007\n2020-01-31,10,20\n2020-02-29,11,10\n", "id,2020-01-31,2020-02-29\nNA,10,11\n007,20,10\n"],
)
def test_a_wide_table_of_prices_is_a_panel_whichever_way_it_runs(store, load, text):
    load(text, kind="adjusted")
    assert as_of(store, "x/returns") == pytest.approx({("NA", "2020-02"): 0.1, ("007", "2020-02"): -0.5})


def test_real_vendor_files_give_the_returns_that_pandas_does(store, reference):
    folder = reference / "equity/vendor"
    import_files(store, [folder])
    prices = [name for name in store.names() if name.endswith("/price")]
    assert prices == ["quandl_wiki_AAPL/price", "yahoo_legacy_LEHMQ/price"]
    for stem, column in (
        ("yahoo_XLK", "Adj Close"),
        ("quandl_wiki_AAPL", "Adj. Close"),
        ("investing_com_SP500", "Price"),
    ):
        levels = pd.read_csv(folder / f"{stem}.csv", index_col=0, parse_dates=True, thousands=",")[column]
        np.testing.assert_allclose(
            store.read(f"{stem}/returns").value, levels.sort_index().pct_change()[1:], atol=1e-12
        )


def test_a_return_spans_a_halt_and_the_import_names_a_gap_that_none_spans(tmp_path):
    rows = {"2020-01-02": 10, "2020-01-03": 10, "2020-01-06": 10, "2020-06-01": 4, "2020-06-02": 4}
    rows |= {"2022-01-03": 80, "2022-01-04": 88}
    pd.Series(rows, name="Adj Close").to_csv(tmp_path / "x.csv", index_label="Date")
    data = qm.Data()
    assert "over a year" in str(account := data.import_files(tmp_path / "x.csv")) and "2022-01-03" in str(
        account
    )
    assert data["x/returns"].as_of().tolist() == pytest.approx([0, 0, -0.6, 0, 0.1])


@pytest.mark.parametrize(
    ("codes", "b_is_closed"), [(["XTKS"], True), (["A=XTKS", "B=XNYS"], False), (["A=XTKS"], False)]
)
def test_the_command_names_calendars_for_all_or_by_entity(tmp_path, codes, b_is_closed):
    days = pd.bdate_range("2019-04-01", "2019-04-26")  # Tokyo was then shut until May
    pd.DataFrame(100.0, days, ["A", "B"]).to_csv(tmp_path / "p.csv", index_label="Date")
    options = [word for code in codes for word in ("--calendar", code)]
    assert (
        not CliRunner()
        .invoke(app, ["import", str(tmp_path / "p.csv"), "--kind", "adjusted", *options])
        .exit_code
    )
    april = qm.Data()["p/returns"].resample("M").sum().at(["2019-04-26"])
    assert april.notna().iloc[0].tolist() == [True, b_is_closed]
