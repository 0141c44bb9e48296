"""Every ready model that `case_search` leaves out, with its default settings, on an expanding window.

Models that fit in milliseconds make 480 monthly refits on 720 months. The others would take hours, so they
get the same 720 rows as 30 months of 24 entities, and are refitted over the same last two thirds. As many
of their folds recur, and each fit is as large.
"""

from benchmarks.walks import ready_cases, walk

ELSEWHERE = {"regression": {"pcr", "pls", "tree"}, "classification": {"lasso", "elastic_net", "tree"}}
QUICK = {"ols", "huber", "quantile", "ridge", "lasso", "elastic_net", "stepwise", "logit", "probit"}


def cases():
    for task, elsewhere in ELSEWHERE.items():
        classify = task == "classification"
        series = walk(720, 20, range(240, 720), classify=classify)
        panel = walk(30, 20, range(10, 30), entities=24, classify=classify)
        for name, case in ready_cases(task, elsewhere).items():
            searches = name in ("ridge", "lasso", "elastic_net")
            yield case(series, 2, 96 if searches else 15) if name in QUICK else case(panel, 2, 5)
