"""Words in text, and words in a vocabulary."""

import re
from typing import Any

Span = tuple[int, int]
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")  # Thai to Chinese


def occurrences(text: str, word: str) -> list[Span]:
    """Where `word` stands whole, in any letter case; in a script without spaces, wherever it stands."""
    pattern = re.escape(word) if UNSPACED.search(word) else rf"(?<!\w){re.escape(word)}(?!\w)"
    return [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]


def find_word(text: str, word: str, occurrence: int = 0) -> Span:
    """The characters of one occurrence, counted from 0, or from the end if negative."""
    spans = occurrences(text, word.strip()) if word.strip() else []
    if not spans:
        raise ValueError(f"{word!r} is not a word of {text[:80]!r}; give it as it is written there")
    if not -len(spans) <= occurrence < len(spans):
        raise ValueError(f"occurrence={occurrence}, but {word!r} occurs {len(spans)} times; use 0-{len(spans) - 1}")
    return spans[occurrence]


def tokenize_span(tokenizer: Any, text: str, span: Span) -> tuple[list[int], range]:
    """The text's token ids, and the positions of the tokens that cover `span`."""
    encoding = tokenizer(text, return_offsets_mapping=True, verbose=False)
    covering = [i for i, (start, end) in enumerate(encoding["offset_mapping"]) if start < span[1] and end > span[0]]
    return encoding["input_ids"], range(covering[0], covering[-1] + 1)


def word_tokens(tokenizer: Any, word: str) -> list[int]:
    """A word's tokens as it stands after a space."""
    before = tokenizer.encode("a", add_special_tokens=False)  # Alone, " word" may get a second space in front.
    return tokenizer.encode(f"a {word}", add_special_tokens=False)[len(before) :]


def whole_words(tokenizer: Any) -> dict[int, str]:
    """The tokens that are a space and then letters, by id, which in most vocabularies is roughly by frequency."""
    before = tokenizer.encode("a", add_special_tokens=False)
    ids = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    texts = (text.strip()[1:] for text in tokenizer.batch_decode([[*before, token] for token in ids]))
    return {token: text[1:] for token, text in zip(ids, texts, strict=True) if text[:1] == " " and text[1:].isalpha()}
