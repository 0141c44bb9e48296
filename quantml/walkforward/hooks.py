"""Step in front of an estimator's methods for the length of one fit.

A hook is an attribute of the instance, so the estimator keeps its class and its parameter paths, and grids go
on working. Clones get hooks of their own. `release` takes them all off again.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from quantml.models.batches import ROW_METHODS, by_date, is_row_wise, treats_rows_separately
from quantml.models.estimators import Matrix, Vector, children, is_estimator
from quantml.walkforward.rows import Positions
from quantml.walkforward.window import Window

Method = Callable[..., Any]
_within_one_date = ContextVar("within_one_date", default=False)
_handed_down: ContextVar[Positions | None] = ContextVar(
    "handed_down", default=None
)  # a wrapper's rows' dates


@dataclass(eq=False)
class Hooks:
    """The hooks on one part of a model, and what they know of its place in it."""

    part: BaseEstimator
    window: Window
    fit: Callable[..., BaseEstimator]  # called with these hooks and the arguments, in place of the part's own
    in_order: bool  # its rows are a known subset of the window, in order
    validated: bool = False  # a part around it scores it on held-out rows
    feeds_folds: bool = False  # a later step holds out some of the rows that it transforms for training
    delegated: dict[str, Method] = field(default_factory=dict)  # methods that replace its own
    narrow: Callable[..., dict[str, object]] | None = None  # gives settings that spare a search its losers
    _training: Matrix | None = None

    def attach(self) -> None:
        """Hook the methods that fit and clone. The others wait for the fit, as a grid may yet change them."""
        self._hook("fit", self._fit)
        self._hook("__sklearn_clone__", self._clone)
        if (self.validated or self.feeds_folds) and hasattr(self.part, "fit_transform"):
            self._hook("fit_transform", self._fit_transform)

    def plain(self, name: str) -> Method:
        """The part's own method."""
        kind = type(self.part)
        return inspect.getattr_static(kind, name).__get__(self.part, kind)

    def delegate(self, name: str, method: Method) -> None:
        """Replace a method with another estimator's. The hooks then stay until the part is fitted again."""
        self._hook(name, method)
        self.delegated[name] = method

    def _hook(self, name: str, function: Method) -> None:
        vars(self.part)[name] = _Hook(self, name, function)

    def _clone(self) -> BaseEstimator:
        copied = plain_clone(self.part)
        if not self.window.closed:
            replace(self, part=copied, _training=None, delegated={}).attach()
        return copied

    def _fit(self, X: Matrix, y: Vector | None = None, *args: object, **params: object) -> BaseEstimator:
        if self.window.closed:
            return _unhooked(self.part).fit(X, y, *args, **params)
        fitted = self.fit(self, X, y, *args, **params)
        if not self._hook_rows():
            return fitted
        if not self.feeds_folds:
            self._training = X
        elif (rows := self.window.locate(X, y, self.in_order)) is not None:
            self.window.remember(X, rows)
        return fitted

    def _fit_transform(self, X: Matrix, y: Vector | None = None, **params: object) -> Matrix:
        if self.feeds_folds and not treats_rows_separately(self.part):
            self.part.fit(X, y, **params)
            return self.part.transform(X)
        values = self.plain("fit_transform")(X, y, **params)
        self._hook_rows()
        return values

    def _hook_rows(self) -> bool:
        """Hook the methods that take rows to forecast or transform, if they need it."""
        if not (self.validated or self.feeds_folds) or is_row_wise(self.part):
            return False
        is_wrapper = treats_rows_separately(self.part)  # a pipeline's `score` does not call its `predict`
        for name in (*ROW_METHODS, "score") if is_wrapper else ROW_METHODS:
            if hasattr(type(self.part), name) and hasattr(self.part, name):
                self._hook(name, partial(self._by_date, name))
        return True

    def _by_date(self, name: str, X: Matrix, *args: object, **params: object) -> Matrix:
        method = self.delegated.get(name) or self.plain(name)
        training, self._training = self._training, None
        if X is training or self.window.closed or _within_one_date.get():
            return method(X, *args, **params)
        dates = _handed_down.get()
        if dates is None or not self.in_order or len(dates) != np.shape(X)[0]:
            dates = self.window.dates(X, self.in_order)
        if treats_rows_separately(self.part):  # a part inside it does not, and may get these rows as an array
            with _holding(_handed_down, dates):
                return method(X, *args, **params)
        with _holding(_within_one_date, True):
            return by_date(lambda rows: method(rows, *args, **params), X, dates)


@contextmanager
def _holding(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class _Hook:
    """Stands for a method. Wrappers read its name and signature, to see whether it takes sample weights."""

    def __init__(self, hooks: Hooks, name: str, function: Method) -> None:
        self.hooks, self.__name__, self.function = hooks, name, function

    @property
    def __wrapped__(self) -> Method:
        return self.hooks.plain(self.__name__)

    def __call__(self, *args: object, **params: object) -> object:
        return self.function(*args, **params)


def hooks_on(part: BaseEstimator) -> Hooks:
    """The hooks that were attached to a part."""
    return vars(part)["fit"].hooks


def plain_clone(part: BaseEstimator) -> BaseEstimator:
    """An unfitted copy without hooks of its own. The parts inside it keep theirs."""
    return clone(_unhooked(copy(part)))


def _unhooked(part: BaseEstimator) -> BaseEstimator:
    for name in [name for name, value in vars(part).items() if isinstance(value, _Hook)]:
        del vars(part)[name]
    return part


def release(model: BaseEstimator) -> None:
    """Take the hooks off a model, and off the fitted copies that its parts hold."""
    waiting, seen = [model], set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, str | int | float | type | None):
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple):
            waiting += value
        elif isinstance(value, np.ndarray) and value.dtype == object:
            waiting += np.asarray(value).flat
        elif hasattr(value, "__dict__") and (is_estimator(value) or hasattr(value, "predict_proba")):
            if not any(
                isinstance(member, _Hook) and member.hooks.delegated for member in vars(value).values()
            ):
                _unhooked(value)
            if not is_estimator(value) or next(children(value), None) is not None:  # else it holds no copies
                waiting += vars(value).values()
