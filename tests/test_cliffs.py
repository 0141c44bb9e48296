"""The sweep for slow calls, in benchmarks/cliffs, keeps up with the public interface."""

import inspect

import quantml as qm
from benchmarks.cliffs import CASES
from benchmarks.cliffs.__main__ import Row
from quantml.cli.main import app

WITH_METHODS = ("Data", "Feature", "FeatureBlock", "Target", "Study", "Portfolio", "Result", "HorizonResults")
NOT_TIMED = {
    "QuantmlError",
    *("Data.fetch", "quantml-fetch"),  # the publisher's time, and then that of an import
    *("Target.outcome", "Result.with_history", "Study.changed"),  # steps of Study.run
    *("HorizonResults.by_quantile", "HorizonResults.relative_pinball"),  # Result's, for each horizon
}


def public_names(module, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value, f"{prefix}{name}.")
        elif callable(value):
            yield prefix + name


def methods(name):
    for method, value in inspect.getmembers(getattr(qm, name), inspect.isroutine):
        if method[0] != "_" and callable(value) and getattr(value, "__module__", "").startswith("quantml"):
            yield f"{name}.{method}"


def test_every_public_function_method_and_command_has_a_case():
    public = {*public_names(qm), *(f"quantml-{command.name}" for command in app.registered_commands)}
    public.update(*map(methods, WITH_METHODS))
    covered = {name for case in CASES for name in case.partition(":")[0].split()}
    assert sorted(public - covered) == sorted(NOT_TIMED)


def test_a_cliff_is_a_call_far_off_its_floor_or_one_that_grows_too_fast():
    assert Row("near", 0.9, 0.1, 0.09, 0.01).fault == ""
    assert Row("slow", 1.1, 0.1, 0.11, 0.01).fault == "slow"
    assert Row("too quick to matter", 0.01, 0.0001, 0.001, 0.00001).fault == ""
    assert Row("quadratic", 0.9, 0.1, 0.009, 0.01).fault == "grows too fast"
    assert Row("quadratic, like its floor", 0.9, 0.1, 0.009, 0.001).fault == ""
