"""Cut a text into passages of a sentence or a few, which a reader is trained on and reads, and find their words."""

import bisect
import functools
from collections.abc import Iterator

import regex

from acros.senses.last_states import WordUse
from acros.senses.words import FUNCTION_WORDS, MIN_LETTERS, SPACED_LETTER, UNSPACED_LETTER, Span

# Up to a full stop or the end of the line; or else, in a run-on line, up to a space or just so many characters.
SENTENCE = regex.compile(r"\S.{0,400}?(?:[.!?]+(?=\s)|[。！？]+|$)|\S.{0,400}(?=\s)|\S{1,400}", regex.MULTILINE)
PASSAGE_CHARACTERS = 200  # Sentences are joined up to this length.
LEAD = "\n"  # stands before a passage, since a text's first state is an outlier.

WORD = regex.compile(rf"(?P<spaced>{SPACED_LETTER}+(?:['’][st]\b)?)|{UNSPACED_LETTER}+")
LETTERS = regex.compile(rf"([\p{{L}}\p{{M}}]{{{MIN_LETTERS},}}|\p{{Hangul}}+)(?:['’]s)?")


def passage_spans(text: str) -> Iterator[Span]:
    """Yield where each passage of `text` lies."""
    start = end = 0
    for sentence in SENTENCE.finditer(text):
        if end and sentence.end() - start > PASSAGE_CHARACTERS:
            yield start, end
            end = 0
        start, end = start if end else sentence.start(), sentence.end()
    if end:
        yield start, end


def passage_of(use: WordUse) -> WordUse:
    """Return the same use in its passage alone. A phrase that spans two passages gets both."""
    spans = _spans_of(use.text)
    start, end = use.span
    first, last = (max(bisect.bisect(spans, at, key=lambda span: span[0]) - 1, 0) for at in (start, end - 1))
    offset = min(spans[first][0], start)
    return WordUse(use.text[offset : max(spans[last][1], end)], (start - offset, end - offset))


@functools.lru_cache(maxsize=1)  # The words of one text come together.
def _spans_of(text: str) -> list[Span]:
    return list(passage_spans(text))


def content_spans(text: str, token_ends: list[int]) -> Iterator[Span]:
    """Yield the words of `text` that have senses: no number, contraction, English function word or very short word.

    In a script without spaces each token counts as a word, so `token_ends` says where the tokens end, in order.
    """
    for word in WORD.finditer(text):
        if not word["spaced"]:
            inner = token_ends[bisect.bisect(token_ends, word.start()) : bisect.bisect_left(token_ends, word.end())]
            edges = [word.start(), *dict.fromkeys(inner), word.end()]
            yield from zip(edges, edges[1:], strict=False)
        elif (letters := LETTERS.fullmatch(text, *word.span())) and letters[1].lower() not in FUNCTION_WORDS:
            yield letters.span(1)
