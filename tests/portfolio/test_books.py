"""Rules that see their book: against a ledger of shares, worked tables and data that is cut short."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import quantml as qm
from quantml import sizing
from quantml.errors import InputError
from quantml.portfolio.fast import fast_path
from tests.markets import DAYS, random_listings, store
from tests.portfolio.test_markets import COST, FILLS, Account, fill_days, study

WEEK = pd.bdate_range("2024-01-08", periods=12)


def noise(seed, scale=0.03):
    return pd.DataFrame(np.random.default_rng(seed).normal(0, scale, (12, 4)), WEEK, list("ABCD"))


def halfway(forecasts, held):
    return (held / 2).add(np.sign(forecasts) / 8, fill_value=0)


@pytest.mark.parametrize("seed", range(8))
def test_a_policy_with_a_stop_equals_a_ledger_that_takes_the_same_decisions(seed):
    listings, fill = random_listings(np.random.default_rng(seed)), FILLS[seed % 2]
    r = store(qm.Data(), listings)
    rule = sizing.Stop(sizing.Policy(lambda forecasts, book: halfway(forecasts, book.weights)), trailing=0.05)
    scores = r.at(pd.date_range("2021-02-05", "2021-09-24", freq="2W-FRI"))
    scores = scores.mask(qm.Portfolio(r, sizing.EqualWeight()).weights(scores) == 0)
    result = qm.Portfolio(r, rule, COST * 1e4, missing=-0.3).run(scores, fill)

    closes, account, wealth = r.as_of().index.to_timestamp(), Account(listings), []
    seen, fills = (fill_days(closes, scores.index, one) for one in ("same_close", fill))
    decided, best, hit = {}, {}, set()

    def decide(day):
        held = pd.Series({ticker: account.value(ticker) for ticker in account.shares}) / account.wealth()
        decided[seen[day]] = halfway(scores.loc[seen[day]].dropna(), held)
        if is_unsettled(day):  # the ledger knows how the gap ends, and the rule must not
            decided[seen[day]] = result.targets.loc[seen[day]]

    def is_unsettled(day):
        lives = [one for one in listings if one.prices.index[1] <= day]
        ages = [(one, (day - one.prices.index.asof(day)).days) for one in lives]
        return any(
            age > 10 if day < one.prices.index[-1] else one.end == "stop" and 0 < age <= 10
            for one, age in ages
        )

    for day in closes[(closes >= min(seen)) & (closes <= result.wealth.index[-1])]:
        sides = {ticker: np.sign(shares) for ticker, shares in account.shares.items()}
        account.mark(day)
        if day in seen and fill == "same_close":
            decide(day)
        due = account.waiting | {ticker for ticker in hit if account.shares[ticker]}
        if day in fills:
            target, best, hit = decided[fills[day]].copy(), {}, set()
            account.trade(target, set(account.shares))
        elif any(account.status[ticker] != "shut" for ticker in due):
            target[list(hit)] = 0
            account.trade(target, due | (account.shrunk if account.waiting else set()))
        for ticker, price in account.price.items():
            if ticker in best and sides[ticker]:
                best[ticker] = (max if sides[ticker] > 0 else min)(best[ticker], price)
                hit |= {ticker} if sides[ticker] * (1 - price / best[ticker]) >= 0.05 else set()
            else:
                best[ticker] = price
        if day in seen and fill == "next_close":
            decide(day)
        wealth.append(account.wealth())
    assert result.counts["stopped"] > 5
    assert_allclose(result.wealth[1:], wealth[1 - len(result.wealth) :], rtol=1e-9)


def everything(r):
    def calm(forecasts, book):
        return (book.weights + 0.002 / book.returns(9).std().fillna(1) + 0.01 * book.level.fillna(0)) / 2

    parts = [
        sizing.Capped(sizing.TopN(3, drop=1), 0.4),
        sizing.RiskParity(15, "exponential"),
        sizing.VolatilityTarget(sizing.Policy(calm, level=r), r, window=15, by_asset=True),
    ]
    return sizing.Stop(sizing.Combine(parts), loss=0.04)


@pytest.mark.parametrize("seed", range(40, 44))
def test_nothing_published_later_moves_a_decision(seed, tmp_path):
    rng, fill = np.random.default_rng(seed), FILLS[seed % 2]
    listings = random_listings(rng)
    gaps = [
        (a, b) for one in listings for a, b in pairwise([*one.prices.index, DAYS[-1]]) if (b - a).days > 12
    ]
    start, end = next((gap for gap in gaps if gap[0] > DAYS[45]), (DAYS[100], DAYS[250]))
    cut = min(start + pd.Timedelta(days=(9, 25)[seed // 2 % 2]), end - pd.Timedelta(days=1))

    def weights(name, until):
        r = store(qm.Data(tmp_path / name), listings, until)
        table = study(r, everything(r), fill).run().backtests["m"].target_rows
        return table[table.index.get_level_values(0) <= cut - pd.Timedelta(days=7)].to_dict()

    assert weights("then", cut) == approx(weights("all", None))


@pytest.mark.parametrize("missing", [-0.3, "hold"])
@pytest.mark.parametrize("fill", FILLS)
def test_the_book_does_not_show_whether_a_gap_will_end(fill, missing):
    days = pd.bdate_range("2024-01-08", periods=30)
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.03, (30, 4)), days, list("ABCD"))
    returns.iloc[5:20, 1] = returns.iloc[8:, 2] = returns.iloc[11:16, 3] = np.nan

    def books(count):
        data, seen = qm.Data(), {}
        data.add(f"until{count}/r", returns[:count], kind="returns")

        def rule(forecasts, book):
            seen[book.date] = book.weights.reindex(returns.columns, fill_value=0)
            return halfway(forecasts, book.weights)

        portfolio = qm.Portfolio(data[f"until{count}/r"], sizing.Policy(rule), 10, missing=missing)
        result = portfolio.run(1 + returns[1:count], fill)
        return pd.DataFrame(seen).T, result.weights

    whole, _ = books(30)
    for count in (7, 11, 14, 18, 20, 21, 30):
        shown, held = books(count)
        assert_allclose(shown, whole.loc[shown.index], atol=1e-12)
        assert fill == "same_close" or shown.iloc[-1].to_dict() == approx(held.iloc[-1].to_dict())


@pytest.mark.parametrize("fill", FILLS)
def test_a_policy_that_trades_nothing_holds_through_a_halt(fill):
    days, data = pd.bdate_range("2024-01-08", periods=30), qm.Data()
    returns = pd.DataFrame(0.01, days, list("AB"))
    returns.iloc[5:20, 1] = np.nan
    data.add("my/r", returns, kind="returns")
    rule = sizing.Policy(lambda forecasts, book: None if book.weights.any() else {"A": 0.5, "B": 0.5})
    result = qm.Portfolio(data["my/r"], rule, missing=-0.3).run(returns[1::3], fill)
    assert result.turnover.iloc[1:].max() < 1e-12
    assert result.wealth.iloc[-1] == approx((1 + returns.loc[result.returns.index]).prod().mean())


@pytest.mark.parametrize("fill", FILLS)
def test_a_policy_is_handed_nothing_later_than_its_date(fill):
    returns, books = noise(0), []
    returns.loc[: WEEK[7], "D"] = np.nan
    scores = returns.iloc[2::2]

    def rule(forecasts, book):
        books.append((forecasts, book))
        return {"A": 0.5, "B": 0.5}

    result = qm.Portfolio(returns, sizing.Policy(rule, cap=returns + 1, kind="fund")).run(scores, fill)
    assert len(result.trades) and len(books) == len(scores)
    for forecasts, book in books:
        known = returns.loc[: book.date].dropna(axis=1, how="all")
        assert book.returns(3).equals(known.tail(3))
        assert forecasts.to_dict() == known.iloc[-1].to_dict()
        assert book.cap.to_dict() == book["cap"].to_dict() == (known.iloc[-1] + 1).to_dict()
        assert book.weights.index.equals(known.columns) and book.kind == "fund"
    growth = (1 + returns.loc[WEEK[3 if fill == "same_close" else 4] : WEEK[4], ["A", "B"]]).prod()
    assert books[1][1].weights["A"] == approx(growth["A"] / growth.sum())


def test_a_same_close_policy_does_not_see_the_book_of_a_market_that_closes_later():
    days, data, seen = pd.bdate_range("2024-02-05", periods=4), qm.Data(), {}
    both = pd.DataFrame({"NY": [0, 0, 0.5, 0], "TOKYO": 0.0}, days)
    data.add("my/r", both, kind="returns", calendar={"NY": "XNYS", "TOKYO": "XTKS"})

    def rule(forecasts, book):
        seen[book.date] = book.weights["NY"], book.returns(1).index[-1]
        return {"NY": 0.5}

    study(data["my/r"], sizing.Policy(rule), "same_close", days[1:3]).run()
    assert seen[days[2]] == (approx(0.5), days[1])


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("every", [1, 3])
def test_a_policy_that_asks_for_fixed_weights_equals_the_fast_path(fill, every):
    returns, mix = noise(1), {"A": 0.5, "C": 0.7, "D": -0.2}
    fixed, own = (
        qm.Portfolio(returns, rule, cost_bps=20).run(returns[::every], fill)
        for rule in (sizing.Fixed(mix), sizing.Policy(lambda forecasts, book: mix))
    )
    assert fast_path(fixed._plan) is not None
    assert_allclose(own.returns, fixed.returns, atol=1e-15)
    again = qm.backtest(own.targets, returns, 20, fill).returns
    assert_allclose(again[own.returns.index], own.returns, atol=1e-15)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("keep", [lambda book: None, lambda book: book.weights.copy()])
def test_weights_that_are_handed_back_are_not_traded(fill, keep):
    returns = noise(2)
    rule = sizing.Policy(lambda forecasts, book: keep(book) if book.weights.any() else {"A": 0.5, "B": 0.5})
    result = qm.Portfolio(returns, rule).run(returns, fill)
    assert result.turnover.iloc[1:].max() < 1e-12
    held = (1 + returns.loc[result.returns.index, ["A", "B"]]).prod().mean()
    assert result.wealth.iloc[-1] == approx(held)


def test_a_policy_reads_labels_by_date_and_its_object_starts_each_run_afresh():
    class Rotation:
        calls = 0

        def __call__(self, forecasts, book):
            self.calls += 1
            return (book.sector == "tech") / self.calls

    sectors = pd.DataFrame({"A": ["tech", "bank", "bank"], "B": ["bank", "bank", "tech"]}, WEEK[:3])
    portfolio = qm.Portfolio(noise(0), sizing.Policy(Rotation(), sector=sectors))
    for _ in range(2):
        assert_allclose(portfolio.weights(noise(1)[:3])[["A", "B"]], [[1, 0], [0, 0], [0, 1 / 3]])


def test_top_n_replaces_only_the_worst_and_lets_the_rest_drift():
    returns = pd.DataFrame(0.0, WEEK[:4], list("ABCDE"))
    returns.loc[WEEK[1], "B"] = 0.5
    scores = pd.DataFrame([[5, 4, 3, 2, 1], [1, 2, 3, 4, 5], [1, 2, np.nan, 4, 5]], WEEK[:3], returns.columns)
    weights = qm.Portfolio(returns, sizing.TopN(3, drop=1)).weights(scores, "same_close")
    assert_allclose(7 * weights, [[7 / 3] * 3 + [0, 0], [0, 3, 2, 0, 2], [0, 3, 0, 2, 2]])
    tilted = sizing.ValueWeight(sizing.TopN(3, drop=1), pd.Series([1, 1, 1, 1, 2], returns.columns))
    assert_allclose(
        qm.Portfolio(returns, tilted).weights(scores, "same_close").iloc[1], [0, 0.25, 0.25, 0, 0.5]
    )


def test_top_n_fills_its_places_as_the_universe_grows():
    scores = noise(3).iloc[:2]
    scores.iloc[0, 2:] = np.nan
    weights = qm.Portfolio(noise(4), sizing.TopN(4, drop=1)).weights(scores, "same_close")
    assert_allclose(weights, [[0.5, 0.5, 0, 0], [0.25] * 4])


@pytest.mark.parametrize("fill", FILLS)
def test_top_n_trades_no_more_names_than_it_may_and_never_borrows(fill):
    result = qm.Portfolio(noise(5), sizing.TopN(3, drop=1), cost_bps=50).run(noise(6)[::2], fill)
    assert (result.trades.iloc[1:].abs() > 1e-12).sum(axis=1).max() == 2
    assert result.exposures["net"].max() < 1 + 1e-12


@pytest.mark.parametrize(("limits", "sold"), [({"trailing": 0.1}, 3), ({"loss": 0.1}, 5)])
def test_a_stop_sells_at_the_close_after_and_buys_back_at_the_next_decision(limits, sold):
    prices = pd.Series([100, 100, 120, 108, 95, 90, 80, 85, 90], WEEK[:9])
    rule, always = sizing.Stop(sizing.Switch(), **limits), pd.Series(1.0, WEEK[[1, 8]])
    result = qm.Portfolio(prices.pct_change().iloc[1:], rule).run(always, "same_close")
    assert result.weights.iloc[:, 0].tolist() == approx([1] * sold + [0] * (7 - sold) + [1])
    assert result.events[["date", "event"]].to_numpy().tolist() == [[WEEK[sold], "stopped"]]


def test_stops_work_on_a_table_of_weights_and_the_holdings_replay_them():
    returns, weights = noise(1), pd.DataFrame(0.25, WEEK[::5], list("ABCD"))
    result = qm.Portfolio(returns, sizing.Stop(lambda table: table, 0.03), 10).run(weights)
    again = qm.backtest(result.weights, returns, 10, "same_close")
    assert result.counts["stopped"] > 2
    assert_allclose(again.returns, result.returns, atol=1e-5)


def test_switch_chooses_between_mixes():
    rule = sizing.Switch(0.5, above={"B": 1}, below=sizing.Fixed({"A": 0.6, "B": 0.4}))
    weights = qm.Portfolio(noise(7), rule).run(pd.Series([0.9, 0.1, np.nan], WEEK[:3])).targets
    assert weights[["A", "B"]].to_numpy().tolist() == [[0, 1], [0.6, 0.4], [0, 0]]


def test_combined_rules_trade_only_their_net():
    returns, scores = noise(8), noise(9)
    long, short = sizing.TopN(2, drop=1), sizing.RankWeight()
    rule = sizing.Combine({"long": long, "short": short}, {"long": 0.7, "short": 0.3}, {"short": -scores})
    both = qm.Portfolio(returns, rule).run(scores)
    one, other = qm.Portfolio(returns, long).run(scores), qm.Portfolio(returns, short).run(-scores)
    assert_allclose(both.targets, 0.7 * one.targets + 0.3 * other.targets, atol=1e-12)
    assert both.turnover.sum() < 0.95 * (0.7 * one.turnover.sum() + 0.3 * other.turnover.sum())


def run(rule):
    return qm.Portfolio(noise(0), rule).run(noise(1))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: run(sizing.Switch()), "forecasts are of 4.*PerAsset"),
        (lambda: run(sizing.Capped(sizing.Scale(0, 1), 0.5)), "Scale sizes one asset"),
        (lambda: run(sizing.Switch(above={"A": 1})), "Forecast a single series"),
        (lambda: sizing.Switch(above={"A": 1}, below=0.5), "names no asset"),
        (lambda: sizing.Fixed({"A": 60, "B": 40}), "share of wealth in 'A'"),
        (lambda: run(sizing.Fixed({"Z": 1})), "'Z', which returns lacks"),
        (lambda: sizing.TopN(2, drop=1)(noise(0)), r"qm\.Portfolio"),
        (lambda: run(sizing.Overlapping(sizing.TopN(2, drop=1), 3)), "several portfolios at once"),
        (lambda: sizing.Stop(sizing.TopN(2), trailing=10), "below 1"),
        (lambda: sizing.Combine([sizing.Stop(sizing.TopN(2), 0.1)]), "around the whole"),
        (lambda: sizing.Combine([sizing.TopN(2)], [0.5, 0.5]), "one number for each"),
        (lambda: sizing.Policy(lambda forecasts: forecasts), "function of .forecasts, book."),
        (lambda: run(lambda forecasts, book: forecasts), r"Policy\(function\)"),
        (lambda: sizing.Policy(max, weights=1), "exists already"),
        (lambda: run(sizing.Policy(lambda forecasts, book: np.ones(4))), "names no assets"),
        (lambda: run(sizing.Policy(lambda forecasts, book: forecasts / 0)), "infinite"),
        (lambda: run(sizing.Policy(lambda forecasts, book: {"Z": 1})), "'Z', which returns lacks"),
        (lambda: run(sizing.Policy(lambda forecasts, book: book["cap"])), r"Policy\(function, cap="),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
