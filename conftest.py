import os
from pathlib import Path

import pytest

os.environ["QUANTML_OFFLINE"] = "1"
os.environ.setdefault("QUANTML_CACHE_MB", "0")  # so that tests which compare two runs make both
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session")
def reference():
    """The folder of real publishers' files, which are not part of this repository."""
    folder = os.environ.get("QUANTML_REFERENCE_DATA")
    if not folder:
        pytest.skip("QUANTML_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _private_store(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTML_DATA", str(tmp_path / "store"))
    monkeypatch.delenv("FRED_API_KEY", raising=False)
