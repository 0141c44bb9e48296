"""Two strategies in one book: risk parity, and trend following at 10% volatility in each asset.

Where one buys what the other sells, only the difference is traded. Decisions are monthly, and are filled at
the next close. This runs offline on simulated daily returns. For real funds, import their daily prices and
French's bills, and change the names below to "etf/returns" and "french/RF":

    quantml import etf_daily.parquet --as etf    # ticker, date, adj_close
    quantml fetch french/RF
"""

import quantml as qm
from quantml import sizing

RETURNS, BILLS = "sim/daily/returns", "sim/daily/bill"


def study(data: qm.Data, trend_share: float = 0.5) -> qm.Study:
    returns = data[RETURNS]
    long_or_short = sizing.PerAsset(sizing.Switch(below=-1))
    rules = {
        "parity": sizing.RiskParity(window=252),
        "trend": sizing.VolatilityTarget(long_or_short, returns, volatility=0.10, by_asset=True),
    }
    book = sizing.Combine(rules, shares=[1 - trend_share, trend_share])
    return qm.Study(
        title="Risk parity and trend",
        features={},
        target=qm.forward_return(returns, 1),
        models={"trend": returns.compound(252)},
        decide=qm.month_ends("2008"),
        portfolio=qm.Portfolio(returns, book, cost_bps=5, cash=data[BILLS], borrow_bps=50),
    )
