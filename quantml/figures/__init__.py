"""The one look of all figures, and those that a feature or a backtest draws of itself."""
