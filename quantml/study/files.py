"""Study files: Python files that define `study(data)`."""

import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import lru_cache
from pathlib import Path

from quantml.data import Data
from quantml.engine.spec import Origin
from quantml.errors import InputError, explain
from quantml.execution.binding import snapshot
from quantml.study.study import Study

Builder = Callable[..., Study]
StudySource = Builder | str | os.PathLike[str]


def load(source: StudySource) -> Builder:
    """Return a file's function `study`, or the function itself. The file may import modules beside it."""
    if callable(source):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A {type(source).__name__} cannot be rebuilt on other data. Pass the function study(data) that "
            "makes the study, or the file that defines it."
        )
    path = Path(source).absolute()
    if not path.is_file() or path.suffix.lower() != ".py":
        raise InputError(f"{source} is not a Python file. Start one with `quantml new recession`.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    function = runpy.run_path(str(path), run_name="study_file").get("study")
    if not callable(function):
        raise InputError(f"{source} defines no function study(data). Add one that returns a qm.Study.")
    return function


def build(function: Builder, data: Data, /, **parameters: object) -> Study:
    """Call `study(data)`, and check what it takes and what it returns."""
    try:
        study = function(data, **parameters)
    except TypeError:
        _require_callable(function, data, parameters)
        raise
    if not isinstance(study, Study):
        raise InputError(f"study(data) returned {type(study).__name__}. End it with `return qm.Study(...)`.")
    file = _file_name(getattr(getattr(function, "__code__", None), "co_filename", ""))
    # The next call may set other parameters on the same estimators.
    study = copy(study)
    vars(study).update(models=snapshot(study.models), origin=Origin(file, parameters))
    return study


def _require_callable(function: Builder, data: Data, parameters: dict[str, object]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(data, **parameters)
    except TypeError as error:
        raise InputError(
            f"study({', '.join(signature.parameters)}) cannot be called: {error}. Name each parameter after "
            "data, with a default, as in `def study(data, window=120)`."
        ) from None


@lru_cache(maxsize=1)
def _file_name(path: str) -> str | None:
    file = Path(path)
    return (
        file.name if file.suffix == ".py" and not file.stem.isdigit() else None
    )  # a notebook numbers its cells


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn any error into a message that points at the last line of the study file that it passed."""
    try:
        yield
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) == path.absolute()]
        place = f"  at {path}, line {frames[-1].lineno}: {frames[-1].line}" if frames else ""
        raise InputError(explain(error, place)) from error
