"""A benchmark's result as Markdown tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from acros_common.cards import as_text
from acros_common.results import Result

# Each figure's heading, its factor and its digits.
SHOWN = {
    "acc_x_bleu": ("ACC × BLEU", 1, 2),
    "acc": ("ACC (%)", 100, 0),
    "bleu": ("BLEU on the successful outputs", 1, 2),
    "repetition": ("Repeated trigrams (%)", 100, 0),
}


def markdown_report(result: Result) -> str:
    settings = result.settings
    sizes, chosen = settings["sizes"], settings["chosen"]
    parts = [
        f"# Language control with {as_text(settings['model'])}",
        f"For each language of {as_text(', '.join(chosen))}: {sizes['construction']} sentences to build a vector and "
        f"{sizes['test']} to test it. Tuned on {sizes['validation']} each of {', '.join(settings['tuned_on'])}.",
    ]
    for figure, (heading, *_) in SHOWN.items():
        parts += [f"## {heading}", figure_table(result, figure)]
    for data in chosen if len(chosen) > 1 else ():
        parts += [f"## ACC × BLEU on {as_text(data)}", figure_table(result, "acc_x_bleu", data)]
    rows = (
        [data, method, ", ".join(f"{name} {value}" for name, value in values.items())]
        for data in chosen
        for method, values in chosen[data].items()
        if values
    )
    parts += ["## Chosen settings", _table(["Data", "Method", "Setting"], rows)]
    if settings["failures"]:
        parts += ["## Scored 0 for want of a direction", _table(["Cell", "Cause"], settings["failures"].items())]
    return "\n\n".join(parts) + "\n"


def figure_table(result: Result, figure: str = "acc_x_bleu", data: str | None = None) -> str:
    """Methods by languages: on one data set, or else over all with the mean's 95% interval."""
    (_, factor, digits), languages = SHOWN[figure], result.settings["languages"]

    def cell(*key: str | None, end: str = "") -> str:
        return f"{factor * result.metrics['/'.join(filter(None, key))][figure + end]:.{digits}f}"

    rows = [[method, *(cell(method, code, data) for code in languages)] for method in result.settings["methods"]]
    if data:
        return _table(["Method", *languages], rows)
    rows = [[m, *row, cell(m), f"{cell(m, end='_low')} to {cell(m, end='_high')}"] for m, *row in rows]
    return _table(["Method", *languages, "Mean", "95% interval"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    first, *others = (f"| {' | '.join(map(as_text, row))} |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])
