"""Which module downloads which names. Modules are imported on first use, so importing this one is cheap."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from quantml.errors import UnknownNameError, suggest

if TYPE_CHECKING:
    from quantml.facts.store import Store
    from quantml.facts.table import Facts

# Each module has fetch(name, store) and NAMES, its best-known names. One that can skip what is stored has
# fetch_afresh(name, store) too.
_MODULES = {
    "fred": "fred",
    "french": "french",
    "philly": "philly",
    "fred_md": "fred_md",
    "fred_qd": "fred_md",
    "spf": "spf",
    "goyal": "goyal",
    "sec": "sec",
    "crsp": "wrds",
    "crsp_legacy": "wrds",
    "comp": "wrds",
    "ccm": "wrds",
}


def is_fetchable(name: str) -> bool:
    """Whether a name belongs to a publisher that quantml downloads from."""
    source, _, field = name.partition("/")
    return source in _MODULES and bool(field)


def fetch(name: str, store: Store, *, replace: bool = False) -> dict[str, Facts]:
    """All that the download behind `name` yields, by name.

    `store` is only read, to skip what it holds. With `replace`, nothing is skipped.
    """
    if not is_fetchable(name):
        raise UnknownNameError(
            f"{name!r} names nothing that can be downloaded.{suggest(name, catalogue())} "
            f"Write source/field, where the source is one of: {', '.join(_MODULES)}."
        )
    module = _module(_MODULES[name.partition("/")[0]])
    if replace and hasattr(module, "fetch_afresh"):
        return module.fetch_afresh(name, store)
    return module.fetch(name, store)


def catalogue() -> list[str]:
    """The best-known names that can be downloaded, for suggestions."""
    return sorted({name for module in set(_MODULES.values()) for name in _module(module).NAMES})


def _module(module: str) -> ModuleType:
    return import_module(f"quantml.sources.{module}")
