"""English text as spaCy parses it, and its sentences as a language model should read them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import regex

from acros.senses.words import Span

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc, Token

PIPELINE = "en_core_web_sm"
MOST_STRINGS = 500_000  # A pipeline keeps every word that it has seen, so it is then loaded anew.
# The parser needs 10 MB for every 1,000 characters. A piece ends with a paragraph, a sentence or a word, if it can.
PIECE = regex.compile(r"(?s).{1,5000}\Z|.{1,5000}\n\s*\n|.{1,5000}[.!?]\s|.{1,5000}\s|.{1,5000}")
PIECES_A_BATCH = 16

LONGEST_SENTENCE = 400  # characters
LONGEST_TOKEN = 60


class Sentence(NamedTuple):
    """A sentence's `text` without line breaks, soft hyphens and marks of emphasis, and where its `tokens` lie in it."""

    text: str
    tokens: list[Token]
    spans: list[Span]


@functools.cache
def english() -> Language:
    """Return spaCy's English pipeline, or its tokenizer alone where the pipeline is not installed."""
    import spacy  # It takes a second, and only tagging needs it.

    return spacy.load(PIPELINE) if spacy.util.is_package(PIPELINE) else spacy.blank("en")


def parse(texts: Sequence[str]) -> list[Doc]:
    """Return a `Doc` for each of `texts`, which may be of any length."""
    from spacy.tokens import Doc

    if len(english().vocab.strings) > MOST_STRINGS:
        english.cache_clear()
    pieces = [PIECE.findall(text) or [""] for text in texts]
    docs = english().pipe((piece for some in pieces for piece in some), batch_size=PIECES_A_BATCH)
    parsed = [[next(docs) for _ in some] for some in pieces]
    return [some[0] if len(some) == 1 else Doc.from_docs(some, ensure_whitespace=False) for some in parsed]


def sentence_starts(doc: Doc) -> list[bool]:
    """Return which tokens start a sentence. If `doc` does not say, its punctuation does."""
    from spacy.pipeline import Sentencizer

    if doc.has_annotation("SENT_START"):
        return [bool(token.is_sent_start) for token in doc]
    return Sentencizer().predict([doc])[0]


def sentences_of(doc: Doc) -> Iterator[Sentence]:
    """Yield the sentences of `doc`. A blank line ends one too, and one that runs on is cut between words."""
    text = ""
    tokens: list[Token] = []
    spans: list[Span] = []
    for token, starts in zip(doc, sentence_starts(doc), strict=True):
        written = token.text.replace("\N{SOFT HYPHEN}", "").strip().strip("_")[:LONGEST_TOKEN]
        is_full = len(text) + len(written) > LONGEST_SENTENCE - (LONGEST_TOKEN if text.endswith(" ") else 0)
        if tokens and (starts or is_full or token.text.count("\n") > 1):
            yield Sentence(text.rstrip(), tokens, spans)
            text, tokens, spans = "", [], []
        if written:
            tokens.append(token)
            spans.append((len(text), len(text) + len(written)))
            text += written
        if text and not text.endswith(" ") and (token.whitespace_ or token.is_space):
            text += " "
    if tokens:
        yield Sentence(text.rstrip(), tokens, spans)
