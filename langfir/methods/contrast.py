"""Refuse to contrast sentences with themselves, since their difference is only noise."""

import unicodedata
from collections.abc import Hashable, Iterable

from acros_common.repetition import ngrams

PASSAGE_LETTERS = 12  # Different sentences of one language seldom share so many in a row.
MOST_SHARED = 0.7


def check_contrast(sentences: Iterable[str], contrast: Iterable[str], name: str = "contrast") -> None:
    """Raise a ValueError that calls `contrast` by `name`, if most of it is in `sentences`, or most of them in it.

    Order, letter case, spacing and punctuation make no difference.
    """
    own = _passages(sentences)
    other = _passages(contrast)
    if len(own & other) > MOST_SHARED * min(len(own), len(other)):
        raise ValueError(
            f"{name} is the same text as the sentences, or nearly, so their difference is noise; "
            "give sentences of another language"
        )


def _passages(texts: Iterable[str]) -> set[tuple[Hashable, ...]]:
    passages = set()
    for text in texts:
        letters = [letter for letter in unicodedata.normalize("NFKC", text).casefold() if letter.isalnum()]
        passages.update(ngrams(letters, PASSAGE_LETTERS) or [tuple(letters)])
    return passages
