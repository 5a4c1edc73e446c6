"""Find a word: among a text's characters, among its tokens, and in a tokenizer's vocabulary."""

import re
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from acros_common.models.tokenizing import has_special_tokens

Span = tuple[int, int]  # the characters `text[start:end]`

# Scripts without spaces between words: Thai and Lao, Myanmar, Khmer, Japanese kana, and Chinese characters.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")

# A word is encoded and decoded after this letter, since alone " word" may gain or lose a space in front.
LEAD_IN = "a"


class TokenizedSpan(NamedTuple):
    """The token `ids` of a whole text, and the `positions` of those that cover one span of it."""

    ids: list[int]
    positions: range


def occurrences(text: str, word: str) -> list[Span]:
    """Return where `word` stands whole in `text`, in any letter case; in a script without spaces, wherever it is."""
    pattern = re.escape(word)
    if not UNSPACED.search(word):
        pattern = rf"(?<!\w){pattern}(?!\w)"
    return [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]


def find_word(text: str, word: str, occurrence: int = 0) -> Span:
    """Return the span of one occurrence of `word` in `text`, counted from 0, or from the end if negative."""
    stripped = word.strip()
    spans = occurrences(text, stripped) if stripped else []
    if not spans:
        raise ValueError(f"{word!r} is not a word of {text[:80]!r}; give it as it is written there")
    if not -len(spans) <= occurrence < len(spans):
        raise ValueError(f"occurrence={occurrence}, but {word!r} occurs {len(spans)} times; use 0-{len(spans) - 1}")
    return spans[occurrence]


def tokenize_span(tokenizer: PreTrainedTokenizerBase, text: str, span: Span) -> TokenizedSpan:
    """Return the token ids of `text`, and the positions of the tokens that overlap the characters `span`."""
    span_start, span_end = span
    is_plain = not has_special_tokens(tokenizer, text)
    encoding = tokenizer(text, add_special_tokens=is_plain, return_offsets_mapping=True, verbose=False)
    covering = [
        position
        for position, (start, end) in enumerate(encoding["offset_mapping"])
        if start < span_end and end > span_start
    ]
    return TokenizedSpan(encoding["input_ids"], range(covering[0], covering[-1] + 1))


def word_tokens(tokenizer: PreTrainedTokenizerBase, word: str) -> list[int]:
    """Return the token ids of `word` as it stands after a space."""
    lead_in = tokenizer.encode(LEAD_IN, add_special_tokens=False)
    ids = tokenizer.encode(f"{LEAD_IN} {word}", add_special_tokens=False)
    return ids[len(lead_in) :]


def whole_words(tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    """Return the letters of every token that is a space and then letters, by token id.

    They come in the order of their ids, which in most vocabularies is roughly by frequency.
    """
    lead_in = tokenizer.encode(LEAD_IN, add_special_tokens=False)
    tokens = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    texts = tokenizer.batch_decode([[*lead_in, token] for token in tokens])
    words = {}
    for token, text in zip(tokens, texts, strict=True):
        spelling = text.strip()[len(LEAD_IN) :]
        letters = spelling[1:]
        if spelling.startswith(" ") and letters.isalpha():
            words[token] = letters
    return words
