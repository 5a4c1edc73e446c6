"""Make and save Matplotlib figures in one style."""

import os
from typing import TYPE_CHECKING

from acros_common.extras import require
from acros_common.json_types import JsonObject
from storage_acros import Kind, writing_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CREATOR = "acros-langfir"
WITH_METADATA = (".png", ".svg", ".pdf")
FIGURE = Kind(
    "a figure of ours", lambda path: path.suffix.lower() in WITH_METADATA and CREATOR.encode() in path.read_bytes()
)


def new_figure(width: float, height: float) -> "Figure":
    """Return an empty figure, sized in inches. It avoids pyplot, which needs a display and keeps global state."""
    return require("matplotlib.figure", "plots").Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Write `figure` to `path`, whole or not at all, in the format that its suffix names."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with writing_file(path, FIGURE) as scratch:
        signature: JsonObject = {"metadata": {"Creator": CREATOR}} if scratch.suffix.lower() in WITH_METADATA else {}
        figure.savefig(scratch, dpi=130, **signature)
