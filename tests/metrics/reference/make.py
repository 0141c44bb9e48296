"""Write peers.json: other libraries' answers for the inputs in inputs.csv, which is seeded noise.

Needs empyrical-reloaded, quantstats, dieboldmariano and holdout-backtest, and does not use quantml.
"""

import json
from importlib.metadata import version
from pathlib import Path

import empyrical
import numpy as np
import pandas as pd
from dieboldmariano import dm_test
from holdout.pbo import probability_of_backtest_overfitting
from quantstats import stats

here = Path(__file__).parent
noise = np.random.default_rng(3).standard_t(5, size=(128, 6)) * 0.03 + 0.006
table = pd.DataFrame(noise, pd.date_range("2000-01-31", periods=128, freq="ME"), list("abcdef")).round(5)
table.iloc[[0, 5], 0] = -0.2, 0.0
table.to_csv(here / "inputs.csv", lineterminator="\n")
a, b = table["a"], table["b"]
summed = table.rolling(3).sum().dropna()
answers = {
    "versions": {
        name: version(name)
        for name in ["empyrical-reloaded", "quantstats", "dieboldmariano", "holdout-backtest"]
    },
    "statistics": {
        "cagr": empyrical.cagr(a, period="monthly"),
        "volatility": empyrical.annual_volatility(a, period="monthly"),
        "sharpe": empyrical.sharpe_ratio(a, 0.001, period="monthly"),
        "sortino": empyrical.sortino_ratio(a, 0.001, period="monthly"),
        "max_drawdown": empyrical.max_drawdown(a),
        "calmar": empyrical.calmar_ratio(a, period="monthly"),
        "win_rate": stats.win_rate(a),
        "var_95": empyrical.value_at_risk(a),
        "cvar_95": empyrical.conditional_value_at_risk(a),
        "beta": empyrical.beta(a, b),
        "information_ratio": empyrical.excess_sharpe(a, b) * 12**0.5,
    },
    "first_year": stats.monthly_returns(a).iloc[0].tolist(),
    "diebold_mariano": dm_test(*(summed[name].tolist() for name in "acb"), h=3, harvey_correction=True),
    "overfitting": probability_of_backtest_overfitting(table.to_numpy(), n_blocks=16).pbo,
}
(here / "peers.json").write_text(json.dumps(answers, indent=2) + "\n", encoding="utf-8")
