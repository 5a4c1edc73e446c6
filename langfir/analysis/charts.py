"""The two kinds of chart that the pictures share: a line for each language, and a heat map."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from acros_common.json_types import JsonObject

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MARKERS = "osD^v"
DISTINCT_COLOURS = 10  # in Matplotlib's cycle; later lines are dashed
MOST_TICKS = 10
DARK_SHARE = 0.6  # of a heat map's highest value; a cell above it takes white text


def group_by(rows: Sequence[JsonObject], key: str) -> dict[str, list[JsonObject]]:
    """Return a result's rows by their value for `key`, in order of first appearance."""
    groups: dict[str, list[JsonObject]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def scores_of(rows: Sequence[JsonObject], name: str) -> list[float]:
    """Return each row's score `name`. An undefined one is NaN, which Matplotlib leaves out."""
    scores = [row["scores"][name] for row in rows]
    return [math.nan if score is None else score for score in scores]


def draw_language_lines(axes: "Axes", rows: Sequence[JsonObject], *, along: str, score: str) -> None:
    """Draw a line for each language: the rows' `score` against their value for the key `along`."""
    for number, (language, own_rows) in enumerate(group_by(rows, "language").items()):
        axes.plot(
            [row[along] for row in own_rows],
            scores_of(own_rows, score),
            marker=MARKERS[number % len(MARKERS)],
            linestyle="-" if number < DISTINCT_COLOURS else "--",
            markersize=4,
            label=language,
        )
    ticks = {row[along] for row in rows}
    if len(ticks) <= MOST_TICKS and all(isinstance(tick, int) for tick in ticks):
        axes.set_xticks(sorted(ticks))


def add_language_legend(figure: "Figure") -> None:
    """Name the lines of `draw_language_lines`, once for the whole figure."""
    first = figure.axes[0]
    if first.lines:
        handles, labels = first.get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside right upper", title="Text")


def draw_heat_map(
    axes: "Axes", table: Sequence[Sequence[float]], row_labels: Sequence[str], column_labels: Sequence[str]
) -> None:
    """Shade each cell of `table` by its value, and write the value in it."""
    positive = [value for values in table for value in values if value > 0]
    highest = max(positive, default=1)
    digits = 2 if highest < 10 else 1
    axes.imshow(table, cmap="Blues", vmin=0, vmax=highest, aspect="auto")
    axes.set_xticks(range(len(column_labels)), column_labels)
    axes.set_yticks(range(len(row_labels)), row_labels)
    for row, values in enumerate(table):
        for column, value in enumerate(values):
            text = "none" if math.isnan(value) else f"{value:.{digits}f}"
            colour = "white" if value > DARK_SHARE * highest else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=9)
