import functools
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import quantml as qm
from quantml.cli.main import main
from quantml.engine.timetable import Timetable
from quantml.errors import InputError
from quantml.features.operators import Ewm, Lag
from quantml.features.pipes import Pipe
from tests.study import leaks
from tests.study.leaks import HONEST, LEAKS, stocks, stored, timing

STRATEGIES = Path(__file__).parents[2] / "strategies"
NEEDS = {
    "recession.py": [
        *(f"alfred/{name}.csv.gz" for name in ("GS10", "TB3MS", "PAYEMS", "UNRATE", "HOUST")),
        "french/F-F_Research_Data_Factors_CSV.zip",
    ],
    "nowcast.py": [
        f"alfred/{name}.csv.gz"
        for name in ("GDPC1", "PAYEMS", "TCU", "HOUST", "RSAFS", "NEWORDER", "DSPIC96", "UNRATE")
    ],
    "equity_premium.py": ["goyal_welch/PredictorData2025.xlsx"],
}


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    data = qm.Data(tmp_path_factory.mktemp("spoilt")).simulate(**leaks.MARKET)
    leaks.plant(data)
    return data


@pytest.fixture
def data():
    return qm.Data().simulate(**leaks.MARKET)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def study_file(folder, body):
    path = folder / "mine.py"
    path.write_text("import quantml as qm\nfrom tests.study.leaks import timing\n" + textwrap.dedent(body))
    return path


def exit_code(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["quantml", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code


@pytest.mark.parametrize("name", LEAKS)
def test_each_planted_leak_is_proved_or_flagged(spoilt, name):
    study, is_proved, kind, culprit = LEAKS[name]
    before = contents(spoilt.path)
    audit = qm.audit(study, spoilt)
    assert audit.passed != is_proved
    findings = audit.leaks if is_proved else audit.suspicions
    assert any(one.kind == kind and culprit in (None, one.name) for one in findings), audit
    assert contents(spoilt.path) == before


@pytest.mark.parametrize("name", HONEST)
def test_honest_studies_that_look_like_leaks_raise_no_alarm(data, name):
    audit = qm.audit(HONEST[name], data)
    assert audit.to_frame().empty, audit
    assert any("forecasts and weights" in line for line in audit.checked)
    assert ("could not be rebuilt" in repr(audit)) == (name == "builder_that_needs_a_long_history")


@pytest.mark.parametrize("file", sorted(STRATEGIES.glob("*.py")), ids=lambda file: file.name)
def test_no_strategy_raises_an_alarm(file, request, tmp_path):
    data = qm.Data()
    if file.name in NEEDS:
        data.import_files(*(request.getfixturevalue("reference") / "macro" / one for one in NEEDS[file.name]))
    if file.name == "inflation.py":  # a few series of one vintage, as the whole takes minutes
        table = pd.read_csv(request.getfixturevalue("reference") / "macro/fred_md/2008-10.csv.gz")
        table[["sasdate", "CPIAUCSL", "INDPRO", "PAYEMS", "HOUST"]].to_csv(
            tmp_path / "2008-10.csv", index=False
        )
        data.import_files(tmp_path / "2008-10.csv")
    audit = qm.audit(file, data, cuts=1, dates=5)
    assert audit.to_frame().empty, audit
    assert "could not be rebuilt" not in repr(audit)


@pytest.mark.parametrize("is_stored", [False, True])
def test_one_backfilled_cell_is_named_by_feature_entity_and_date(data, is_stored):
    firm = data["sim/x1"].as_of().dropna(axis=1).columns[7]

    def backfill(frame):
        gap = np.outer(frame.index == "2010-08", frame.columns == firm)
        return frame.mask(gap, frame.shift(-1))

    def study(data):
        x = data["sim/x1"]
        x = stored(data, "my/x", backfill(x.as_of())) if is_stored else x.pipe(backfill, causal=True)
        return stocks(data, features={"clean": data["sim/x2"], "filled": x})

    [leak] = qm.audit(study, data).leaks
    assert (leak.name, leak.entity, leak.date) == ("filled", firm, pd.Timestamp("2010-08-31"))
    assert f"'filled'{' ' if is_stored else ' reads later periods: '}for {firm} on 2010-08-31" in leak.message


def test_a_centred_mean_is_six_where_two_was_known():
    def study(data):
        months = pd.period_range("2020-01", periods=4, freq="M")
        x = stored(data, "my/x", pd.Series([2.0, 2, 2, 14], months.rename("period")))
        smooth = x.pipe(lambda s: s.rolling(3, 1, center=True).mean(), causal=True)
        return qm.Study({}, qm.ahead(x, 1), {"smooth": smooth}, qm.month_ends("2020"))

    [leak] = qm.audit(study).leaks
    assert (leak.name, leak.date) == ("smooth", pd.Timestamp("2020-03-31"))
    assert "is 6 with all the data, but 2 with" in leak.message


def test_a_fill_before_its_decision_is_proved(data, monkeypatch):
    def study(data):
        daily = data["sample/sp500/returns"].as_of()
        return timing(data, portfolio=qm.Portfolio(daily[daily.index.day < 27], qm.sizing.Switch()))

    monkeypatch.setattr(Timetable, "at_closes", lambda self, days, schedule: days)  # as if they stayed put
    [leak] = qm.audit(study, data).leaks
    assert "on 2009-12-31 is filled at the earlier close of 2009-12-24" in leak.message


def test_a_setting_that_differs_on_one_date_gets_a_refit_there(data):
    def study(data):
        is_odd = data["sim/market"].as_of().index[-1] == pd.Period("2010-03")
        return timing(data, models={"ridge": Ridge(alpha=10 if is_odd else 1)})

    assert [(leak.kind, leak.name) for leak in qm.audit(study, data).leaks] == [("forecast", "ridge")]


@pytest.mark.parametrize("is_guarded", [False, True])
def test_what_an_earlier_run_stored_does_not_hide_a_leak(data, is_guarded):
    def study(data):
        if not is_guarded or "my/ahead" not in data:
            stored(data, "my/ahead", data["sim/x1"].as_of().mean(axis=1).shift(-1))
        return timing(data, data["my/ahead"])

    study(data)
    before = contents(data.path)
    assert [leak.name for leak in qm.audit(study, data).leaks] == ["x"]
    assert contents(data.path) == before


def test_a_study_that_prefers_a_stored_name_is_audited_on_it(spoilt):
    def study(data):
        return timing(data, data["bad/next_market" if "bad/next_market" in data else "sim/macro"])

    assert "bad/next_market" in qm.audit(study, spoilt).suspicions[0].message


def test_a_study_that_extends_a_stored_series_keeps_its_history(data):
    history = data["sim/market"].as_of()
    stored(data, "my/x", history[:"2010"])
    audit = qm.audit(lambda data: timing(data, stored(data, "my/x", history["2011":])), data, dates=3)
    assert audit.passed
    assert "all 25 forecast dates" in repr(audit)


def test_a_store_that_the_study_opens_itself_is_not_written_to(data):
    audit = qm.audit(lambda d: timing(d, stored(qm.Data(), "my/x", d["sim/x1"].as_of().mean(axis=1))), data)
    assert audit.to_frame().empty
    assert not contents(data.path)
    assert type(qm.Data()) is qm.Data


def test_a_files_caches_and_those_of_its_modules_are_bypassed(data, tmp_path):
    (tmp_path / "my_levels.py").write_text("SEEN = {}\n")
    body = """
        from my_levels import SEEN

        def study(data):
            return timing(data, data["sim/macro"] - SEEN.setdefault("mean", data["sim/macro"].as_of().mean()))
    """
    assert [leak.name for leak in qm.audit(study_file(tmp_path, body), data).leaks] == ["x"]
    assert "my_levels" not in sys.modules


def test_a_functions_cache_is_emptied_before_each_build_and_afterwards(data):
    handed = []

    @functools.cache
    def level():
        return handed[-1]["sim/macro"].as_of().mean()

    def study(data):
        handed.append(data)
        return timing(data, data["sim/macro"] - level())

    study(data)
    assert not qm.audit(study, data).passed
    assert level.cache_info().currsize == 0


@pytest.mark.parametrize("through", ["a shared estimator", "a shared dict"])
def test_a_full_sample_setting_is_proved_though_each_build_overwrites_it(data, through):
    shared, config = Ridge(), {"limit": 1}
    clipped = make_pipeline(FunctionTransformer(lambda X: X.clip(upper=config["limit"])), Ridge())

    def study(data):
        config["limit"] = data["sim/market"].as_of().std()
        model = clipped if through == "a shared dict" else shared.set_params(alpha=config["limit"])
        return timing(data, models={"m": model})

    assert [(leak.kind, leak.name) for leak in qm.audit(study, data).leaks] == [("forecast", "m")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's own files")
def test_a_file_that_describes_the_machine_is_no_data(data):
    def study(data):
        with open("/proc/self/status"):  # noqa: PTH123  # as a library would
            return timing(data, data["sim/macro"])

    assert not qm.audit(study, data, cuts=1, dates=2).suspicions


def test_what_escapes_truncation_is_said(data, tmp_path):
    history, outside, seen = data["sim/macro"].as_of(), data["sim/macro"], {}
    history.to_csv(tmp_path / "macro.csv")

    def cached(data):
        if not seen:
            seen["mean"] = data["sim/macro"].as_of().mean()
        return timing(data, data["sim/macro"] - seen["mean"])

    studies = {
        "history": lambda data: timing(data, data["sim/macro"] - history.mean()),
        "outside": lambda data: timing(data, outside),
        "macro.csv": lambda data: timing(data, data["sim/macro"] - len(pd.read_csv(tmp_path / "macro.csv"))),
        "cache": cached,
    }
    for culprit, study in studies.items():
        [doubt] = qm.audit(study, data, cuts=1, dates=2).suspicions
        assert doubt.kind == "escape"
        assert doubt.name.endswith(culprit)


def test_chance_is_no_proof_and_hides_no_leak(data):
    def study(data):
        noisy = data["sim/macro"] + np.random.default_rng().normal()
        return timing(data, noisy, models={"ridge": Ridge(alpha=data["sim/market"].as_of().std())})

    audit = qm.audit(study, data, dates=3)
    assert [leak.name for leak in audit.leaks] == ["ridge"]
    assert "Seed it" in audit.suspicions[0].message


def test_rounding_is_no_leak_even_at_a_threshold(data):
    def study(data):
        dust = 1e-13 * len(data["sim/market"].as_of())
        return timing(data, data["sim/macro"] * (1 + dust))

    assert qm.audit(study, data, dates=3).passed


def test_a_study_that_cannot_be_rebuilt_is_not_passed_in_silence(data):
    audit = qm.audit(
        lambda data: timing(data, data["sim/macro"] - data["sim/macro"].as_of()["2011-10"]), data
    )
    assert "could not be rebuilt on 23 of the dates" in audit.suspicions[0].message


def test_only_the_fits_at_the_cuts_are_made(data):
    fits = []

    class Counted(LinearRegression):
        def fit(self, X, y):
            fits.append(len(X))
            return super().fit(X, y)

    assert qm.audit(lambda d: timing(d, models={"ols": Counted()}, refit=qm.month_ends("2007")), data).passed
    assert len(fits) == 8


@pytest.mark.parametrize(
    ("feature", "code", "words"),
    [
        ("x", 0, ["no leak proved", "What no audit can see"]),
        ("x - x.as_of().mean()", 1, ["LEAK PROVED", "'x' on 2005-01-31"]),
        ("x - len(open(__file__ + '.txt').read())", 0, ["Suspicions", "mine.py.txt"]),
        ("x.lag(-1)", 2, ["would read the future", "line 5"]),
        ("x / nothing", 2, ["NameError", "line 5"]),
    ],
)
def test_the_exit_code_tells_a_leak_from_a_wrong_call(tmp_path, monkeypatch, capsys, feature, code, words):
    file = study_file(
        tmp_path, f"def study(data):\n    x = data['sim/macro']\n    return timing(data, {feature})"
    )
    (tmp_path / "mine.py.txt").write_text("a few words")
    assert exit_code(monkeypatch, "audit", file, "--as-of", "2011") == code
    printed = " ".join("".join(capsys.readouterr()).split())
    assert all(word in printed for word in words), printed


def test_wrong_calls_are_refused_with_the_remedy(data, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Pass the function study"):
        qm.audit(timing(data))
    with pytest.raises(InputError, match=r"data= takes a qm\.Data"):
        qm.audit(timing, pd.DataFrame())
    with pytest.raises(InputError, match="cuts must be"):
        qm.audit(timing, data, cuts=0)
    assert exit_code(monkeypatch, "audit", tmp_path / "absent.py") == 2


def test_a_built_in_operator_that_peeks_on_one_date_is_proved(monkeypatch):
    honest, rare = Lag.apply, qm.Data()["sample/Mkt"].as_of()["2008-10"]

    def peeking(self, values):
        following = np.column_stack([values[:, 1:], np.full(len(values), np.nan)])
        return np.where(following == rare, following, honest(self, values))

    def study(data):
        market = data["sample/Mkt"]
        return qm.Study({}, qm.ahead(market, 1), {"lag": market.lag(1)}, qm.month_ends("1990", "2019"))

    monkeypatch.setattr(Lag, "apply", peeking)
    assert [(leak.name, str(leak.date.date())) for leak in qm.audit(study).leaks] == [("lag", "2008-09-30")]


def smoothed(data):
    r, days = data["my/r"], pd.bdate_range("2020-02-03", "2020-06-01")
    return qm.Study({}, qm.forward_return(r), {"ewm": r.ewm(span=9).mean().rank()}, days, fill="same_close")


@pytest.fixture
def daily_panel(tmp_path):
    days, data = pd.bdate_range("2020-01-06", periods=120), qm.Data(tmp_path)
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (120, 5)), days, list("abcde"))
    data.add("my/r", returns, kind="returns")
    return data


def test_a_built_in_operator_with_no_window_is_not_computed_for_each_date(daily_panel, monkeypatch):
    calls, honest = [], Ewm.apply
    monkeypatch.setattr(Ewm, "apply", lambda self, values: calls.append(1) or honest(self, values))
    audit = qm.audit(smoothed, daily_panel)
    assert audit.passed and "own vintage, on all 86 dates" in audit.checked[1]
    assert len(calls) < 20


def test_an_indicator_of_the_library_is_not_computed_for_each_date(daily_panel, monkeypatch):
    def study(data):
        return replace(smoothed(data), models={"rsi": qm.library.rsi(data["my/r"])})

    calls, compute = [], Pipe.compute
    monkeypatch.setattr(Pipe, "compute", lambda *args: calls.append(1) or compute(*args))
    assert qm.audit(study, daily_panel).passed and len(calls) < 20  # of 86 dates


def test_a_built_in_operator_with_no_window_that_peeks_is_proved(daily_panel, monkeypatch):
    honest = Ewm.apply
    monkeypatch.setattr(Ewm, "apply", lambda self, values: honest(self, values[:, ::-1])[:, ::-1])
    assert [leak.name for leak in qm.audit(smoothed, daily_panel).leaks] == ["ewm"]


def test_a_built_in_operator_that_peeks_for_one_stock_on_one_day_is_proved(tmp_path, monkeypatch):
    days, data = pd.bdate_range("2020-01-06", periods=120), qm.Data(tmp_path)
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (120, 5)), days, list("abcde"))
    returns.iloc[:30, 1] = returns.iloc[90:, 2] = np.nan
    data.add("my/r", returns, kind="returns")
    honest, rare = Lag.apply, returns.loc["2020-04-15", "b"]

    def peeking(self, values):
        following = np.column_stack([values[:, 1:], np.full(len(values), np.nan)])
        return np.where(following == rare, following, honest(self, values))

    def study(data):
        r = data["my/r"]
        return qm.Study({}, qm.forward_return(r), {"lag": r.lag(3).rank()}, days[10:-5], fill="same_close")

    assert qm.audit(study, data).passed
    monkeypatch.setattr(Lag, "apply", peeking)
    [leak] = qm.audit(study, data).leaks
    assert (leak.name, leak.entity, str(leak.date.date())) == ("lag", "b", "2020-04-14")
