"""Fingerprints of the data that a study reads. Records of every format version hold the same ones."""

import hashlib
import pickle
from collections.abc import Iterable
from io import BytesIO
from weakref import WeakKeyDictionary
from zlib import crc32

import numpy as np

from quantml.facts.quotes import named_calendars
from quantml.facts.table import Facts
from quantml.features.expressions import Source

_fingerprints: WeakKeyDictionary[Facts, str] = WeakKeyDictionary()


def by_input(sources: Iterable[Source]) -> dict[str, str]:
    """Return for each input a digest of every row that the study can see, and of any named calendars."""
    return {source.text: _digest(source) for source in sorted(sources, key=lambda source: source.text)}


def _digest(source: Source) -> str:
    digests = [fingerprint(facts) for facts in (source.facts, source.exits) if facts is not None]
    if calendars := named_calendars(source.facts):
        named = sorted((calendar.code, entities.tolist()) for calendar, entities in calendars.items())
        digests.append(short(repr(named).encode()))
    return combined(digests)


def fingerprint(facts: Facts) -> str:
    """Return a digest of a table's rows. It is worked out once per table, from fast checksums."""
    if facts not in _fingerprints:
        columns = (
            (facts.entity, "<i4"),
            (facts.period, "<i4"),
            (facts.known_at, "<i4"),
            (facts.value, "<f8"),
        )
        sums = [crc32(np.ascontiguousarray(column, dtype).data) for column, dtype in columns]
        entities = None if facts.entities is None else facts.entities.tolist()
        _fingerprints[facts] = short(repr((facts.freq, entities, len(facts), sums)).encode())
    return _fingerprints[facts]


def combined(digests: list[str] | dict[str, str]) -> str:
    """Return one digest of several."""
    stream = BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True  # no memo: which equal strings are shared must not matter
    pickler.dump(digests)
    return short(stream.getvalue())


def short(content: bytes) -> str:
    """Return a hash of the length that records hold."""
    return hashlib.sha256(content).hexdigest()[:12]
