"""Pictures: a page of a word's senses, and the bottleneck's curve."""

import os
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from acros.atomic import replacing
from acros.extras import require
from acros.results import Result
from acros.senses import WordSenses, by_sense


def senses_page(contexts: Sequence[WordSenses]) -> str:
    """One HTML file, with no scripts, that shows the contexts side by side."""
    template = resources.files("acros").joinpath("senses.html").read_text(encoding="utf-8")
    rows = by_sense(contexts)
    largest = {key: max(getattr(s, key) for row in rows for s in row) or 1 for key in ("activation", "attention")}
    return jinja2.Template(template, autoescape=True).render(contexts=contexts, rows=rows, largest=largest)


def new_figure(width: float, height: float) -> Any:
    """In inches. Made without pyplot, which would need a display and keep global state."""
    return require("matplotlib.figure", "plots").Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Any, path: str | os.PathLike[str]) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130)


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
