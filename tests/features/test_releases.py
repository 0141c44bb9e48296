"""A period's releases, against a table worked by hand and a plain reading of random histories."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError
from quantml.features import releases
from tests import histories

NAN = np.nan
# Vintages of a level. That of 10 May doubles the base, and that of 10 June repeats March unchanged.
LEVELS = pd.DataFrame(
    {
        "2020-03-10": [100, 110, NAN, NAN, NAN],
        "2020-04-10": [100, 120, 132, NAN, NAN],
        "2020-05-10": [200, 240, 288, 288, NAN],
        "2020-06-10": [200, 240, 288, 360, 396],
    },
    pd.period_range("2020-01", periods=5, freq="M", name="period"),
)


def long(table):
    rows = table.rename_axis(columns="known_at").melt(ignore_index=False).dropna().reset_index()
    return rows.assign(known_at=pd.to_datetime(rows["known_at"]))


@pytest.fixture
def level():
    data = qm.Data()
    data.add("my/level", long(LEVELS), freq="M")
    return data["my/level"]


def test_a_change_of_base_is_no_revision_to_growth(level):
    table = level.pct_change().revisions()
    assert list(map(str, table.index)) == ["2020-03", "2020-04", "2020-05"]
    assert table["released_at"].dt.month.tolist() == [4, 5, 6]
    expected = [[0.1, 0.2, 0.2, 0.2, 0.1], [0, 0.25, NAN, 0.25, 0.25]]
    np.testing.assert_allclose(table.iloc[:2, 1:], expected)


def test_a_release_is_known_from_its_own_day(level):
    second = level.release(2)
    assert second.as_of().tolist() == [288, 360]  # January and February came with the first vintage
    np.testing.assert_equal(second.at(["2020-05-09", "2020-05-10", "2020-06-10"]).tolist(), [NAN, 288, 360])
    assert level.release(1).pct_change().as_of("2020-05-31").round(2).tolist() == [1.18]


@pytest.mark.parametrize("n", [0, -1, 1.5, True, "first", 5, 10**9])
def test_a_release_that_cannot_exist_is_refused(level, n):
    with pytest.raises(InputError, match="release"):
        level.release(n)


def test_latest_values_have_no_releases():
    revised = qm.Data()["sample/core_cpi"].assume_lag("20D")
    for ask in (revised.release, revised.revisions):
        with pytest.raises(InputError, match="only its latest values"):
            ask()


@pytest.mark.parametrize("seed", range(6))
def test_each_entity_counts_its_own_vintages_and_sees_nothing_later(seed, tmp_path):
    rng, n = np.random.default_rng(seed), seed % 3 + 1
    freq = ["M", "Q"][seed % 2]
    frame = histories.history(rng, freq, ["a", "b"], n=14, style="revised").dropna()
    day = frame["known_at"].quantile(0.6).normalize()
    data, other = qm.Data(), qm.Data(tmp_path / "other")
    data.add("my/x", frame, freq=freq)
    other.add("my/x", histories.rewritten_after(rng, frame, day), freq=freq)
    found = data["my/x"].release(n).as_of()
    for entity, own in frame.groupby("entity"):
        days = own["known_at"].drop_duplicates().sort_values()
        firsts = own.groupby("period")["known_at"].min()
        for period, first in firsts[firsts <= firsts[::-1].cummin()[::-1]].items():  # if in order
            later = days[days >= first].iloc[n - 1 : n].tolist()
            expected = histories.vintage(own, later[0], freq)[period] if later else NAN
            np.testing.assert_equal(found.reindex(index=[period], columns=[entity]).iloc[0, 0], expected)
    dates = pd.date_range(frame["known_at"].min(), day, freq="11D")
    seen, blind = (store["my/x"].diff().release(n).lag().at(dates) for store in (data, other))
    pd.testing.assert_frame_equal(seen.dropna(axis=1, how="all"), blind.dropna(axis=1, how="all"))


@pytest.mark.parametrize("seed", range(25))
def test_releases_from_tails_equal_those_from_whole_vintages(seed, monkeypatch):
    rng, data = np.random.default_rng(seed), qm.Data()
    for name, entities in (("my/a", ["a", "b"] if seed % 2 else None), ("my/b", None)):
        data.add(name, histories.history(rng, "M", entities, n=24, style="revised"), freq="M")
    a, b = data["my/a"], data["my/b"]
    usual = [a.diff(), a.rolling(3).mean() - b.lag(), a.resample("Q").mean().diff(), a.log().ffill(2)]
    feature, tables = usual[seed // 2] if seed < 8 else histories.expression(rng, "Q")(a, b), []
    for epochs in (0, 10**6):
        monkeypatch.setattr(releases, "_MANY_EPOCHS", epochs)
        tables.append(feature.revisions())
    pd.testing.assert_frame_equal(*tables, rtol=1e-9, atol=1e-12)


def test_gdp_growth_was_revised_by_what_its_vintages_show(reference):
    data = qm.Data()
    data.import_files(reference / "macro/alfred/GDPC1.csv.gz")
    growth = 100 * ((1 + data["fred/GDPC1"].pct_change()) ** 4 - 1)
    table = growth.revisions()
    assert str(table.index[0]) == "1991Q4"  # the archive begins with the second estimate of 1991Q3
    assert table.loc["2000Q1":"2019Q4", "change"].abs().mean() == pytest.approx(1.265, abs=5e-4)
    # The advance, second and third estimates. A vintage of December 2003 lacks 2003Q3, and is no release.
    releases = table.loc[["2008Q4", "2003Q3"], ["first", "second", "third"]].round(1)
    assert releases.to_numpy().tolist() == [[-3.8, -6.2, -6.3], [7.2, 8.2, 8.2]]
