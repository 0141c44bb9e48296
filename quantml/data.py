"""The data layer: from names to features."""

from __future__ import annotations

import dataclasses
import os
import re
import textwrap
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from copy import copy
from functools import partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike
from quantml.errors import InputError, QuantmlError, UnknownNameError, suggest
from quantml.facts import delistings
from quantml.facts.build import with_evident_kind
from quantml.facts.quotes import CalendarCodes, with_calendar
from quantml.facts.splits import on_split_basis
from quantml.facts.store import Change, Store
from quantml.facts.table import Facts
from quantml.features.block import FeatureBlock
from quantml.features.expressions import Lens, Source
from quantml.features.feature import Feature
from quantml.sources import built_in, nber, registry, sample, sim
from quantml.sources.offline import OfflineError
from quantml.tracebacks import entry_point

if TYPE_CHECKING:
    from quantml.sources.check import Check
    from quantml.sources.importing import Imported, Input

FileKind = Literal[
    "returns", "excess_returns", "adjusted", "raw", "market", "category", "membership", "forecast"
]
_DATABASES = {"fred_md/": "INDPRO", "fred_qd/": "GDPC1"}  # downloading one series stores them all
# While a study is rebuilt, a store that it opens for itself is of this class, and so is truncated too.
STAND_IN: ContextVar[type[Data] | None] = ContextVar("stand_in", default=None)


@entry_point
class Data:
    """A store of point-in-time facts. `data["source/field"]` gives a feature.

    Parameters
    ----------
    path : str or path, optional
        The store's folder: by default QUANTML_DATA, else ./data_cache.

    Examples
    --------
    >>> import quantml as qm
    >>> recession = qm.Data()["nber/recession"]
    >>> [float(recession.as_of(date)["2008-06"]) for date in ("2008-11-30", "2008-12-01")]
    [0.0, 1.0]
    """

    def __new__(cls, *args: Any, **options: Any) -> Data:
        return super().__new__(STAND_IN.get() or cls if cls is Data else cls)

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._store = Store(path)
        self._cut: int | None = None
        self._lens: Lens | None = None
        self._simulated: Mapping[str, Facts] = {}
        self._loaded: dict[str, tuple[object, Facts]] = {}  # shared with every view of this store
        self._made: dict[object, Source] | None = None

    @property
    def path(self) -> Path:
        """The store's folder."""
        return self._store.path

    @property
    def cut(self) -> int | None:
        """The last day that an `as_of` view can see, in days since 1970; None for the whole store."""
        return self._cut

    def source(self, name: str) -> Source:
        """The leaf of an expression that reads this name. For the package's own use."""
        return self._source(name)

    def sharing(self) -> Data:
        """A view whose studies share their sources, and all that those cache. For the package's own use."""
        return self._with(_made={})

    def __getitem__(self, name: str) -> Feature | Any:
        """The feature of this name. It is downloaded if it is absent, and never refreshed unasked.

        A name with `*`, such as "fred_md/*", gives a `FeatureBlock` of all the stored names that match.
        """
        if isinstance(name, str) and "*" in name and name not in self:
            return self._block(name)
        facts = self._facts(name)
        exits = None if facts.info.exits is None else self._source(facts.info.exits).facts
        if exits is not None and delistings.APART in exits.info.extra:
            exits = delistings.aligned(self._facts(str(facts.info.exits)), facts)
            exits = exits if self._cut is None else exits.until(self._cut)
        return Feature(self._source(name, facts, exits))

    def __contains__(self, name: str) -> bool:
        return name in self._simulated or name in built_in.NAMES or name in self._store

    def per_share(self, name: str, splits: str) -> Feature:
        """Return a per-share figure on the split basis of each day, so that it compares with the raw price.

        Earnings of 4 a share that were published in July read 1 from the day of a 4-for-1 split in August.

        Parameters
        ----------
        name : str
            Figures as they were published, with their publication dates, such as "filings/eps".
        splits : str
            Split ratios by day, as new shares for each old one, such as "stocks/split_ratio".

        Returns
        -------
        Feature
            The figures, with every period restated at each later split.
        """
        facts = on_split_basis(name, self._facts(name), self._facts(splits))
        return Feature(
            dataclasses.replace(self._source(name), name=f"{name} per current share", stored=facts)
        )

    def as_of(self, date: DateLike) -> Data:
        """Return a view of the store that hides everything published after a date.

        Parameters
        ----------
        date : date-like
            The last day that is seen. A year, quarter or month stands for its last day.
        """
        day = periods.to_day(date, "as_of")
        return self._with(_cut=day if self._cut is None else min(day, self._cut))

    def add(
        self,
        name: str,
        frame: pd.DataFrame | pd.Series,
        freq: str | None = None,
        *,
        kind: Literal[
            "series", "returns", "excess_returns", "price", "membership", "state", "forecast"
        ] = "series",
        exits: str | None = None,
        calendar: CalendarCodes | None = None,
        dayfirst: bool | None = None,
        timezone: str | None = None,
        dated: Literal["start", "end"] | None = None,
        suspects: Literal["keep"] | None = None,
        replace: bool = False,
    ) -> Change:
        """Store your own facts.

        Parameters
        ----------
        name : str
            Written as source/field, such as "my/sales".
        frame : DataFrame or Series
            The columns `period`, `known_at`, `value` and, for a panel, `entity`. A revision is a further
            row with a later `known_at`; a missing value withdraws the period.
        freq : {"D", "W", "M", "Q", "Y"}, optional
            By default it is read from the periods.
        kind : {"series", "returns", "excess_returns", "price", "membership", "state", "forecast"}
            Returns and prices are known at their close, so they need no `known_at` and may be a Series by
            date or a frame of date by entity. Returns are simple and in decimals: percentages and prices
            are refused. A membership may be a true-or-false frame of date by entity, in which each row
            holds from its date until the next, or spells: `entity`, `start` and `end`, the first day out. It
            and a state, such as a sector code, never go stale. A panel of 0s and 1s that lists only its
            changes is always read as a membership. Excess returns are those of futures and long-short
            factors, which a portfolio holds without spending its cash.
        exits : str, optional
            For returns, the name of the stored delisting returns, each in its entity's last period.
        calendar : str or dict, optional
            An exchange-calendars code such as "XTKS", or a dict of them by entity. Without one, an
            entity's trading days are those on which it has a value.
        dayfirst : bool, optional
            Whether 01/02/2024 is 1 February, where no date shows it.
        timezone : str, optional
            The market's time zone, such as "Asia/Tokyo", for local midnights that were saved in UTC.
        dated : {"start", "end"}, optional
            Where in its week each weekly return or price is dated. By default a Monday starts its week,
            Friday to Sunday end theirs, and other days are refused.
        suspects : {"keep", "drop"}, optional
            Store returns or prices that would be refused as likely errors, or leave out their entities.
        replace : bool
            Put the new history in place of the stored one, where adding it would rewrite the past.

        Returns
        -------
        Change
            The number of `rows` now stored under the name, and how many were `added`.
        """
        from quantml.sources import adding
        from quantml.sources.options import Options

        if exits is not None:
            self._facts(exits)
        options = Options(freq=freq, dayfirst=dayfirst, timezone=timezone, dated=dated, suspects=suspects)
        facts = with_calendar(name, adding.to_facts(name, frame, kind, exits, options), calendar)
        facts = adding.for_store(name, adding.without_suspects(name, facts, options), self._store, replace)
        [change] = self._store.add({name: facts}, replace=replace)
        return change

    def import_files(
        self,
        *paths: Input,
        name: str | None = None,
        kind: FileKind | None = None,
        lag: str | None = None,
        calendar: CalendarCodes | None = None,
        replace: bool = False,
        **options: Any,
    ) -> Imported:
        """Store what files, folders or DataFrames hold, as `quantml import` does.

        Parameters
        ----------
        *paths : str, path, DataFrame, Series or dict
            Files, or folders of them. A DataFrame, such as yfinance's, is read as its file would be, and
            needs `name=`. A dict of DataFrames by ticker is read as one file for each ticker.
        name : str, optional
            The name of a single series, or the prefix of several. By default it comes from the file's name.
        kind : str, optional
            What the values are, if the headings do not say: "returns", "adjusted" or "raw" prices.
        lag : str, optional
            Take undated values as known this long after their period's end, such as "45D".
        calendar : str or dict, optional
            As for `add`.
        replace : bool
            Put the new history in place of the stored one, where adding it would rewrite the past.
        **options
            The other options of `quantml import`, with underscores for hyphens.

        Returns
        -------
        Imported
            Print it to see what was read and stored.
        """
        from quantml.sources.importing import import_files

        named = {"name": name, "kind": kind, "lag": lag, "calendar": calendar}
        options |= {option: value for option, value in named.items() if value is not None}
        return import_files(self._store, paths, replace=replace, **options)

    def fetch(self, *names: str, replace: bool = False) -> list[Change]:
        """Download data, or what is new in it.

        Parameters
        ----------
        *names : str
            Names such as "fred/PAYEMS".
        replace : bool
            Put the new history in place of the stored one, where adding it would rewrite the past.

        Returns
        -------
        list of Change
            One for each stored name. A download may hold more than were asked for.
        """
        changes: list[Change] = []
        for name in names:
            if name not in {change.name for change in changes}:
                changes += self._store.add(
                    registry.fetch(name, self._store, replace=replace), replace=replace
                )
        return changes

    def simulate(self, **settings: Any) -> Data:
        """Return a view of the store with a simulated market as `sim/*`. Nothing is written.

        Parameters
        ----------
        **settings
            `assets`, `periods`, `freq`, `start`, `features`, `strength`, `volatility`, `delistings`,
            `bars` and `seed`.
        """
        return self._with(_simulated=sim.simulate(**settings))

    def check(self, name: str) -> Check:
        """Check a name's coverage, gaps, stale runs, jumps, revisions and signs of survivorship.

        Parameters
        ----------
        name : str
            A name in the store.

        Returns
        -------
        Check
            Print it to see the findings.
        """
        from quantml.sources.check import check

        return check(name, self._source(name).facts, is_early=self._store.is_early(name))

    def facts(self, name: str) -> pd.DataFrame:
        """Return every row of a name, revisions included.

        Parameters
        ----------
        name : str
            A name in the store.

        Returns
        -------
        DataFrame
            The columns `entity` (for a panel), `period`, `known_at` and `value`, sorted in that order.
            Categories that were imported as text also have their `label`.
        """
        return self._source(name).facts.to_frame()

    def summary(self) -> pd.DataFrame:
        """List what is stored.

        Returns
        -------
        DataFrame
            By name: `freq`, the numbers of `entities` and `rows`, the `first` and `last` period, the
            dates `first_known` and `last_known`, and the `timing` by which values were dated.
        """
        columns = ["freq", "entities", "rows", "first", "last", "first_known", "last_known", "timing"]
        rows = {name: _summary_row(self._store.header(name)) for name in self._store.names()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("name")

    def __repr__(self) -> str:
        cut = "" if self._cut is None else f" as of {periods.day_text(self._cut)}"
        names = self._store.names()
        stored = textwrap.fill(
            textwrap.shorten(", ".join(names), 800, placeholder=" ..."),
            80,
            initial_indent="  ",
            subsequent_indent="  ",
        )
        parts = [f"<Data {self.path}{cut}: {len(names)} stored names>", stored, built_in.listing()]
        return "\n".join(filter(None, parts))

    def _repr_html_(self) -> str | None:
        try:
            stored = self.summary()
        except (QuantmlError, OSError):  # a damaged file, which the plain view does not open
            return None
        table = stored.to_html(max_rows=60) if len(stored) else "<p>Nothing is stored yet.</p>"
        return (
            f"<p>{escape(repr(self).splitlines()[0][1:-1])}</p>{table}<pre>{escape(built_in.listing())}</pre>"
        )

    def _ipython_key_completions_(self) -> list[str]:
        return self._names()

    def _with(self, **attributes: object) -> Data:
        view = copy(self)
        vars(view).update(attributes)
        return view

    def _names(self) -> list[str]:
        return [*self._simulated, *self._store.names(), *built_in.NAMES]

    def _block(self, pattern: str) -> FeatureBlock:
        """Members are named by what follows the pattern's last slash before its first `*`."""
        folder, matches = pattern[: pattern.rfind("/", 0, pattern.index("*")) + 1], self._matching(pattern)
        if not matches and folder in _DATABASES and not self._matching(f"{folder}*"):
            self._download(folder + _DATABASES[folder])
            matches = self._matching(pattern)
        if not matches:
            raise self._unknown(pattern, "No stored name matches it; see `quantml list`.")
        return FeatureBlock({name.removeprefix(folder): self[name] for name in matches})

    def _matching(self, pattern: str) -> list[str]:
        matches = re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch
        names = {name for name in self._names() if matches(name)}
        return sorted(names - (set(sim.NAMES) - set(self._simulated)) if self._simulated else names)

    def _source(self, name: str, facts: Facts | None = None, exits: Facts | None = None) -> Source:
        facts, made = self._facts(name) if facts is None else facts, {} if self._made is None else self._made
        if (key := (name, facts, exits, self._cut, id(self._lens))) not in made:
            opens = (
                self._opens(name.removesuffix("returns") + "open_ratio")
                if name.endswith("/returns")
                else None
            )
            made[key] = self._new_source(
                name=name, stored=facts, cut=self._cut, lens=self._lens, exits=exits, read_opens=opens
            )
        return made[key]

    def _new_source(self, **settings: Any) -> Source:
        return Source((), store=self.path, **settings)

    def _opens(self, name: str) -> Callable[[], Facts | None]:
        if self._simulated and name.startswith("sim/"):
            return partial({name: self._simulated.get(name)}.get, name)
        return partial(_read_opens, self._store, name)

    def _facts(self, name: str) -> Facts:
        if not isinstance(name, str):
            raise InputError(f"A name is text such as 'fred/PAYEMS', not {name!r}. Ask for one at a time.")
        if self._simulated and name.startswith("sim/"):
            if name not in self._simulated:
                raise self._unknown(name, "This simulated market has no such series.")
            return self._simulated[name]
        if name == nber.NAME and name not in self._store:
            return self._recession()
        if (stamp := self._store.stamp(name)) is None and name not in built_in.NAMES:
            self._download(name)
            stamp = self._store.stamp(name)
        exits = delistings.beside(name) if stamp else None
        exits = exits if exits is not None and exits in self._store else None
        version = stamp and (stamp, exits and self._facts(exits))
        if name not in self._loaded or self._loaded[name][0] != version:
            facts = with_evident_kind(self._store.read(name)) if version else _built_in(name)
            if exits is not None:
                facts = delistings.included(facts, self._facts(exits), exits)
            self._loaded[name] = version, facts
        return self._loaded[name][1]

    def _recession(self) -> Facts:
        """The NBER's recessions up to today, with the announcements that this store has imported."""
        turns = self._facts(nber.TURNS) if nber.TURNS in self._store else None
        version = turns, periods.today()
        if nber.NAME not in self._loaded or self._loaded[nber.NAME][0] != version:
            self._loaded[nber.NAME] = version, nber.recession(turns)
        return self._loaded[nber.NAME][1]

    def _download(self, name: str) -> None:
        if not registry.is_fetchable(name):
            remedy = "Store it with `quantml import` or data.add(); see `quantml list`."
            raise self._unknown(name, self._relatives(name) or built_in.prices_advice(name, self) or remedy)
        try:
            self.fetch(name)
        except OfflineError as error:
            raise self._unknown(name, str(error)) from None
        if name not in self._store:
            raise self._unknown(name, "Its publisher's download holds no such series.")

    def _relatives(self, name: str) -> str:
        """A sentence on the known names that share this one's source or field; empty if none does."""
        source, _, field = name.rpartition("/")
        if field.lower() in ("price", "prices", "close", "adj close") and f"{source}/returns" in self:
            return f'Use data["{source}/returns"]. Prices are stored only if imported with kind="raw".'
        found = [known for known in self._names() if name in known.split("/")]
        return f"Names are source/field, such as {', '.join(map(repr, found[:5]))}." if found else ""

    def _unknown(self, name: str, remedy: str) -> UnknownNameError:
        near = suggest(name, self._names()) or suggest(name, set(registry.catalogue()) - {name})
        return UnknownNameError(f"{name!r} is not in the store {self.path}.{near} {remedy}")


def _read_opens(store: Store, name: str) -> Facts | None:
    if name in store:
        return store.read(name)
    return _built_in(name) if name in built_in.NAMES else None


def _built_in(name: str) -> Facts:
    return sample.builtin(name) if name in sample.NAMES else sim.builtin(name)


def _summary_row(header: dict[str, Any]) -> list[Any]:
    summary, freq = header["summary"], header["freq"]
    span = [periods.period_text(summary[f"{end}_period"], freq) for end in ("first", "last")]
    known = [periods.day_text(summary[f"{end}_known_at"]) for end in ("first", "last")]
    return [freq, summary["entities"], summary["rows"], *span, *known, header["info"]["timing"]]
