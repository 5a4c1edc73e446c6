"""Draw the bottleneck's curve."""

import os
from typing import TYPE_CHECKING

from acros_common.figures import new_figure, save_figure
from acros_common.results import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVE_COLOUR = "#2b6cb0"
RANK_COLOUR = "#c05621"
SHARE_COLOUR = "#2f855a"


def plot_bottleneck(result: Result, path: str | os.PathLike[str]) -> None:
    """Draw the variance that each rank keeps, from a result of `bottleneck.evaluate`, to a PNG, SVG or PDF file."""
    kept = {row["id"]: 100 * row["scores"]["variance"] for row in result.rows}
    figure = new_figure(6.4, 3.8)
    axes = figure.subplots()
    axes.semilogx(list(kept), list(kept.values()), color=CURVE_COLOUR)
    for name, value in result.metrics["backbone"].items():
        if name.startswith("variance_at_"):
            rank = int(name.removeprefix("variance_at_"))
            if rank in kept:
                _mark(axes, (rank, kept[rank]), f"K = {rank}: {value:.1%}", RANK_COLOUR)
        elif name.startswith("rank_for_"):
            share = name.removeprefix("rank_for_")
            _mark(axes, (value, kept[value]), f"{share} at rank {value}", SHARE_COLOUR)
    axes.set(xlabel="Directions kept", ylabel="Variance of the last states kept (%)", ylim=(0, 106))
    save_figure(figure, path)


def _mark(axes: "Axes", point: tuple[float, float], label: str, colour: str) -> None:
    axes.plot(*point, "o", color=colour)
    # Upright, since level labels would run into each other.
    axes.annotate(label, point, (0, -8), textcoords="offset points", color=colour, rotation=90, ha="center", va="top")
