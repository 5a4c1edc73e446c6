"""A check's result, as text for a terminal."""

import regex

from acros_common.json_types import JsonObject
from acros_common.results import Result

# What could move the cursor, break a line or reorder it. Joiners stay, since Persian and emoji need them.
_CONTROL_CHARACTER = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]")


def report(result: Result, show: int) -> str:
    """Return the table of a check, the answers to its first `show` prompts, and which way did best."""
    samples = [_stacked_answers(row) for row in result.rows[:show]]
    return "\n\n".join([str(result), *samples, _conclusion(result)])


def _stacked_answers(row: JsonObject) -> str:
    """Return a prompt, and under it a line for each answer. Text comes last, so its width moves no column."""
    width = max(map(len, row["answers"]))
    lines = [f"> {_escaped(row['prompt'])}"]
    for way, answer in row["answers"].items():
        mark = "usable" if row["scores"][f"{way}/usable"] else "-"
        lines.append(f"  {way:<{width}}  {mark:<6}  {_escaped(answer['text'])}")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _conclusion(result: Result) -> str:
    total = len(result.rows)
    counts = {way: round(figures["usable"] * total) for way, figures in result.metrics.items()}
    most = max(counts.values())
    if most == 0:
        return f"No way gave a usable answer: 0 of {total}."
    best = [f'"{way}"' for way, count in counts.items() if count == most]
    each = " each" if len(best) > 1 else ""
    return f"The most usable answers came from {' and '.join(best)}: {most} of {total}{each}."
