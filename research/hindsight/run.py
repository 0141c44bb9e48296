"""What each common shortcut adds to the recession study and to stock selection in the S&P 500."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

import quantml as qm
from research import common
from strategies import recession, stocks

HERE = Path(__file__).parent


def recession_logit(data: qm.Data) -> qm.Study:
    """The recession study's logit, refitted monthly."""
    study = recession.study(data)
    return replace(study, models={"logit": study.models["logit"]}, decide=qm.month_ends("1962", "2025-03"))


def recession_trees(data: qm.Data) -> qm.Study:
    """Its forest and XGBoost, which are refitted each January to save time."""
    study = recession.study(data)
    return replace(
        study,
        models={name: study.models[name] for name in ("forest", "xgboost")},
        decide=qm.month_ends("1962", "2025-03"),
        refit=qm.month_ends("1980", every=12),
    )


def stock_selection(data: qm.Data) -> qm.Study:
    """The stock-selection study with its names changed, trading from 2008 to 2017."""
    stocks.RETURNS, stocks.PRICE, stocks.MEMBERS = "sp500/returns", "sp500/price", "sp500/member"
    stocks.CHARACTERISTICS = ()
    return replace(stocks.study(data), decide=qm.month_ends("2002", "2017-11"))


def publish(name: str, score: str, performance: str, *priced) -> None:
    """One table of shortcut by model, with a score and a return statistic."""
    columns = {
        f"{metric}, {model}": column
        for metric in (score, performance)
        for one in priced
        for model, column in one.table(metric).drop(columns="benchmark").items()
    }
    columns[f"{performance}, benchmark"] = priced[0].table(performance)["benchmark"]
    common.write_table(pd.DataFrame(columns), HERE / f"{name}.md")
    decisions = priced[0].decisions
    print(f"Scored: {len(decisions)} decisions, from {decisions[0]:%Y-%m-%d} to {decisions[-1]:%Y-%m-%d}")
    print(*(f"Skipped {shortcut}: {why}" for shortcut, why in priced[0].skipped.items()), sep="\n")


def main() -> None:
    with common.scratch_store(*common.RECESSION, *common.SP500) as data:
        logit, trees, selection = (
            qm.hindsight(one, data) for one in (recession_logit, recession_trees, stock_selection)
        )
    publish("recession", "auc", "sharpe", logit, trees)
    publish("stocks", "rank_ic", "cagr", selection)
    for name, one in {"recession_logit": logit, "recession_trees": trees, "stocks": selection}.items():
        one.plot().savefig(HERE / f"{name}.png", dpi=100)


if __name__ == "__main__":
    main()
