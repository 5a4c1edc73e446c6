"""Draw the bottleneck's curve."""

import os

from acros_common.figures import new_figure, save_figure
from acros_common.results import Result


def plot_bottleneck(result: Result, path: str | os.PathLike[str]) -> None:
    figure = new_figure(6.4, 3.8)
    axes, kept = figure.subplots(), {row["id"]: 100 * row["scores"]["variance"] for row in result.rows}
    axes.semilogx(list(kept), list(kept.values()), color="#2b6cb0")
    for name, value in result.metrics["backbone"].items():
        if name.startswith("variance_at_") and (rank := int(name.rpartition("_")[2])) in kept:
            label, colour = f"K = {rank}: {value:.1%}", "#c05621"
        elif name.startswith("rank_for_"):
            rank, label, colour = value, f"{name.rpartition('_')[2]} at rank {value}", "#2f855a"
        else:
            continue
        axes.plot(rank, kept[rank], "o", color=colour)
        upright = {"rotation": 90, "ha": "center", "va": "top"}  # Level labels would run into each other.
        axes.annotate(label, (rank, kept[rank]), (0, -8), textcoords="offset points", color=colour, **upright)
    axes.set(xlabel="Directions kept", ylabel="Variance of the last states kept (%)", ylim=(0, 106))
    save_figure(figure, path)
