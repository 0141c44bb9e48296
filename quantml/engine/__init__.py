"""From a specification to a result: the dataset, the forecasts, the trades and the assumptions."""
