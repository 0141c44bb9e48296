"""Every ready model on a rolling window of 480 months, where no two refits have a fold in common."""

from dataclasses import replace

from benchmarks.walks import ready_cases, walk

SLOW = {"bagging", "random_forest", "adaboost", "gradient_boosting", "xgboost", "svm", "neural_network"}
UNTUNED = {"ols", "huber", "quantile", "stepwise", "logit", "probit"}


def cases():
    for task in ("regression", "classification"):
        for name, case in ready_cases(task).items():
            count, every = (1, 1) if name in SLOW else (60, 3) if name in UNTUNED else (12, 4)
            series = walk(480 + count, 20, range(480, 480 + count), classify=task == "classification")
            yield case(replace(series, window=480), 2, every)
