"""A sweep of 200 moving-average rules on 5,040 days, against vectorbt's broadcast."""

import sys
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from itertools import chain, product
from pathlib import Path
from shutil import rmtree
from subprocess import check_output
from tempfile import TemporaryDirectory

import bottleneck
import numpy as np
import pandas as pd

import quantml as qm
from benchmarks.harness import Case
from benchmarks.large_sweep import COST_BPS, PRICES, START, crossover, store
from quantml.metrics import return_arrays
from quantml.metrics.ranks import balance
from quantml.metrics.selection import deflated

GRID = {"fast": range(2, 22), "slow": range(50, 250, 20)}


def _ours(folder: str) -> pd.DataFrame:
    rmtree(Path(folder, "runs"), ignore_errors=True)  # with no earlier trials to read
    return qm.sweep(crossover, qm.Data(folder), GRID, n_jobs=1).table


def _vectorbt() -> pd.DataFrame:
    import vectorbt as vbt  # here, so that our script does not wait for it

    fast, slow = zip(*product(*GRID.values()), strict=True)
    above = vbt.MA.run(PRICES, list(fast), short_name="fast").ma_above(vbt.MA.run(PRICES, list(slow)))[START:]
    portfolio = vbt.Portfolio.from_signals(PRICES[START:], above, ~above, fees=COST_BPS / 1e4, freq="D")
    returns = portfolio.returns().vbt.returns(freq="D", year_freq="252 days")
    names = "annualized", "annualized_volatility", "sharpe_ratio", "sortino_ratio", "max_drawdown"
    return pd.DataFrame(
        {name: getattr(returns, name)() for name in (*names, "calmar_ratio", "value_at_risk")}
    )


def _bare() -> pd.DataFrame:
    """A floor for `_ours`: its table's arithmetic on arrays, with no store, study, check or record."""
    prices, first = PRICES.to_numpy(), PRICES.index.get_loc(START)
    market = (prices[1:] / prices[:-1] - 1)[first:]
    means = {n: bottleneck.move_mean(prices, n)[first:-1] for n in chain(*GRID.values())}
    rose, beta, rows, nets = market > 0, return_arrays.beta_on(market), [], []
    for fast, slow in product(*GRID.values()):
        signal = means[fast] - means[slow]
        held = (signal > 0).astype(float)
        traded = np.abs(np.diff(held, prepend=0))
        nets.append(net := held * market - traded * COST_BPS / 1e4)
        lead = balance(np.sort(signal.compress(~rose)), np.sort(signal.compress(rose))).sum()
        others = {
            "auc": 0.5 + lead / (2 * rose.sum() * (~rose).sum()),
            "beta": beta(net),
            "information_ratio": return_arrays.sharpe(net - market, 252),
            "turnover": traded.mean() * 252,
        }
        rows.append(return_arrays.statistics(net, net, 252) | others)
    table = pd.DataFrame(rows)
    trials = table["sharpe"].to_numpy()
    return table.assign(deflated_sharpe=[deflated(net, 252, trials) for net in nets])


def _as_script(call: str) -> pd.DataFrame:
    """The table from a new process, which imports and compiles what it needs. Numba's disk cache is warm."""
    code = f"from benchmarks import case_rules; print(case_rules.{call}.to_csv())"
    return pd.read_csv(BytesIO(check_output([sys.executable, "-c", code])))


def _agree(ours: pd.DataFrame, peer: pd.DataFrame) -> None:
    """They differ in the day on which the first fee is booked, and in whether a fee bears a fee."""
    np.testing.assert_allclose(ours["sharpe"], peer["sharpe_ratio"], atol=0.001)
    np.testing.assert_allclose(ours["max_drawdown"], peer["max_drawdown"], atol=0.001)


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as folder:
        store(folder)
        work = "Sweep of 200 rules on 5,040 days"
        yield Case(work, lambda: _ours(folder), _agree, "vectorbt's broadcast", _vectorbt, target=2)
        yield Case("Its arithmetic alone, on arrays", _bare, _agree, "vectorbt's broadcast", _vectorbt)
        ours, peer = partial(_as_script, f"_ours({folder!r})"), partial(_as_script, "_vectorbt()")
        yield Case("The sweep as a script, start-up included", ours, _agree, "vectorbt's broadcast", peer)
