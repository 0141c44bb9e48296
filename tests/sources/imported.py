"""Fixtures that write a file and import it, and a reader of what was stored."""

import pytest

from quantml.clock import periods
from quantml.facts.store import Store
from quantml.sources.importing import import_files


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / "in" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(store, write):
    return lambda text, file="x.csv", **options: import_files(store, [write(file, text)], **options)


def as_of(store, name, day="2200-01-01"):
    """Values by period, or by (entity, period)."""
    facts = store.read(name)
    frame = facts.take(facts.in_force(periods.to_day(day))).to_frame().astype({"period": str})
    return frame.set_index([key for key in ("entity", "period") if key in frame])["value"].to_dict()
