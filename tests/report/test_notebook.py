"""What people see at a prompt or in a notebook: views, plots, tracebacks and completions."""

import html
import pickle
import re
import sys
import traceback
from dataclasses import replace
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import quantml as qm
from quantml.clock.nouns import period_noun
from quantml.completion import choices
from quantml.features import display
from quantml.models.catalogue import ModelName
from quantml.portfolio.rule import Rule
from quantml.proof.hindsight.summary import Hindsight
from tests.report.results import first_screen, made, words


def axes():
    return Figure().add_subplot()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture
def data(tmp_path):
    """January is revised from 1 to 5 when March comes out."""
    store = qm.Data(tmp_path)
    rows = {
        "period": ["2020-01", "2020-02", "2020-01", "2020-03"],
        "known_at": ["2020-02-10", "2020-03-10", "2020-04-10", "2020-04-10"],
        "value": [1.0, 2.0, 5.0, 3.5],
    }
    store.add("my/x", pd.DataFrame(rows), "M")
    return store


def test_a_feature_shows_its_dates_and_last_values(data):
    assert repr(data["my/x"]) == "<Feature my/x: monthly, one series, 2020-01 to 2020-03, ending 5, 2, 3.5>"
    assert "2020-01 to 2020-02, ending 1, 2>" in repr(data.as_of("2020-03-31")["my/x"])
    assert "2020-03 7" in words((data["my/x"] * 2)._repr_html_())
    assert str(data["my/x"]).splitlines()[-1].split() == ["2020-03", "3.5"]


def test_showing_a_feature_never_raises_and_keeps_text_as_text(data):
    def broken(values):
        raise RuntimeError("<b>no</b>")

    assert "not computed" in repr(data["my/x"].pipe(broken))
    assert "<b>" not in data["my/x"].pipe(broken)._repr_html_()
    assert "no values" in str(data["my/x"].rolling(9).mean())


def test_a_large_panel_is_shown_from_a_few_entities(data, monkeypatch):
    returns = data.simulate(assets=60, periods=24)["sim/returns"]
    whole = repr(returns.compound(3))
    monkeypatch.setattr(display, "_MOST_WORK", 1000)
    assert repr(returns.compound(3)) == whole
    assert "on data from 2024-01 to 2025-12; call .as_of()" in repr(returns.rank())


def test_a_feature_plots_its_history_and_its_vintages(data):
    assert data["my/x"].plot(axes()).lines[0].get_ydata().tolist() == [5, 2, 3.5]
    assert data["my/x"].plot(axes(), start="2020-02", end="2020-02").lines[0].get_ydata().tolist() == [2]
    ax = data["my/x"].plot(axes(), vintages=["2020-03-31"])
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1, 2], [2], [5, 2, 3.5]]
    assert legend(ax) == ["As of 2020-03-31", "Latest"]
    assert legend(data["my/x"].plot(axes(), vintages=True))[0] == "As of 2020-02-10"
    assert legend(data["my/x"].diff().plot(data["my/x"].plot(axes())))[0] == "my/x"


def test_a_wide_panel_plots_its_median_and_refuses_vintages(data):
    returns = data.simulate(assets=20, periods=12)["sim/returns"]
    assert returns.plot(axes()).lines[0].get_ydata() == pytest.approx(
        returns.as_of().median(axis=1).to_numpy()
    )
    with pytest.raises(qm.QuantmlError, match="Pick an entity") as caught:
        returns.plot(axes(), vintages=True)
    advice = re.search(r"feature\[.*\]", str(caught.value))[0]
    assert eval(advice, {"feature": returns}).plot(axes(), vintages=True).has_data()


@pytest.mark.parametrize("name", ["interpolate", "bfill", "isna", "notna", "head", "describe", "sqrt"])
def test_the_advice_for_a_missing_method_works(data, name):
    with pytest.raises(AttributeError) as caught:
        getattr(data["my/x"], name)
    advice = re.search(r"[Uu]se (.*)\.$", str(caught.value))[1]
    found = eval(f"feature{advice}" if advice.startswith(".") else advice, {"feature": data["my/x"]})
    assert len(found.as_of() if isinstance(found, qm.Feature) else found)


def test_a_backtest_plots_its_wealth_and_drawdown():
    returns = pd.Series([0.0, 0.1, -0.5, 0.2], pd.period_range("2024-01", periods=4, freq="M"))
    backtest = qm.backtest(pd.Series(1.0, returns.index), returns, fill="same_close")
    assert backtest.plot(axes()).lines[0].get_ydata() == pytest.approx([1, 1.1, 0.55, 0.66])
    assert backtest.plot(axes(), kind="drawdown").lines[0].get_ydata() == pytest.approx([0, 0, -0.5, -0.4])
    assert legend(backtest.plot(backtest.plot(axes(), label="a"), label="_b")) == ["a", "_b"]


def test_the_store_shows_its_own_and_the_built_in_names(data):
    for view in (repr(data), words(data._repr_html_())):
        assert all(name in view for name in data._ipython_key_completions_())


@pytest.mark.parametrize("ticker", ["SPY", "^GSPC", "BRK-B", "7203.T"])
def test_the_three_lines_for_a_ticker_work(data, monkeypatch, ticker):
    def download(symbol, period):
        closes = pd.DataFrame(
            {symbol: [100.0, 101.0, 99.99]}, pd.bdate_range("2024-03-04", periods=3, name="Date")
        )
        return pd.concat({"Close": closes}, axis=1, names=["Price", "Ticker"])

    monkeypatch.setitem(sys.modules, "yfinance", SimpleNamespace(download=download))
    with pytest.raises(KeyError) as caught:
        data[ticker]
    names = {"data": data}
    exec("\n".join(line.strip() for line in str(caught.value).splitlines()[-3:]), names)
    assert names["returns"].as_of().tolist() == pytest.approx([0.01, -0.01])
    with pytest.raises(KeyError, match="Its returns are"):
        data[ticker]


def test_our_errors_keep_only_the_users_frames(data, monkeypatch):
    def mine(values):
        return data["my/y"]

    def frames(error, function):
        with pytest.raises(error) as caught:
            data["my/x"].pipe(function).as_of()
        return [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)]

    assert frames(qm.QuantmlError, mine) == ["frames", "mine"]
    assert len(frames(ZeroDivisionError, lambda values: 1 / 0)) > 4
    monkeypatch.setenv("QUANTML_DEBUG", "1")
    assert len(frames(qm.QuantmlError, mine)) > 4


def test_editors_are_offered_every_model_and_only_rules():
    assert set(get_args(ModelName)) == {*qm.model_names("regression"), *qm.model_names("classification")}
    assert all(issubclass(getattr(qm.sizing, name), Rule) for name in dir(qm.sizing))
    assert qm.sizing.Covariance("factor").method == "factor"
    assert qm.sizing.Book.__name__ == "Book"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('qm.model("r', ["ridge", "random_forest"]),
        ("qm.model('svm', '", ["regression", "classification"]),
        ('qm.Study(\n    {"a(": f(1, 2)},  # it\'s\n    fill="next', ["next_close", "next_open"]),
        ('qm.Study(models={"r', []),
        ('data.import_files(x, kind="ra', ["raw"]),
        ('print("', []),
        ('nothing.model("', []),
    ],
)
def test_ipython_completes_choices_inside_quotes(data, code, expected):
    assert choices(code, {"qm": qm, "data": data, "print": print}) == expected


def test_a_result_and_its_report_show_inline_with_the_verdict_first(tmp_path):
    result = made(dates=30, title="<i>mine</i>")
    written = result.report(tmp_path / "report.html")
    assert written == pickle.loads(pickle.dumps(written)) == tmp_path / "report.html"
    assert written.parent._repr_html_() is None
    framed = html.unescape(re.search(r'srcdoc="([^"]*)"', written._repr_html_())[1])
    assert words(framed) == words(written.read_text(encoding="utf-8"))
    view = result._repr_html_()
    assert "<i>mine" not in view
    assert words(view)[:400] in first_screen(framed)
    assert "Winning months" in words(view)


def test_the_roc_legend_gives_the_auc_and_a_model_keeps_its_colour():
    result = made(task="classification", skills=(1.0, 0.1))
    both, alone = result.plot.roc(axes()), result.plot.wealth(axes(), models="m1")
    assert legend(both)[1] == f"m1 (AUC {roc_auc_score(result.outcomes, result.forecasts['m1']):.3f})"
    assert alone.lines[0].get_color() == both.lines[1].get_color() != both.lines[0].get_color()


def test_figures_sort_into_the_quantiles_that_are_traded(data, tmp_path):
    market = data.simulate(assets=24, periods=14, delistings=False)
    returns = market["sim/returns"]
    portfolio = qm.Portfolio(returns, qm.sizing.Capped(qm.sizing.LongOnly(4), position=1.0))
    study = qm.Study(
        {},
        qm.forward_return(returns),
        {"x": market["sim/x1"]},
        qm.month_ends("2025"),
        portfolio=portfolio,
        fill="same_close",
    )
    result = qm.Result.load(study.run().save(tmp_path / "out"))
    ax = result.plot.quantiles_over_time(axes())
    assert legend(ax) == ["1 (lowest)", "2", "3", "4 (highest)"]
    assert ax.get_title("left") == "Return by quantile over time"
    top = ax.lines[3].get_ydata()  # the first decision has no benchmark, and is not scored
    assert top == pytest.approx(result.backtests["x"].gross_returns.tail(len(top)).cumsum().to_numpy())
    assert result.backtests["x"].plot(axes()).has_data()
    assert replace(study, portfolio=replace(portfolio, sizing=qm.sizing.TopN(8))).run().sort_groups == 3


def test_a_sweep_shows_its_best_first_and_its_parameters_as_typed(data):
    def study(data, n, alpha):
        market = data["sample/Mkt"]
        models = {"trend": market.compound(n) - alpha}
        return qm.Study({}, qm.forward_return(market), models, qm.month_ends("2016"), fill="same_close")

    view = words(qm.sweep(study, data, {"n": [2, 3], "alpha": [0.0, 0.5]}, n_jobs=1)._repr_html_())
    assert view.startswith("Sweep of 4 settings Best: ")
    assert "n=3, alpha=0.5: trend" in view


@pytest.mark.parametrize(
    ("freq", "noun"),
    [("B", "day"), ("W-FRI", "week"), ("BME", "month"), ("QE", "quarter"), ("YE", "year"), ("2ME", "period")],
)
def test_periods_are_called_by_their_name(freq, noun):
    assert period_noun(pd.date_range("2020-01-01", periods=12, freq=freq)) == noun


def test_the_hindsight_page_leads_with_what_the_shortcuts_add():
    rows = pd.MultiIndex.from_product(
        [["honest", "no costs", "revised data"], ["<m>", "benchmark"]], names=["shortcut", "model"]
    )
    scores = pd.DataFrame({"auc": [0.6, np.nan, 0.6, np.nan, 0.75, np.nan]}, rows)
    price = Hindsight("Mine", scores, pd.DataFrame(), {"survivors only": "No panel."}, pd.DatetimeIndex([]))
    page = price.report().html
    assert "Hindsight would raise the AUC of <m> from 0.600 to 0.750." in first_screen(page)
    assert "comes with “revised data”" in words(price._repr_html_())
    assert "survivors only: No panel." in words(page)
    assert "<m>" not in page
