"""A check's result as text for a terminal."""

from collections.abc import Mapping, Sequence

import regex

from acros_common.json_types import JsonObject
from acros_common.results import Result
from langfir.checking.chat_files import Chat
from langfir.checking.judging import FIGURES, last_user_turn

# The figures that an answer can fail, and what to call the failure.
_FAULTS = {"in_language": "language", "correct": "answer", "tool_calls": "call", "code": "code", "copied": "copy"}
# What could move the cursor, break a line or reorder it. Joiners stay, since Persian and emoji need them.
_CONTROL_CHARACTER = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]")


def summary(chats: Sequence[Chat]) -> str:
    """Return a line on what was read, so that a misread shows before the long work."""
    with_tools = sum(bool(chat.tools) for chat in chats)
    with_answers = sum(bool(chat.answers) for chat in chats)
    with_language = sum(bool(chat.language) for chat in chats)
    return (
        f"Reading {len(chats):,} chats ({with_tools:,} with tools, {with_answers:,} with gold answers, "
        f"{with_language:,} with a language); the first asks {last_user_turn(chats[0])!r:.80}"
    )


def report(result: Result, show: int) -> str:
    """Return the table of a check, the answers to its first `show` chats, and which way did best."""
    samples = [_stacked_answers(row) for row in result.rows[:show]]
    counts = table(result.task, {figure: (result.rows, figure) for figure in FIGURES})
    return "\n\n".join([counts, *samples, _conclusion(result)])


def table(title: str, lines: Mapping[str, tuple[Sequence[JsonObject], str]]) -> str:
    """Return a table of counts with a column for each way. Each line is of some rows of a result, and one figure."""
    cells = {
        name: {way: _out_of(rows, way, figure) for way in rows[0]["answers"]} for name, (rows, figure) in lines.items()
    }
    return str(Result(title, {name: line for name, line in cells.items() if any(line.values())}, []))


def tally(rows: Sequence[JsonObject], way: str, figure: str) -> tuple[int, int]:
    """Return for how many of a way's answers `figure` holds, and to how many it applies."""
    verdicts = [row["answers"][way][figure] for row in rows]
    return verdicts.count(True), len(verdicts) - verdicts.count(None)


def _out_of(rows: Sequence[JsonObject], way: str, figure: str) -> str | None:
    passed, count = tally(rows, way, figure)
    return f"{passed} of {count}" if count else None


def _stacked_answers(row: JsonObject) -> str:
    """Return a prompt, and under it a line for each answer. Text comes last, so its width moves no column."""
    marks = {way: _mark(answer) for way, answer in row["answers"].items()}
    way_width, mark_width = max(map(len, marks)), max(map(len, marks.values()))
    lines = [f"> {_escaped(row['prompt'])}"]
    for way, answer in row["answers"].items():
        lines.append(f"  {way:<{way_width}}  {marks[way]:<{mark_width}}  {_escaped(answer['text'])}")
    return "\n".join(lines)


def _mark(answer: JsonObject) -> str:
    faults = [fault for figure, fault in _FAULTS.items() if answer[figure] is False]
    return f"wrong {', '.join(faults)}" if faults else "ok"


def _escaped(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _conclusion(result: Result) -> str:
    if any(figures["language_and_correct"] is not None for figures in result.metrics.values()):
        figure, quality, advice = "language_and_correct", "in the language and correct", ""
    else:
        figure, quality, advice = "in_language", "in the language", " To judge correctness too, give gold answers."
    most = max(figures[figure] or 0 for figures in result.metrics.values())
    if most == 0:
        return f"No way gave an answer that is {quality}.{advice}"
    best = [way for way, figures in result.metrics.items() if figures[figure] == most]
    names = " and ".join(f'"{way}"' for way in best)
    each = " each" if len(best) > 1 else ""
    return f"The most answers {quality} came from {names}: {_out_of(result.rows, best[0], figure)}{each}.{advice}"
