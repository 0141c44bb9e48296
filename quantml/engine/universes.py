"""Telling a study's past cross-sections whom they span: on each day, the rows that the study would have."""

from dataclasses import fields, replace

from quantml.engine.spec import Spec, features_in, map_features
from quantml.features.expressions import Node, has_own_rows, in_universes, sources
from quantml.features.feature import Feature
from quantml.features.traded import returns_node
from quantml.features.universes import Tradable


def mortal_returns(study: Spec) -> list[Node]:
    """The stored returns that the target reads, whose entities can stop trading."""
    tables = sources(*study.target.nodes)
    return [source for source in tables if source.exits is not None or source.stored.info.kind == "returns"]


def in_own_universe(study: Spec) -> Spec:
    """The study with every cross-section that is read on rows of its own limited to the study's universe."""
    if not has_own_rows(*study.target.nodes, *(feature.node for feature in features_in(study))):
        return study
    held = None if study.portfolio is None else study.portfolio.returns
    traded = [returns_node(held, "A portfolio")] if isinstance(held, Feature) else []
    traded += [] if study.target.returns is None else [study.target.returns]
    markets = {node.key: node for node in traded or mortal_returns(study) if node.entities is not None}
    scope: list[Node] = [Tradable((in_universes(node, []),)) for node in markets.values()]
    universe = None if study.universe is None else Feature(in_universes(study.universe.node, scope))
    scope += [] if universe is None else [universe.node]

    def limited(feature: Feature) -> Feature:
        return Feature(in_universes(feature.node, scope))

    window = study.target.window
    read = {part.name: getattr(window, part.name) for part in fields(window)}
    nodes = {name: in_universes(node, scope) for name, node in read.items() if isinstance(node, Node)}
    parts = {name: map_features(getattr(study, name), limited) for name in _READ}
    target = replace(study.target, window=replace(window, **nodes))  # type: ignore[arg-type]
    return replace(study, **parts, universe=universe, target=target)


_READ = ("features", "models", "benchmark", "portfolio")
