"""Qlib's benchmark strategy on the S&P 500: Alpha158, boosted trees, top 50 drop 5, at the next open."""

from pathlib import Path

import pandas as pd
from matplotlib.dates import DateFormatter, YearLocator
from xgboost import XGBRegressor

import quantml as qm
from research import common
from research.survivorship.run import survivors

HERE = Path(__file__).parent
INPUTS = (
    common.Input(
        "equity/prices/sp500_ohlcv_adjusted_2013_2018.parquet",
        "adjusted daily bars of S&P 500 members, from github.com/teddykoker/survivorship-free-spy",
        "sp500",
    ),
    common.SP500[1],
)
COST_BPS = 10  # the mean of Qlib's 5 for a purchase and 15 for a sale
HONEST = "Members at the time, next open"


def study(data: qm.Data, universe: qm.Feature | None = None, fill: str = "next_open") -> qm.Study:
    """Every setting was fixed before the first run, and none was tuned."""
    returns = data["sp500/returns"]
    trees = XGBRegressor(
        n_estimators=200,
        early_stopping_rounds=20,
        learning_rate=0.05,
        max_depth=5,
        min_child_weight=200,
        colsample_bytree=0.3,
        max_bin=32,
    )
    return qm.Study(
        features=qm.library.alpha158(data, "sp500"),
        universe=data["sp500/member"] if universe is None else universe,
        target=qm.forward_return(returns, 1).rank(),
        models={"trees": trees},
        decide=qm.business_days("2013-06-03", "2018-01-31"),
        refit=qm.year_ends("2013", "2016"),
        window=252,
        portfolio=qm.Portfolio(returns, qm.sizing.TopN(50, drop=5), COST_BPS, missing=0),
        fill=fill,
        dtype="float32",
    )


def summary(result: qm.Result) -> dict[str, float]:
    """Forecast skill and yearly returns, in percent."""
    backtest, universe = result.backtests["trees"], result.passive
    ic = qm.metrics.ic_summary(result.forecasts["trees"], result.outcomes)
    print(*result.notes, sep="\n")
    return {
        "rank IC, %": 100 * ic["mean"],
        "its t": ic["t"],
        "gross, %": 100 * qm.metrics.cagr(backtest.gross_returns),
        "net, %": 100 * qm.metrics.cagr(backtest.returns),
        "universe, %": 100 * qm.metrics.cagr(universe.returns),
        "information ratio": qm.metrics.information_ratio(backtest.returns, universe.returns),
        "turnover a year": 252 * backtest.turnover.mean(),
    }


def main() -> None:
    rows, returns = {}, {}
    with common.scratch_store(*INPUTS) as data:
        variants = {
            HONEST: {},
            "Members of December 2017, next open": {"universe": survivors(data)},
            "Members at the time, same close": {"fill": "same_close"},
        }
        for name, settings in variants.items():
            result = study(data, **settings).run(n_jobs=1)
            rows[name], returns[name] = summary(result), result.backtests["trees"].returns
            returns.setdefault("Members at the time, in equal parts", result.passive.returns)
    common.write_table(pd.DataFrame(rows).T, HERE / "returns.md", digits=2)
    ax = common.new_axes(y="Growth of 1", title="Alpha158 with boosted trees on the S&P 500, after costs")
    wealth = pd.DataFrame(returns).dropna().apply(qm.metrics.wealth)
    common.draw_lines(ax, wealth).xaxis.set_major_locator(YearLocator())
    ax.xaxis.set_major_formatter(DateFormatter("%Y"))
    common.write_figure(ax, HERE / "wealth.png")


if __name__ == "__main__":
    main()
