"""A run that will take over a minute says so early, on a clock that the tests move."""

from types import SimpleNamespace

import pytest
from sklearn.dummy import DummyRegressor

import quantml as qm
from quantml.execution import progress as module
from quantml.execution.progress import progress, side_by_side, unannounced


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock


def work(clock, steps, total, label="Refits"):
    with progress(total, label, "do less") as advance:
        for seconds in steps:
            clock.now += seconds
            advance()


def test_a_long_run_says_once_how_long_it_will_take(clock, capsys):
    work(clock, [9, 1, 1, 1], 604)
    assert capsys.readouterr().err == "Refits: about 10 minutes to go at this pace. To shorten it, do less.\n"
    work(clock, [1] * 603, 603)
    assert capsys.readouterr().err.count("\n") == 1


def test_a_run_of_under_a_minute_and_a_workers_part_say_nothing(clock, capsys):
    work(clock, [20] + [1] * 35, 36)
    with unannounced():
        work(clock, [1] * 600, 600)
    assert not capsys.readouterr().err


def test_a_run_that_slows_down_says_so_again(clock, capsys):
    work(clock, [1] * 10 + [4] * 90, 100)
    assert capsys.readouterr().err.count("to go") == 2


def test_a_sweep_speaks_during_its_first_setting(clock, capsys):
    with progress(360, "Settings", "try fewer"):
        work(clock, [1] * 5, 20, "forest")
    assert (
        capsys.readouterr().err == "Settings: about 2.0 hours to go at this pace. To shorten it, try fewer.\n"
    )


def test_the_first_estimate_allows_for_workers(clock, capsys):
    with progress(8, "Settings", "try fewer") as advance:
        side_by_side(2)
        clock.now += 60
        advance()
    assert "about 3 minutes to go" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "fit_seconds", "within"), [("run", 2, 7), ("audit", 3, 10), ("hindsight", 1, 5)]
)
def test_later_models_and_later_stages_count_from_the_start(clock, capsys, call, fit_seconds, within):
    spoken_at = []

    class Slow(DummyRegressor):
        def fit(self, X, y):
            spoken_at.extend([clock.now] * ("to go" in capsys.readouterr().err))
            clock.now += fit_seconds
            return super().fit(X, y)

    def study(data):
        market, models = data["sample/Mkt"], {name: Slow() for name in "abcd"}
        months, years = qm.month_ends("1990", "2009"), qm.year_ends("1999", "2009")
        return qm.Study({"x": market}, qm.ahead(market, 1), models, months, years)

    calls = {"run": lambda: study(qm.Data()).run(n_jobs=1), "audit": lambda: qm.audit(study)}
    calls.get(call, lambda: qm.hindsight(study, n_jobs=1))()
    assert clock.now > 60 and spoken_at[0] <= within


def test_a_study_advises_on_its_own_settings(clock, capsys):
    class Slow(DummyRegressor):
        def fit(self, X, y):
            clock.now += 30
            return super().fit(X, y)

    market, months = qm.Data()["sample/Mkt"], qm.month_ends("1990", "2009")
    study = qm.Study(
        {"x": market}, qm.ahead(market, 1), {"slow": Slow()}, months, qm.year_ends("1999", "2009"), window=60
    )
    study.run(n_jobs=1)
    assert capsys.readouterr().err == (
        "slow: about 5 minutes to go at this pace. To shorten it, refit less often than 11 times, or add "
        "machines with cluster=.\n"
    )


def test_a_slow_function_of_each_vintage_and_a_slow_sizing_rule_say_so(clock, capsys):
    class Ticks:  # a class, since a function is bound to copies of the objects that it reads
        pass

    def slow(values, book=None):
        Ticks.clock.now += 5
        return 0 * values

    Ticks.clock, market = clock, qm.Data()["sample/Mkt"]
    signal = market.pipe(slow).at(qm.month_ends("2000", "2001"))
    qm.Portfolio(market, qm.sizing.Policy(slow)).weights(signal, "same_close")
    assert capsys.readouterr().err.splitlines() == [
        "sample/Mkt.pipe(slow): about 2 minutes to go at this pace. To shorten it, use fewer dates, or give "
        ".pipe causal=True if the function reads no later period.",
        "Policy: about 2 minutes to go at this pace. To shorten it, decide less often, or size fewer assets.",
    ]
