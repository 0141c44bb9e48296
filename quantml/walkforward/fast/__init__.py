"""Fast paths: each gives what the plain loop would, or falls back to it.

Plain linear pipelines are solved for all refits at once (`regression`, `logit`). Any other model goes through
the refit loop with the search engine (`search`). A fit whose numbers cannot be trusted, or that the plain
loop would flag or refuse, falls back alone, so that later windows never decide an earlier fit.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from quantml.clock.periods import Mask
from quantml.models.tuning import at_edge, plain_value
from quantml.walkforward.fast.recognise import Linear, recognise
from quantml.walkforward.fast.solution import Solution, tuners
from quantml.walkforward.fitting import Job, takes_arrays
from quantml.walkforward.plan import Outputs, Plan
from quantml.walkforward.rows import Positions

Refit = Callable[[list[range]], Outputs]


def search_job(model: BaseEstimator, plan: Plan) -> Job:
    """The job that makes a model's refits one by one: by the search engine, if that can read the model."""
    from quantml.walkforward.fast.nested import NestedJob, searches_in
    from quantml.walkforward.fast.search import SearchJob

    job = SearchJob(model, plan, arrays=takes_arrays(model))
    if (job.design is None or job.design.splitter is None) and any(True for _ in searches_in(model)):
        return NestedJob(model, plan, arrays=job.arrays)
    return job if job.design is not None else Job(model, plan, arrays=job.arrays)


def try_fast(model: BaseEstimator, plan: Plan, refit: Refit, label: str = "Refits") -> Outputs | None:
    """The outputs of a linear model's fits, solved all at once; None to leave the model to the refit loop.

    `refit(spans)` is that loop for some spans of fits, each of which starts with a tuned one.
    """
    linear = recognise(model) if plan.vintages is None else None
    if linear is None:
        return None
    with np.errstate(all="ignore"), warnings.catch_warnings(record=True) as caught:
        solution = _solve(linear, plan, label)
    for kind, message in {entry.category.__name__: entry.message for entry in caught}.items():
        warnings.warn(f"{kind} in some fits: {message}", stacklevel=4)
    if solution is None or not solution.solved.any():
        return None
    outputs = _outputs(linear, solution)
    if solution.solved.all():
        return outputs
    left = np.flatnonzero(~solution.solved)
    last = dict(zip(tuners(plan)[left].tolist(), left.tolist(), strict=True))
    spans = [range(first, k + 1) for first, k in last.items()]
    if linear.tuning is None:  # no fit depends on another
        spans = [range(k, k + 1) for k in left]
    return _with_fallbacks(outputs, refit(spans), np.concatenate(spans), ~solution.solved, plan)


def _solve(linear: Linear, plan: Plan, label: str) -> Solution | None:
    if linear.kind != "LogisticRegression":
        from quantml.walkforward.fast.regression import Regressions, suits_totals

        return Regressions(linear, plan).solve(label) if suits_totals(linear, plan) else None
    from quantml.walkforward.fast.logit import MAX_COLUMNS, Logits

    if len(plan.rows.columns) > MAX_COLUMNS or linear.steps.keys() - {"SimpleImputer", "StandardScaler"}:
        return None
    return Logits(linear, plan).solve(label)


def _outputs(linear: Linear, solution: Solution) -> Outputs:
    chosen, edges, tuning = [], [], linear.tuning
    if tuning is not None:
        choices = solution.choice.tolist()
        tried = {choice: tuning.candidates[choice] for choice in set(choices)}
        at_edges = {
            choice: [path for path, value in params.items() if at_edge(value, tuning.listed.get(path, []))]
            for choice, params in tried.items()
        }
        edges = [at_edges[choice] for choice in choices]
        chosen = [{path: plain_value(value) for path, value in tried[choice].items()} for choice in choices]
        if tuning.relative:
            (path,) = tuning.listed
            for params, choice, unit in zip(chosen, choices, solution.alpha_unit.tolist(), strict=True):
                params[path] = tried[choice][path] * unit
    flags = [""] * len(solution.solved)
    return Outputs(solution.forecasts, flags, chosen, edges, partial(_tables, solution), solution.linear)


def _tables(solution: Solution) -> dict[str, pd.DataFrame]:
    coefficients = pd.DataFrame(solution.coefficients, columns=[str(name) for name in solution.names])
    return {"coefficients": coefficients, "kept": coefficients.abs() > 0}


def _with_fallbacks(fast: Outputs, plain: Outputs, fits: Positions, unsolved: Mask, plan: Plan) -> Outputs:
    """The fast outputs with those of the unsolved fits taken from `plain`, which holds the given fits."""
    counts, wanted = np.diff(plan.serves), unsolved[fits]
    fast.forecasts[np.repeat(unsolved, counts)] = plain.forecasts[np.repeat(wanted, counts[fits])]
    source = np.arange(len(plan))
    source[unsolved] = len(plan) + np.flatnonzero(wanted)

    def entries(name: str) -> list[Any]:
        both = getattr(fast, name) + getattr(plain, name)
        return [both[place] for place in source] if getattr(fast, name) else []

    tables = partial(_tables_with_fallbacks, fast, plain, source)
    return Outputs(fast.forecasts, entries("flags"), entries("chosen"), entries("edges"), tables, fast.linear)


def _tables_with_fallbacks(fast: Outputs, plain: Outputs, source: Positions) -> dict[str, pd.DataFrame]:
    others = plain.tables()
    both = {
        name: pd.concat([table, others.get(name)], ignore_index=True) for name, table in fast.tables().items()
    }
    coefficients, kept = (
        both[name].reindex(source).reset_index(drop=True) for name in ("coefficients", "kept")
    )
    return {"coefficients": coefficients, "kept": kept.eq(True)}
