"""The files that the manual takes its reader to have, with invented numbers."""

import numpy as np
import pandas as pd

from tests.sources.publishers import workbook, zipped

TEXTS = {
    "PAYEMS.csv": "date,PAYEMS_20200207,PAYEMS_20200306\n2019-12-01,100,101\n2020-01-01,102,103\n",
    "downloads/UNRATE.csv": "date,UNRATE_20200207,UNRATE_20200306\n2019-12-01,4.1,4.0\n2020-01-01,4.2,4.3\n",
    "members.csv": "ticker,start_date,end_date\nAAA,2015-01-02,\nBBB,2015-01-02,2020-02-03\n",
    "held.csv": "asset,weight\nMkt,0.6\n",
}
FACTORS = ",Mkt-RF,SMB,HML,RF\n202001,1.50,-0.25,0.10,0.50\n202002,-8.00,1.00,0.20,0.25\n"
PAYROLLS = [["DATE", "EMPLOY20M2", "EMPLOY20M3"], ["2019:12", 100, 101], ["2020:01", 102, 103]]


def write(folder):
    for name in ("downloads", "prices"):
        (folder / name).mkdir()
    for name, text in TEXTS.items():
        (folder / name).write_text(text, "utf-8")
    (folder / "employMvMd.xlsx").write_bytes(workbook(employ=PAYROLLS))
    (folder / "F-F_Research_Data_Factors_CSV.zip").write_bytes(
        zipped({"F-F_Research_Data_Factors.csv": FACTORS})
    )
    bars = {ticker: _bars(seed) for seed, ticker in enumerate(["AAA", "BBB"])}
    for ticker, frame in bars.items():
        frame.to_csv(folder / f"prices/{ticker}.csv")
    panel = pd.concat(bars, names=["Ticker"]).reset_index()
    panel[["Date", "Ticker", "Close", "Adj Close"]].to_csv(folder / "prices.csv", index=False)


def _bars(seed):
    days = pd.bdate_range("2020-01-02", periods=60, name="Date")
    close = 50 * np.random.default_rng(seed).lognormal(0, 0.01, len(days)).cumprod()
    return pd.DataFrame({"Close": close, "Volume": 1000, "Adj Close": 0.9 * close}, days)
