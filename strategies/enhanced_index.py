"""An enhanced index fund: stay close to a cap-weighted index, and lean towards last year's winners.

The optimiser holds each stock within 1 point of its index weight and each sector within 2, keeps the expected
tracking error under 3% a year, and trades only where the forecast is worth the cost. It needs cvxpy.

This runs offline on a simulated market. For real stocks, change the names below to your own returns, index
membership, market values and sectors.
"""

import quantml as qm

RETURNS, MEMBERS, CAP, SECTOR = "sim/returns", "sim/index", "sim/cap", "sim/sector"


def study(data: qm.Data, tracking_error: float = 0.03) -> qm.Study:
    returns = data[RETURNS]
    alpha = 0.002 * qm.library.momentum(returns).zscore()  # 0.2% a month for each standard deviation
    sizing = qm.sizing.Optimize(
        active=0.01,
        groups=data[SECTOR],
        group_active=0.02,
        tracking_error=tracking_error,
        turnover_penalty=0.001,
        covariance=qm.sizing.Covariance("factor", factors=5),
    )
    return qm.Study(
        title="Enhanced index",
        features={},
        universe=data[MEMBERS],
        target=qm.forward_return(returns, 1),
        models={"momentum": alpha},
        decide=qm.month_ends("2018"),
        portfolio=qm.Portfolio(returns, sizing, cost_bps=10, missing="hold", benchmark=data[CAP]),
        fill="same_close",
    )
