"""The tests' own settings turn a deprecation in our code into an error."""

import warnings

import numpy as np
import pandas as pd
import pytest

KINDS = [
    DeprecationWarning,
    PendingDeprecationWarning,
    FutureWarning,
    np.exceptions.VisibleDeprecationWarning,
]
KINDS += [
    getattr(pd.errors, name) for name in ("Pandas4Warning", "Pandas5Warning") if hasattr(pd.errors, name)
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_deprecation_is_an_error_in_our_code_and_is_shown_in_a_library(kind):
    for module in ("quantml.facts.store", "study_file", "__main__", __name__):
        with pytest.raises(kind):
            warnings.warn_explicit("outgoing", kind, "file.py", 1, module)
    with warnings.catch_warnings(record=True) as shown:
        warnings.warn_explicit("outgoing", kind, "file.py", 1, "statsmodels.tsa")
    assert [one.category for one in shown] == [kind]


def test_a_deprecation_that_the_refit_loop_passes_on_is_an_error():
    with pytest.raises(UserWarning):
        warnings.warn("FutureWarning in 3 of 9 fits, first on 2000-01-31: outgoing", stacklevel=1)
