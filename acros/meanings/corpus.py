"""Search a corpus for a word in all its forms, and keep only the words around each use."""

import itertools
import os
import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass

import regex
from tqdm.auto import tqdm

from acros.senses.forms import TEXTS_TO_IDENTIFY, form_finder, language_of
from acros.senses.words import UNSPACED, Span, check_word, occurrences, stands_alone
from acros_common.data import read_texts

Corpus = str | os.PathLike[str] | Iterable[str]

REACH = 200  # bytes of UTF-8 on each side of a use, which is about as many tokens in every script

DATE = regex.compile(r"(?P<year>\d{4})(?:[-/](?P<month>\d\d)(?!\d)|\.0$|$)")
#: The name of the period that a date lies in, from its year and month.
PERIODS: dict[str, Callable[[str, str], str]] = {
    "month": lambda year, month: f"{year}-{month}",
    "year": lambda year, _: year,
    "decade": lambda year, _: f"{year[:3]}0s",
    "century": lambda year, _: f"{year[:2]}00s",
}


@dataclass(frozen=True)
class Hit:
    """The word at the characters `span` of a text: its `form` there, and what stands on each side, on one line."""

    text_index: int
    span: Span
    group: Hashable
    before: str
    form: str
    after: str


def search(
    texts: Corpus,
    word: str,
    groups: Iterable[Hashable] | None = None,
    period: str | None = None,
    forms: Sequence[str] | None = None,
    language: str | None = None,
    progress: bool = True,
) -> list[Hit]:
    """Return every use of `word`, in order, from one pass over `texts`. `find_meanings` describes the arguments."""
    if isinstance(forms, str):
        raise ValueError("forms is one string; give a list of strings")
    spellings = [check_word(spelling) for spelling in (word, *(forms or ()))]
    if period is not None and (period not in PERIODS or groups is None):
        raise ValueError(f"period={period!r}; use one of {', '.join(PERIODS)}, and give dates as the groups")

    total = len(texts) if isinstance(texts, Sized) and not isinstance(texts, str) else None
    rows = _rows(texts, groups)
    first_rows = list(itertools.islice(rows, TEXTS_TO_IDENTIFY))
    forms_in = form_finder(spellings[0], language or language_of([text for text, _ in first_rows]))

    hits = []
    rows = itertools.chain(first_rows, rows)
    for index, (text, group) in enumerate(tqdm(rows, "Searching", total, leave=False, disable=not progress)):
        for span in _spans(text, spellings if forms else {*spellings, *forms_in(text)}):
            label = group if period is None or group is None else _period_of(group, period, index)
            hits.append(hit_at(text, span, index, label))
    if not hits:
        raise ValueError(f"{word!r} is in none of the texts; check its spelling, and that the right column is read")
    return hits


def hit_at(text: str, span: Span, text_index: int = 0, group: Hashable = None) -> Hit:
    """Return the word at `span` with its surroundings."""
    start, end = span
    return Hit(text_index, span, group, _before(text, start), text[start:end], _after(text, end))


def _rows(texts: Corpus, groups: Iterable[Hashable] | None) -> Iterator[tuple[str, Hashable]]:
    """Yield each text with its group. A missing text is empty, so that it keeps its place."""
    if hasattr(texts, "columns") or hasattr(texts, "column_names"):
        raise ValueError('texts is a whole table; give its column, as in table["text"]')
    if isinstance(groups, str):
        raise ValueError("groups is one string; give a group for each text")
    items = read_texts(texts) if isinstance(texts, str | os.PathLike) else texts
    lacking = object()
    rows = (
        zip(items, itertools.repeat(None))
        if groups is None
        else itertools.zip_longest(items, groups, fillvalue=lacking)
    )
    for index, (text, group) in enumerate(rows):
        if text is lacking or group is lacking:
            raise ValueError(
                f"the {'texts' if text is lacking else 'groups'} end after {index:,}; give one group a text"
            )
        if not isinstance(text, str) and not _is_missing(text):
            raise ValueError(f"text {index} is {reprlib.repr(text)}; give strings")
        if not isinstance(group, Hashable):
            raise ValueError(f"the group of text {index} is {reprlib.repr(group)}; give a name, a number or a date")
        yield text if isinstance(text, str) else "", None if _is_missing(group) else group


def _is_missing(value: object) -> bool:
    """That is None or an empty cell, or one of pandas's NaN, NaT and NA."""
    return value is None or (value == "" if isinstance(value, str) else str(value) in ("nan", "NaT", "<NA>"))


def _spans(text: str, spellings: Iterable[str]) -> Iterator[Span]:
    """Yield where any of `spellings` stands alone. Of two that overlap, the first and longest counts."""
    spans = {span for spelling in spellings for span in occurrences(text, spelling)}
    taken = 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= taken and stands_alone(text, (start, end)):
            yield start, end
            taken = end


def _period_of(date: Hashable, period: str, index: int) -> str:
    match = DATE.match(str(date).strip())
    if not match or (period == "month" and not match["month"]):
        raise ValueError(f"text {index} is dated {date!r}, which has no {period}; write dates as 1999-12-31")
    return PERIODS[period](match["year"], match["month"])


def _before(text: str, start: int) -> str:
    near = text[max(0, start - REACH) : start].encode(errors="replace")[-REACH:].decode(errors="ignore")
    if len(near) < start and not UNSPACED.search(near):
        near = regex.sub(r"^\S*", "", near)  # It may start inside a word.
    return regex.sub(r"\s+", " ", near).lstrip()


def _after(text: str, end: int) -> str:
    near = text[end : end + REACH].encode(errors="replace")[:REACH].decode(errors="ignore")
    if end + len(near) < len(text) and not UNSPACED.search(near):
        near = regex.sub(r"\S*$", "", near)
    return regex.sub(r"\s+", " ", near).rstrip()
