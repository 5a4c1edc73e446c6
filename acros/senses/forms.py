"""A word's inflected forms, in the languages that simplemma lemmatises."""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import regex
import simplemma
from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

from acros.senses.words import Span, check_word, find_word, occurrences
from acros_common.language_id import default_identifier
from acros_common.languages import language_code

TEXTS_TO_IDENTIFY = 100
CHARACTERS_TO_IDENTIFY = 500  # of each
LEMMAS_KEPT = 500_000
LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]*")
SIMPLEMMA_CODES = {"no": "nb", "hr": "hbs", "sr": "hbs", "bs": "hbs", "sh": "hbs"}


def language_of(texts: Sequence[str]) -> str:
    """Return the language of the first of `texts`."""
    sample = " ".join(text[:CHARACTERS_TO_IDENTIFY] for text in texts[:TEXTS_TO_IDENTIFY])
    return default_identifier().likeliest(sample) or "en"


def form_finder(word: str, language: str) -> Callable[[str], Iterable[str]]:
    """Return a function that gives the words of a text whose lemma is `word`. Without a lemmatiser, there are none."""
    code = language_code(language).partition("-")[0]
    code = SIMPLEMMA_CODES.get(code, code)
    if code not in SUPPORTED_LANGUAGES:
        return lambda _: ()
    lemma = unicodedata.normalize("NFC", word).casefold()

    @functools.lru_cache(LEMMAS_KEPT)
    def is_form(spelling: str) -> bool:
        return simplemma.lemmatize(spelling, code).casefold() == lemma

    return lambda text: filter(is_form, dict.fromkeys(LETTERS.findall(text)))


def find_in_each(texts: Sequence[str], word: str, occurrence: int = 0) -> list[Span]:
    """Return `find_word` for each of `texts`. In one that lacks `word`, its first inflected form stands for it."""
    word = check_word(word)
    spellings = dict.fromkeys(texts, word)
    if lacking := [text for text in texts if not occurrences(text, word)]:
        forms_in = form_finder(word, language_of(texts))
        spellings |= {text: next(iter(forms_in(text)), word) for text in lacking}
    return [find_word(text, spellings[text], occurrence) for text in texts]
