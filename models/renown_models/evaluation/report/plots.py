"""Plots with axes, as SVG. Each fits a phone screen and contains no user-supplied text."""

import io
from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, PercentFormatter

from renown_models.evaluation.report.tables import get_featured_models
from renown_models.evaluation.results import Evaluation

# One colour per series, in order. The page renders the legend.
COLOURS = ("#1f5fbf", "#7b8494", "#d1701b", "#23875a")

_FIGURE_SIZE_INCHES = (3.7, 3.0)


def render_svg(draw: Callable[[Axes], None]) -> bytes:
    """Call `draw` on new axes, and return the figure as deterministic SVG."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rc("font", size=9.5)
        matplotlib.rc("svg", fonttype="none", hashsalt="renown")
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("axes", prop_cycle=cycler(color=COLOURS))
        matplotlib.rc("axes.formatter", useoffset=False)
        matplotlib.rc("lines", markersize=4)
        figure = Figure(_FIGURE_SIZE_INCHES, layout="constrained")
        image = io.BytesIO()
        draw(figure.subplots())
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def plot_gain_by_history(evaluation: Evaluation, axes: Axes) -> None:
    """Plot the gains of `evaluation` by history length. A group with too little data is a gap."""
    for name in get_featured_models(evaluation):
        gains = (group.rmse_gain[name] for group in evaluation.by_history)
        value, low, high = np.transpose(
            [(gain.value, gain.low, gain.high) if gain else [np.nan] * 3 for gain in gains]
        )
        axes.plot(value, "o-")
        if name == evaluation.lead:
            axes.fill_between(range(len(value)), low, high, color=COLOURS[0], alpha=0.15, lw=0)
    labels = [group.label for group in evaluation.by_history]
    axes.set_xticks(range(len(labels)), labels, rotation=35)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xlabel="The worker's earlier tasks", ylabel="Cut in error, %")


def plot_calibration(evaluation: Evaluation, axes: Axes) -> None:
    """Plot the mean rating against the mean score of each decile in `evaluation`."""
    for distribution in evaluation.shapes.values():
        axes.plot(distribution.predicted, distribution.rated, "o-")
    x_limits = axes.get_xlim()
    y_limits = axes.get_ylim()
    axes.plot(x_limits, x_limits, "--", color="black", linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlim=x_limits, ylim=y_limits, xlabel="Score", ylabel="Mean rating that followed")


def plot_score_histogram(evaluation: Evaluation, axes: Axes) -> None:
    """Plot the score histograms of `evaluation`."""
    for colour, distribution in zip(COLOURS, evaluation.shapes.values(), strict=False):
        edges = np.linspace(*evaluation.scale, len(distribution.histogram) + 1)
        axes.stairs(distribution.histogram, edges, color=colour, linewidth=2)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Score", ylabel="Share of tasks")
