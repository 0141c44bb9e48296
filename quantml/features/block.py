"""A block: many features by name, such as a whole database, and what is done to all of them at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import overload

import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike
from quantml.clock.schedules import Dates
from quantml.errors import InputError, UnknownNameError, require_count, suggest
from quantml.features import reading
from quantml.features.feature import Feature, Span, node_of
from quantml.features.history import Within, periodic
from quantml.features.nodes import Node, Source, reduce, with_sources
from quantml.features.rivals import ForTarget
from quantml.features.whole_sample import Factor, PrincipalComponents, WithoutOutliers
from quantml.tracebacks import entry_point

_MOST_FEATURES = 20_000
_TRANSFORMS: dict[int, Callable[[Feature], Feature]] = {
    1: lambda x: x,
    2: lambda x: x.diff(),
    3: lambda x: x.diff().diff(),
    4: lambda x: x.log(),
    5: lambda x: x.log().diff(),
    6: lambda x: x.log().diff().diff(),
    7: lambda x: x.pct_change().diff(),
}


@entry_point
class FeatureBlock(Mapping[str, Feature]):
    """Features by name, for a study's `features=`. `data["fred_md/*"]` gives one.

    Unlike a single feature, a member may begin late or end early. It is then missing on those dates, and the
    study goes on without it. Join blocks and dicts with `|` or `**`; pick with `block["INDPRO"]` or a list.

    Parameters
    ----------
    features : dict of Feature
        The members, by name.

    Examples
    --------
    >>> import quantml as qm
    >>> list(qm.Data()["sample/*"][["Mkt", "RF"]].lags(2))
    ['Mkt', 'Mkt_lag1', 'RF', 'RF_lag1']
    """

    def __init__(self, features: Mapping[str, Feature]) -> None:
        if not isinstance(features, Mapping) or not features:
            raise InputError("A block needs at least one feature, in a dict such as {'name': feature}.")
        self._features = {
            name: Feature(with_sources(node_of(feature, f"The block's {name!r}"), _optional))
            for name, feature in features.items()
        }

    @overload
    def __getitem__(self, name: str) -> Feature: ...
    @overload
    def __getitem__(self, name: list[str]) -> FeatureBlock: ...
    def __getitem__(self, name: str | list[str]) -> Feature | FeatureBlock:
        if isinstance(name, list):
            return FeatureBlock({self._key(one): self[one] for one in name})
        return self._features[self._key(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __or__(self, other: Mapping[str, Feature]) -> dict[str, Feature]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Feature]) -> dict[str, Feature]:
        return {**other, **self}

    def __repr__(self) -> str:
        names = ", ".join(list(self)[:5]) + (", ..." if len(self) > 5 else "")
        return f"<FeatureBlock of {len(self):,}: {names}>"

    def drop(self, *names: str) -> FeatureBlock:
        """Return the block without some members.

        Parameters
        ----------
        *names : str
            The members to leave out.
        """
        dropped = set(map(self._key, names))
        return self[[name for name in self if name not in dropped]]

    def map(self, function: Callable[[Feature], Feature]) -> FeatureBlock:
        """Apply a function to each member.

        Parameters
        ----------
        function : callable
            From a feature to a feature, such as `lambda x: x.pct_change(12)`.
        """
        return FeatureBlock({name: function(feature) for name, feature in self.items()})

    def assume_lag(self, lag: Span) -> FeatureBlock:
        """Take each member's first stored vintage as known `lag` after each period, as for a `Feature`.

        Parameters
        ----------
        lag : str or Timedelta
            The time from the end of a period to its release, such as "20D".
        """
        return self.map(lambda feature: feature.assume_lag(lag))

    def transformed(self, codes: Mapping[str, int] | None = None) -> FeatureBlock:
        """Make each series stationary by the transform code that FRED-MD or FRED-QD gives it.

        Parameters
        ----------
        codes : dict, optional
            Codes by name, in place of the stored ones: 1 for the level, 2 its change, 3 its second change,
            4 the log, 5 its change, 6 its second change, and 7 the change in growth.
        """
        given = {self._key(name): code for name, code in (codes or {}).items()}
        return FeatureBlock({name: _transformed(name, self[name], given.get(name)) for name in self})

    def without_outliers(self, iqrs: float = 10) -> FeatureBlock:
        """Make a value missing if it is far from its series' median, as McCracken and Ng (2016) do.

        The median and the quartiles are those of each vintage.

        Parameters
        ----------
        iqrs : float
            The greatest distance that is kept, in interquartile ranges.
        """
        if not isinstance(iqrs, Real) or not iqrs > 0:
            raise InputError(f"iqrs={iqrs!r} must be a number of interquartile ranges above 0, such as 10.")
        nodes = self._series("without_outliers")
        return FeatureBlock({name: Feature(WithoutOutliers((nodes[name],), float(iqrs))) for name in self})

    def lags(self, n: int) -> FeatureBlock:
        """Take each member's last `n` published values, named NAME, NAME_lag1 and so on up to lag `n` - 1.

        Parameters
        ----------
        n : int
            The number of columns for each member, so that 4 gives the regressors of an AR(4).
        """
        require_count("n", n)
        if n * len(self) > _MOST_FEATURES:
            raise InputError(f"{n:,} lags give over {_MOST_FEATURES:,} features. Take fewer, or .factors().")
        lagged = {
            f"{name}_lag{lag}" if lag else name: feature.lag(lag) if lag else feature
            for name, feature in self.items()
            for lag in range(n)
        }
        if len(lagged) < n * len(self):
            raise InputError("The block holds lags already, whose names would repeat. Call .lags() once.")
        return FeatureBlock(lagged)

    def factors(self, k: int, window: int | None = None) -> FeatureBlock:
        """Take the first `k` principal components of the standardised members, anew in each vintage.

        The sample ends with the last period that half of the series have published. A series keeps its last
        value for two periods, and takes part if it then has a value at both ends of the sample. Longer gaps
        inside the sample count as its mean. Signs follow those of the previous year's last vintage.

        Parameters
        ----------
        k : int
            The number of factors, which are named factor1, factor2 and so on.
        window : int, optional
            Estimate them on only this many of the latest periods. They are missing before those.
        """
        require_count("k", k)
        if k > len(self):
            raise InputError(f"{len(self):,} series cannot give {k:,} factors. Ask for fewer.")
        if window is not None:
            require_count("window", window, k + 1)
        nodes = self._series("factors")
        _require_one_frequency(nodes, "factors")
        components = PrincipalComponents(tuple(nodes.values()), int(k), window and int(window))
        return FeatureBlock({f"factor{n}": Feature(Factor((components,), n)) for n in range(1, k + 1)})

    def as_of(self, date: DateLike | None = None) -> pd.DataFrame:
        """Return the members' history as it was known at the end of a day.

        Parameters
        ----------
        date : date-like, optional
            By default, now.

        Returns
        -------
        DataFrame
            By period, with a column for each member that had been published by then.
        """
        _require_one_frequency(self._series("as_of"), "as_of")
        history = pd.DataFrame({name: feature.as_of(date) for name, feature in self.items()})
        return history.dropna(axis=1, how="all").sort_index()

    def at(self, dates: Dates, universe: Feature | None = None, dtype: str = "float64") -> pd.DataFrame:
        """Return the members' latest values on some dates, as one matrix. Shared parts are computed once.

        Parameters
        ----------
        dates : dates or Schedule
            The days by whose end the values were known.
        universe : Feature, optional
            Entities outside it have no rows, and take no part in cross-sectional operators.
        dtype : {"float64", "float32"}
            The type that the values are kept in. They are always computed in 64 bits.

        Returns
        -------
        DataFrame
            By `decided_at`, and for a panel by each `entity` with fresh data, with a column per member.
        """
        universes = [] if universe is None else [node_of(universe, "universe")]
        nodes = {name: feature.node for name, feature in self.items()}
        return reading.latest_table(nodes, dates, universes, reading.float_type(dtype))

    def _key(self, name: str) -> str:
        """A member's name, which may be given with its source, as in "fred_md/INDPRO"."""
        for key in (name, str(name).partition("/")[2]):
            if key in self._features:
                return key
        raise UnknownNameError(f"The block has no {name!r}.{suggest(str(name), self._features)}")

    def _series(self, method: str) -> dict[str, Node]:
        """The members' expressions, if all are single series with periods."""
        for name, feature in self.items():
            if feature.node.entities is not None:
                raise InputError(f".{method}() takes single series, but {name!r} is a panel. Use .drop().")
        return {name: periodic(feature.node) for name, feature in self.items()}


def is_optional(node: Node) -> bool:
    """Whether an expression comes from a block, so that a study goes on where it has no value."""

    def visit(part: Node, *inputs: bool) -> bool:
        if isinstance(part, Source):
            return part.optional
        return inputs[0] if isinstance(part, Within | ForTarget) else all(inputs)  # the rest only place it

    return reduce(node, visit)


def block_name(source: Source) -> str:
    """The name that stands for a source and its neighbours, such as "fred_md/*"."""
    return f"{source.name.rpartition('/')[0]}/*"


def _optional(source: Source) -> Source:
    return source if source.optional else replace(source, optional=True)


def _transformed(name: str, feature: Feature, code: int | None) -> Feature:
    if code is None and isinstance(feature.node, Source):
        code = feature.node.stored.info.extra.get("transform_code")
    elif code is None:
        raise InputError(f"{name!r} is no longer in levels. Call .transformed() first, and only once.")
    if code not in _TRANSFORMS:
        problem = "no transform code" if code is None else f"the transform code {code!r}"
        raise InputError(
            f"{name!r} has {problem}. Give one from 1 to 7, as in .transformed({{{name!r}: 5}}), "
            "or .drop() it."
        )
    return _TRANSFORMS[code](feature)


def _require_one_frequency(nodes: Mapping[str, Node], method: str) -> None:
    examples = {periods.freq_name(str(node.freq)): name for name, node in nodes.items()}
    if len(examples) > 1:
        sides: Sequence[str] = [f"{name!r} is {freq}" for freq, name in examples.items()]
        raise InputError(f".{method}() needs one frequency, but {' and '.join(sides)}. Pick those of one.")
