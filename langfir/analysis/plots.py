"""One picture for each of the benchmark's and the analyses' results."""

import math
import os
from collections.abc import Sequence
from typing import Any

from acros_common.figures import new_figure, save_figure
from acros_common.results import Result

Rows = Sequence[dict[str, Any]]
COUNTS = {
    "consistent": "Frequent in the language",
    "agnostic": "Frequent at random",
    "overlap": "Share of the first in both",
    "specific": "Specific features",
    "activation": "Their mean activation",
}
SCORES = {"acc": "ACC", "bleu": "BLEU", "acc_x_bleu": "ACC × BLEU"}


def plot(result: Result, path: str | os.PathLike[str]) -> None:
    """Draw what `run_benchmark` or a function of `langfir.analysis` returned."""
    draw = {
        "language-control": _benchmark,
        "feature-counts": _counts,
        "dominance": _dominance,
        "selectivity": _selectivity,
        "ablation": _ablation,
        "sweeps": _sweeps,
    }.get(result.task)
    if draw is None:
        raise ValueError(f"there is no picture for a result of {result.task!r}; give a benchmark's or an analysis's")
    save_figure(draw(result), path)


def _benchmark(result: Result) -> Any:
    methods, languages = result.settings["methods"], result.settings["languages"]
    figure = new_figure(7 + 0.55 * len(languages), 1.3 + 0.34 * len(methods))
    cells, *bars = figure.subplots(1, 3, sharey=True, width_ratios=[1 + 0.3 * len(languages), 1.5, 1.5])
    table = [[result.metrics[f"{method}/{code}"]["acc_x_bleu"] for code in languages] for method in methods]
    _heat_map(cells, table, methods, languages)
    cells.set_title(SCORES["acc_x_bleu"])
    for axes, name in zip(bars, ("acc_x_bleu", "acc"), strict=True):
        mean, low, high = ([result.metrics[m][name + end] for m in methods] for end in ("", "_low", "_high"))
        axes.barh(range(len(methods)), mean, color="#7fb0d9")
        axes.hlines(range(len(methods)), low, high, color="#1a365d")
        axes.set(title=f"Mean {SCORES[name]},\n95% interval", xlim=(0, 1 if name == "acc" else None))
    return figure


def _counts(result: Result) -> Any:
    figure = new_figure(14, 7.5)
    for line, (by, rows) in zip(figure.subplots(3, len(COUNTS)), _grouped(result.rows, "by").items(), strict=True):
        for axes, (name, title) in zip(line, COUNTS.items(), strict=True):
            _lines(axes, rows, "value", name)
            axes.set(xlabel=by, title=title, ylim=(0, None), xscale="log" if by == "sentences" else "linear")
    return _with_legend(figure)


def _dominance(result: Result) -> Any:
    figure = new_figure(6, 3.8)
    _lines(axes := figure.subplots(), result.rows, "rank", "activation")
    axes.set(xlabel="Rank among the language's specific features", ylabel="Mean activation", ylim=(0, None))
    return _with_legend(figure)


def _selectivity(result: Result) -> Any:
    owners, languages = (_grouped(result.rows, key) for key in ("features_of", "language"))
    figure = new_figure(2.5 + 0.7 * len(languages), 1.3 + 0.45 * len(owners))
    table = [[_value(row, "activation") for row in rows] for rows in owners.values()]
    _heat_map(axes := figure.subplots(), table, list(owners), list(languages))
    axes.set(xlabel="Language of the text", ylabel="Top feature of", title="Mean activation")
    return figure


def _ablation(result: Result) -> Any:
    groups = _grouped(result.rows, "ablated")
    figure, columns = new_figure(1 + 3 * min(len(groups), 4), 3 * math.ceil(len(groups) / 4)), min(len(groups), 4)
    for number, (ablated, rows) in enumerate(groups.items(), 1):
        axes = figure.add_subplot(math.ceil(len(groups) / 4), columns, number, sharey=(figure.axes or [None])[0])
        _lines(axes, rows, "layer", "change")
        axes.set(title=f"Without {ablated}'s top features", xlabel="layer", ylabel="Change in loss, nats a token")
    return _with_legend(figure)


def _sweeps(result: Result) -> Any:
    groups = _grouped(result.rows, "by")
    figure = new_figure(1 + 2.2 * len(groups), 6)
    grid = figure.subplots(len(SCORES), len(groups), sharex="col", sharey="row", squeeze=False)
    for line, (name, label) in zip(grid, SCORES.items(), strict=True):
        for axes, (by, rows) in zip(line, groups.items(), strict=True):
            mean, low, high = ([_value(row, name + end) for row in rows] for end in ("", "_low", "_high"))
            axes.plot(mean, "o-", color="#2b6cb0")
            axes.vlines(range(len(rows)), low, high, color="#2b6cb0", alpha=0.5)
            axes.set_xticks(range(len(rows)), [str(row["value"]) for row in rows], fontsize="small")
            axes.set(xlabel=by, ylabel=label, xlim=(-0.5, len(rows) - 0.5))
            axes.label_outer()
        line[0].set_ylim(0, None)
    return figure


def _grouped(rows: Rows, key: str) -> dict[str, list[dict[str, Any]]]:
    return {value: [row for row in rows if row[key] == value] for value in dict.fromkeys(row[key] for row in rows)}


def _value(row: dict[str, Any], name: str) -> float:
    return math.nan if row["scores"][name] is None else row["scores"][name]


def _lines(axes: Any, rows: Rows, x: str, name: str) -> None:
    for number, (language, own) in enumerate(_grouped(rows, "language").items()):
        points = [row[x] for row in own], [_value(row, name) for row in own]
        axes.plot(*points, marker="osD^v"[number % 5], linestyle="-" if number < 10 else "--", ms=4, label=language)
    if len(ticks := {row[x] for row in rows}) <= 10 and all(isinstance(tick, int) for tick in ticks):
        axes.set_xticks(sorted(ticks))


def _heat_map(axes: Any, table: Sequence[Sequence[float]], rows: Sequence[str], columns: Sequence[str]) -> None:
    top = max((value for line in table for value in line if value > 0), default=1)
    axes.imshow(table, cmap="Blues", vmin=0, vmax=top, aspect="auto")
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    for y, line in enumerate(table):
        for x, value in enumerate(line):
            text = "none" if math.isnan(value) else f"{value:.{2 if top < 10 else 1}f}"
            axes.text(x, y, text, ha="center", va="center", color="white" if value > 0.6 * top else "black", size=9)


def _with_legend(figure: Any) -> Any:
    if figure.axes[0].lines:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", title="Text")
    return figure
