"""`result.plot`: the report's figures, and those that refit a model."""

from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.axes import Axes

from quantml.figures import drawing, style
from quantml.report import diagnostics
from quantml.report.parameters import documented
from quantml.report.plots import Plots, model_color
from quantml.results.explanation import Explanation
from quantml.tracebacks import entry_point


@documented
@entry_point
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResultPlots(Plots):
    """The figures of a result, as `result.plot`.

    Each method draws one figure and returns its matplotlib Axes.
    """

    _explain: Callable[[str | None], Explanation]

    def errors(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """Training and test error at each refit."""
        table = self._explain(model).errors()[["train", "test"]]
        ax = style.painted(ax, style.palette(table))
        return drawing.by_refit(table, "Mean squared error or Brier score", "Training and test error", ax)

    def permutation_importance(self, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """The rise in out-of-sample error when each feature is shuffled."""
        own = self._explain(model)
        return diagnostics.plot_importances(
            own.permutation_importance(), ax, model_color(own.model, self._forecasts)
        )

    def partial_dependence(self, feature: str, ax: Axes | None = None, *, model: str | None = None) -> Axes:
        """The mean out-of-sample forecast as one feature varies."""
        own = self._explain(model)
        return diagnostics.plot_partial_dependence(
            own.partial_dependence(feature), ax, model_color(own.model, self._forecasts)
        )
