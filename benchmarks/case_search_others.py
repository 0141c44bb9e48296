"""Every ready model that has no case of its own, on one core.

The series is a third as long as in `case_search`, with the same share of it refitted monthly, and ensembles
are cut to a tenth. Both sides would otherwise take hours.
"""

import quantml as qm
from benchmarks.walks import search_case, walk

EVERY = 20
ELSEWHERE = {"regression": {"pcr", "pls", "tree"}, "classification": {"lasso", "elastic_net", "tree"}}
SMALLER = {
    **{name: {"n_estimators": 10} for name in ("bagging", "random_forest")},
    "adaboost": {"n_estimators": 5},
    "gradient_boosting": {"n_estimators": [1, 4, 16]},
    "neural_network": {"n_networks": 1, "max_iter": 10},
}


def cases():
    for task, elsewhere in ELSEWHERE.items():
        series = walk(240, 20, range(80, 240), classify=task == "classification")
        names = [name for name in qm.models.model_names(task) if name not in elsewhere]
        models = {f"`{name}`": qm.model(name, task, **SMALLER.get(name, {})) for name in names}
        models["linear `svm`"] = qm.model("svm", task, kernel="linear")
        for name, model in models.items():
            # Iterative solvers stop within their tolerance of the optimum, and so of each other.
            yield search_case(f"Ready {name}, {task}, 160 refits", series, model, 2, EVERY, tolerance=2e-3)
