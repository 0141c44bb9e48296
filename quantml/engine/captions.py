"""What the report needs of a study to label its figures."""

import pandas as pd

from quantml import metrics
from quantml.engine.spec import Spec
from quantml.features.feature import Feature


def benchmark_text(study: Spec) -> str:
    """The benchmark that the study named; empty for the default."""
    if isinstance(study.benchmark, Feature):
        return study.benchmark.node.text
    return "" if study.benchmark is None else f"a constant forecast of {study.benchmark:g}"


def spells(study: Spec) -> pd.DataFrame:
    """Each run of ones in the latest vintage, if the target looks ahead at a single yes-or-no series."""
    node = study.target.nodes[0]
    if study.target.returns is not None or node.entities is not None:
        return pd.DataFrame()
    state = Feature(node).as_of()
    if not state.isin([0, 1]).all():
        return pd.DataFrame()
    runs = metrics.episodes(state, state)
    first, last = pd.PeriodIndex(runs["start"]), pd.PeriodIndex(runs["end"])
    return pd.DataFrame({"name": node.text, "start": first.start_time, "end": (last + 1).start_time})
