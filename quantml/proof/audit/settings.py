"""Check that a study's schedules and settings depend on nothing later than their date."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from numbers import Real

import numpy as np

from quantml.clock.periods import day_text, to_days
from quantml.clock.schedules import schedule_days
from quantml.engine.forecasters import Average
from quantml.engine.spec import Spec
from quantml.inputs.labels import is_dated
from quantml.inputs.values import Table, numbers
from quantml.models.vintage import VintageModel
from quantml.portfolio.backtest import Terms
from quantml.portfolio.portfolio import Portfolio
from quantml.portfolio.rule import Rule
from quantml.portfolio.stepping import stop_limits
from quantml.portfolio.stops import StopLimits
from quantml.proof.audit.findings import Finding, differs, finding_at

_TERMS = [field.name for field in fields(Terms)]
_TABLES = {name: name for name in ("returns", "cash", "open_ratio", *_TERMS)} | {"against": "benchmark"}


def other_choices(study: Spec, rebuilt: Spec, cut: int) -> list[Finding]:
    """Return the schedules and plain settings in which a study rebuilt on the day `cut` differs."""
    leaks, full, truncated = list(_schedules(study, rebuilt, cut)), _plain(study), _plain(rebuilt)
    for name, value in full.items():
        if value != truncated[name]:
            message = f"{name}= is {value} with all the data, but {truncated[name]} as rebuilt {{where}}."
            leaks.append(finding_at("setting", name, message, cut))
    return leaks


def _schedules(study: Spec, rebuilt: Spec, cut: int) -> Iterator[Finding]:
    """Where a schedule starts and ends may follow the extent of the data. The dates in between may not."""
    for name in ("decide", "refit", "tune"):
        schedules = getattr(study, name), getattr(rebuilt, name)
        if any(schedule is None for schedule in schedules):
            continue
        full, truncated = (schedule_days(schedule, cut) for schedule in schedules)
        if not (len(full) and len(truncated)):
            continue
        odd = np.setxor1d(full, truncated)
        odd = odd[(odd > max(full[0], truncated[0])) & (odd < min(full[-1], truncated[-1]))]
        if len(odd):
            message = (
                f"The dates of {name}= were chosen with hindsight: whether there is one {{where}} "
                f"depends on data published after {day_text(cut)}."
            )
            yield finding_at("schedule", name, message, odd[0])


def _plain(study: Spec) -> dict[str, object]:
    """The choices that no fitted forecast would show."""
    averages = {name: model for name, model in study.models.items() if isinstance(model, Average)}
    return {
        "models": [averages.get(name, name) for name in sorted(study.models)],
        "threshold": f"{study.threshold:.9g}",
        "benchmark": f"{study.benchmark:.9g}" if isinstance(study.benchmark, int | float) else None,
        "fill": study.fill,
        **_trading(study.portfolio),
    }


def _trading(portfolio: Portfolio | None) -> dict[str, object]:
    """The numbers that act after the target weights are set, and so do not show in those."""
    stops = None if portfolio is None else stop_limits(portfolio.sizing)
    terms = {name: getattr(portfolio, name, None) for name in _TERMS}
    terms |= {f"Stop's {name}": getattr(stops, name, None) for name in StopLimits._fields}
    mix = getattr(portfolio, "against", None)
    shares = {asset: f"{share:.9g}" for asset, share in mix.items()} if isinstance(mix, Mapping) else None
    numbers = {name: f"{value:.9g}" if isinstance(value, Real) else None for name, value in terms.items()}
    return numbers | {"The portfolio's benchmark": shares}


def other_tables(study: Spec, rebuilt: Spec, first: int, cut: int) -> Iterator[tuple[Finding, bool]]:
    """Yield the portfolio's pandas objects that differ from the day `first` to `cut`, as rebuilt on `cut`.

    Returns and costs may honestly be corrected later, so a leak is proved only if most values differ.
    """
    for field, name in _TABLES.items():
        full, truncated = (getattr(side.portfolio, field, None) for side in (study, rebuilt))
        if not (isinstance(full, Table) and isinstance(truncated, Table)):
            continue
        if is_dated(truncated.index):  # the last row's period may not have ended
            days = to_days(truncated.index)
            truncated = truncated[(days >= first) & (days <= cut) & (days < days.max())]
        now, then = (numbers(side, name, finite=False) for side in full.align(truncated, join="inner"))
        if changed := int(differs(now, then).sum()):
            count = int(((np.abs(now) > 0) | (np.abs(then) > 0)).sum())
            is_proved = changed > max(count / 2, 2)
            cause = "It was" if is_proved else "Unless those were corrected later, it was"
            message = (
                f"{changed:,} of the {now.size:,} values of {name}= differ as rebuilt {{where}}. {cause} "
                "worked out from later data; write it as a feature instead."
            )
            yield finding_at("setting", name, message, cut), is_proved


def tuning(study: Spec) -> str:
    """Return the hyperparameters and sizing settings as text. Where they differ, a refit may show a leak."""
    sizing = None if study.portfolio is None else study.portfolio.sizing
    return repr(_described([study.fitted_models, study.window, study.half_life, study.balance, sizing]))


def _described(value: object) -> object:
    if isinstance(value, dict):
        return _described(list(value.items()))
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if hasattr(value, "get_params") and not isinstance(value, type):
        return type(value), _described(value.get_params(deep=False))
    if isinstance(value, Rule | VintageModel) and is_dataclass(value):
        return type(value), [_described(getattr(value, field.name)) for field in fields(value)]
    return value if isinstance(value, Real | str) else None
