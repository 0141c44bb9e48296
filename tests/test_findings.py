"""The quick published figures of research/, from the same code that writes its tables."""

import pandas as pd
import pytest
from pytest import approx

import quantml as qm
from research import common
from research.survivorship import run as survivorship
from research.welch_goyal import run as welch_goyal
from research.yield_curve import run as yield_curve


def test_absent_files_are_listed_with_their_origin(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTML_REFERENCE_DATA", str(tmp_path))
    with pytest.raises(SystemExit, match=r"allmonth\.xls: .*newyorkfed\.org"):
        yield_curve.main()


def test_survivors_add_three_and_a_half_points_a_year_and_lehman_is_booked(reference):
    with common.scratch_store(*survivorship.INPUTS) as data:
        held = survivorship.equal_weight(data, data["sp500/member"])
        freed = survivorship.equal_weight(data, data["sp500/member"], missing=0)
        survivors = survivorship.equal_weight(data, survivorship.survivors(data))
        fund = survivorship.fund(data)
    assert len(held.returns) == len(fund) == 120
    returns = [one.returns for one in (freed, held, survivors)]
    assert [qm.metrics.cagr(one) for one in [*returns, fund]] == approx(
        [0.0999, 0.0994, 0.1343, 0.096], abs=1e-4
    )
    lehman = held.contributions.loc["2008-09-30", "LEHMQ"] / held.weights.loc["2008-08-31", "LEHMQ"]
    assert lehman == approx(-0.986, abs=5e-4)


def test_members_in_equal_parts_earn_what_a_plain_mean_of_the_file_does(reference):
    panel = pd.read_parquet(common.locate(*common.SP500)[0]).astype({"date": "datetime64[ns]"})
    plain = panel[panel["member_at_start"]].groupby("date")["ret"].mean()["2008":"2017"]
    with common.scratch_store(*common.SP500) as data:
        ours = survivorship.equal_weight(data, data["sp500/member"], missing=0).returns
    assert ours.to_numpy() == approx(plain.to_numpy(), abs=1e-3)


def test_welch_and_goyals_annual_table_is_reproduced(reference):
    published = pd.read_csv(common.locate(welch_goyal.TABLE_1)[0], index_col="variable").drop("all")
    with common.scratch_store(welch_goyal.ORIGINAL) as data:
        table = welch_goyal.table_1(data, published)
    gaps = pd.DataFrame(
        {label: table[f"{label}, ours"] - table[f"{label}, paper"] for label in welch_goyal.COLUMNS.values()}
    ).abs()
    assert gaps.count().sum() == 47
    assert gaps.drop("e/p").max(axis=None) < 0.06
    assert gaps.loc["e/p"].max() < 0.1


def test_the_new_york_feds_probit_is_reproduced(reference):
    with common.scratch_store(yield_curve.WORKBOOK) as data:
        assert yield_curve.formula_gap(data) < 1e-12
        ours = yield_curve.coefficients(data).loc["Ours, spreads of 1959 to 2008"]
    assert ours.tolist() == approx([-0.5333, -0.6330], abs=5e-4)


def test_the_real_time_probit_is_scored_on_settled_outcomes_only(reference):
    with common.scratch_store(yield_curve.WORKBOOK) as data:
        result = yield_curve.study(data).run(n_jobs=1)
    assert not result.provisional.any()
    assert result.outcomes.count() == 531
    table = yield_curve.scores(result.outcomes, result.forecasts, result.benchmark)
    assert table["brier"].tolist() == approx([0.077, 0.078, 0.093], abs=5e-4)
    assert table["auc"].isna().tolist() == [False, False, True]
