"""Building a sweep's studies, all before any runs, and making sure that none has changed another."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from quantml.data import Data
from quantml.engine.likeness import Likeness
from quantml.errors import InputError
from quantml.records.identity import StudyHasher
from quantml.study import files
from quantml.study.study import Study


def build_all(function: files.Builder, data: Data, settings: Sequence[Mapping[str, object]]) -> list[Study]:
    """Return the study of each setting."""
    studies, states = [], []
    for setting in settings:
        try:
            studies.append(files.build(function, data, **setting))
        except Exception as error:
            error.add_note(f"With the setting {setting}.")
            raise
        hasher = StudyHasher()
        states += [(setting, part, _state(hasher, part)) for part in _changeable(studies[-1])]
    hasher = StudyHasher()
    for setting, part, state in states:
        if _state(hasher, part) != state:
            name = getattr(part, "__name__", type(part).__name__)
            raise InputError(
                f"The {name} of the setting {setting} was changed when study(data) built a later one, so the "
                "two would share their results. It is, or it reads, something that all settings share, such "
                "as a global. Make it inside study(data), and hand it each parameter as an argument."
            )
    return studies


def _changeable(study: Study) -> list[object]:
    """The parts that are not ours, such as estimators and tables. Ours cannot change."""
    found: list[object] = []
    Likeness.of(study, lambda part: found.append(part) or "")  # type: ignore[func-returns-value]
    return found


def _state(hasher: StudyHasher, part: object) -> str | None:
    with suppress(Exception):  # such as a lock, which cannot be compared
        return hasher(part)
    return None
