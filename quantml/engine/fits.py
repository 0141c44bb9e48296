"""Walking a study's estimators forward. A study that has none never imports this, nor scikit-learn."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from quantml.engine import reuse
from quantml.engine.dataset import Dataset
from quantml.engine.spec import Spec
from quantml.execution.progress import paced
from quantml.models.estimators import grids, is_estimator, parts
from quantml.models.quantiles import takes_quantiles
from quantml.walkforward import loop
from quantml.walkforward.quantiles import run_quantiles


def walk_estimators(
    study: Spec, dataset: Dataset, checkpoints: str | os.PathLike[str] | None, execution: dict[str, Any]
) -> dict[str, loop.Run]:
    """Return the walk-forward of each estimator."""
    settings: dict[str, Any] = {
        "window": study.window,
        "half_life": study.half_life,
        "balance": study.balance,
        "tune_days": None if study.tune is None else dataset.timetable.days(study.tune, "tune"),
        "checkpoints": None if checkpoints is None else Path(checkpoints),
    }
    runs = {}
    classes = [list(map(type, parts(model))) for model in study.estimators.values()]
    for number, (name, model) in enumerate(study.estimators.items()):
        walk = partial(run_quantiles, study.levels) if fits_quantiles(study, name) else loop.run
        try:
            with paced(classes[number:].count(classes[number]), study.title, ""):  # its like take as long
                runs[name] = reuse.fits(
                    walk, model, dataset.rows, dataset.fit_days, label=name, **settings, **execution
                )
        except Exception as error:
            error.add_note(f"In the model {name!r}.")
            raise
    return runs


def fits_quantiles(study: Spec, name: str) -> bool:
    """Whether a model is an estimator that is fitted for each of the study's quantiles."""
    return bool(study.levels) and takes_quantiles(study.models[name])


def has_search(study: Spec) -> bool:
    """Whether any estimator searches for its hyperparameters."""
    return any(
        grids(part) for model in filter(is_estimator, study.estimators.values()) for part in parts(model)
    )
