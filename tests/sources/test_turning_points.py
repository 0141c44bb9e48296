"""Extending `nber/recession` from a file. The turning points after 2020 are made up."""

import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError

HEADER = "turning_point,month,announced"
PEAK, TROUGH = "peak,2023-03,2023-11-20", "trough,2023-09,2024-08-05"


@pytest.fixture
def data():
    return qm.Data()


@pytest.fixture
def load(data, tmp_path):
    def load(*rows, header=HEADER, **options):
        (tmp_path / "turns.csv").write_text("\n".join([header, *rows]) + "\n")
        return data.import_files(tmp_path / "turns.csv", **options)

    return load


def info(data):
    return data["nber/recession"].node.stored.info


def in_recession(data, day=None):
    months = data["nber/recession"].as_of(day)["2021":]
    return months.index[months == 1].astype(str).tolist()


def test_announcements_count_from_their_own_day(data, load, tmp_path):
    before = data.as_of("2023-11-19").facts("nber/recession")
    load(PEAK)
    assert data["nber/recession"].as_of().iloc[-1] == 1
    load(TROUGH)
    pd.testing.assert_frame_equal(data.as_of("2023-11-19").facts("nber/recession"), before)
    assert in_recession(data, "2023-11-20") == [f"2023-{month:02}" for month in range(4, 11)]
    assert in_recession(data, "2024-08-04")[-1] == "2024-07"
    assert in_recession(qm.Data()) == [f"2023-{month:02}" for month in range(4, 10)]
    assert data["nber/recession"].as_of().index[-1] >= pd.Timestamp.today().to_period("M") - 1
    assert "2024-08-05" in info(data).notes[0]
    assert not in_recession(qm.Data(tmp_path / "another"))


def test_the_chronology_has_a_date_of_its_own(data, load):
    assert info(data).extra == {"settle": 12, "settle_open": 21, "checked_at": "2026-04-01"}
    for rows, options, expected in [
        ([PEAK], {}, "2026-04-01"),
        (["trough,2025-06,2026-04-10"], {}, "2026-04-10"),
        ([PEAK], {"known_at": "2026-04-15"}, "2026-04-15"),
        ([PEAK + ",2026-04-20"], {"header": HEADER + ",checked_at"}, "2026-04-20"),
        ([PEAK], {}, "2026-04-20"),
    ]:
        load(*rows, **options)
        assert info(data).extra["checked_at"] == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["peak,2008-01,2008-12-01"], "peak of 2008-01 contradicts.*peak of 2007-12"),
        (["trough,2007-12,2008-12-01"], "trough of 2007-12 contradicts"),
        (["peak,2007-12,2008-11-28"], "announced on 2008-12-01, not on 2008-11-28"),
        ([TROUGH], "trough of 2023-09 follows the trough of 2020-04"),
        ([PEAK, "peak,2024-01,2024-09-01"], "peak of 2024-01 follows the peak of 2023-03"),
        ([PEAK, "trough,2023-05,2023-08-01"], "before the peak of 2023-03 was"),
        (["peak,2023-03,"], "peak of 2023-03 has no announcement date"),
        (["peak,2023-03,2023-03-15"], "before that month was over"),
        (["peak,2023-03,2199-01-01"], "has not come yet"),
        (["peak,2023-03,2023-11"], "must name days"),
        (["peak,2023Q1,2023-11-20"], "must name months"),
        (["top,2023-03,2023-11-20"], "row 2.*Write peak or trough"),
    ],
)
def test_a_contradiction_is_refused_by_name(data, load, rows, message):
    with pytest.raises(InputError, match=message):
        load(*rows)
    assert data.summary().empty


def test_a_wrong_import_can_be_replaced(data, load):
    load(PEAK, TROUGH)
    with pytest.raises(InputError, match="--replace"):
        load("peak,2023-07,2023-11-20", TROUGH)
    load("peak,2023-07,2023-11-20", TROUGH, replace=True)
    assert in_recession(data) == ["2023-08", "2023-09"]


def test_the_nbers_own_headings_and_order_are_read(data, load):
    rows = [
        'September 2023,Trough,"August 5, 2024"',
        'March 2023,Peak,"November 20, 2023"',
        "June 1857,Peak,",
    ]
    load(*rows, header="Turning Point Date,Peak or Trough,Announcement Date", name="nber/recession")
    assert len(in_recession(data)) == 6


def test_the_real_calendar_agrees_with_the_built_in_one(data, reference):
    before = data.facts("nber/recession")
    data.import_files(reference / "macro/calendars/nber_turning_points.csv")
    pd.testing.assert_frame_equal(data.facts("nber/recession"), before)
