"""How fast is GDP growing this quarter? A nowcast at each month's end, from the releases out by then.

Needs every vintage of seven monthly FRED series and of real GDP. With FRED_API_KEY set they are downloaded on
first use; files that you already have go in with `quantml import`.

    quantml run strategies/nowcast.py --out out/nowcast
    quantml predict strategies/nowcast.py --as-of 2008-11-21 --since 2008-11-14
"""

import quantml as qm

GROWING = ("PAYEMS", "TCU", "HOUST", "RSAFS", "NEWORDER", "DSPIC96")


def study(data: qm.Data) -> qm.Study:
    gdp = data["fred/GDPC1"]
    monthly = {name: 100 * data[f"fred/{name}"].log().diff() for name in GROWING}
    return qm.Study(
        title="US GDP growth in the current quarter, on true vintages",
        features={**monthly, "UNRATE": data["fred/UNRATE"].diff()},
        target=qm.ahead(100 * ((gdp / gdp.lag(1)) ** 4 - 1), 0),
        models={
            "bridge": qm.models.Bridge(features=["PAYEMS", "TCU", "HOUST"], start="1985"),
            "factor": qm.models.DynamicFactor(factors=1, factor_orders=2, start="1992-02"),
        },
        decide=qm.month_ends("2005"),
        refit=[f"{year}-01-01" for year in range(2005, 2030, 5)],  # the factor model takes seconds to fit
        score_on="first",
    )
