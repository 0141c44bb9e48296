"""Any split of a table of members, filings or macro releases gives the facts of the whole."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError

MONTHS = pd.date_range("2010-01-31", periods=14, freq="ME")
TICKERS = ["AA", "BB", "CC", "DD"]


def lists(random):
    rows = [(day, ticker) for day in MONTHS for ticker in TICKERS if random.random() < 0.6]
    return pd.DataFrame(rows, columns=["date", "ticker"])


def spells(random):
    rows = []
    for ticker in TICKERS:
        days = [*MONTHS[np.sort(random.integers(0, 14, 5))], None]
        rows += [
            (ticker, start, end) for start, end in zip(days[::2], days[1::2], strict=True) if start != end
        ]
    return pd.DataFrame(rows, columns=["ticker", "start", "end"])


def changes(random):
    return pd.DataFrame(
        [(day, *random.permutation(TICKERS)[:2]) for day in MONTHS], columns=["date", "add", "remove"]
    )


def filings(random):
    rows = [
        (ticker, end, f"Q{n % 4 + 1}".replace("Q4", "FY"), amend, random.integers(99), end + delay)
        for shift, ticker in enumerate(TICKERS[:3])
        for n, end in enumerate(pd.date_range("2010-01-01", periods=11, freq="QE")[shift : shift + 8])
        for amend, delay in enumerate(pd.to_timedelta([40, 100][: 1 + (random.random() < 0.2)], "D"))
    ]
    return pd.DataFrame(
        rows, columns=["symbol", "end_date", "period_focus", "amend", "net_income", "first_seen"]
    ).assign(assets=5)


def vintages(random):
    """Small revisions that often revert, and a rebasing that drops the first months."""
    rows = [
        (MONTHS[n], MONTHS[v] + pd.Timedelta(days=9), (100 + n + random.integers(2)) * (1 + (v > 9)))
        for v in range(7, 14)
        for n in range(2 * (v > 9), v + 1)
    ]
    return pd.DataFrame(rows, columns=["period", "known_at", "value"])


def revisions(random):
    rows = [
        (ticker, MONTHS[n], MONTHS[v] + pd.Timedelta(days=9), random.random())
        for ticker in TICKERS[:2]
        for v in range(1, 14)
        for n in (v - 1, v)
    ]
    return pd.DataFrame(rows, columns=["entity", "period", "known_at", "value"])


def latest(random):
    return pd.DataFrame({"date": MONTHS, "value": random.normal(size=14)})


def stored(folder, batches, **options):
    data = qm.Data(folder)
    for batch in batches:
        data.import_files(*batch, name="my", **options)
    return {name: data.facts(name).astype(str).to_numpy().tolist() for name in data.summary().index}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("make", "by"),
    [
        (lists, "date"), (lists, "ticker"), (spells, "start"), (spells, "ticker"), (changes, "date"),
        (filings, "first_seen"), (filings, "end_date"), (filings, "symbol"), (vintages, "known_at"),
        (revisions, "known_at"), (revisions, "period"), (revisions, "entity"), (latest, "date"),
    ],
)  # fmt: skip
def test_pieces_in_any_order_give_the_whole(tmp_path, make, by, seed):
    random = np.random.default_rng(seed)
    table = make(random)
    options = {lists: {"kind": "membership"}, latest: {"freq": "M"}}.get(make, {})
    keys = np.sort(table[by].unique())
    cuts = keys[np.sort(random.choice(np.arange(1, len(keys)), min(3, len(keys) - 1), replace=False))]
    part = np.searchsorted(cuts, table[by].to_numpy(), side="right")
    files = [tmp_path / f"part{number}.csv" for number in random.permutation(part.max() + 1)]
    for number, rows in table.groupby(part):
        rows.to_csv(tmp_path / f"part{number}.csv", index=False)
    whole = stored(tmp_path / "whole", [[table]], **options)
    assert stored(tmp_path / "at once", [files], **options) == whole
    assert stored(tmp_path / "over time", [[file] for file in files], **options) == whole
    scattered = [table.iloc[rows] for rows in np.array_split(random.permutation(len(table)), 3)]
    assert stored(tmp_path / "scattered", [[*scattered, table[:2]]], **options) == whole


@pytest.mark.parametrize("order", [1, -1])
def test_a_later_export_ends_a_spell_that_was_open(tmp_path, order):
    exports = [
        pd.DataFrame({"ticker": ["A"], "start": "2020-01-02", "end": end}) for end in (None, "2021-01-04")
    ]
    for name, batches in (
        ("at once", [exports[::order]]),
        ("over time", [[one] for one in exports[::order]]),
    ):
        assert [row[-1] for row in stored(tmp_path / name, batches)["my/member"]] == ["1.0", "0.0"]


def test_a_corrected_list_is_refused(tmp_path):
    batches = [[pd.DataFrame({"date": ["2020-01-02"], "tickers": members})] for members in ("A,B", "A,C")]
    with pytest.raises(InputError, match=r"B on 2020-01-02.*--replace"):
        stored(tmp_path, batches)
