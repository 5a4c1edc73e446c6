"""The judges of an answer's language and meaning, and the parts of it that they read."""

import os
from typing import Protocol

import numpy as np
import regex

from acros_common.extras import require
from acros_common.hub import hub_options
from acros_common.language_id import DEFAULT_IDENTIFIER, LanguageIdentifier

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class SentenceEncoder(Protocol):
    """What a check uses of a `SentenceTransformer`."""

    def encode(self, sentences: list[str], /, *, normalize_embeddings: bool) -> np.ndarray:
        """Return a vector for each sentence: (sentences, width)."""


IdentifierSource = str | os.PathLike[str] | LanguageIdentifier
EncoderSource = str | os.PathLike[str] | SentenceEncoder


def load_identifier(source: IdentifierSource = DEFAULT_IDENTIFIER) -> LanguageIdentifier:
    """Return the fastText model in a file or a Hub repository. One that is loaded already is returned as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    require("fasttext", "check")
    return LanguageIdentifier(os.fspath(source))


def load_encoder(source: EncoderSource = DEFAULT_ENCODER) -> SentenceEncoder:
    """Return the sentence encoder in a folder or a Hub repository. One that is loaded already is returned as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    library = require("sentence_transformers", "check")
    name = os.path.expanduser(source)
    try:
        encoder = library.SentenceTransformer(name, **hub_options(name))
    except (OSError, ValueError) as error:
        raise OSError(
            f"could not load the sentence encoder {name} ({error}); give a sentence-transformers folder or Hub id "
            "with --similarity_model (similarity_model= in Python)"
        ) from error
    encoder.source = name  # As a LanguageIdentifier has, so that a result can name both its judges.
    return encoder


def encoder_name(encoder: SentenceEncoder) -> str:
    """Return where `load_encoder` found an encoder or, for one that was loaded otherwise, the name of its class."""
    return getattr(encoder, "source", type(encoder).__name__)


MIN_LINE_WORDS = 5
CHARACTERS_A_WORD = 2  # In scripts that put no spaces between words.

# An answer that runs out of tokens leaves its last block open.
_FENCED_CODE = regex.compile(r"(?P<fence>`{3,}|~{3,}).*?(?:(?P=fence)|\Z)", regex.DOTALL)
_UNSPACED_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


def without_code(text: str) -> str:
    """Return `text` with a line break in place of each fenced block."""
    return _FENCED_CODE.sub("\n", text)


def long_lines(text: str) -> list[str]:
    """Return the lines of `text` that are long enough for language ID: five words, or ten Chinese characters."""
    return [line for line in text.splitlines() if _length_in_words(line) >= MIN_LINE_WORDS]


def _length_in_words(line: str) -> float:
    spaced, characters = _UNSPACED_CHARACTER.subn(" ", line)
    words = [piece for piece in spaced.split() if any(map(str.isalpha, piece))]
    return len(words) + characters / CHARACTERS_A_WORD
