"""Write alpha158.json with Qlib itself: `python -m tests.features.reference.make_alpha158`. Needs pyqlib."""

import json
import os
import tempfile
from pathlib import Path

import pandas as pd

if __name__ == "__main__":
    from benchmarks.alpha158_peers import with_qlib

    file = Path(os.environ["QUANTML_REFERENCE_DATA"], "equity/prices/sp500_ohlcv_adjusted_2013_2018.parquet")
    bars = (
        pd.read_parquet(file)
        .query("ticker in ['TMO', 'V', 'WEC']")
        .set_index(["ticker", "date"])
        .sort_index()
    )
    with tempfile.TemporaryDirectory() as folder:
        values = with_qlib(bars.assign(vwap=bars[["high", "low", "close"]].mean(axis=1)), Path(folder))()
    values = values.loc[(slice(None), slice("2015", "2015")), :].astype(float)
    lines = (
        f'"{name}": {json.dumps([float(f"{x:.6g}") for x in (own.mean(), own.std(), own.iloc[-1])])}'
        for name, own in values.items()
    )
    Path(__file__).with_name("alpha158.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
