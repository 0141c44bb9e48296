import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

from quantml.errors import InputError
from quantml.models.validation import folds
from quantml.walkforward.splitters import CombinatorialPurged, Forward, HoldOut, PurgedKFold


def listed(splitter, X):
    return [(train.tolist(), test.tolist()) for train, test in splitter.split(X)]


def test_purging_starts_from_the_beginning_of_the_first_test_label():
    X, known_at = pd.DataFrame(index=range(12)), pd.Series(np.arange(12) + 2)
    assert ([0, 1, 2, 9, 10, 11], [5, 6]) in listed(PurgedKFold(5, known_at=known_at), X)
    assert ([0, 1, 2, 11], [5, 6]) in listed(PurgedKFold(5, embargo=2, known_at=known_at), X)


@pytest.mark.parametrize("months", [3, 7, 20, 41])
def test_a_numeric_cv_on_dated_rows_is_the_forward_splitter(sample, months):
    s, count = sample(months), min(5, months - 1)
    expected = [fold for fold in listed(TimeSeriesSplit(count), s.X) if len(fold[0]) > 1]
    assert [(train.tolist(), test.tolist()) for train, test in folds(5, s.X, s.y, classify=False)] == expected
    assert listed(Forward(5, known_at=s.day), s.X)[-len(expected) :] == expected


def test_an_uneven_panel_is_never_cut_through_a_date():
    dates = pd.to_datetime(["2020-01-31"] * 2 + ["2020-02-29"] * 3 + ["2020-03-31"] * 4)
    X = pd.DataFrame(index=pd.MultiIndex.from_arrays([dates, list("ababcabcd")]))
    known_at = pd.Series(dates + pd.Timedelta(days=5), X.index)
    for size in (1, 1 / 3):
        assert listed(HoldOut(size, known_at=known_at), X) == [([0, 1, 2, 3, 4], [5, 6, 7, 8])]


def test_forward_folds_equal_a_time_series_split_with_the_right_gap(sample):
    s = sample(50, horizon=3)
    assert listed(Forward(4, known_at=s.known_at), s.X) == listed(TimeSeriesSplit(4, gap=3), s.X)


@pytest.mark.parametrize("kind", [Forward, HoldOut, PurgedKFold, CombinatorialPurged])
def test_no_training_label_overlaps_a_test_label(sample, kind):
    s = sample(40, 3)
    known_at = s.day + pd.to_timedelta(np.random.default_rng(1).integers(1, 120, len(s.day)), "D")
    X, splitter = s.X.sample(frac=1, random_state=0), kind(known_at=known_at)
    start, end = s.day[X.index].to_numpy(), known_at[X.index].to_numpy()
    folds = list(splitter.split(X))
    assert len(folds) == splitter.get_n_splits() == splitter.get_n_splits(X) == kind().get_n_splits()
    for train, test in folds:
        assert not ((start[train, None] <= end[test]) & (end[train, None] >= start[test])).any()


def test_combinatorial_folds_test_every_row_equally_often(sample):
    s = sample(60)
    tests = [test for _, test in CombinatorialPurged(6, 2, known_at=s.known_at).split(s.X)]
    assert len(tests) == 15 and set(np.bincount(np.concatenate(tests))) == {5}


def test_the_splitters_are_public_in_a_fresh_process():
    shown = subprocess.check_output(
        [sys.executable, "-c", "import quantml; print(quantml.splitters.Forward())"]
    )
    assert shown.strip() == b"Forward(n_splits=5)"


def test_scikit_learn_takes_the_splitters(sample):
    s = sample()
    cv = PurgedKFold(3, embargo=1, known_at=s.known_at)
    assert cross_val_score(Ridge(), s.X, s.y, cv=cv).mean() > 0
    assert LassoCV(cv=cv, alphas=5).fit(s.X, s.y).mse_path_.shape == (5, 3)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s: Forward().split(s.X), "needs known_at="),
        (lambda s: Forward(known_at=s.known_at[1:]).split(s.X), "no row 2000-01-31"),
        (lambda s: Forward(known_at=s.known_at).split(s.X[1:].to_numpy()), "Pass X as a DataFrame"),
        (lambda s: Forward(known_at=s.known_at).split(s.X[:3]), "no training rows left"),
        (lambda s: HoldOut(1.5), "test_size"),
        (lambda s: PurgedKFold(1), "at least 2"),
        (lambda s: CombinatorialPurged(100, 50), "more than 10,000 folds"),
    ],
)
def test_a_splitter_that_cannot_work_says_why(sample, use, message):
    with pytest.raises(InputError, match=message):
        use(sample())
