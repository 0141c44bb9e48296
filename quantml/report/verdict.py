"""The first screen: whether the best model won, by how much, how surely and after what costs, in words."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.clock.nouns import period_noun
from quantml.metrics.backtest_evaluation import BacktestEvaluation
from quantml.metrics.forecast_evaluation import FEWEST_EPISODES, ForecastEvaluation
from quantml.text import counted, date_range, number, shortened, shown, term
from quantml.walkforward.forecasts import percent

_LEVEL = 0.05
_ACTIVE = ("information_ratio", "tracking_error")
_LUCK = {
    True: "by more than luck explains",
    False: "but that could be luck",
    None: "on too few dates to test",
}


class Tile(NamedTuple):
    """A headline number, and what it stands against."""

    label: str
    value: str
    against: str


@dataclass(frozen=True)
class Finding:
    """A one-sentence `headline`, its numbers, and the sentences that back it."""

    topic: str
    headline: str
    tiles: list[Tile] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)
    is_more_than_luck: bool = False
    is_win: bool = False  # of trading: more return, at a higher Sharpe ratio


def forecast_finding(forecasting: ForecastEvaluation, benchmark: str, trials: int = 0) -> Finding:
    """The verdict on the best model's forecasts.

    `benchmark` says in words what the benchmark is, and `trials` counts the recorded trials.
    """
    model, measure = forecasting.ranking[0], forecasting.measure
    scores, count = forecasting.scores.loc[model], len(forecasting.models)
    if not scores["n"]:
        why = "No date has an outcome, a benchmark and a forecast of every model yet."
        return Finding("Forecasts", "There are no outcomes to judge the forecasts by yet.", [], [why])
    luck, evidence = _forecast_evidence(forecasting, model, max(count, trials))
    skill = forecasting.skill
    sentences = [evidence, *_accuracy(forecasting, model)]
    if pd.notna(scores[skill]):
        side = "below" if scores[skill] >= 0 else "above"
        loss = "pinball loss" if forecasting.levels else "squared error"
        error = f"Its {loss} was {shown(skill, abs(scores[skill]))} {side} that of {benchmark}."
        sentences.insert(0 if measure == skill else 1, error)
    if measure != skill and pd.notna(scores[measure]):
        what = "mean rank correlation with outcomes" if measure == "rank_ic" else "AUC"
        sentences.insert(0, f"Its {what} was {shown(measure, scores[measure])}.")
    name = shortened(model, 40)
    who = name if count == 1 else f"The best of {count} models, {name},"
    headline = _headline(who, measure, scores[measure], luck)
    if measure != skill and scores[skill] < -1e-9:
        headline += " On squared error it lost to its benchmark."
    tiles = _forecast_tiles(forecasting, model, skill)
    return Finding("Forecasts", headline, tiles, sentences, luck == _LUCK[True])


def _headline(who: str, measure: str, score: float, luck: str) -> str:
    edge = score - (0.5 if measure == "auc" else 0.0)
    if np.isnan(edge):
        return f"The {term(measure).label} is undefined, as the outcomes or the forecasts never vary."
    rival = "chance at ranking outcomes" if measure in ("auc", "rank_ic") else "its benchmark"
    if edge > 1e-9:
        return f"{who} beat {rival}, {luck}."
    return f"{who} {'lost to' if edge < -1e-9 else 'tied with'} {rival}."


def too_few_episodes(forecasting: ForecastEvaluation) -> str:
    """Why no test is shown, if hundreds of months hold only a handful of recessions; otherwise empty."""
    if not forecasting.is_inconclusive or not forecasting.count:
        return ""
    kind = "sign" if forecasting.is_amount else "classes" if forecasting.is_multiclass else "outcome"
    found = f"only {counted(forecasting.episode_count, 'episode')} of the rarer {kind}"
    if not forecasting.episode_count:
        found = f"outcomes of only one {'sign' if forecasting.is_amount else 'class'}"
    return (
        f"The scored dates hold {found}. With fewer than {FEWEST_EPISODES} episodes a test cannot tell "
        "skill from luck, so none is shown."
    )


def _cannot_tell(episodes: int) -> str:
    sample = f"only {counted(episodes, 'episode')}" if episodes else "no episode"
    return f"but with {sample} we cannot tell skill from luck"


def _forecast_evidence(forecasting: ForecastEvaluation, model: str, trials: int) -> tuple[str, str]:
    """How the headline ends, with Bonferroni's allowance for being the best of several; and why."""
    if forecasting.is_inconclusive:
        return _cannot_tell(forecasting.episode_count), too_few_episodes(forecasting)
    untested = _LUCK[None], "The sample is too short or too uniform for a test."
    tried = f"{trials} models tried" if trials == len(forecasting.models) else counted(trials, "trial")
    allowing = "" if trials == 1 else f", allowing for {tried}"
    if forecasting.measure == "auc":
        low, high = forecasting.auc_interval(model, 1 - _LEVEL / trials)[["low", "high"]]
        text = f"The 95% interval for the AUC is {_range(low, high)}{allowing}."
        return untested if np.isnan(low) else (_LUCK[bool(low > 0.5)], text)
    if forecasting.measure == "rank_ic":
        column, test = "rank_ic_p", "A t-test of that mean"
    else:
        column, test = "diebold_mariano_p", "The Diebold-Mariano test"
    p_value = forecasting.tests.loc[model, column] * trials
    if np.isnan(p_value):
        return untested
    return _LUCK[bool(p_value < _LEVEL)], f"{test} gives {_p(min(p_value, 1))}{allowing}."


def _accuracy(forecasting: ForecastEvaluation, model: str) -> list[str]:
    """Recall, the false alarm rate and accuracy, the last beside that of a constant prediction."""
    scores = forecasting.scores.loc[model]
    if forecasting.levels:
        return [f"Its coverage was {shown('coverage', scores['coverage'])}.", *nominal_coverage(forecasting)]
    recall = shown("hit_rate", scores["hit_rate"])
    if forecasting.is_multiclass:
        own, rival = (
            shown("accuracy", value) for value in forecasting.scores["accuracy"][[model, "benchmark"]]
        )
        accuracy = f"Its accuracy was {own}, against {rival} for the benchmark."
        return [f"It caught {recall} of each class on average.", accuracy]
    if not forecasting.has_direction:
        return []
    event = "an outcome above zero" if forecasting.is_amount else "the event"
    rows = "rows" if forecasting.is_panel else f"{period_noun(forecasting.dates, 'date')}s"
    alarms, own = (shown(name, scores[name]) for name in ("false_alarm_rate", "directional_accuracy"))
    caught = f"It caught {recall} of the {rows} with {event}, and flagged {alarms} of the others."
    if np.isnan(scores["hit_rate"] + scores["false_alarm_rate"]):
        caught = "Only one class occurred."
    rate = scores["always_up"]
    constant = f"{max(rate, 1 - rate):.1%} for {'always' if rate >= 0.5 else 'never'} predicting {event}"
    return [caught, f"Its accuracy was {own}, against {constant}."]


def nominal_coverage(forecasting: ForecastEvaluation) -> list[str]:
    """What the coverage of true quantiles would be; nothing for other forecasts."""
    if not forecasting.levels:
        return []
    low, high = forecasting.levels[0], forecasting.levels[-1]
    where = f"from the {percent(low)} to the" if low < high else "at or below the"
    return [f"{percent(high - low or high)} of outcomes should lie {where} {percent(high)} quantile."]


def _forecast_tiles(forecasting: ForecastEvaluation, model: str, skill: str) -> list[Tile]:
    scores = forecasting.scores.loc[model]
    error = forecasting.error
    wanted = dict.fromkeys([forecasting.measure, skill, error if forecasting.is_amount else "auc"])
    against = {"rank_ic": "0 is chance", "auc": "0.5 is chance", skill: "0 is the benchmark"}
    if forecasting.is_amount:
        against[error] = f"benchmark: {shown(error, forecasting.scores.loc['benchmark', error])}"
    names = [name for name in wanted if pd.notna(scores[name])][:2]
    return [Tile(term(name).label, shown(name, scores[name]), against[name]) for name in names]


def trading_finding(
    traded: BacktestEvaluation, model: str, subject: str, episodes: int | None = None
) -> Finding:
    """The verdict on one strategy's returns.

    `subject` opens the headline. `episodes` is given if the strategy trades on too few of them to be tested.
    """
    own, costs = traded.performance.loc[model], traded.costs.loc[model]
    is_against_cash = traded.benchmark_for(model) is None
    rival = _cash(traded) if is_against_cash else traded.performance.loc["benchmark"]
    against = "cash" if is_against_cash else traded.against
    net = "after costs" if costs["cost"] > 1e-12 else "with no costs charged"
    versus = f"{against} {net}" if traded.has_trades else against
    luck, evidence = _sharpe_evidence(traded, model) if episodes is None else (_cannot_tell(episodes), [])
    is_ruined = (traded.returns[model] <= -1).any()
    outcome = "lost all its wealth" if is_ruined else _outcome(own, rival, luck, versus)
    tiles = [
        Tile(
            term(name).label,
            shown(name, own[name]),
            f"{against.removeprefix('the ')}: {shown(name, rival[name])}",
        )
        for name in ("cagr", "sharpe", "max_drawdown")
    ]
    sentences = [_earned(own, rival, costs, against, traded.returns.index), *evidence]
    if traded.is_benchmark_named and pd.notna(own["information_ratio"]):
        ratio, error = (shown(name, traded.relative.loc[model, name]) for name in _ACTIVE)
        sentences.insert(1, f"Its information ratio was {ratio}, at a tracking error of {error}.")
    sentences += market_neutral(traded, model, "It")
    if (top := traded.performance.loc[traded.ranking[0], "sharpe"]) > own["sharpe"] + 0.005:
        best = shortened(traded.ranking[0], 40)
        sentences.append(f"The highest Sharpe ratio, {shown('sharpe', top)}, was that of {best}.")
    is_win = not is_ruined and bool(own["cagr"] - rival["cagr"] >= 1e-9) and not _sharpe_lead(own, rival) <= 0
    return Finding(
        "Trading", f"{subject} {outcome}.", tiles, sentences, is_win and luck == _LUCK[True], is_win
    )


def returns_note(traded: BacktestEvaluation) -> str:
    """Which returns a table or figure shows."""
    dates = f", {date_range(traded.returns.index)}" if len(traded.returns) else ""
    costs = "after costs" if traded.has_costs else "with no costs charged"
    return f"Returns {costs if traded.has_trades else 'as given'}{dates}."


def market_neutral(traded: BacktestEvaluation, model: str, subject: str) -> list[str]:
    """The sentence that is due when a strategy has a benchmark and yet is compared with cash."""
    if traded.benchmark is None or traded.benchmark_for(model) is not None:
        return []
    passive = shown("cagr", traded.performance.loc["benchmark", "cagr"])
    rival = f"{traded.against} ({passive} a year)"
    return [f"{subject} is market neutral on average, so it is compared with cash and not {rival}."]


def _sharpe_evidence(traded: BacktestEvaluation, model: str) -> tuple[str, list[str]]:
    """How the headline ends, and why.

    A lead is beyond luck only if its interval, widened for every trial, lies above zero, and the deflated
    Sharpe ratio agrees.
    """
    count, benchmark = traded.trial_count, traded.benchmark_for(model)
    low, high = metrics.sharpe_interval(
        traded.returns[model], benchmark, cash=traded.cash, level=1 - _LEVEL / count
    )[["low", "high"]]
    deflated = traded.deflated_sharpe(model)
    if np.isnan(low + deflated):
        return _LUCK[None], []
    what = "its Sharpe ratio" if benchmark is None else "its lead in Sharpe ratio"
    allowing = "" if count == 1 else f", allowing for {counted(count, 'trial')}"
    sentences = [f"The 95% interval for {what} is {_range(low, high)}{allowing}."]
    is_confident = deflated >= 1 - _LEVEL
    if low > 0 or not is_confident:  # otherwise beating cash would read as beating the benchmark
        short = "" if is_confident else f", short of the {1 - _LEVEL:.0%} that would rule out luck"
        sentences.append(f"Its deflated Sharpe ratio is {shown('deflated_sharpe', deflated)}{short}.")
    return _LUCK[bool(low > 0 and is_confident)], sentences


def _cash(traded: BacktestEvaluation) -> pd.Series:
    cash = traded.beside(traded.cash)
    return pd.Series({"cagr": metrics.cagr(cash), "sharpe": 0.0, "max_drawdown": metrics.max_drawdown(cash)})


def _sharpe_lead(own: pd.Series, rival: pd.Series) -> float:
    """As the reader sees the two ratios."""
    return np.round(own["sharpe"], 2) - np.round(rival["sharpe"], 2)


def _outcome(own: pd.Series, rival: pd.Series, luck: str, against: str) -> str:
    growth = own["cagr"] - rival["cagr"]
    sharpe = _sharpe_lead(own, rival)
    if np.isnan(growth):
        return "has too few returns to judge"
    if abs(growth) < 1e-9:
        return f"earned the same as {against}"
    if growth < 0 and not sharpe >= 0:
        return f"lost to {against}"
    if growth < 0 or sharpe <= 0:
        ratio = "the same" if sharpe == 0 else "a higher" if sharpe > 0 else "a lower"
        return f"earned {'less' if growth < 0 else 'more'} than {against}, at {ratio} Sharpe ratio"
    return f"beat {against}, {luck}"


def _earned(own: pd.Series, rival: pd.Series, costs: pd.Series, against: str, dates: pd.Index) -> str:
    if np.isnan(own["cagr"]):
        return "A single return cannot be annualised."
    rates = f"{shown('cagr', own['cagr'])} a year against {shown('cagr', rival['cagr'])} for {against}"
    earned = f"{date_range(dates).capitalize()} it earned {rates}"
    if not costs["cost"] > 1e-12:
        return f"{earned}, and paid no costs." if "turnover" in own else f"{earned}."
    turnover, price = shown("turnover", own["turnover"]), number(costs["cost_bps"], ",.0f")
    paid = shown("cost", costs["cost"])
    return f"{earned}, after costs of {paid} a year ({price} bp on turnover of {turnover})."


def picked(count: int, noun: str, measure: str) -> list[str]:
    """The caveat that is due when the verdict is about the best of several."""
    caveat = f"The best of {counted(count, noun)} is picked after the fact, by {term(measure).label}"
    return [f"{caveat}, which flatters it."] if count > 1 else []


def _range(low: float, high: float) -> str:
    return f"{number(low, '.2f')} to {number(high, '.2f')}"


def _p(value: float) -> str:
    text = "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
    return text.replace(" ", "\N{NO-BREAK SPACE}")
