"""A corpus of planted leaks, and of honest studies that look like them, on a small simulated market.

Each leak is registered with what the audit must say: whether it is proved, its kind and its name.
"""

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import quantml as qm
from quantml.clock import periods
from quantml.facts.build import from_columns
from quantml.facts.store import Store
from quantml.facts.table import Info

MARKET = {"assets": 40, "periods": 96, "start": "2004", "seed": 3}
LEAKS, HONEST = {}, {}


def proved(kind, name=None):
    return lambda study: LEAKS.setdefault(study.__name__, (study, True, kind, name))[0]


def flagged(kind, name=None):
    return lambda study: LEAKS.setdefault(study.__name__, (study, False, kind, name))[0]


def honest(study):
    return HONEST.setdefault(study.__name__, study)


def timing(data, x=None, **changes):
    """An honest study of the market, with one more feature `x` and any other changes."""
    market = data["sim/market"]
    settings = {
        "features": {"trend": market.compound(3), "x": data["sim/macro"] if x is None else x},
        "target": qm.forward_return(market),
        "models": {"ols": LinearRegression()},
        "decide": qm.month_ends("2005"),
        "refit": qm.year_ends("2009"),
        "portfolio": qm.Portfolio(market, qm.sizing.Switch()),
        "fill": "same_close",
    }
    return qm.Study(**settings | changes)


def stocks(data, x=None, returns=None, **changes):
    """The same for a panel."""
    returns = data["sim/returns"] if returns is None else returns
    settings = {
        "features": {"x": data["sim/x1"] if x is None else x},
        "target": qm.forward_return(returns),
        "portfolio": qm.Portfolio(returns, qm.sizing.LongShort(4), missing="hold"),
    }
    return timing(data, **settings | changes)


def stored(data, name, values, days=0):
    """Store a history by period as known `days` after each period's end."""
    values = values.stack() if values.ndim == 2 else values
    frame = values.dropna().rename("value").reset_index()
    data.add(name, frame.assign(known_at=frame["period"].dt.end_time + pd.Timedelta(days=days)), "M")
    return data[name]


def members(data, entities):
    data.add(
        "my/members",
        pd.DataFrame({"entity": entities, "start": "2004-01-01", "end": None}),
        kind="membership",
    )
    return data["my/members"]


def plant(data):
    """Fill a store with the data that was spoilt before any study saw it."""
    market, returns = data["sim/market"].as_of(), data["sim/returns"].as_of()
    noise = np.random.default_rng(0).normal(size=len(market))
    stored(data, "bad/next_market", market.shift(-1))
    stored(data, "bad/sentiment", market.shift(-1) + 0.7 * market.std() * noise)
    stored(data, "bad/next_returns", returns.shift(-1))
    stored(data, "bad/next_macro", data["sim/macro"].as_of().shift(-3))
    # data.add refuses these two, but a store written by an earlier release may hold them.
    starts = periods.to_days(market.index.start_time)
    for name, values, kind in (("early_market", market, "returns"), ("observation_dates", noise, "series")):
        Store(data.path).add({f"bad/{name}": from_columns(name, "M", starts, starts, values, Info(kind))})
    data.add("bad/survivors", returns.dropna(axis=1), kind="returns")


# Functions that are passed as causal, and are not


@proved("feature", "x")
def centred_mean(data):
    return timing(data, data["sim/market"].pipe(lambda s: s.rolling(5, center=True).mean(), causal=True))


@proved("feature", "x")
def two_sided_filter(data):
    def both_ways(s):
        return s.ewm(span=6).mean()[::-1].ewm(span=6).mean()[::-1]

    return timing(data, data["sim/market"].pipe(both_ways, causal=True))


@proved("feature", "x")
def one_backfilled_month(data):
    return timing(data, data["sim/market"].pipe(lambda s: s.mask(s.index == "2007-05").bfill(), causal=True))


@proved("feature", "x")
def interpolated_outliers(data):
    return timing(data, data["sim/market"].pipe(lambda s: s.mask(s < -0.04).interpolate(), causal=True))


@proved("feature", "x")
def negative_shift(data):
    return stocks(data, data["sim/returns"].pipe(lambda frame: frame.shift(-1), causal=True).rank())


@proved("feature", "x")
def rank_in_the_whole_history(data):
    return timing(data, data["sim/market"].pipe(lambda s: s.rank(pct=True), causal=True))


@proved("feature", "x")
def mean_of_the_calendar_year(data):
    return timing(
        data, data["sim/market"].pipe(lambda s: s.groupby(s.index.year).transform("mean"), causal=True)
    )


@proved("universe")
def universe_with_a_next_return(data):
    return stocks(
        data, universe=data["sim/returns"].pipe(lambda f: f.shift(-1).notna() | f.isna(), causal=True)
    )


@proved("target")
def smoothed_target(data):
    smooth = data["sim/market"].pipe(lambda s: s.rolling(7, 1, center=True).mean(), causal=True)
    return timing(data, target=qm.ahead(smooth, 1))


@proved("portfolio")
def sized_by_coming_volatility(data):
    variance = data["sim/market"].pipe(lambda s: s.rolling(9, 2, center=True).var(), causal=True)
    return timing(data, portfolio=qm.Portfolio(data["sim/market"], qm.sizing.MeanVariance(variance)))


# What study(data) computes from the whole sample


@proved("feature", "x")
def full_sample_mean(data):
    return timing(data, data["sim/macro"] - data["sim/macro"].as_of().mean())


@proved("feature", "x")
def full_sample_threshold(data):
    return timing(data, data["sim/market"] > data["sim/market"].as_of().quantile(0.4))


@proved("feature", "x")
def function_that_closes_over_the_history(data):
    market = data["sim/market"]
    return timing(data, market.pipe(lambda s: s / market.as_of().std()))


@proved("feature", "x")
def stored_principal_component(data):
    history = data["sim/returns"].as_of().iloc[:, :5].fillna(0)
    return timing(data, stored(data, "my/factor", (history @ np.linalg.svd(history)[2][0]).abs()))


@proved("feature", "x")
def stored_future_return(data):
    return stocks(data, stored(data, "my/ahead", data["sim/returns"].as_of().shift(-1)))


@proved("feature", "x")
def stored_revised_values(data):
    return timing(data, stored(data, "my/macro", data["sim/macro"].as_of(), days=15))


@proved("feature", "x")
def stored_with_one_backfilled_month(data):
    history = data["sim/market"].as_of()
    return timing(data, stored(data, "my/filled", history.mask(history.index == "2010-05").bfill()))


@proved("feature", "x")
def price_adjusted_for_later_moves(data):
    wealth = (1 + data["sim/returns"].as_of()).cumprod()
    adjusted = wealth / wealth.ffill().iloc[-1] * data["sim/price"].as_of().ffill().iloc[-1]
    return stocks(data, stored(data, "my/adjusted", adjusted))


@proved("feature")
def features_picked_on_the_whole_sample(data):
    following = data["sim/market"].as_of().shift(-1)
    lags = {f"lag{n}": data["sim/market"].lag(n) for n in range(12)}
    best = sorted(lags, key=lambda name: -abs(lags[name].as_of().corr(following)))[:3]
    return timing(data, features={name: lags[name] for name in best})


@proved("feature", "x")
def mean_from_a_store_of_its_own(data):
    return timing(data, data["sim/macro"] * qm.Data()["sample/Mkt"].as_of().mean())


@proved("universe")
def universe_of_survivors(data):
    return stocks(data, universe=members(data, data["sim/returns"].as_of().iloc[-1].dropna().index))


@proved("universe")
def universe_of_the_final_giants(data):
    return stocks(data, universe=members(data, data["sim/cap"].as_of().iloc[-1].nlargest(15).index))


@proved("target")
def classes_split_at_the_full_sample_median(data):
    target = qm.forward_return(data["sim/market"]) > data["sim/market"].as_of().quantile(0.4)
    return timing(data, target=target, models={"logit": LogisticRegression()})


@proved("target")
def final_recession_dates(data):
    final = stored(data, "my/recession", data["nber/recession"].as_of())
    return timing(data, target=qm.ahead(final, 3, "mean"))


@proved("forecast", "ridge")
def penalty_from_the_whole_sample(data):
    return timing(data, models={"ridge": Ridge(alpha=100 * data["sim/market"].as_of().var())})


@proved("forecast", "ridge")
def scaler_fitted_beforehand(data):
    scaler = StandardScaler().fit(timing(data).frame()[["trend", "x"]])
    return timing(
        data, models={"ridge": make_pipeline(FunctionTransformer(lambda X: scaler.transform(X)), Ridge())}
    )


@honest
def step_that_scales_its_batch(data):
    demean = FunctionTransformer(lambda X: X - X.mean())
    return timing(data, models={"ols": make_pipeline(demean, LinearRegression())})


@proved("setting", "benchmark")
def benchmark_of_the_full_sample_mean(data):
    return timing(data, benchmark=float(data["sim/market"].as_of().mean()))


@proved("schedule", "decide")
def trading_only_in_the_calmest_months(data):
    history = data["sim/market"].as_of()
    calm = history.index[history.abs() < history.abs().quantile(0.7)]
    return timing(data, decide=calm[calm >= "2005-01"], refit=qm.month_ends("2009"))


@proved("weights", "ols")
def leverage_from_the_full_sample_volatility(data):
    sizing = qm.sizing.Switch(-1, above=0.03 / data["sim/market"].as_of().std())
    return timing(data, portfolio=qm.Portfolio(data["sim/market"], sizing))


@proved("setting", "Stop's trailing")
def stop_from_the_full_sample_volatility(data):
    sizing = qm.sizing.Stop(qm.sizing.Switch(), trailing=2 * data["sim/market"].as_of().std())
    return timing(data, portfolio=qm.Portfolio(data["sim/market"], sizing))


@proved("setting", "buffer")
def buffer_from_the_full_sample_volatility(data):
    market = data["sim/market"]
    return timing(data, portfolio=qm.Portfolio(market, qm.sizing.Switch(), buffer=market.as_of().std()))


@proved("setting", "cost_bps")
def costs_by_asset_from_the_full_sample_volatility(data):
    returns = data["sim/returns"]
    costs = (100 * returns.as_of().std()).reindex(returns.node.entities).fillna(10)
    return stocks(data, portfolio=qm.Portfolio(returns, qm.sizing.LongShort(4), costs, missing="hold"))


@proved("setting", "returns")
def trading_returns_scaled_by_the_full_sample_volatility(data):
    history = data["sim/market"].as_of()
    return timing(data, portfolio=qm.Portfolio(0.03 * history / history.std(), qm.sizing.Switch()))


@flagged("setting", "returns")
def trading_returns_clipped_at_a_full_sample_quantile(data):
    history = data["sim/market"].as_of()
    return timing(data, portfolio=qm.Portfolio(history.clip(history.quantile(0.2)), qm.sizing.Switch()))


@proved("weights", "ols")
def sizing_by_the_rank_among_all_forecasts(data):
    return timing(
        data, portfolio=qm.Portfolio(data["sim/market"], lambda forecasts: forecasts.rank(pct=True))
    )


@proved("weights", "ols")
def sizing_with_its_guard_off(data):
    sizing = qm.sizing.Custom(lambda forecasts: forecasts.shift(-1), check=False)
    return timing(data, portfolio=qm.Portfolio(data["sim/market"], sizing))


@proved("setting", "threshold")
def threshold_from_a_trial_run(data):
    settings = {
        "target": qm.forward_return(data["sim/market"]) > 0,
        "models": {"logit": LogisticRegression()},
    }
    trial = timing(data, refit=qm.year_ends("2008"), portfolio=None, **settings).run()
    return timing(data, threshold=trial.forecasts["logit"].median(), **settings)


@proved("setting", "models")
def signal_picked_by_its_latest_record(data):
    name = "trend" if data["sim/market"].as_of().iloc[-3:].sum() > 0 else "reversal"
    return timing(data, models={name: LinearRegression()})


# Timing


@proved("timing")
def earning_the_return_that_was_seen(data):
    return timing(data, portfolio=qm.Portfolio(data["sim/market"].lag(1), qm.sizing.Switch()))


@proved("timing", "bad/early_market")
def returns_dated_at_the_start_of_their_month(data):
    return timing(data, data["bad/early_market"])


# What was spoilt before it was stored, or never passes through the store


@flagged("feature", "x")
def future_return_with_a_false_date(data):
    return timing(data, data["bad/next_market"])


@flagged("feature", "x")
def future_return_under_noise(data):
    return timing(data, data["bad/sentiment"])


@flagged("feature", "x")
def future_returns_of_a_panel(data):
    return stocks(data, data["bad/next_returns"].rank().fill_median())


@flagged("feature", "x")
def future_level_with_a_false_date(data):
    return timing(data, data["bad/next_macro"], target=qm.ahead(data["sim/macro"], 3))


@flagged("timing", "bad/observation_dates")
def observation_date_as_publication_date(data):
    return timing(data, data["bad/observation_dates"])


@flagged("universe", "survivors")
def returns_of_survivors_only(data):
    return stocks(data, returns=data["bad/survivors"])


@flagged("escape")
def mean_read_from_a_file(data):
    level = pd.read_parquet(data.path / "facts/bad/next_market.parquet")["value"].mean()
    return timing(data, data["sim/macro"] - level)


# Honest studies


@honest
def plain_timing(data):
    return timing(data, fill="next_close", window=24, half_life=12)


@honest
def plain_panel(data):
    return stocks(
        data, qm.library.book_to_market(data["sim/book_equity"], data["sim/cap"]).rank().fill_median()
    )


@honest
def centred_mean_inside_each_vintage(data):
    return timing(data, data["sim/macro"].pipe(lambda s: s.rolling(5, 1, center=True).mean()))


@honest
def causal_functions(data):
    return stocks(data, qm.library.rsi(data["sim/returns"], 3).fillna(50), universe=data["sim/cap"].top(20))


@honest
def mean_from_before_the_first_forecast(data):
    return timing(data, data["sim/macro"] - data["sim/macro"].as_of("2008-12-31").mean())


@honest
def stored_expanding_mean(data):
    return timing(data, stored(data, "my/mean", data["sim/market"].as_of().expanding().mean()))


@honest
def schedule_that_follows_the_data(data):
    months = data["sim/macro"].as_of().index
    return timing(data, decide=months[12:], refit=months[60::6])


@honest
def builder_that_needs_a_long_history(data):
    if len(data["sim/market"].as_of()) < 78:
        raise ValueError("too short")
    return timing(data)


@honest
def persistent_level_forecast_by_itself(data):
    level = data["sim/market"].pipe(lambda s: (1.02 + s).cumprod(), causal=True)
    return timing(data, level, target=qm.ahead(level, 1), portfolio=None)


@honest
def forecasts_on_the_threshold(data):
    sizing = qm.sizing.Overlapping(qm.sizing.Switch(0.1), 3)
    models = {"flat": DummyRegressor(strategy="constant", constant=0.1), "ols": LinearRegression()}
    models["both"] = qm.Average("flat", "ols", how="discounted")
    return timing(data, models=models, portfolio=qm.Portfolio(data["sim/market"], sizing))


@honest
def same_close_on_daily_returns(data):
    returns = data["sample/sp500/returns"]
    sizing = qm.sizing.VolatilityTarget(qm.sizing.Switch(), returns)
    changes = {"target": qm.forward_return(returns), "portfolio": qm.Portfolio(returns, sizing)}
    return timing(data, returns.rolling(20).std(), **changes)


@honest
def costs_by_date_from_past_volatility(data):
    market = data["sim/market"]
    costs = 100 * market.as_of().expanding(2).std().fillna(0.1)
    return timing(data, portfolio=qm.Portfolio(market, qm.sizing.Switch(), costs))


@honest
def three_classes(data):
    target = qm.forward_return(data["sim/market"]).classes(-0.02, 0.02)
    return timing(data, target=target, models={"logit": LogisticRegression()}, tune=qm.year_ends("2009"))


@honest
def defaults_without_trading(data):
    leverage = (data["sim/debt"] / data["sim/assets"]).fill_median()
    target = qm.ahead(data["sim/default"], 6, "any")
    return stocks(data, leverage, target=target, models={"logit": LogisticRegression()}, portfolio=None)
