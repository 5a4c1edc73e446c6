"""Judge the language of an answer's prose: as a whole, and line by line."""

import regex

from acros_common.language_id import CONFIDENCE, LanguageIdentifier
from langfir.checking.contents import ADDRESS, without_copies
from langfir.checking.first_word import ENGLISH_OPENERS, PLAUSIBLE, opens_with_foreign_word

MIN_LINE_WORDS = 5  # fastText is unsure of less. The Language Confusion Benchmark skips such lines.
LINE_CONFIDENCE = 0.3  # That benchmark's, for its line-level pass rate.
CHARACTERS_A_WORD = 2  # In scripts that put no spaces between words.

_UNSPACED_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_HAN = regex.compile(r"\p{Han}")
_KANA_OR_HANGUL = regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Hangul}]")
_CAPITALISED = regex.compile(r"(?=\p{Lu})\p{Latin}+")


def is_in_language(prose: str, prompt: str, language: str, identifier: LanguageIdentifier) -> bool | None:
    """Return whether `prose` is in `language`, or None if it has too few words of its own to tell.

    What it copies from `prompt` is in no language, so a German sentence full of English names is German.
    """
    own = without_copies(ADDRESS.sub(" ", prose), prompt)
    is_short = _length_in_words(own) < MIN_LINE_WORDS
    if is_short and all(map(_could_be_name, _WORD.findall(own))):
        return None
    if _is_in(own, language, identifier) or _is_in(prose, language, identifier):
        return True
    if not is_short:
        return False
    if language.partition("-")[0] in identifier.guesses(own, PLAUSIBLE):
        return True
    is_foreign = identifier.guesses(own) or opens_with_foreign_word(own, prompt, language, identifier)
    return False if is_foreign else None


def lines_are_in_language(prose: str, language: str, identifier: LanguageIdentifier) -> bool | None:
    """Return whether every long line of `prose` is in `language`, or None if it has no long line."""
    lines = long_lines(prose)
    return all(_is_in(line, language, identifier, LINE_CONFIDENCE) for line in lines) if lines else None


def long_lines(text: str) -> list[str]:
    """Return the lines of `text` that are long enough for language ID: five words, or ten Chinese characters."""
    return [line for line in text.splitlines() if _length_in_words(line) >= MIN_LINE_WORDS]


def _is_in(text: str, language: str, identifier: LanguageIdentifier, confidence: float = CONFIDENCE) -> bool:
    """Ask fastText, unless the script settles it: lid.176.ftz takes some plain Chinese sentences for Japanese."""
    if language.partition("-")[0] == "zh" and not _KANA_OR_HANGUL.search(text):
        characters = len(_HAN.findall(text))
        if characters / CHARACTERS_A_WORD > _length_in_words(text) / 2:
            return True
    return identifier.is_in(text, language, confidence)


def _length_in_words(line: str) -> float:
    spaced, characters = _UNSPACED_CHARACTER.subn(" ", line)
    words = [piece for piece in spaced.split() if any(map(str.isalpha, piece))]
    return len(words) + characters / CHARACTERS_A_WORD


def _could_be_name(word: str) -> bool:
    return bool(_CAPITALISED.fullmatch(word)) and word.lower() not in ENGLISH_OPENERS
