"""From an analysis's points to a result, and from a result, the benchmark's too, to its picture.

Most pictures are made of two kinds of chart: a line for each language, and a heat map.
"""

import math
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from acros_common.figures import new_figure, save_figure
from acros_common.json_types import JsonObject
from acros_common.results import Result
from langfir.benchmark.experiment import Experiment

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


COUNT_TITLES = {
    "consistent": "Frequent in the language",
    "agnostic": "Frequent at random",
    "overlap": "Share of the first in both",
    "specific": "Specific features",
    "activation": "Their mean activation",
}
SCORE_TITLES = {"acc": "ACC", "bleu": "BLEU", "acc_x_bleu": "ACC × BLEU"}
MOST_ABLATION_COLUMNS = 4
LIGHT_BLUE = "#7fb0d9"
BLUE = "#2b6cb0"
DARK_BLUE = "#1a365d"

MARKERS = "osD^v"
DISTINCT_COLOURS = 10  # in Matplotlib's cycle; later lines are dashed
MOST_TICKS = 10
DARK_SHARE = 0.6  # of a heat map's highest value; a cell above it takes white text


class Point(NamedTuple):
    """One measurement: where it lies, such as `{"language": "de", "rank": 1}`, and the figures found there."""

    place: JsonObject
    figures: JsonObject


def as_result(task: str, points: Iterable[Point], experiment: Experiment, **settings: object) -> Result:
    """Return a result with a row for each point, named by its place ("de/1"). `settings` are recorded with it."""
    metrics = {}
    rows = []
    for point in points:
        name = "/".join(map(str, point.place.values()))
        metrics[name] = point.figures
        rows.append({"id": name, **point.place, "scores": point.figures})
    return Result(task, metrics, rows, {**experiment.describe(), **settings})


def plot(result: Result, path: str | os.PathLike[str]) -> None:
    """Draw what `run_benchmark` or a function of `langfir.analysis` returned, and save the picture to `path`.

    Example:
        >>> plot(Result.load("runs/benchmark/results.json"), "results.png")
    """
    pictures = {
        "language-control": _draw_benchmark,
        "feature-counts": _draw_counts,
        "dominance": _draw_dominance,
        "selectivity": _draw_selectivity,
        "ablation": _draw_ablation,
        "sweeps": _draw_sweeps,
    }
    if result.task not in pictures:
        raise ValueError(f"there is no picture for a result of {result.task!r}; give a benchmark's or an analysis's")
    draw = pictures[result.task]
    save_figure(draw(result), path)


def _draw_benchmark(result: Result) -> "Figure":
    """A heat map of methods by languages, and beside it each method's means."""
    methods = result.settings["methods"]
    languages = result.settings["languages"]
    figure = new_figure(7 + 0.55 * len(languages), 1.3 + 0.34 * len(methods))
    width_ratios = [1 + 0.3 * len(languages), 1.5, 1.5]
    map_axes, product_axes, accuracy_axes = figure.subplots(1, 3, sharey=True, width_ratios=width_ratios)

    table = []
    for method in methods:
        table.append([result.metrics[f"{method}/{language}"]["acc_x_bleu"] for language in languages])
    _draw_heat_map(map_axes, table, methods, languages)
    map_axes.set_title(SCORE_TITLES["acc_x_bleu"])

    means = [result.metrics[method] for method in methods]
    _draw_mean_bars(product_axes, means, "acc_x_bleu", highest=None)
    _draw_mean_bars(accuracy_axes, means, "acc", highest=1)
    return figure


def _draw_mean_bars(axes: "Axes", means: Sequence[JsonObject], score: str, highest: float | None) -> None:
    positions = range(len(means))
    lows = [figures[f"{score}_low"] for figures in means]
    highs = [figures[f"{score}_high"] for figures in means]
    axes.barh(positions, [figures[score] for figures in means], color=LIGHT_BLUE)
    axes.hlines(positions, lows, highs, color=DARK_BLUE)
    axes.set(title=f"Mean {SCORE_TITLES[score]},\n95% interval", xlim=(0, highest))


def _draw_counts(result: Result) -> "Figure":
    """A row of panels for each factor that varies, and a column for each count."""
    figure = new_figure(14, 7.5)
    panels = figure.subplots(3, len(COUNT_TITLES))
    by_factor = _group_by(result.rows, "by")
    for panel_row, (factor, rows) in zip(panels, by_factor.items(), strict=True):
        scale = "log" if factor == "sentences" else "linear"
        for axes, (count, title) in zip(panel_row, COUNT_TITLES.items(), strict=True):
            _draw_language_lines(axes, rows, along="value", score=count)
            axes.set(xlabel=factor, title=title, ylim=(0, None), xscale=scale)
    _add_language_legend(figure)
    return figure


def _draw_dominance(result: Result) -> "Figure":
    figure = new_figure(6, 3.8)
    axes = figure.subplots()
    _draw_language_lines(axes, result.rows, along="rank", score="activation")
    axes.set(xlabel="Rank among the language's specific features", ylabel="Mean activation", ylim=(0, None))
    _add_language_legend(figure)
    return figure


def _draw_selectivity(result: Result) -> "Figure":
    by_owner = _group_by(result.rows, "features_of")
    languages = list(_group_by(result.rows, "language"))
    figure = new_figure(2.5 + 0.7 * len(languages), 1.3 + 0.45 * len(by_owner))
    axes = figure.subplots()
    table = [_scores_of(rows, "activation") for rows in by_owner.values()]
    _draw_heat_map(axes, table, list(by_owner), languages)
    axes.set(xlabel="Language of the text", ylabel="Top feature of", title="Mean activation")
    return figure


def _draw_ablation(result: Result) -> "Figure":
    """A panel for each ablated language, all on one scale."""
    by_ablated = _group_by(result.rows, "ablated")
    column_count = min(len(by_ablated), MOST_ABLATION_COLUMNS)
    row_count = math.ceil(len(by_ablated) / MOST_ABLATION_COLUMNS)
    figure = new_figure(1 + 3 * column_count, 3 * row_count)
    for number, (ablated, rows) in enumerate(by_ablated.items(), 1):
        first_axes = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(row_count, column_count, number, sharey=first_axes)
        _draw_language_lines(axes, rows, along="layer", score="change")
        axes.set(title=f"Without {ablated}'s top features", xlabel="layer", ylabel="Change in loss, nats a token")
    _add_language_legend(figure)
    return figure


def _draw_sweeps(result: Result) -> "Figure":
    """A row of panels for each score, and a column for each factor that varies."""
    by_factor = _group_by(result.rows, "by")
    figure = new_figure(1 + 2.2 * len(by_factor), 6)
    panels = figure.subplots(len(SCORE_TITLES), len(by_factor), sharex="col", sharey="row", squeeze=False)
    for panel_row, score in zip(panels, SCORE_TITLES, strict=True):
        for axes, (factor, rows) in zip(panel_row, by_factor.items(), strict=True):
            _draw_sweep(axes, rows, factor, score)
        panel_row[0].set_ylim(0, None)
    return figure


def _draw_sweep(axes: "Axes", rows: Sequence[JsonObject], factor: str, score: str) -> None:
    positions = range(len(rows))
    axes.plot(_scores_of(rows, score), "o-", color=BLUE)
    axes.vlines(positions, _scores_of(rows, f"{score}_low"), _scores_of(rows, f"{score}_high"), color=BLUE, alpha=0.5)
    axes.set_xticks(positions, [str(row["value"]) for row in rows], fontsize="small")
    axes.set(xlabel=factor, ylabel=SCORE_TITLES[score], xlim=(-0.5, len(rows) - 0.5))
    axes.label_outer()


def _draw_language_lines(axes: "Axes", rows: Sequence[JsonObject], *, along: str, score: str) -> None:
    """Draw a line for each language: the rows' `score` against their value for the key `along`."""
    for number, (language, own_rows) in enumerate(_group_by(rows, "language").items()):
        axes.plot(
            [row[along] for row in own_rows],
            _scores_of(own_rows, score),
            marker=MARKERS[number % len(MARKERS)],
            linestyle="-" if number < DISTINCT_COLOURS else "--",
            markersize=4,
            label=language,
        )
    ticks = {row[along] for row in rows}
    if len(ticks) <= MOST_TICKS and all(isinstance(tick, int) for tick in ticks):
        axes.set_xticks(sorted(ticks))


def _add_language_legend(figure: "Figure") -> None:
    """Name the lines of `_draw_language_lines`, once for the whole figure."""
    first = figure.axes[0]
    if first.lines:
        handles, labels = first.get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside right upper", title="Text")


def _draw_heat_map(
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


def _group_by(rows: Sequence[JsonObject], key: str) -> dict[str, list[JsonObject]]:
    """Return a result's rows by their value for `key`, in order of first appearance."""
    groups: dict[str, list[JsonObject]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def _scores_of(rows: Sequence[JsonObject], name: str) -> list[float]:
    """Return each row's score `name`. An undefined one is NaN, which Matplotlib leaves out."""
    scores = [row["scores"][name] for row in rows]
    return [math.nan if score is None else score for score in scores]
