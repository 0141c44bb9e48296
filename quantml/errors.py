"""The errors that quantml raises. Each message gives the cause, the culprit and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST = 10**12  # of any count; beyond it, sums of counts could overflow


class QuantmlError(Exception):
    """Any mistake that the user can mend. The command line prints it without a traceback."""


class InputError(QuantmlError, ValueError):
    """Data or an argument that cannot be used as given."""


class WrongTypeError(QuantmlError, TypeError):
    """One kind of object where another is needed, such as a Series for a feature."""


class LookAheadError(InputError):
    """A request that could be met only with what was not yet known."""


class SizingLookAheadError(LookAheadError):
    """A sizing function whose weights depend on later forecasts."""


class UnknownNameError(InputError, KeyError):
    """A name that matches nothing."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class StoreError(QuantmlError):
    """A stored file that cannot be read or written."""


class FetchError(QuantmlError):
    """A download that failed, or that was not allowed."""


def explain(error: Exception, place: str = "") -> str:
    """An error and its notes as a message. `place` says where in the user's own code it arose."""
    is_clear = isinstance(error, QuantmlError | OSError)
    lines = [str(error) if is_clear else f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
    if place or not (is_clear or isinstance(error, SyntaxError)):
        lines.append(place or "Set QUANTML_DEBUG=1 to see where it was raised.")
    return "\n".join(lines)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known names, led by a space; empty if none is near."""
    by_case = {candidate.lower(): candidate for candidate in known}
    near = get_close_matches(name.lower(), by_case, n=3)
    return f" Did you mean {' or '.join(repr(by_case[match]) for match in near)}?" if near else ""


def require_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not among the choices."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{argument}={value!r} is unknown.{suggest(str(value), choices)} "
            f"Choose from: {', '.join(choices)}."
        )


def require_count(argument: str, value: object, least: int = 1) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{argument} must be a whole number of at least {least}, not {value!r}.")
    if value.__index__() > _MOST:
        raise InputError(f"{argument} is {value!r}, above the limit of {_MOST:,}. Lower it.")
