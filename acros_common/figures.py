"""Make and save Matplotlib figures in one style."""

import os
from typing import TYPE_CHECKING

from acros_common.atomic import replacing
from acros_common.extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> "Figure":
    """Return an empty figure, sized in inches. It avoids pyplot, which needs a display and keeps global state."""
    return require("matplotlib.figure", "plots").Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Write `figure` to `path`, whole or not at all, in the format that its suffix names."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=130)
