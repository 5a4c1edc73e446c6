"""A benchmark's result as Markdown tables."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from acros_common.cards import as_text
from acros_common.results import Result
from langfir.methods.table import OURS, UNSTEERED, WITH_PARALLEL_TEXT
from storage_acros import Kind, mentions

REPORT = Kind("a benchmark's report", lambda path: mentions(path, "# Language control with", "## Chosen settings"))


class FigureStyle(NamedTuple):
    """How a figure is shown: under `heading`, times `factor`, with `digits` after the point."""

    heading: str
    factor: int
    digits: int

    def format(self, value: float) -> str:
        """Return `value` as a table shows it."""
        return f"{self.factor * value:.{self.digits}f}"


FIGURE_STYLES = {
    "acc_x_bleu": FigureStyle("ACC × BLEU", factor=1, digits=2),
    "acc": FigureStyle("ACC (%)", factor=100, digits=0),
    "bleu": FigureStyle("BLEU on the successful outputs", factor=1, digits=2),
    "repetition": FigureStyle("Repeated trigrams (%)", factor=100, digits=0),
}


def markdown_report(result: Result) -> str:
    """Return what `run_benchmark` found as a page: a table for each figure, the chosen settings, and the failures."""
    settings = result.settings
    sizes = settings["sizes"]
    data_sets = list(settings["chosen"])
    parts = [
        f"# Language control with {as_text(settings['model'])}",
        f"For each language of {as_text(', '.join(data_sets))}: {sizes['construction']} sentences to build a vector "
        f"and {sizes['test']} to test it. Tuned on {sizes['validation']} each of {', '.join(settings['tuned_on'])}.",
    ]
    if "prompt" in settings:  # Older results do not record it.
        parts.append(f"Prompt: {as_text(settings['prompt'])}")
    parts += ["## Summary", summary_table(result)]
    for figure, style in FIGURE_STYLES.items():
        parts += [f"## {style.heading}", figure_table(result, figure)]
    if len(data_sets) > 1:
        for data in data_sets:
            parts += [f"## ACC × BLEU on {as_text(data)}", figure_table(result, "acc_x_bleu", data)]
    parts += ["## Chosen settings", _settings_table(result)]
    if settings["failures"]:
        parts += ["## Scored 0 for want of a direction", _table(["Cell", "Cause"], settings["failures"].items())]
    return "\n\n".join(parts) + "\n"


def summary_table(result: Result) -> str:
    """Return whose each method is, what it needs, its means, and its paired lead over DiffMean if that was run."""
    languages = result.settings["languages"]
    methods = result.settings["methods"]
    has_lead = "lead" in result.metrics[methods[0]]
    header = ["Method", "Whose", "Parallel text", "ACC (%)", "ACC × BLEU"]
    if has_lead:
        header += ["Lead over DiffMean (95%, paired)", "Languages ahead"]
    rows = []
    for method in methods:
        means = result.metrics[method]
        row = [method, _owner(method), "yes" if method in WITH_PARALLEL_TEXT else "no"]
        row += [FIGURE_STYLES[figure].format(means[figure]) for figure in ("acc", "acc_x_bleu")]
        if has_lead:
            ahead = sum(result.metrics[f"{method}/{language}"]["lead"] > 0 for language in languages)
            row.append(f"{means['lead']:+.1f} ({means['lead_low']:+.1f} to {means['lead_high']:+.1f})")
            row.append(f"{ahead} of {len(languages)}")
        rows.append(row)
    return _table(header, rows)


def _owner(method: str) -> str:
    if method in UNSTEERED:
        return "control"
    if method in OURS:
        return "ours"
    return "the paper's" if method == "langfir" else "baseline"


def figure_table(result: Result, figure: str = "acc_x_bleu", data: str | None = None) -> str:
    """Return one figure by method and language: on the data set `data`, or over all with the mean's 95% interval."""
    style = FIGURE_STYLES[figure]
    languages = result.settings["languages"]
    header = ["Method", *languages]
    if not data:
        header += ["Mean", "95% interval"]
    rows = []
    for method in result.settings["methods"]:
        row = [method]
        for language in languages:
            key = f"{method}/{language}/{data}" if data else f"{method}/{language}"
            row.append(style.format(result.metrics[key][figure]))
        if not data:
            means = result.metrics[method]
            low = style.format(means[f"{figure}_low"])
            high = style.format(means[f"{figure}_high"])
            row += [style.format(means[figure]), f"{low} to {high}"]
        rows.append(row)
    return _table(header, rows)


def _settings_table(result: Result) -> str:
    rows = []
    for data, by_method in result.settings["chosen"].items():
        for method, hyperparameters in by_method.items():
            if hyperparameters:
                setting = ", ".join(f"{name} {value}" for name, value in hyperparameters.items())
                rows.append([data, method, setting])
    return _table(["Data", "Method", "Setting"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = "|---" * len(header) + "|"
    return "\n".join([_table_line(header), rule, *map(_table_line, rows)])


def _table_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(as_text, cells))} |"
