"""Many vintages of FRED-MD or FRED-QD at once."""

import gzip

import numpy as np
import pandas as pd
import pytest

from quantml.data import Data
from quantml.errors import InputError
from quantml.sources import fred_md_files
from quantml.sources.upload import Options, Upload


def quarterly(last, vix="VXOCLSx", gdp="GDPC1", repeat=False, scale=1):
    header = f"sasdate,{gdp},{vix}\n"
    rows = [
        f"{quarter.end_time.month}/1/{quarter.year},{scale * (100 + n)},{20 + n}\n"
        for n, quarter in enumerate(pd.period_range("2010Q1", last, freq="Q"))
    ]
    return header + "factors,0,1\ntransform,5,1\n" + header * repeat + "".join(rows)


@pytest.fixture
def archive(tmp_path):
    (folder := tmp_path / "archive").mkdir()
    (folder / "FRED-QD_2019m1.csv").write_text(quarterly("2018Q3", vix="VXOCLSX", gdp="gdpc1"))
    (folder / "FRED-QD_2019m2.csv").write_text(quarterly("2018Q4"))
    (folder / "FRED-QD_2019m06.csv").write_text(quarterly("2019Q1", repeat=True, scale=2))
    return folder


def test_a_repeated_header_and_a_change_of_case_give_one_history_and_one_summary(archive):
    imported = (data := Data()).import_files(archive)
    assert sorted(imported.names) == ["fred_qd/GDPC1", "fred_qd/VXOCLSx"]
    assert str(imported).count("Read ") == 1
    assert "3 vintages of FRED-QD, 2019-01 to 2019-06" in str(imported)
    assert "no file for 2019-03, 2019-04, 2019-05" in str(imported)
    assert data["fred_qd/GDPC1"].at(["2019-02-01", "2019-06-30", "2019-07-01"]).tolist() == [134, 135, 272]


def test_files_imported_one_at_a_time_join_whatever_their_case(archive, tmp_path):
    whole, apart = Data(tmp_path / "whole"), Data(tmp_path / "apart")
    whole.import_files(archive)
    for month in ("2", "06", "1"):
        apart.import_files(archive / f"FRED-QD_2019m{month}.csv")
    for name in whole.summary().index:
        pd.testing.assert_frame_equal(apart.facts(name), whole.facts(name))


def test_a_copy_of_a_vintage_is_harmless_and_a_rival_is_named(archive):
    (archive / "2019-02.csv").write_text(quarterly("2018Q4"))
    Data().import_files(archive)
    (archive / "2019-02.csv").write_text(quarterly("2018Q4", scale=3))
    with pytest.raises(InputError, match=r"both the vintage of 2019-02, and disagree"):
        Data().import_files(archive)


def test_a_header_repeated_among_the_rows_is_passed_over():
    lines = quarterly("2018Q4").splitlines(keepends=True)
    upload = Upload("2019-02.csv", "".join([*lines[:9], lines[0], *lines[9:]]).encode())
    assert fred_md_files.parse(upload, Options()).levels[0].tolist() == list(range(100, 136))


@pytest.mark.parametrize("month", ["2008-10", "2026-01"])
def test_the_quick_reader_agrees_with_the_general_one(reference, month):
    body = gzip.decompress((reference / f"macro/fred_md/{month}.csv.gz").read_bytes())
    upload = Upload(f"{month}.csv", body)
    np.testing.assert_equal(
        fred_md_files._served_cells(upload, Options()), fred_md_files._table_cells(upload, Options())
    )
