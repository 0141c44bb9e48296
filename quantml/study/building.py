"""Building a sweep's studies, all before any runs, and making sure that none has changed another."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from quantml.data import Data
from quantml.engine.likeness import Likeness
from quantml.engine.spec import features_in
from quantml.errors import InputError
from quantml.execution.shared import require_unchanged
from quantml.features.expressions import Pipe, walk
from quantml.records.identity import StudyHasher
from quantml.study import files
from quantml.study.study import Study

_SAMPLED_ROWS = 64
_DEEPEST = 60  # values within values, well inside Python's limit on recursion


def build_all(function: files.Builder, data: Data, settings: Sequence[Mapping[str, object]]) -> list[Study]:
    """Return the study of each setting."""
    studies, parts, states, tables = [], [], [], dict[int, tuple[str, object]]()
    for setting in settings:
        try:
            studies.append(files.build(function, data, **setting))
        except Exception as error:
            error.add_note(f"With the setting {setting}.")
            raise
        parts += (own := _changeable(studies[-1]))
        if len(studies) < len(settings):
            states += [(setting, part, _Watcher(tables)(part)) for part in own]
    tables = {}
    for setting, part, state in states:
        if _Watcher(tables)(part) != state:
            name = getattr(part, "__name__", type(part).__name__)
            raise InputError(
                f"The {name} of the setting {setting} was changed when study(data) built a later one, so the "
                "two would share their results. It is, or it reads, something that all settings share, such "
                "as a global. Make that inside study(data), and hand it each parameter as an argument. If it "
                "only remembers a helper's results, use functools.cache."
            )
    for part in parts:
        require_unchanged(part)  # here, as a worker's copy is not watched
    return studies


def _changeable(study: Study) -> list[object]:
    """The parts that are not ours, such as estimators, functions and tables. Ours cannot change."""
    nodes = walk(*study.target.nodes, *(feature.node for feature in features_in(study)))
    found: list[object] = [node.function for node in nodes if isinstance(node, Pipe)]

    def note(part: object) -> str:
        found.append(part)
        return ""

    Likeness.of(study, note)
    return found


class _Watcher(StudyHasher):
    """Hashes a long table whole only if it is not in `tables` yet, and otherwise a sample of its rows.

    Each part needs a new one, since what it remembers of one would move the limit on another's depth.
    """

    def __init__(self, tables: dict[int, tuple[str, object]]) -> None:
        super().__init__()
        self._tables = tables  # with each table, so that its id is not used again

    def _describe(self, value: Any) -> Any:
        """What cannot be compared, such as a lock or the far end of a chain, leaves the rest watched."""
        with suppress(Exception):
            if len(self._open) <= _DEEPEST:
                return super()._describe(value)
        return type(value).__name__

    def _table(self, table: Any) -> Any:
        if not table.ndim or len(table) <= _SAMPLED_ROWS:
            return super()._table(table)
        if id(table) not in self._tables:
            self._tables[id(table)] = StudyHasher()(table), table
        return self._tables[id(table)][0], super()._table(table[:: len(table) // _SAMPLED_ROWS + 1])
