"""The parts of an answer that are judged for their language."""

import regex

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
