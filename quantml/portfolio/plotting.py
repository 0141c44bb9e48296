"""`backtest.plot()`, for fresh and loaded backtests alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from quantml.errors import require_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Plotted:
    """Gives `plot` to a class that has `wealth` and a `name`."""

    def plot(
        self: Any,
        ax: Axes | None = None,
        *,
        kind: Literal["wealth", "drawdown"] = "wealth",
        label: str | None = None,
    ) -> Axes:
        """Draw the growth of 1 after costs. `qm.tear_sheet` has all the other figures.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw; by default on a new figure. Pass another backtest's to compare the two.
        kind : {"wealth", "drawdown"}
            A drawdown is the fall of wealth from its peak.
        label : str, optional
            The line's name in the legend.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from quantml.figures.wealth import plot_falls, plot_growth

        require_choice("kind", kind, ("wealth", "drawdown"))
        wealth = self.wealth.to_frame(label or self.name or "strategy")
        if kind == "drawdown":
            return plot_falls(wealth / wealth.cummax() - 1, "benchmark", ax)
        return plot_growth(wealth, "benchmark", ax)
