"""Alpha158 in polars, Qlib and KunQuant. Each takes bars by (entity, date), and returns a timed function."""

from collections.abc import Callable
from pathlib import Path

import bottleneck as bn
import numpy as np
import pandas as pd
import polars as pl

WINDOWS = (5, 10, 20, 30, 60)
FIELDS = ("open", "high", "low", "close", "volume", "vwap")
TINY = 1e-12


def with_polars(bars: pd.DataFrame, folder: Path) -> Callable[[], pl.DataFrame]:
    """One lazy query from a Parquet file.

    Windows run down the whole sorted table, and those that cross entities are blanked afterwards, which is
    quicker than `.over("entity")`.
    """
    pl.from_pandas(bars.reset_index()).write_parquet(folder / "bars.parquet")
    o, h, low, c, _, vwap = map(pl.col, FIELDS)
    top, bottom, span = pl.max_horizontal(o, c), pl.min_horizontal(o, c), h - low + TINY
    columns = {
        **{"KMID": (c - o) / o, "KLEN": (h - low) / o, "KMID2": (c - o) / span},
        **{"KUP": (h - top) / o, "KUP2": (h - top) / span},
        **{"KLOW": (bottom - low) / o, "KLOW2": (bottom - low) / span},
        **{"KSFT": (2 * c - h - low) / o, "KSFT2": (2 * c - h - low) / span},
        **{"OPEN0": o / c, "HIGH0": h / c, "LOW0": low / c, "VWAP0": vwap / c},
    }
    age = pl.col("age")
    by_window = {n: _polars_window(n) for n in WINDOWS}
    for name in by_window[5]:
        columns |= {f"{name}{n}": pl.when(age >= n).then(by_window[n][name]) for n in WINDOWS}
    table = pl.scan_parquet(folder / "bars.parquet").with_columns(
        age=pl.int_range(pl.len()).over("entity").cast(pl.Float64)
    )
    return table.select(**columns).collect


def _polars_window(n: int) -> dict[str, pl.Expr]:
    h, low, c, v, age = map(pl.col, ("high", "low", "close", "volume", "age"))
    mean, highest, lowest = c.rolling_mean(n), h.rolling_max(n), low.rolling_min(n)
    slope = pl.rolling_cov(c, age, window_size=n) / (n * (n + 1) / 12)
    peak, trough = _polars_place(h, bn.move_argmax, n), _polars_place(low, bn.move_argmin, n)
    growth = c / c.shift()
    rises, falls = ((move > 0).cast(pl.Float64).rolling_mean(n) for move in (c.diff(), -c.diff()))
    turbulence = (growth - 1).abs() * v

    def shares(name: str, level: pl.Expr) -> dict[str, pl.Expr]:
        up, down = (move.clip(lower_bound=0).rolling_sum(n) for move in (level.diff(), -level.diff()))
        total = up + down + TINY
        return {f"{name}P": up / total, f"{name}N": down / total, f"{name}D": (up - down) / total}

    return {
        **{"ROC": c.shift(n) / c, "MA": mean / c, "STD": c.rolling_std(n) / c, "BETA": slope / c},
        "RSQR": slope**2 * (n * (n + 1) / 12) / c.rolling_var(n),
        "RESI": (c - mean - slope * (n - 1) / 2) / c,
        **{"MAX": highest / c, "MIN": lowest / c},
        "QTLU": c.rolling_quantile(0.8, "linear", n) / c,
        "QTLD": c.rolling_quantile(0.2, "linear", n) / c,
        "RANK": c.rolling_rank(n) / n,
        "RSV": (c - lowest) / (highest - lowest + TINY),
        **{"IMAX": peak / n, "IMIN": trough / n, "IMXD": (peak - trough) / n},
        "CORR": pl.rolling_corr(c, (v + 1).log(), window_size=n),
        "CORD": pl.rolling_corr(growth, (v / v.shift() + 1).log(), window_size=n),
        **{"CNTP": rises, "CNTN": falls, "CNTD": rises - falls},
        **shares("SUM", c),
        **{"VMA": v.rolling_mean(n) / v, "VSTD": v.rolling_std(n) / v},
        "WVMA": turbulence.rolling_std(n) / (turbulence.rolling_mean(n) + TINY),
        **shares("VSUM", v),
    }


def _polars_place(values: pl.Expr, since: Callable[..., np.ndarray], n: int) -> pl.Expr:
    """The place of a window's extreme, from 1. polars has no rolling argmax, so this calls Bottleneck's."""
    return n - values.map_batches(lambda x: pl.Series(since(x.to_numpy(), n)), return_dtype=pl.Float64)


def with_qlib(bars: pd.DataFrame, folder: Path) -> Callable[[], pd.DataFrame]:
    """Qlib's own formulas, from its own store of 32-bit files, in one process and with no cache."""
    import qlib
    from qlib.contrib.data.loader import Alpha158DL
    from qlib.data import D
    from qlib.data.cache import H

    days = bars.index.unique(1).sort_values()
    for part in ("calendars", "instruments"):
        (folder / part).mkdir(parents=True)
    (folder / "calendars/day.txt").write_text("\n".join(days.strftime("%Y-%m-%d")))
    spans = []
    for entity, own in bars.groupby(level=0):
        own = own.droplevel(0)
        first, last = own.index[[0, -1]]
        spans.append(f"{entity}\t{first:%Y-%m-%d}\t{last:%Y-%m-%d}")
        (files := folder / "features" / str(entity).lower()).mkdir(parents=True)
        for field, values in own.reindex(days[days.slice_indexer(first, last)]).items():
            np.append(days.get_loc(first), values).astype("<f4").tofile(files / f"{field}.day.bin")
    (folder / "instruments/all.txt").write_text("\n".join(spans))
    qlib.init(provider_uri=str(folder), region="us", kernels=1, logging_level="ERROR")
    formulas, names = Alpha158DL.get_feature_config()

    def run() -> pd.DataFrame:
        H.clear()
        return D.features(D.instruments("all"), formulas, days[0], days[-1]).set_axis(names, axis=1)

    return run


def with_kunquant(bars: pd.DataFrame) -> Callable[[], dict[str, np.ndarray]]:
    """KunQuant's own formulas, compiled to C++ beforehand, on 32-bit matrices that are already in memory."""
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.Op import Builder, Input, Output
    from KunQuant.predefined.Alpha158 import AllData
    from KunQuant.runner import KunRunner
    from KunQuant.Stage import Function

    with (builder := Builder()):
        given = {field: Input(field) for field in FIELDS}
        prices = [(field.upper(), given[field]) for field in ("open", "high", "low", "vwap")]
        config = {"kbar": {}, "price": {"windows": [0], "feature": prices}, "rolling": {}}
        for formula, name in zip(*AllData(**given).build(config), strict=True):
            Output(formula, name)
    settings = KunCompilerConfig(input_layout="STs", output_layout="STs")
    library = cfake.compileit(
        [("alpha158", Function(builder.ops), settings)], "alpha158", cfake.CppCompilerConfig()
    )
    executor, module = KunRunner.createSingleThreadExecutor(), library.getModule("alpha158")

    def in_blocks(matrix: np.ndarray) -> np.ndarray:
        """Date by entity in its quickest layout: blocks of eight entities, by date."""
        padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % 8)], "edge")
        return np.ascontiguousarray(padded.reshape(len(matrix), -1, 8).swapaxes(0, 1), np.float32)

    matrices = {field: in_blocks(bars[field].unstack(0).to_numpy()) for field in FIELDS}
    return lambda: KunRunner.runGraph(executor, module, matrices, 0, matrices["close"].shape[1])
