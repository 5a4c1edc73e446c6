"""Pictures: a page of a word's senses, and the bottleneck's curve."""

import os
from typing import Any

from acros_common.atomic import replacing
from acros_common.extras import require


def new_figure(width: float, height: float) -> Any:
    """In inches. Made without pyplot, which would need a display and keep global state."""
    return require("matplotlib.figure", "plots").Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Any, path: str | os.PathLike[str]) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130)
