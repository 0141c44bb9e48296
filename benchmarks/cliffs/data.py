"""The store, features, targets and schedules."""
# ruff: noqa: E501

import shutil

import numpy as np
import pandas as pd

import quantml as qm
from benchmarks.cliffs import floors
from quantml import library

ALIGNED = (
    "Facts are laid out, and checked for what each day knew: 0.1 microseconds a row. The floor starts aligned"
)


def on_panel(expression, floor):
    """A feature of the stocks' returns and volumes on every day, and the same in pandas."""
    return lambda s: expression(s.r, s.v).at(s.days), lambda s: floor(s.R, s.V)


def on_vintages(expression, floor=None):
    """A feature of payrolls at each release, and the same on the table of all vintages."""
    return lambda s: expression(s.jobs).at(s.releases), lambda s: (floor or expression)(s.payrolls_table)


def alike(expression):
    return on_panel(expression, expression)


def on_block(expression, floor):
    return lambda s: expression(s.block).at(s.md_dates), lambda s: [floor(table) for table in s.md_tables]


def labels(target):
    return lambda s: qm.Study(
        {}, target(s.r), {"x": s.r}, s.days[1:], fill="same_close"
    ).frame(), lambda s: s.R.rolling(5).sum().shift(-5).rank(axis=1).stack()


def ticker_files(s):
    return [
        s.written(lambda path, bars=bars: bars.to_csv(path, index=False), ".csv")
        for _, bars in s.bars.groupby("ticker")
    ]


def facts(table, delay=0):
    """A frame of period by stock as facts that come out after `delay` days."""
    rows = table.stack().dropna().rename_axis(["period", "entity"]).reset_index(name="value")
    return rows.assign(known_at=rows["period"] + pd.Timedelta(days=delay))


def filings(s):
    """Quarterly figures that come out after 40 days, a tenth of them restated, and a split for each stock."""
    quarters = s.V.resample("QE").mean()
    s.data.add("my/eps", pd.concat([facts(quarters, 40), facts(2 * quarters, 240).iloc[::10]]), "Q")
    s.data.add("my/splits", facts(pd.DataFrame(2.0, s.days[300:301], s.R.columns)), "D")
    return s.data["my/eps"]


def sectors(s):
    s.data.add("my/sector", facts((0 * s.V + s.sectors).resample("ME").last()), "M")
    return s.data["my/sector"]


def spells(s):
    """Five days in an index for every 40 of each stock."""
    return s.once(
        "spells",
        lambda: (
            facts(s.V.iloc[::40], 5)
            .drop(columns="value")
            .rename(columns={"period": "start", "known_at": "end"})
        ),
    )


def eps(s):
    return s.once("filings", lambda: filings(s))


def sector(s):
    return s.once("sectors", lambda: sectors(s))


def demeaned(R):
    return R.sub(R.mean(axis=1), axis=0)


def facts_file(s):
    return pd.read_parquet(s.data.path / "facts/p/returns.parquet")


def ratio(s):
    return (s.V.iloc[::63].reindex(s.V.index, method="ffill") / s.V).stack()


# fmt: off
CASES = {
    "Data Data.import_files: one table of bars": (lambda s: s.imported(s.bars_file, name="p"), lambda s: floors.stored(s, pd.read_csv(s.bars_file, parse_dates=["date"]))),
    "Data.import_files: a file for each stock": (lambda s: s.imported(*s.once("files", lambda: ticker_files(s)), name="p"), lambda s: floors.stored(s, pd.concat(map(pd.read_csv, s.once("files", lambda: ticker_files(s)))))),
    "Data.import_files: a frame of bars": (lambda s: s.imported(s.bars, name="p"), lambda s: floors.stored(s, s.bars)),
    "Data.import_files: the same bars again": (lambda s: s.data.import_files(s.bars_file, name="p"), lambda s: floors.stored(s, pd.read_csv(s.bars_file, parse_dates=["date"]))),
    "Data.import_files: ALFRED": (lambda s: s.imported(s.payrolls_file), lambda s: floors.stored(s, pd.read_csv(s.payrolls_file))),
    "Data.import_files: FRED-MD": (lambda s: s.imported(*s.md_files), lambda s: floors.stored(s, pd.concat(map(pd.read_csv, s.md_files)))),
    "Data.add: returns by day and stock": (lambda s: qm.Data(s.path()).add("my/r", s.R, kind="returns"), lambda s: floors.stored(s, s.R.stack().reset_index(name="value"))),
    "Data.add: one long series": (lambda s: qm.Data(s.path()).add("my/r", s.a, kind="returns"), lambda s: floors.stored(s, s.a.reset_index(name="value"))),
    "Data.add: one more day": (lambda s: qm.Data(shutil.copytree(s.once("all but a day", lambda: s.written(lambda path: qm.Data(path).add("my/r", s.R.iloc[:-1], kind="returns"), "")), s.path())).add("my/r", s.R.iloc[-5:], kind="returns"), lambda s: floors.stored(s, facts_file(s))),
    "Data.add: restated filings": (lambda s: qm.Data(s.path()).add("my/x", s.once("restated", lambda: pd.concat([facts(s.V.resample("ME").mean() + days, days) for days in (40, 90, 400)])), "M"), lambda s: floors.stored(s, facts(s.V.iloc[::7]))),
    "Data.add: spells of membership": (lambda s: qm.Data(s.path()).add("my/in", spells(s), kind="membership"), lambda s: floors.stored(s, spells(s))),
    "Data.facts Data.source Data.sharing": (lambda s: qm.Data(s.data.path).sharing().facts("p/returns"), facts_file),
    "Data.check: returns": (lambda s: str(s.data.check("p/returns")), lambda s: s.R.describe()),
    "Data.check: vintages": (lambda s: str(s.macro.check("fred/PAYEMS")), lambda s: s.payrolls_table.diff(axis=1).abs().max()),
    "Data.summary": (lambda s: qm.Data(s.md.path).summary(), lambda s: [pd.io.parquet.get_engine("pyarrow").api.parquet.read_metadata(file) for file in s.md.path.rglob("*.parquet")]),
    "Data.as_of Feature.as_of": (lambda s: qm.Data(s.data.path).as_of(s.days[-9])["p/returns"].as_of(), lambda s: (facts_file(s), s.o.unstack())),
    "Data.simulate": (lambda s: s.data.simulate(assets=100 * s.scale, periods=240)["sim/returns"].as_of(), lambda s: np.random.default_rng(0).normal(size=(20, 100 * s.scale, 240))),
    "Data.per_share": (lambda s: (eps(s), s.data.per_share("my/eps", splits="my/splits").at(s.days)), ratio),
    "business_days week_ends month_ends quarter_ends year_ends": (lambda s: [s.jobs.at(every(s.releases[0], s.releases[-2])) for every in (qm.business_days, qm.week_ends, qm.month_ends, qm.quarter_ends, qm.year_ends)], lambda s: s.payrolls_table.ffill().iloc[-1].set_axis(s.releases).reindex(pd.bdate_range(s.releases[0], s.releases[-2]), method="ffill")),

    "Feature Feature.at": (*alike(lambda r, v: r + v), ALIGNED),
    "Feature.at: in a universe": (lambda s: s.r.rank().at(s.days, s.v.top(30)), lambda s: s.R.where(s.V.rank(axis=1) < 30).rank(axis=1)),
    "Feature.lag Feature.diff Feature.pct_change": (*on_panel(lambda r, v: v.lag().diff().pct_change(), lambda R, V: V.shift().diff().pct_change(fill_method=None)), ALIGNED),
    "Feature.abs Feature.clip Feature.exp Feature.fillna Feature.log Feature.round Feature.sign": on_panel(lambda r, v: r.abs().clip(0, 1).exp().log().round(3).sign().fillna(0), lambda R, V: np.sign(np.log(np.exp(R.abs().clip(0, 1))).round(3)).fillna(0)),
    "Feature.where where minimum maximum": (*on_panel(lambda r, v: qm.where(r > 0, qm.minimum(r, v), qm.maximum(r, v)).where(v > 0), lambda R, V: np.minimum(R, V).where(R > 0, np.maximum(R, V)).where(V > 0)), ALIGNED),
    "Feature.ffill": on_panel(lambda r, v: r.log().ffill(20), lambda R, V: np.log(R).ffill(limit=20)),
    "Feature.compound": on_panel(lambda r, v: r.compound(250), lambda R, V: np.expm1(np.log1p(R).rolling(250).sum())),
    **{f"Feature.{name}": (*alike(lambda r, v, name=name: getattr(1 + r, name)()), ALIGNED) for name in ("cumsum", "cumprod", "cummax", "cummin")},
    **{f"Feature.rolling: {name}": alike(lambda r, v, name=name: getattr(r.rolling(120), name)()) for name in ("mean", "sum", "std", "min", "median", "skew", "kurt", "rank")},
    "Feature.rolling: quantile": alike(lambda r, v: r.rolling(120).quantile(0.2)),
    **{f"Feature.rolling: {name}": on_panel(lambda r, v, name=name: getattr(r.rolling(120), name)(), lambda R, V: R.rolling(120).std()) for name in ("argmax", "slope", "r2", "residual", "decay")},
    "Feature.rolling: corr": alike(lambda r, v: r.rolling(120).corr(v)),
    "Feature.ewm": alike(lambda r, v: r.ewm(halflife=20).std()),
    "Feature.resample": (*on_panel(lambda r, v: v.resample("M").mean(), lambda R, V: V.resample("ME").mean().reindex(V.index, method="ffill")), ALIGNED),
    "Feature.pipe: causal": on_panel(lambda r, v: r.pipe(lambda x: x.rolling(5).mean(), causal=True), lambda R, V: R.rolling(5).mean()),
    "Feature.pipe: on each month's past": (lambda s: s.r.pipe(lambda x: x - x.mean()).at(s.monthly.index), lambda s: [s.R[:day] - s.R[:day].mean() for day in s.monthly.index]),
    "Feature.rank": on_panel(lambda r, v: r.rank(), lambda R, V: R.rank(axis=1)),
    "Feature.rank: then rolling": on_panel(lambda r, v: r.rank().rolling(20).mean().rank(), lambda R, V: R.rank(axis=1).rolling(20).mean().rank(axis=1)),
    "Feature.rank: of restated filings, then rolling": (lambda s: eps(s).rank().rolling(4).mean().at(s.days), ratio),
    "Feature.zscore": (*on_panel(lambda r, v: r.zscore(), lambda R, V: demeaned(R).div(R.std(axis=1), axis=0)), "Each date has its own rows, so dates are taken in turn: 20 microseconds each"),
    "Feature.winsorize": on_panel(lambda r, v: r.winsorize(), lambda R, V: R.clip(*np.nanquantile(R, [0.01, 0.99], axis=1), axis=0)),
    "Feature.fill_median": on_panel(lambda r, v: r.fill_median(), lambda R, V: R.mask(R.isna(), R.median(axis=1), axis=0)),
    "Feature.top": on_panel(lambda r, v: v.top(30), lambda R, V: V.rank(axis=1) <= 30),
    "Feature.neutralize": (lambda s: s.r.neutralize(sector(s), on=s.v.log()).at(s.days), lambda s: [np.linalg.lstsq(x[:, None], y) for x, y in zip(*((frame - frame.T.groupby(s.sectors).transform("mean").T).fillna(0).to_numpy() for frame in (s.V, s.R)), strict=True)]),
    "Feature.across": (lambda s: s.r.across("median", by=sector(s)).at(s.days), lambda s: s.R.T.groupby(s.sectors).transform("median"), ALIGNED),
    "panel": (lambda s: qm.panel({name: s.r[name] for name in s.R}).at(s.days), lambda s: pd.concat({name: s.R[name] for name in s.R}, axis=1), "About 1 ms to pick each series and to plan it. Panels of many are imported whole"),
    "Feature.latest": (lambda s: (eps(s).latest() / s.v).at(s.days), ratio),
    "Feature.assume_lag": (lambda s: s.jobs.assume_lag("35D").diff().at(s.releases), lambda s: s.payrolls_table.diff()),
    "Feature.rolling: vintages": on_vintages(lambda x: x.diff().rolling(60).std()),
    "Feature.ewm: vintages": on_vintages(lambda x: x.diff().ewm(halflife=6).mean()),
    "Feature.cummax: vintages": on_vintages(lambda x: x / x.cummax()),
    "Feature.resample: vintages": on_vintages(lambda x: x.resample("Q").mean().diff(), lambda x: x.groupby(np.arange(len(x)) // 3).mean().diff()),
    "Feature.release": on_vintages(lambda x: x.diff().release(2), lambda x: x.diff().bfill(axis=1)),
    "Feature.revisions": (lambda s: s.jobs.diff().revisions(), lambda s: s.payrolls_table.diff().bfill(axis=1)),
    "Feature.plot": (lambda s: floors.drawn(s.jobs.plot(vintages=True)), floors.chart),

    "FeatureBlock FeatureBlock.at FeatureBlock.transformed FeatureBlock.lags": on_block(lambda x: x.transformed().lags(4), lambda x: np.log(x).diff().iloc[-4:]),
    "FeatureBlock.drop FeatureBlock.map FeatureBlock.assume_lag": on_block(lambda x: x.drop("INDPRO").assume_lag("30D").map(lambda one: one.diff()), lambda x: x.diff()),
    "FeatureBlock.without_outliers": on_block(lambda x: x.transformed().without_outliers(), lambda x: np.log(x).diff().quantile([0.25, 0.5, 0.75])),
    "FeatureBlock.factors": on_block(lambda x: x.transformed().factors(4), lambda x: np.linalg.svd(x.diff().fillna(0), full_matrices=False)),
    "FeatureBlock.as_of": (lambda s: qm.Data(s.md.path)["fred_md/*"].transformed().as_of(), lambda s: [pd.read_parquet(file) for file in s.md.path.rglob("*.parquet")]),

    "library.momentum library.reversal library.volatility": on_panel(lambda r, v: library.momentum(r) + library.reversal(r) + library.volatility(r), lambda R, V: np.log1p(R).rolling(11).sum() + R.rolling(12).std()),
    "library.beta": on_panel(lambda r, v: library.beta(r, r.across("mean")), lambda R, V: R.rolling(60).cov(R.mean(axis=1))),
    "library.illiquidity library.size": on_panel(lambda r, v: library.illiquidity(r, v) + library.size(v), lambda R, V: (R.abs() / V).rolling(12).mean() + np.log(V)),
    "library.moving_average_gap": on_panel(lambda r, v: library.moving_average_gap(r), lambda R, V: (1 + R).cumprod().rolling(200).mean()),
    "library.rsi": on_panel(lambda r, v: library.rsi(r), lambda R, V: R.clip(0).ewm(13).mean() / R.abs().ewm(13).mean()),
    "library.book_to_market library.profitability": (lambda s: (library.book_to_market(eps(s), s.v) + library.profitability(eps(s), eps(s)).latest()).at(s.days), ratio, ALIGNED),
    "library.sahm_gap": on_vintages(library.sahm_gap, lambda x: x.rolling(3).mean().rolling(12).min()),
    "library.alpha158": (lambda s: qm.FeatureBlock(library.alpha158(s.data, "p")).at(s.days), lambda s: [s.V.rolling(20).mean() for _ in range(158)]),

    "Target forward_return Target.demean": labels(lambda r: qm.forward_return(r, 5).demean()),
    "Target.rank Target.classes": labels(lambda r: qm.forward_return(r, 20).rank().classes(0.3, 0.7)),
    "ahead": labels(lambda r: qm.ahead(r, 20, how="mean")),
}
