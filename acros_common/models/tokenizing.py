"""From text to the tokens that a model expects, and from its new tokens back to text."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"  # Stands for a message's content, and is in no template.
PART_CHARS = 16_384  # A tokenizer needs some 200 bytes a character while it works.
OVERLAP_CHARS = 64
# Where no token runs across, best first: between a letter and a space, or between a letter and anything else.
_UP_TO_A_CUT = (re.compile(r".*\w(?= \w)", re.DOTALL), re.compile(r".*\w(?=\W)", re.DOTALL))


def encode_texts(tokenizer: PreTrainedTokenizerBase, texts: Iterable[str], limit: int | None = None) -> list[list[int]]:
    """Return each text's token ids, with the special tokens that the tokenizer adds unless it `has_special_tokens`.

    With `limit`, only that many are returned, and the rest of a long text costs nothing.
    """
    return [list(itertools.islice(tokens, limit)) for tokens in stream_tokens(tokenizer, texts)]


def stream_tokens(tokenizer: PreTrainedTokenizerBase, texts: Iterable[str]) -> list[Iterator[int]]:
    """Return the ids of `encode_texts` as iterators. A long text is tokenized a part at a time, as they are taken."""
    texts = list(texts)
    if not texts:
        return []
    openings = _rendered_openings(tokenizer)
    short_texts = [text if len(text) <= PART_CHARS else "" for text in texts]
    streams: list[Iterator[int]] = []
    for text, token_ids in zip(texts, tokenizer(short_texts, verbose=False)["input_ids"], strict=True):
        if text.startswith(openings):
            streams.append(tokens_by_part(tokenizer, text))
        elif len(text) <= PART_CHARS:
            streams.append(iter(token_ids))
        else:
            opening = opening_tokens(tokenizer)
            closing = token_ids[len(opening) :]  # These are the ids of an empty text.
            streams.append(itertools.chain(opening, tokens_by_part(tokenizer, text), closing))
    return streams


def opening_tokens(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """Return the special tokens that the tokenizer puts before every text: its BOS, or none."""
    encoding = tokenizer("a", return_special_tokens_mask=True)
    count = [*encoding["special_tokens_mask"], 0].index(0)
    return encoding["input_ids"][:count]


def has_special_tokens(tokenizer: PreTrainedTokenizerBase, text: str) -> bool:
    """Return whether `text` starts with BOS, or as the chat template does. The tokenizer must then add nothing."""
    return text.startswith(_rendered_openings(tokenizer))


def decode_continuation(
    tokenizer: PreTrainedTokenizerBase,
    prompt: Sequence[int],
    new_tokens: Sequence[int],
    skip_special_tokens: bool = True,
) -> str:
    """Return the text that `new_tokens` add to `prompt`. Alone, SentencePiece drops their first space."""
    before, whole, alone = tokenizer.batch_decode(
        [list(prompt), [*prompt, *new_tokens], list(new_tokens)],
        skip_special_tokens=skip_special_tokens,
        clean_up_tokenization_spaces=False,
    )
    # A broken character among the new tokens can spoil the prompt's last one too.
    return whole.removeprefix(before) if whole.startswith(before) else alone


def tokens_by_part(tokenizer: PreTrainedTokenizerBase, text: str) -> Iterator[int]:
    """Yield the ids of `text`, with no special token added, in bounded memory.

    Each part is read after the end of the one before, or SentencePiece would start it as it starts a text.
    """
    start = 0
    while start < len(text):
        end = _end_of_part(text, start)
        overlap = text[max(start - OVERLAP_CHARS, 0) : start]
        pieces = [overlap, overlap + text[start:end]]
        before, joined = tokenizer(pieces, add_special_tokens=False, verbose=False)["input_ids"]
        if joined[: len(before)] == before:
            yield from joined[len(before) :]
        else:  # The cut is inside a token.
            yield from tokenizer.encode(text[start:end], add_special_tokens=False, verbose=False)
        start = end


def _end_of_part(text: str, start: int) -> int:
    end = start + PART_CHARS
    if end >= len(text):
        return len(text)
    cuts = (pattern.match(text, start, end) for pattern in _UP_TO_A_CUT)
    return next((cut.end() for cut in cuts if cut), end)


def _rendered_openings(tokenizer: PreTrainedTokenizerBase) -> tuple[str, ...]:
    """Return how a rendered chat can start: with BOS, or with the markup of its first turn, such as <|user|>."""
    openings = [tokenizer.bos_token] if tokenizer.bos_token else []
    if not tokenizer.chat_template:
        return tuple(openings)
    for roles in (["user"], ["system", "user"]):
        messages = [{"role": role, "content": PLACEHOLDER} for role in roles]
        with suppress(TemplateError):  # Some templates refuse a system prompt.
            rendered = tokenizer.apply_chat_template(messages, tokenize=False)
            markup = rendered.partition(PLACEHOLDER)[0].partition("\n")[0].rstrip()
            if markup.startswith(("<", "[")):  # Ordinary text may well start with "User:".
                openings.append(markup)
    return tuple(openings)
