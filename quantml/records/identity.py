"""What makes two runs the same: the hashes of a study, of its trials and of the returns that it trades.

They are of the study as built, with each table of facts standing as its name. So comments, the title and
newer releases leave them alone, while a constant in an imported module changes them.
"""

from dataclasses import fields, replace
from typing import Any, NamedTuple
from uuid import uuid4

from quantml.engine.forecasters import Average
from quantml.engine.spec import Spec
from quantml.records.checksums import short
from quantml.records.description import StudyHasher, settings

NOT_SETTINGS = ("models", "title", "origin")
_PRICING = ("cost_bps", "borrow_bps", "financing_bps", "impact_bps", "capital", "volume")


class Identity(NamedTuple):
    """`code` is the hash of the whole study, and `returns` that of what it trades, if anything.

    `trials` has a hash for each model, which leaves out the costs and the models that it does not use.
    """

    code: str
    trials: dict[str, str]
    returns: str | None


def identify(study: Spec) -> Identity:
    """Return the hashes of a study."""
    hasher = StudyHasher()

    def digest(value: object) -> str:
        try:
            return short(hasher(value).encode())
        except Exception:  # what cannot be compared, such as a lock, is always new
            return short(uuid4().bytes)

    priced, strategy = (digest(_settings(spec, *NOT_SETTINGS)) for spec in (study, unpriced(study)))
    trials: dict[str, str] = {}
    for name, model in study.models.items():
        if isinstance(model, Average):
            model = ([trials[part] for part in model.names], _settings(model, "names"))
        trials[name] = digest([strategy, model])
    returns = None if study.portfolio is None else digest(study.portfolio.returns)
    return Identity(digest([priced, sorted(trials.items())]), trials, returns)


def unpriced(study: Spec) -> Spec:
    """Return the same strategy with no costs and no capital."""
    if study.portfolio is None:
        return study
    free: dict[str, Any] = {
        field.name: field.default for field in fields(study.portfolio) if field.name in _PRICING
    }
    return replace(study, portfolio=replace(study.portfolio, **free))


def _settings(value: object, *leave_out: str) -> list[tuple[str, object]]:
    return sorted(item for item in settings(value).items() if item[0] not in leave_out)
